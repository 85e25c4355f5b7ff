"""Keep a session's episode, with what only a server needs of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from taskperturb_envs.episodes.log import EpisodeLog
from taskperturb_envs.episodes.rollout import Rollout


class ServedRollout(Rollout):
    """This is a session's episode. `echoed` is what a protocol has said of it, and must say again."""

    log: EpisodeLog | None = None
    echoed: Mapping[str, Any] = {}

    def evaluation(self) -> dict[str, object]:
        """Tell how the episode is going, with no text or id, as either could tell the original task."""
        return {
            "perturbation": self.episode.kind,
            "unverified": self.episode.unverified,
            "no_valid_form": self.assignment.refused is not None,
            **self.episode.scores(),
            "ended": self.ended,
        }
