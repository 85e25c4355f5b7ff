"""This module turns the arguments of a command into those of `gym.make`, for each world."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from taskperturb_envs.core.errors import UsageError, as_list, check_names, one_of
from taskperturb_envs.envs.env import known_arguments, takes_argument, world_class
from taskperturb_envs.envs.listing import (
    MakeWorld,
    entries_by_world,
    implied_arguments,
    limits_by_world,
    listed_ids,
)
from taskperturb_envs.envs.registration import world_entry, world_name
from taskperturb_envs.envs.task_lists import step_limit
from taskperturb_envs.results.episodes import Settings

DataArgument = str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]] | None
DEFAULT_ENV = "alfworld"


def arguments_by_world(
    envs: object, data: DataArgument, split: str | Sequence[str] | None, shared: Settings
) -> dict[str, dict[str, Any]]:
    """Return, by short name, the `shared` arguments that each world knows.

    One that no world knows is an error. `tasks` and `step_limits` are read here, and each world gets its own
    as plain values. So a manifest holds what a file said, and a worker needs no file.
    """
    names = list(map(world_name, as_list(envs)))
    check_names("env", names)
    known = {name: known_arguments(world_entry(name).world) for name in names}
    for key in shared:
        one_of("environment argument", key, dict.fromkeys(k for keys in known.values() for k in keys))
    if "max_episode_steps" in shared:
        shared = {**shared, "max_episode_steps": step_limit("max_episode_steps", shared["max_episode_steps"])}
    folders = (
        {world_name(env): folder for env, folder in data.items()}
        if isinstance(data, Mapping)
        else dict.fromkeys(names, data)
    )
    for name in folders:
        one_of("env in data:", name, names)
    worlds = {
        name: join_arguments(
            {k: v for k, v in shared.items() if k in known[name]}, data=folders.get(name), split=split
        )
        for name in names
    }
    if makers := _take_out("tasks", worlds):
        for name, entries in entries_by_world(makers, shared["tasks"]).items():
            worlds[name] |= implied_arguments(makers[name], entries, worlds[name])
            worlds[name]["tasks"] = listed_ids(makers[name], entries)
    if makers := _take_out("step_limits", worlds):
        for name, limits in limits_by_world(makers, shared["step_limits"]).items():
            worlds[name]["step_limits"] = limits
    return worlds


def _take_out(key: str, worlds: Mapping[str, dict[str, Any]]) -> dict[str, MakeWorld]:
    """Remove an argument from the worlds that do not read it themselves, and return their classes."""
    makers = {}
    for name, arguments in worlds.items():
        make = world_class(world_entry(name).world)
        if arguments.get(key) is not None and not takes_argument(make, key):
            del arguments[key]
            makers[name] = make
    return makers


def join_arguments(env_args: Settings | None, **named: object) -> dict[str, Any]:
    """Return `env_args`, with those of the `named` arguments that were given."""
    joined = dict(env_args or {})
    for key, value in named.items():
        # A holdout is stored as the list that the command line gives.
        value = as_list(value) if key == "holdout" and value is not None and key not in joined else value
        if value is not None and joined.setdefault(key, value) is not value and joined[key] != value:
            raise UsageError(f"{key} is given twice, as {value!r} and {joined[key]!r}. Give it once.")
    return joined
