"""This module finds what a manifest says of the worlds that a script chose to play."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence

from taskperturb_envs.envs.registration import world_entry
from taskperturb_envs.episodes.attempts import settings_of
from taskperturb_envs.episodes.log import Logged
from taskperturb_envs.episodes.pairing import Played
from taskperturb_envs.results.episodes import WorldRecord


def record_worlds(passes: Sequence[Played]) -> dict[tuple[str, str], WorldRecord]:
    """Return the manifest's record of each split that a script played, by its world's name and its own.

    A split's games can lie in several folders, and its label then names them all.
    """
    splits: dict[tuple[str, str], list[Logged]] = {}
    for played in passes:
        for (name, _), episodes in played.items():
            for episode in episodes:
                splits.setdefault((name, episode.opening["split"]), []).append(episode)
    return {place: _record_world(*place, episodes) for place, episodes in sorted(splits.items())}


def _record_world(name: str, split: str, episodes: Sequence[Logged]) -> WorldRecord:
    openings = [episode.opening for episode in episodes]
    records = [episode.record for episode in episodes if episode.record]
    attempts = [attempt for last in records for attempt in (last, *last.get("earlier_attempts", ()))]
    data = " + ".join(sorted({opening["data"] for opening in openings}))
    sources = sorted({json.dumps(opening["source"], sort_keys=True) for opening in openings})
    joint: dict[str, object] = {"sha256": hashlib.sha256("".join(sources).encode()).hexdigest()}
    tasks = len({opening["task_id"] for opening in openings})
    return {
        "env": name,
        "id": world_entry(name).env_id,
        "data": data,
        "split": split,
        "given": {"data": data, "split": split},
        "source": dict(openings[0]["source"]) if len(sources) == 1 else joint,
        "arguments": settings_of(openings[0]),
        "max_episode_steps": max((len(attempt["actions"]) for attempt in attempts), default=1),
        "tasks_in_split": tasks,
        "tasks_drawn": tasks,
    }
