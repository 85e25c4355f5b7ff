"""This module measures an agent's first attempts, since all other figures are of its last."""

from __future__ import annotations

from collections.abc import Mapping

from taskperturb_envs.measures.estimates import estimate
from taskperturb_envs.measures.intervals import ClusteredMean
from taskperturb_envs.results.episodes import EpisodeRecord

FIRST_ATTEMPT_MEASURES = (
    *("original_success", "shown_success", "original_mean_score", "shown_mean_score"),
    *("insensitivity", "ask_rate"),
)


def first_attempt(episode: EpisodeRecord) -> EpisodeRecord:
    return (episode.get("earlier_attempts") or [episode])[0]


class FirstAttempts:
    """This adds up the measures of each pair's two first attempts."""

    def __init__(self) -> None:
        self._means = {name: ClusteredMean() for name in FIRST_ATTEMPT_MEASURES}

    def add(self, cluster: str, values: Mapping[str, float], weight: float) -> None:
        for name, mean in self._means.items():
            if name in values:
                mean.add(cluster, values[name], weight)

    def result(self) -> dict[str, object]:
        row: dict[str, object] = {}
        for name, mean in self._means.items():
            row |= estimate(name, mean, counted=name == "insensitivity")
        return row
