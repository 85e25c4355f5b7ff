"""This module names a task as upstream would name the shown one. Agents pick examples by it."""

from __future__ import annotations

from typing import cast

from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.worlds.alfworld.world import ALFWorld


def shown_folder(rollout: Rollout) -> str | None:
    """Return the name of an ALFWorld task's folder, or None if the original's tells no more than is shown."""
    world, episode = cast(ALFWorld, rollout.env.world), rollout.episode
    if episode.family not in ("swap", "corrupt"):
        return None
    return world.folder_name(episode.shown_task, episode.family)


def shown_task_name(rollout: Rollout) -> str:
    """Return a ScienceWorld task's type, which a corrupted task does not tell."""
    episode = rollout.episode
    if episode.must_ask:
        return "unknown"
    return rollout.env.world.facets(rollout.assignment.task_id, episode.counting_task.goal).task_type
