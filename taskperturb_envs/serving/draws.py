"""Decide which perturbation a reset gets, so that the rollouts of a group get the same."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count
from time import monotonic
from typing import Annotated

import msgspec

from taskperturb_envs.core.errors import as_list, one_of
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.splits import HasSplits, is_evaluation_split
from taskperturb_envs.core.world import World
from taskperturb_envs.envs.episode import Assignment
from taskperturb_envs.perturbations.kinds import Checked
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.perturbations.selection import BUILT_IN, PerturbationArgument, Selection

_DRAWS_KEPT = 1024


class Asked(msgspec.Struct, kw_only=True, frozen=True):
    """This is what a client may choose of a reset, in either protocol."""

    seed: Annotated[int, msgspec.Meta(ge=0)] | None = None
    perturbation: Annotated[str, msgspec.Meta(max_length=200)] | None = None
    rate: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None


def asked_in(address: str) -> dict[str, str]:
    """Read the settings that follow `/with/` in an address, for a client that can send no others."""
    items = (item.partition("=") for item in address.split(",") if item)
    return {one_of("setting after /with/:", key, Asked.__struct_fields__): value for key, _, value in items}


@dataclass
class GroupDraw:
    """The rollouts of one group share this draw of a perturbation.

    Its first rollout works out the `assignment` under the `lock`, and the others follow it. Without a
    `task_id`, the seed draws the task too. `requests` has, by kind, the one under which a report shows the
    episode.
    """

    task_id: str | None
    seed: int
    selection: Selection
    requests: Mapping[str, Request]
    assignment: Assignment | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(slots=True)
class _Group:
    """This is a task's latest group. `stepped` is the time of its last step, unless it was reset since."""

    number: int
    seed: int
    stepped: float | None = None


def is_train_task(world: World, task_id: str) -> bool:
    """Return whether a task is for training. A user's world tells that only by the name of its split."""
    if isinstance(world, HasSplits):
        return world.splits.is_train(task_id)
    return not is_evaluation_split(world.source.split)


class Draws:
    """A task gets a new draw at a reset that comes over `redraw_seconds` after its last step.

    The clock runs only after a step, so no wait between the resets of a group can split it.
    """

    def __init__(
        self,
        perturbation: PerturbationArgument,
        rate: float,
        severity: float,
        seed: int,
        redraw_seconds: float,
    ) -> None:
        self.selection = Selection.parse(perturbation, rate, severity)
        self._seed, self._redraw_seconds = seed, redraw_seconds
        self.requests = [request for item in as_list(perturbation) for request in Request.each(item)]
        self._by_kind = {
            kind.name: request
            for request in self.requests
            for kind in Selection.parse(request.argument).kinds
            if kind
        }
        self._users_kinds = {kind.name: kind for kind in self.selection.kinds if isinstance(kind, Checked)}
        self._groups: dict[str, _Group] = {}
        self._unnamed = count()
        self._draw = lru_cache(_DRAWS_KEPT)(self._new_draw)

    def draw(self, task_id: str | None, asked: Asked, redraws: bool = True) -> GroupDraw:
        """Draw the perturbation for a reset. Unless it `redraws`, a task keeps its first draw for good.

        A seed gives a named task what a diagnosis gives it, and otherwise what `gym.make` would draw.
        """
        if asked.seed is not None:
            seed = asked.seed if task_id is None else derive_seed(asked.seed, task_id)
        elif task_id is None:
            seed = derive_seed(self._seed, "task", next(self._unnamed))
        else:
            seed = self._join_group(task_id).seed if redraws else derive_seed(self._seed, task_id)
        return self._draw(task_id, seed, asked.perturbation, asked.rate)

    def note_step(self, assignment: Assignment) -> None:
        if (group := self._groups.get(assignment.task_id)) and group.seed == assignment.seed:
            group.stepped = monotonic()

    def _join_group(self, task_id: str) -> _Group:
        group = self._groups.get(task_id) or _Group(0, derive_seed(self._seed, task_id))
        if group.stepped is not None and monotonic() - group.stepped > self._redraw_seconds:
            group = _Group(group.number + 1, derive_seed(self._seed, task_id, group.number + 1))
        self._groups[task_id], group.stepped = group, None
        return group

    def _new_draw(self, task_id: str | None, seed: int, name: str | None, rate: float | None) -> GroupDraw:
        selection, by_kind = self.selection, self._by_kind
        if name is not None:
            # Only these names are parsed, as any other could be that of a file or a module.
            one_of("perturbation", name, [*sorted(BUILT_IN), *self._users_kinds])
            if name in self._users_kinds:
                selection, by_kind = (
                    Selection((self._users_kinds[name],), 1, selection.severity),
                    {name: by_kind[name]},
                )
            else:
                selection = Selection.parse(name, severity=selection.severity)
                by_kind = {kind.name: Request(name, kind.family, name) for kind in selection.kinds if kind}
        return GroupDraw(task_id, seed, selection if rate is None else replace(selection, rate=rate), by_kind)
