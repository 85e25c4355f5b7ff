"""Pack the turns of an episode into one sequence, so that what they share is computed once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow

from taskperturb_envs.policies.models.local.tokens import ExchangeTokens

_IDS = pyarrow.list_(pyarrow.int32())
SCHEMA = pyarrow.schema(
    {"ids": _IDS, "perturbed_ids": _IDS, "length": pyarrow.int32(), "turns": pyarrow.list_(_IDS)}
)


class PackedTurn(NamedTuple):
    """A packed turn locates one reply in a sequence.

    `ids[reply:end]` is the reply, and `ids[first:last]` its action.

    The reply's last token is `closing`, whatever a later turn has in its place. The action stands again at
    `perturbed_ids[perturbed_first:]`, unless that is 0. A reply that another row teaches is empty here, and
    only its action is scored, for the regulariser.
    """

    reply: int
    first: int
    last: int
    end: int
    closing: int
    perturbed_first: int


@dataclass
class Pack:
    ids: list[int] = field(default_factory=list)
    perturbed_ids: list[int] = field(default_factory=list)
    turns: list[PackedTurn] = field(default_factory=list)

    def leads_to(self, sides: Sequence[ExchangeTokens]) -> bool:
        """Return whether a turn's prompts begin with every token so far, so that no likelihood changes."""
        shared = (self.ids[:-1], self.perturbed_ids)
        return all(
            len(before) < side.reply and side.ids[: len(before)] == before
            for before, side in zip(shared, sides, strict=False)
        )

    def add(self, sides: Sequence[ExchangeTokens], learned: bool = True) -> None:
        """Add a turn under its prompt, and under a perturbed one if it gets the regulariser."""
        (self.ids, reply, first, last), *others = sides
        if others:
            # Nothing after the action is scored, so nothing after it is forwarded.
            self.perturbed_ids = others[0].ids[: others[0].last]
        moved = others[0].first if others else 0
        self.turns.append(
            PackedTurn(reply if learned else len(self.ids), first, last, len(self.ids), self.ids[-1], moved)
        )

    def record(self) -> dict[str, object]:
        return {**vars(self), "length": len(self.ids)}
