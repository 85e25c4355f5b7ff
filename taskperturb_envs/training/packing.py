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
    """A packed turn locates one reply in a sequence, as `ids[reply:end]`.

    The reply's last token is `closing`, whatever a later turn has in its place. It is not `learned` if
    another row teaches it. If it has a floor, it stands again at `perturbed_ids[perturbed_reply:]`, and its
    tokens from `restated_start` to `restated_end` restate the task. Otherwise those three are 0.
    """

    reply: int
    end: int
    closing: int
    learned: int
    perturbed_reply: int
    restated_start: int
    restated_end: int


@dataclass
class Pack:
    ids: list[int] = field(default_factory=list)
    perturbed_ids: list[int] = field(default_factory=list)
    turns: list[PackedTurn] = field(default_factory=list)

    def leads_to(self, sides: Sequence[ExchangeTokens]) -> bool:
        """Return whether a turn's prompts begin with every token so far, so that no likelihood changes."""
        shared = (self.ids[:-1], self.perturbed_ids[:-1])
        return all(
            len(before) < side.reply and side.ids[: len(before)] == before
            for before, side in zip(shared, sides, strict=False)
        )

    def add(self, sides: Sequence[ExchangeTokens], learned: bool, restated: tuple[int, int]) -> None:
        """Add a turn under its prompt, and under a perturbed one if it has a floor."""
        original, *others = sides
        self.ids = original.ids
        if others:
            self.perturbed_ids = others[0].ids
        moved = others[0].reply if others else 0
        self.turns.append(
            PackedTurn(original.reply, len(self.ids), self.ids[-1], int(learned), moved, *restated)
        )

    def record(self) -> dict[str, object]:
        return {**vars(self), "length": len(self.ids)}
