"""This module works out what a batch's episodes would have shown, had they been given another task."""

from __future__ import annotations

from collections.abc import Sequence

from taskperturb_envs.batches.dealing import start_anew, step_or_fail
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.episodes.rollout import Rollout, rival_task
from taskperturb_envs.perturbations.selection import Selection


class Contrast:
    """Each episode of one group has a twin, which replays its actions under the other task's text.

    Replacing the task in an episode's own text would miss a task that is blank, or that the world reformats.
    """

    def __init__(self, group: Sequence[Rollout], envs: Sequence[TaskPerturbEnv], swaps: Selection) -> None:
        assignment = group[0].assignment
        task = rival_task(envs[0], assignment, swaps)
        self._group = group
        self._twins = [start_anew(env, assignment.worded(task.text)) for env in envs] if task else []

    def observe(self) -> list[Observation | None]:
        """Return each twin's latest observation.

        None stands for an episode whose task has no valid swap, or whose engine failed.
        """
        return list(map(_catch_up, self._group, self._twins)) or [None] * len(self._group)


def _catch_up(rollout: Rollout, twin: Rollout) -> Observation | None:
    if rollout.error:
        return None
    for action in rollout.actions[len(twin.actions) :]:
        step_or_fail(twin, action)
    return None if twin.error else twin.observation
