"""This module keeps one world's episodes to one side of a holdout."""

from __future__ import annotations

from taskperturb_envs.core.errors import UsageError, one_of
from taskperturb_envs.core.task import Task
from taskperturb_envs.core.views import Facets
from taskperturb_envs.core.world import World
from taskperturb_envs.envs.listing import check_task_type
from taskperturb_envs.perturbations.holdout import Holdout, check_paper_has

KNOWN_WORLDS: dict[str, None] = {}
"""The short names that a holdout may use. A worker is told those of the worlds that it does not play."""


class Side:
    def __init__(self, holdout: Holdout, world: World) -> None:
        self.holdout, self._world = holdout, world
        if holdout.is_papers:
            check_paper_has(world.name)
        # A misspelt name would hold nothing out, and the results would pass for out-of-distribution ones.
        domains = dict.fromkeys([*KNOWN_WORLDS, world.name])
        for name in holdout.names("domain"):
            one_of("held-out domain", name, domains)
        for name in holdout.names("task"):
            domain, colon, task_type = name.partition(":")
            if not colon or domain not in domains:
                self._check_type(name)
            elif domain == world.name:
                self._check_type(task_type)

    def admits_task(self, task_id: str, task: Task) -> bool:
        """Return whether the task that the world has loaded is on this side."""
        return self.holdout.admits_task(self._facets(task_id, task))

    def admits_change(self, task_id: str, task: Task, new: Task, kind: str, family: str) -> bool:
        facets = self._facets(task_id, task), self._facets(task_id, new)
        return self.holdout.admits_change(*facets, kind, family)

    def _facets(self, task_id: str, task: Task) -> Facets:
        return self._world.facets(task_id, task.goal)

    def _check_type(self, task_type: str) -> None:
        try:
            check_task_type(self._world, task_type, f"task type of {self._world.name}:")
        except UsageError as error:
            raise UsageError(f"{error} For another world's type, write WORLD:TYPE.") from None
