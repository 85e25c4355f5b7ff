"""This module applies a list of tasks to a diagnosed script, which may play others and leave some out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from taskperturb_envs.core.errors import UsageError, some_of
from taskperturb_envs.envs.env import world_class
from taskperturb_envs.envs.listing import tasks_by_world
from taskperturb_envs.envs.registration import world_entry
from taskperturb_envs.envs.task_lists import TasksArgument
from taskperturb_envs.episodes.pairing import Played
from taskperturb_envs.runs.trained_tasks import read_named

_WITH_DROP_INS = ("alfworld", "webshop", "scienceworld")
_MOST_NAMED = 20
ListedTasks = Sequence[tuple[str, str]]
"""Each task's world and id."""


def read_listed(tasks: TasksArgument) -> dict[str, list[str]]:
    """Return the listed tasks by world, which each entry's form tells, since the script has not yet run."""
    stored, conversations, lists = read_named(tasks)
    if conversations:
        raise UsageError(
            f"The tasks of {conversations[0]} are found in the data, which only the script knows. Run "
            "`taskperturb pairs --trajectories` on it, and give that folder as the tasks."
        )
    makers = {name: world_class(world_entry(name).world) for name in _WITH_DROP_INS}
    listed = {} if lists is None else tasks_by_world(makers, lists)
    for name, trained in stored:
        listed[name] = list(dict.fromkeys([*listed.get(name, ()), *trained["task_ids"]]))
    return listed


def only_listed(played: Played, listed: ListedTasks) -> Played:
    """Return the episodes on listed tasks.

    As in any run, a world that is given no task keeps all of its own.
    """
    worlds, wanted = {name for name, _ in listed}, set(listed)
    return {task: episodes for task, episodes in played.items() if task in wanted or task[0] not in worlds}


def check_some_played(played: Played, listed: ListedTasks) -> None:
    """Refuse a script that played no listed task, since further passes would give no pair."""
    if played.keys().isdisjoint(listed):
        raise UsageError(
            f"The script played none of the {len(listed)} listed tasks, such as {_some(listed[:1])}. "
            f"It played {_some(list(played)[:1])}. Have it play them, or leave out --tasks."
        )


def listing_warnings(originals: Played, listed: ListedTasks) -> Iterator[str]:
    if missing := [task for task in listed if task not in originals]:
        yield f"The script NEVER PLAYED {len(missing)} of the {len(listed)} listed tasks: {_some(missing)}."


def _some(tasks: ListedTasks) -> str:
    return some_of((f"{name} {task_id!r:.200}" for name, task_id in tasks), _MOST_NAMED)
