"""Tell ScienceWorld's score and goal progress without giving a corrupted task's original goal away."""

from __future__ import annotations

from typing import cast

from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.worlds.scienceworld.world import ScienceWorld


def shown_points(rollout: Rollout) -> int:
    """Return the shown task's score out of 100. The environment needs the detail "raw_score"."""
    episode = rollout.episode
    return round(100 * episode.shown.latest) if episode.must_ask else cast(int, rollout.details["raw_score"])


def shown_progress(rollout: Rollout) -> str:
    """Return upstream's report on the shown goal's subgoals. A corrupted task has none to tell."""
    if rollout.episode.must_ask:
        return ""
    with cast(ScienceWorld, rollout.env.world).engine.game() as game:
        return game.read_goal_progress()
