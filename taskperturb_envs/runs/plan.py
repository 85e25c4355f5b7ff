"""What a run will play: its worlds, tasks, perturbations and policies, checked before anything is stored."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, cast

import gymnasium as gym

from taskperturb_envs.core.errors import UsageError, one_of, share, whole_number
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.envs.env import TaskPerturbEnv, known_arguments
from taskperturb_envs.envs.registration import make, world_entry
from taskperturb_envs.perturbations.kinds import NONE, Perturbation
from taskperturb_envs.perturbations.selection import Selection

DataArgument = str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]] | None


class Request(NamedTuple):
    """A perturbation as the user asked for it."""

    name: str
    family: str
    argument: str | Perturbation | None

    @classmethod
    def of(cls, argument: str | Perturbation | None) -> Request:
        if isinstance(argument, list | tuple):
            raise UsageError(f"Each row of a diagnosis has one perturbation, so do not nest {argument!r}.")
        first = Selection.parse(argument).kinds[0]
        if first is None:
            return cls(NONE, NONE, None)
        return cls(argument if isinstance(argument, str) else first.name, first.family, argument)


@dataclass(frozen=True)
class Stage:
    """One world of a run: its open environment, the arguments that made it, and the tasks drawn."""

    name: str
    env: gym.Env[Observation, str]
    arguments: Mapping[str, Any]
    task_ids: Sequence[str]

    @classmethod
    def open(cls, name: str, arguments: dict[str, Any], episodes: int | str, seed: int) -> Stage:
        most = None if episodes == "all" else whole_number("episodes ('all', or a count)", episodes, 1)
        if "perturbation" in arguments or share("rate", arguments.get("rate", 1)) != 1:
            raise UsageError(
                "A diagnosis plays every task both with and without its perturbation, so it takes no `rate` "
                "or `perturbation` among the environment's arguments. Use --perturbation."
            )
        env = make(name, arguments)
        # A smaller draw is the start of a larger one, so runs of different sizes share their tasks.
        order = cast(TaskPerturbEnv, env.unwrapped).world.sample(derive_rng(seed, name))
        return cls(name, env, arguments, list(islice(order, most)))

    @property
    def base(self) -> TaskPerturbEnv:
        return cast(TaskPerturbEnv, self.env.unwrapped)


def listed(items: object) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def check_names(what: str, names: Iterable[str]) -> None:
    """Rows are told apart by name, so a repeat would merge two of them."""
    counts = Counter(names)
    if not counts:
        raise UsageError(f"Give at least one {what}.")
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise UsageError(
            f"The {what} {repeated[0]!r} is given twice. Give it once, or name each differently."
        )


def arguments_by_world(
    names: Sequence[str], data: DataArgument, split: str | None, shared: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each world gets the `shared` arguments that it knows. One that no world knows is an error."""
    check_names("env", names)
    known = {name: known_arguments(world_entry(name).world) for name in names}
    for key in shared:
        one_of("environment argument", key, dict.fromkeys(k for keys in known.values() for k in keys))
    folders = data if isinstance(data, Mapping) else dict.fromkeys(names, data)
    for name in folders:
        one_of("env in data:", name, names)
    arguments = {name: {k: v for k, v in shared.items() if k in known[name]} for name in names}
    for name, own in arguments.items():
        for key, value in (("data", folders.get(name)), ("split", split)):
            if value is not None and own.setdefault(key, value) != value:
                raise UsageError(f"{key} is given twice, as {value!r} and {own[key]!r}. Give it once.")
    return arguments
