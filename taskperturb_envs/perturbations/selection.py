"""From a `perturbation` argument to one applied kind."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from taskperturb_envs.core.errors import NoValidPerturbation, UsageError, one_of, share, unknown
from taskperturb_envs.core.importing import PREFIX, load_object
from taskperturb_envs.core.seeding import derive_rng, in_random_order
from taskperturb_envs.core.task import Task
from taskperturb_envs.core.world import World
from taskperturb_envs.perturbations.kinds import KINDS, NONE, Checked, Kind, Perturbation
from taskperturb_envs.perturbations.task_file import TaskFile, is_file_name, read_task_file
from taskperturb_envs.perturbations.validity import RULES

OnePerturbation = str | os.PathLike[str] | Perturbation | TaskFile | None
PerturbationArgument = OnePerturbation | Sequence[OnePerturbation]
DEFAULT_SEVERITY = 0.3
_MOST_DRAWS = 20
_BUILT_IN = frozenset({NONE, *RULES, *KINDS})


class Applied(NamedTuple):
    """The task to show, and the kind and family that made it. Both are "none" for the original."""

    task: Task
    kind: str = NONE
    family: str = NONE


@dataclass(frozen=True)
class Selection:
    """The kinds that a reset may apply, and how often. None among them stands for no perturbation."""

    kinds: tuple[Perturbation | TaskFile | None, ...]
    rate: float
    severity: float

    @classmethod
    def parse(
        cls, perturbation: PerturbationArgument, rate: float = 1.0, severity: float = DEFAULT_SEVERITY
    ) -> Selection:
        rate, severity = share("rate", rate), share("severity", severity)
        if perturbation is None or (isinstance(perturbation, str) and perturbation in _BUILT_IN):
            return _remembered(perturbation, rate, severity)
        return cls._parsed(perturbation, rate, severity)

    @classmethod
    def _parsed(cls, perturbation: PerturbationArgument, rate: float, severity: float) -> Selection:
        items = perturbation if isinstance(perturbation, list | tuple) else [perturbation]
        if not items:
            raise UsageError("The list of perturbations is empty. Pass None to play without one.")
        by_name: dict[str, Perturbation | TaskFile | None] = {}
        for item in items:
            for kind in _expanded(item, severity):
                name = NONE if kind is None else kind.name
                if by_name.setdefault(name, kind) != kind:
                    raise UsageError(f"Two perturbations are named {name!r}. Give each its own name.")
        return cls(tuple(by_name[name] for name in sorted(by_name)), rate, severity)

    @cached_property
    def files(self) -> list[TaskFile]:
        return [kind for kind in self.kinds if isinstance(kind, TaskFile)]

    def may_apply(self, world: World, task_id: str) -> bool:
        """False if the id alone shows that no kind has a valid form."""
        return any(
            task_id in kind.rows
            if isinstance(kind, TaskFile)
            else kind is None or world.may_take(task_id, kind.name)
            for kind in self.kinds
        )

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
        admits: Callable[[Task, str], bool] | None = None,
    ) -> Applied:
        """Apply one of the valid kinds, drawn uniformly.

        Each kind has a generator of its own, so naming the kind that a family drew gives the same text.
        It draws again while a holdout does not admit its task and name.
        """
        reasons = []
        for kind in in_random_order(self.kinds, derive_rng(seed, task_id)):
            if kind is None:
                return Applied(task)
            if isinstance(kind, TaskFile):
                kind = kind.on_task(task_id)
            rng = derive_rng(seed, task_id, kind.name)
            try:
                for _ in range(_MOST_DRAWS):
                    new = kind(task, world, rng)
                    if admits is None or admits(new, kind.name):
                        return Applied(new, kind.name, kind.family)
                reasons.append(f"{kind.name}: it gives only tasks on the other side of the holdout")
            except NoValidPerturbation as refusal:
                reasons.append(f"{kind.name}: {refusal}")
        raise NoValidPerturbation("; ".join(sorted(reasons)))


@lru_cache(maxsize=64)
def _remembered(name: str | None, rate: float, severity: float) -> Selection:
    """A run names a built-in perturbation at every reset."""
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
    elif names := [name for name in KINDS if item in (name, name.partition(".")[0])]:
        yield from (Kind(name, severity) for name in names)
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
    if name == NONE or name in RULES or name in KINDS:
        raise UsageError(f"{name!r} is the name of a built-in perturbation. Give yours another.")
    return Checked(name, one_of(f"family of {name!r}:", family, RULES), item)  # type: ignore[arg-type]
