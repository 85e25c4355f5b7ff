"""This module finds the worlds of a command whose `tasks` may name those that a model was trained on."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from typing_extensions import TypedDict

from taskperturb_envs.core.errors import DataError, UsageError, as_list
from taskperturb_envs.datasets.conversations.finding import task_ids_in, with_tasks
from taskperturb_envs.datasets.conversations.harnesses import likeliest_world
from taskperturb_envs.datasets.conversations.reading import holds_conversations, read_conversations
from taskperturb_envs.envs.arguments import DEFAULT_ENV, DataArgument, arguments_by_world
from taskperturb_envs.envs.env import ENV_ARGUMENTS
from taskperturb_envs.envs.registration import make
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.storage.run_folder import MANIFEST, RunFolder, read_manifest

TRAINED_TASKS = "trained_tasks.json"


class TrainedTasks(TypedDict):
    """This is one world's entry in `trained_tasks.json`. The `arguments` are those that made its examples."""

    arguments: dict[str, Any]
    task_ids: list[str]


class Named(NamedTuple):
    """A `tasks` argument names stored folders' tasks, files of conversations, and plain lists."""

    stored: list[tuple[str, TrainedTasks]]
    conversations: list[Path]
    lists: object


def read_named(tasks: object) -> Named:
    if not isinstance(tasks, str | os.PathLike | list | tuple):
        return Named([], [], tasks)
    stored: list[tuple[str, TrainedTasks]] = []
    conversations, lists = [], []
    for item in as_list(tasks):
        path = os.path.expanduser(item) if isinstance(item, str | os.PathLike) and item != "" else None  # noqa: PTH111
        if path and os.path.isfile(Path(path, MANIFEST)):  # noqa: PTH113
            stored += _trained_in(Path(path)).items()
        elif path and os.path.isfile(path) and holds_conversations(Path(path)):  # noqa: PTH113
            conversations.append(Path(path))
        else:
            lists.append(item)
    return Named(stored, conversations, (lists or None) if stored or conversations else tasks)


def read_worlds(
    env: object, data: DataArgument, split: str | Sequence[str] | None, shared: Settings
) -> dict[str, dict[str, Any]]:
    """Return the arguments of each world that a command plays, by its short name.

    Paired data or a trained model among the `tasks` also gives the default worlds and their data.
    """
    stored, files, lists = read_named(shared.get("tasks"))
    if env is None:
        guessed = (likeliest_world(read_conversations(path)) or DEFAULT_ENV for path in files)
        env = list(dict.fromkeys([*(name for name, _ in stored), *guessed])) or DEFAULT_ENV
    others = {key: value for key, value in shared.items() if key != "tasks"}
    worlds = arguments_by_world(env, data, split, others if lists is None else {**shared, "tasks": lists})
    if stored and worlds.keys().isdisjoint(name for name, _ in stored):
        raise UsageError(f"The tasks that were trained on are {stored[0][0]}'s. Leave out the env.")
    for name, trained in stored:
        if name in worlds:
            worlds[name] = _add_tasks(name, _as_trained(name, trained, worlds[name]), trained["task_ids"])
    for path in files:
        name, *several = worlds
        if several:
            name = likeliest_world(read_conversations(path)) or name
        searched = {key: value for key, value in worlds.get(name, {}).items() if key != "tasks"}
        if name not in worlds or not (task_ids := task_ids_in(path, name, searched)):
            raise DataError(f"No conversation of {path} matches a task of {name}. Give its env and its data.")
        worlds[name] = _add_tasks(name, worlds[name], task_ids)
    return worlds


def _trained_in(folder: Path) -> Mapping[str, TrainedTasks]:
    manifest = read_manifest(folder)
    if manifest["command"] == "pairs":
        run = RunFolder(folder)
        played = {(row["env"], row["task_id"]) for row in run.rows() if row["steps"]}
        return {
            world["env"]: {"arguments": world["arguments"] | world["given"], "task_ids": task_ids}
            for world in run.manifest["worlds"]
            if (task_ids := sorted(task_id for env, task_id in played if env == world["env"]))
        }
    if manifest["command"] != "train":
        raise UsageError(
            f"{folder} is a run of {manifest['command']}. As tasks, give a folder of pairs or train."
        )
    if (path := folder / TRAINED_TASKS).exists():
        try:
            return msgspec.convert(json.loads(path.read_bytes()), dict[str, TrainedTasks])
        except (ValueError, RecursionError, msgspec.ValidationError):
            raise DataError(
                f"{path} is damaged. Delete it, and run the command that trained the model."
            ) from None
    for examples in (folder / "pairs", Path(manifest["notes"]["examples"]).parent):
        if (examples / MANIFEST).exists() and read_manifest(examples)["command"] == "pairs":
            return _trained_in(examples)
    raise DataError(
        f"{folder} does not say which tasks it was trained on. Give its paired data as the tasks."
    )


def _as_trained(name: str, trained: TrainedTasks, given: Settings) -> dict[str, Any]:
    """Return the world's arguments in training, where none is given.

    The same id is another task in other data.
    """
    stored = {
        key: value for key, value in trained["arguments"].items() if key not in (*ENV_ARGUMENTS, "split")
    }
    if trained["arguments"] and name == "webshop":
        is_builtin = {str(each.get("data", "builtin")) == "builtin" for each in (stored, {**stored, **given})}
        goals = stored.get("goals", "synthetic")
        if len(is_builtin) > 1 or given.get("goals", goals) != goals:
            raise UsageError(
                f"The tasks that were trained on are {goals} goals of {stored.get('data', 'builtin')!r}, "
                "and their numbers mean other tasks here. Leave out the data and the goals."
            )
    return stored | dict(given)


def _add_tasks(name: str, arguments: Settings, task_ids: Sequence[str]) -> dict[str, Any]:
    """Add tasks to any that are listed. In WebShop, these are of the goals that the world has by default."""
    task_ids = [*arguments.get("tasks", ()), *task_ids]
    if name != "webshop" or "goals" in arguments:
        return with_tasks(arguments, task_ids)
    with closing(make(name, {**arguments, "split": "all", "tasks": None})) as env:
        return with_tasks(arguments, task_ids, env.world)
