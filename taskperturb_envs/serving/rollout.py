"""A session's episode, with what only a server keeps of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from taskperturb_envs.episodes.log import EpisodeLog
from taskperturb_envs.episodes.rollout import Rollout


class ServedRollout(Rollout):
    """`echoed` is what a protocol has said of the episode, and must be able to say again."""

    log: EpisodeLog | None = None
    echoed: Mapping[str, Any] = {}

    def evaluation(self) -> dict[str, object]:
        """How the episode is going. No text or id is in it, as either could tell the original task."""
        return {
            "perturbation": self.episode.kind,
            "unverified": self.episode.unverified,
            "no_valid_form": self.assignment.refused is not None,
            **self.episode.scores(),
            "ended": self.ended,
        }
