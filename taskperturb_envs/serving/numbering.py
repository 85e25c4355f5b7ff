"""Number each world's tasks as AgentGym does."""

from __future__ import annotations

from collections.abc import Callable

from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.core.world import World, searchable
from taskperturb_envs.envs.listing import listed_entries
from taskperturb_envs.worlds.scienceworld.catalog import agentgym_ids


class Numbering:
    """This maps AgentGym's numbers to task ids, and `about` explains them. `tasks` is the user's argument."""

    def __init__(self, world: World, tasks: object) -> None:
        self._known, self._split = searchable(world.task_ids), world.source.split
        self._task_id: Callable[[int], str | None]
        if world.name == "webshop":
            self._task_id, self.about = str, "A task's number is its goal's index."
        elif world.name == "scienceworld":
            self._task_id = dict(enumerate(agentgym_ids())).get
            self.about = f"Tasks have AgentGym's numbers, 0 to {len(agentgym_ids()) - 1}."
        elif tasks is None:
            self._task_id = dict(enumerate(world.task_ids)).get
            self.about = (
                f"Games are numbered 0 to {len(world.task_ids) - 1} by their place in the split, which is "
                "NOT as AgentGym numbers them. For that, give its mappings as --tasks."
            )
        else:
            numbered, how = _listed_games(world, tasks)
            self._task_id = numbered.get
            self.about = f"Games are numbered {min(numbered)} to {max(numbered)} by their {how} in --tasks."

    def task_id(self, number: int) -> str:
        task_id = self._task_id(number)
        if task_id is None or task_id not in self._known:
            raise UsageError(
                f"Number {number} is none of the {len(self._known):,} tasks that are served, from split "
                f"{self._split!r}. {self.about}"
            )
        return task_id


def _listed_games(world: World, tasks: object) -> tuple[dict[int, str], str]:
    entries = listed_entries(world.name, type(world), tasks)
    if all(entry.number is None for entry in entries):
        return {place: entry.name for place, entry in enumerate(entries)}, "place"
    numbered: dict[int, str] = {}
    for task_id, number, _ in entries:
        if number is None:
            raise DataError(f"{task_id} has no whole number as its item_id. Give one to every game or none.")
        if numbered.setdefault(number, task_id) != task_id:
            raise DataError(
                f"The item_id {number} is that of both {numbered[number]} and {task_id}. "
                "Give each game its own."
            )
    return numbered, "item_id"
