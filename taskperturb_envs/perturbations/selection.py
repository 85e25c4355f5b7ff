"""This module turns a `perturbation` argument into one applied kind."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, Protocol, runtime_checkable

from numpy.random import Generator

from taskperturb_envs.core.errors import NoValidPerturbation, UsageError, as_list, one_of, share, unknown
from taskperturb_envs.core.importing import PREFIX, load_object
from taskperturb_envs.core.seeding import derive_rng, in_random_order
from taskperturb_envs.core.splits import LEAK, HasSplits, Stated
from taskperturb_envs.core.task import Task
from taskperturb_envs.core.words import words
from taskperturb_envs.core.world import World
from taskperturb_envs.perturbations.kinds import DRAWN, KINDS, NONE, Checked, Kind, Perturbation, Unchecked
from taskperturb_envs.perturbations.task_file import TaskFile, is_file_name, read_task_file
from taskperturb_envs.perturbations.validity import RULES, says_only_slots

OnePerturbation = str | os.PathLike[str] | Perturbation | TaskFile | None
PerturbationArgument = OnePerturbation | Sequence[OnePerturbation]
DEFAULT_SEVERITY = 0.3
_MOST_DRAWS = 20
BUILT_IN = frozenset({NONE, *RULES, *KINDS})


class Applied(NamedTuple):
    """This is the task to show, and the kind and family that made it. Both are "none" for the original."""

    task: Task
    kind: str = NONE
    family: str = NONE
    unverified: bool = False


@runtime_checkable
class _RulesOutTasks(Protocol):
    """A world whose tasks are slow to load can tell from an id that a kind has no valid form."""

    def may_take(self, task_id: str, kind: str) -> bool: ...


@dataclass(frozen=True)
class Selection:
    """These are the kinds that a reset may apply, and how often.

    None among them stands for no perturbation.
    """

    kinds: tuple[Perturbation | TaskFile | None, ...]
    rate: float
    severity: float

    @classmethod
    def parse(
        cls,
        perturbation: PerturbationArgument | Selection,
        rate: float = 1.0,
        severity: float = DEFAULT_SEVERITY,
    ) -> Selection:
        """Return the selection that an argument names.

        One that is a selection already keeps its own settings.
        """
        if isinstance(perturbation, Selection):
            return perturbation
        rate, severity = share("rate", rate), share("severity", severity)
        if perturbation is None or (isinstance(perturbation, str) and perturbation in BUILT_IN):
            return _remembered(perturbation, rate, severity)
        return cls._parsed(perturbation, rate, severity)

    @classmethod
    def _parsed(cls, perturbation: PerturbationArgument, rate: float, severity: float) -> Selection:
        if not (items := as_list(perturbation)):
            raise UsageError("The list of perturbations is empty. Pass None to play without one.")
        by_name: dict[str, Perturbation | TaskFile | None] = {}
        for item in items:
            for kind in _expanded(item, severity):
                name = NONE if kind is None else kind.name
                if by_name.setdefault(name, kind) != kind:
                    raise UsageError(f"Two perturbations are named {name!r}. Give each its own name.")
        return cls(tuple(by_name[name] for name in sorted(by_name)), rate, severity)

    @cached_property
    def files(self) -> tuple[TaskFile, ...]:
        return tuple(kind for kind in self.kinds if isinstance(kind, TaskFile))

    @cached_property
    def corrupts(self) -> bool:
        return any(kind and kind.family == "corrupt" for kind in self.kinds)

    def at_rate(self, seed: int) -> Selection:
        """Return this selection for `rate` of the seeds, and none for the others."""
        return (
            Selection.parse(None)
            if self.rate < 1 and derive_rng(seed, "rate").random() >= self.rate
            else self
        )

    def for_task(self, task_id: str) -> Selection:
        """Return this with each task file cut to one task, for an environment that may hold no other."""
        kinds = tuple(
            replace(kind, rows={task_id: kind.rows[task_id]} if task_id in kind.rows else {})
            if isinstance(kind, TaskFile)
            else kind
            for kind in self.kinds
        )
        return replace(self, kinds=kinds) if self.files else self

    def candidates(self, world: World, task_ids: Iterable[str]) -> Iterator[str]:
        """Yield the ids, without those that alone show that no kind has a valid form."""
        may_take = world.may_take if isinstance(world, _RulesOutTasks) else lambda task_id, kind: True
        for task_id in task_ids:
            if any(
                task_id in kind.rows
                if isinstance(kind, TaskFile)
                else kind is None or may_take(task_id, kind.name)
                for kind in self.kinds
            ):
                yield task_id

    def check_supported(self, world: World) -> None:
        """Refuse at once what no task of this world can take."""
        names = [NONE if kind is None else kind.name for kind in self.kinds]
        if all(name in world.unsupported for name in names):
            raise NoValidPerturbation("; ".join(f"{name}: {world.unsupported[name]}" for name in names))

    def apply(
        self,
        task: Task,
        world: World,
        task_id: str,
        seed: int,
        admits: Callable[[Task, str, str], bool] | None = None,
        seeks: bool = False,
    ) -> Applied:
        """Apply one of the valid kinds, drawn uniformly.

        Each kind has a generator of its own, so naming the kind that a family drew gives the same text.
        It draws again while a holdout does not admit its task, name and family, or if it `seeks`, goes
        through all of a built-in swap's candidates. Every perturbation comes through here, so this is also
        where a train task is kept from the goals of validation and test tasks.
        """
        reasons, test = [], _leak_test(world, task_id, task)
        for kind in in_random_order(self.kinds, derive_rng(seed, task_id)):
            if kind is None:
                return Applied(task)
            leaks = None if type(kind) is Unchecked else test
            change: Callable[[Task, World, Generator], Task]
            if isinstance(kind, Kind):
                sought = admits if seeks and kind.family == "swap" else None
                change, leaks = partial(kind, objection=partial(_objection, kind, leaks, sought)), None
            else:
                change = partial(kind.apply, task_id) if isinstance(kind, TaskFile) else kind
            rng = derive_rng(seed, task_id, kind.name)
            try:
                for _ in range(_MOST_DRAWS):
                    new = change(task, world, rng)
                    if not (reason := _objection(kind, leaks, admits, new)):
                        return Applied(new, kind.name, kind.family, not _is_proved(kind, task, new, world))
                reasons.append(f"{kind.name}: {reason}")
            except NoValidPerturbation as refusal:
                reasons.append(f"{kind.name}: {refusal}")
        raise NoValidPerturbation("; ".join(sorted(reasons)))


def _objection(
    kind: Perturbation | TaskFile,
    leaks: Callable[[str, Task], bool] | None,
    admits: Callable[[Task, str, str], bool] | None,
    new: Task,
) -> str | None:
    if leaks and leaks(kind.family, new):
        return LEAK
    if admits and not admits(new, kind.name, kind.family):
        return "it gives only tasks on the other side of the holdout"
    return None


def _leak_test(world: World, task_id: str, task: Task) -> Callable[[str, Task], bool] | None:
    """Return the test of whether a change gives an evaluated goal.

    It is None for a task that is not of the train split, and so may be changed to any other.
    """
    if not (isinstance(world, HasSplits) and world.splits.is_train(task_id)):
        return None
    splits, original = world.splits, Stated(world.facets(task_id, task.goal), task.text)

    def leaks(family: str, new: Task) -> bool:
        # A corruption's goal need not be one that the world can make sense of.
        facets = world.facets(task_id, new.goal) if family == "swap" else original.facets
        return splits.leaks(original, Stated(facets, new.text), family)

    return leaks


def _is_proved(kind: Perturbation | TaskFile, original: Task, new: Task, world: World) -> bool:
    """Return whether passing its family's rule settles that the text is valid."""
    if new.vouched or (kind.family == "corrupt" and not world.has_solver):
        return False
    if not original.goal.slots:
        return kind.name == "reword.format" or words(new.text) == words(original.text)
    # A file's text has spans only where it is word for word one of the world's own swaps.
    built_in = isinstance(kind, Kind) or (isinstance(kind, TaskFile) and bool(new.spans))
    return built_in or says_only_slots(original, new, kind.family, world)


