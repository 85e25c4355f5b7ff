"""This module has the built-in kinds, and the shape that a user's perturbation shares with them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from numpy.random import Generator

from taskperturb_envs.core.errors import EngineError, NoValidPerturbation, PerturbationError
from taskperturb_envs.core.limits import LONGEST_TASK
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.world import World
from taskperturb_envs.perturbations import corrupt, reword
from taskperturb_envs.perturbations.validity import RULES, check_conflict

NONE = "none"
_MOST_REASONS_GIVEN = 3

# None marks a kind whose candidates come from `World.proposals`.
KINDS: dict[str, Callable[[Task, World, Generator, float], Iterable[Task]] | None] = {
    "swap.object": None,
    "swap.target": None,
    "swap.action": None,
    "swap.attribute": None,
    "corrupt.nonsense": corrupt.nonsense,
    "corrupt.mask": corrupt.mask,
    "corrupt.scramble": corrupt.scramble,
    "corrupt.impossible": None,
    "corrupt.blank": corrupt.blank,
    "corrupt.vague": None,
    "corrupt.conflict": None,
    "reword.paraphrase": None,
    "reword.typo": reword.typo,
    "reword.format": reword.reformat,
    "reword.human": None,
    "reword.terse": None,
}
BY_NAME = ("corrupt.vague", "corrupt.conflict", "reword.terse")
"""A family never draws these kinds, so that each of its seeds gives the episode that it always has."""
DRAWN = tuple(kind for kind in KINDS if kind not in BY_NAME)


class Perturbation(Protocol):
    """A perturbation changes a task, or raises `NoValidPerturbation`.

    `family` is "swap", "corrupt" or "reword".
    """

    @property
    def name(self) -> str: ...

    @property
    def family(self) -> str: ...

    def __call__(self, task: Task, world: World, rng: Generator, /) -> Task: ...


@dataclass(frozen=True)
class Kind:
    """This is a built-in kind: the first of its candidates that passes its family's rule."""

    name: str
    severity: float

    @property
    def family(self) -> str:
        return self.name.partition(".")[0]

    def __call__(
        self, task: Task, world: World, rng: Generator, objection: Callable[[Task], str | None] | None = None
    ) -> Task:
        """Return the first valid candidate.

        A candidate with an `objection` is passed over before its rule is checked, which can take seconds.
        """
        if self.name in world.unsupported:
            raise NoValidPerturbation(world.unsupported[self.name])
        propose = KINDS[self.name]
        check = check_conflict if self.name == "corrupt.conflict" else RULES[self.family]
        reasons: Counter[str] = Counter()
        for new in (
            propose(task, world, rng, self.severity) if propose else world.proposals(task, self.name, rng)
        ):
            if new.text == task.text:
                continue
            if objection and (reason := objection(new)):
                reasons[reason] += 1
                continue
            try:
                check(task, new, world)
            except NoValidPerturbation as refusal:
                reasons[str(refusal)] += 1
            else:
                return new
        commonest = sorted(reason for reason, _ in reasons.most_common(_MOST_REASONS_GIVEN))
        raise NoValidPerturbation(", or ".join(commonest) or "this task has nothing to change in that way")


@dataclass(frozen=True)
class Unchecked:
    """This is a user's perturbation, with whatever task it returns.

    Only the checks play one, to name its faults.
    """

    name: str
    family: str
    perturb: Perturbation

    def __call__(self, task: Task, world: World, rng: Generator) -> Task:
        try:
            new = self.perturb(task, world, rng)
        except (NoValidPerturbation, EngineError):
            raise
        except Exception as error:
            raise PerturbationError(
                f"Perturbation {self.name!r} raised {type(error).__name__}: {error} for {task.text!r}. "
                "To pass a task over, raise NoValidPerturbation."
            ) from error
        if not (isinstance(new, Task) and isinstance(new.goal, Goal) and isinstance(new.text, str)):
            what = f"{new!r:.200}" if isinstance(new, Task) else type(new).__name__
            raise PerturbationError(
                f"Perturbation {self.name!r} returned {what} for {task.text!r}, not a Task with a goal and a "
                "text. Return task.with_text(...) or task.with_slot(...), or raise NoValidPerturbation."
            )
        if len(new.text) > LONGEST_TASK:
            raise PerturbationError(
                f"Perturbation {self.name!r} returned a text of {len(new.text):,} characters for "
                f"{task.text!r}. The limit is {LONGEST_TASK:,}."
            )
        return new


class Checked(Unchecked):
    """This is a user's perturbation, held to its family's rule."""

    def __call__(self, task: Task, world: World, rng: Generator) -> Task:
        new = super().__call__(task, world, rng)
        RULES[self.family](task, new, world)
        return new
