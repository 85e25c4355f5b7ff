"""This module gives each group of a batch a task, so that exactly the wanted number is perturbed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from taskperturb_envs.batches.task_order import TaskOrder
from taskperturb_envs.core.errors import EngineError, NoValidPerturbation
from taskperturb_envs.envs.env import OtherSide, TaskPerturbEnv
from taskperturb_envs.envs.episode import Assignment
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.perturbations.selection import Selection

T = TypeVar("T")
Offer = tuple[int, str]
"""A group's number, and a task id."""
Refusal = NoValidPerturbation | OtherSide
Mapper = Callable[[Callable[[Offer], Refusal | None], Sequence[Offer]], list[Refusal | None]]


class Dealer:
    """It settles one reset's `assignments` on the groups' leaders, in rounds that `each` may run at once."""

    def __init__(
        self, leaders: Sequence[TaskPerturbEnv], seeds: Sequence[int], selection: Selection, each: Mapper
    ) -> None:
        self._leaders, self._seeds, self._selection, self._each = leaders, seeds, selection, each
        self.assignments: dict[int, Assignment] = {}

    def deal_from(self, order: TaskOrder, seed: int, place: int, perturbed: Sequence[int]) -> int:
        """Deal from `place` on, and return the next place.

        A task that the perturbation refuses goes to an original group, or is passed over if none is left.
        """
        original = sorted(set(range(len(self._leaders))).difference(perturbed))
        spare: list[str] = []
        for waiting, selection in ((list(perturbed), self._selection), (original, Selection.parse(None))):
            refused: dict[str, Refusal] = {}
            while waiting:
                if len(refused) == len(order.task_ids):
                    last = list(refused.values())[-1]
                    raise NoValidPerturbation(f"All {len(refused)} tasks were refused. The last: {last}")
                offers, spare = list(zip(waiting, spare, strict=False)), []
                while len(offers) < len(waiting):
                    task_id, place = order.task_at(seed, place), place + 1
                    if task_id not in refused:
                        offers.append((waiting[len(offers)], task_id))
                refusals = self._offer(offers, selection)
                waiting = [group for group, _ in refusals]
                refused |= {task_id: refusal for (_, task_id), refusal in refusals.items()}
            spare = [task_id for task_id, refusal in refused.items() if not isinstance(refusal, OtherSide)]
        return place

    def deal_given(self, task_ids: Sequence[str], ranking: Sequence[int], wanted: int) -> None:
        """Perturb the first `wanted` groups of the `ranking` whose task can take it."""
        untried, missing = [(group, task_ids[group]) for group in ranking], wanted
        refusals: dict[Offer, Refusal] = {}
        while missing and untried:
            offers, untried = untried[:missing], untried[missing:]
            refusals |= (latest := self._offer(offers, self._selection))
            missing -= len(offers) - len(latest)
        if missing:
            raise NoValidPerturbation(
                f"{wanted} of the given tasks must be perturbed, and only {wanted - missing} can be. "
                f"Give other tasks, or a lower rate. {next(iter(refusals.values()))}"
            )
        if refusals := self._offer([*refusals, *untried], Selection.parse(None)):
            raise next(iter(refusals.values()))

    def _offer(self, offers: Sequence[Offer], selection: Selection) -> dict[Offer, Refusal]:
        def settle(offer: Offer) -> Refusal | None:
            group, task_id = offer
            leader = self._leaders[group]
            if not any(True for _ in selection.candidates(leader.world, [task_id])):
                return NoValidPerturbation(f"The perturbation has no form for task {task_id}.")
            try:
                self.assignments[group] = _twice(
                    partial(leader.settle, self._seeds[group], task_id, selection)
                )
            except (NoValidPerturbation, OtherSide) as refusal:
                return refusal.with_traceback(None)
            return None

        selection.check_supported(self._leaders[0].world)
        return {
            offer: refusal
            for offer, refusal in zip(offers, self._each(settle, offers), strict=True)
            if refusal
        }


def start_anew(env: TaskPerturbEnv, assignment: Assignment) -> Rollout:
    return _twice(partial(Rollout, env, assignment))


def step_or_fail(rollout: Rollout, action: str) -> None:
    """Step an episode unless it is over. One whose engine fails ends in an error, and the others play on."""
    rollout.reward = 0.0
    if not rollout.ended:
        try:
            rollout.step(action)
        except EngineError as error:
            rollout.end("error", str(error))


def _twice(begin: Callable[[], T]) -> T:
    """Call `begin`, and once more if its engine fails.

    Before any action has been taken, a new engine gives the same episode.
    """
    try:
        return begin()
    except EngineError:
        return begin()
