"""This module shows what data is installed, and downloads or prepares it, for the `data` command."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from taskperturb_envs.core.errors import UsageError, as_list, one_of
from taskperturb_envs.envs.arguments import DataArgument, arguments_by_world, join_arguments
from taskperturb_envs.envs.registration import WORLDS, make, world_entry, world_name
from taskperturb_envs.envs.task_lists import TasksArgument
from taskperturb_envs.results.episodes import Settings


def prepare_data(
    env: str | Sequence[str] | None = None,
    *,
    data: DataArgument = None,
    env_args: Settings | None = None,
    download: bool = False,
    full: bool = False,
    out: str | os.PathLike[str] | None = None,
    mirror: str | None = None,
    skip_checksum: bool = False,
    swaps: str | None = None,
    tasks: TasksArgument = None,
) -> dict[str, list[str]]:
    """Prepare each world's data for use, and return lines that say what is installed, by world.

    Args:
        env: A world's short name, or a list. The default is all three.
        data: As for `diagnose`.
        env_args: The `gym.make` arguments that affect preparing, such as `title_nouns`.
        download: Whether to download the official data of one world first.
        full: Whether to download WebShop's full catalogue, of 5.7 GB, in place of its 1,000 products.
        out: Where to download to. The default is where `data="official"` looks.
        mirror: A web folder that holds the same files.
        skip_checksum: Whether to accept files whose SHA-256 is not the known one.
        swaps: A split of ScienceWorld whose swaps to check ahead, so that no reset waits for one.
        tasks: As for `diagnose`. Each must be in the data, and only their `swaps` are checked.
    """
    names = as_list(env) if env else list(data if isinstance(data, Mapping) else WORLDS)
    if swaps is not None:
        if (
            list(map(world_name, names)) != ["scienceworld"]
            or data
            or download
            or full
            or out
            or mirror
            or skip_checksum
        ):
            raise UsageError(
                "--swaps goes with --env scienceworld, --tasks and --env-arg alone. Other swaps take no time."
            )
        worlds = arguments_by_world(names, None, swaps, join_arguments(env_args, tasks=tasks))
        return {"scienceworld": [_prepare_swaps(worlds["scienceworld"])]}
    if data is not None and not isinstance(data, Mapping) and len(names) > 1:
        raise UsageError("Say which world --data is for: give one --env, or write --data ENV=PATH.")
    if not download and (out or mirror or skip_checksum):
        raise UsageError("--out, --mirror and --skip-checksum go with --download.")
    if full and not (download and list(map(world_name, names)) == ["webshop"]):
        raise UsageError("--full goes with --env webshop and --download.")
    if download and (len(names) > 1 or data is not None):
        raise UsageError("--download takes one --env, and no --data. Choose the folder with --out.")
    folders = data if isinstance(data, Mapping) else dict.fromkeys(names, data)
    for name in folders:
        one_of("env in data:", name, names)
    modules, settings = {name: _data_module(name) for name in names}, env_args or {}
    # A world's `installed` takes the data, and then whichever of its arguments affect preparing.
    known = {name: list(inspect.signature(modules[name].installed).parameters)[1:] for name in names}
    listed = (
        {} if tasks is None else arguments_by_world(names, data, None, join_arguments(settings, tasks=tasks))
    )
    if not listed and (unused := settings.keys() - {key for keys in known.values() for key in keys}):
        raise UsageError(
            f"--env-arg {min(unused)} plays no part in preparing {', '.join(names)}. Leave it out."
        )
    found = {}
    for name, module in modules.items():
        folder = (
            module.download(
                out and Path(out), mirror, verify=not skip_checksum, **{"full": True} if full else {}
            )
            if download
            else folders.get(name)
        )
        found[name] = list(
            module.installed(folder, **{key: settings[key] for key in known[name] if key in settings})
        )
        if "tasks" in listed.get(name, ()):
            found[name].append(_find_tasks(name, join_arguments(listed[name], data=folder)))
    return found


def _find_tasks(name: str, arguments: Settings) -> str:
    """Say where the listed tasks are. Making the environment names any that the data lacks."""
    with closing(make(name, arguments)) as env:
        world = env.world
        return (
            f"all {len(world.task_ids)} listed tasks are in {world.source.data}, split {world.source.split}"
        )


def _prepare_swaps(arguments: Settings) -> str:
    world: Any = make("scienceworld", arguments).world
    # It needs the extra, whose absence making the environment has reported.
    from taskperturb_envs.worlds.scienceworld.preparing import prepare_swaps

    return prepare_swaps(world)


def _data_module(name: str) -> ModuleType:
    if (module := world_entry(name).data) is None:
        raise UsageError(f"{name} is your own world, so it has no data to show or download here.")
    return import_module(module)