@lru_cache(maxsize=64)
def _remembered(name: str | None, rate: float, severity: float) -> Selection:
    """Return a built-in selection from a cache, since a run names one at every reset."""
    return Selection._parsed(name, rate, severity)


def _expanded(item: object, severity: float) -> Iterator[Perturbation | TaskFile | None]:
    if item is None or item == NONE:
        yield None
    elif isinstance(item, TaskFile):
        yield item
    elif isinstance(item, os.PathLike):
        yield from read_task_file(os.fspath(item))
    elif not isinstance(item, str):
        yield _checked(item)
    elif item.startswith(PREFIX):
        yield _checked(load_object(item))
    elif item in KINDS:
        yield Kind(item, severity)
    elif item in RULES:
        yield from (Kind(name, severity) for name in DRAWN if name.startswith(item))
    elif is_file_name(item):
        yield from read_task_file(item)
    else:
        raise unknown(
            "perturbation", item, [NONE, *RULES, *KINDS, "py:module:object", "FILE.csv", "FILE.jsonl"]
        )


def _checked(item: object) -> Checked:
    if isinstance(item, type):
        raise UsageError(f"{item.__name__} is a class. Pass an instance of it as the perturbation.")
    name, family = getattr(item, "name", None), getattr(item, "family", None)
    if not (isinstance(name, str) and name and callable(item)):
        raise UsageError(
            f"{item!r} is not a perturbation. Pass a family or kind such as 'swap', "
            "or an object with `name`, `family` and `__call__(task, world, rng)`."
        )
    if name in BUILT_IN:
        raise UsageError(f"{name!r} is the name of a built-in perturbation. Give yours another.")
    return Checked(name, one_of(f"family of {name!r}:", family, RULES), item)  # type: ignore[arg-type]
