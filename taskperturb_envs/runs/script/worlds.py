"""This module finds what a manifest says of the worlds that a script chose to play."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence

from taskperturb_envs.envs.registration import world_entry
from taskperturb_envs.episodes.log import Logged
from taskperturb_envs.episodes.pairing import Played, settings_of
from taskperturb_envs.results.episodes import WorldRecord


def record_worlds(passes: Sequence[Played]) -> dict[str, WorldRecord]:
    """Return the manifest's record of each world that a script played.

    A script can play several splits or folders of one world, and the labels then name them all.
    """
    worlds: dict[str, list[Logged]] = {}
    for played in passes:
        for (name, _), episodes in played.items():
            worlds.setdefault(name, []).extend(episodes)
    return {name: _record_world(name, episodes) for name, episodes in worlds.items()}


def _record_world(name: str, episodes: Sequence[Logged]) -> WorldRecord:
    openings = [episode.opening for episode in episodes]
    data = " + ".join(sorted({opening["data"] for opening in openings}))
    split = " + ".join(sorted({opening["split"] for opening in openings}))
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
        "max_episode_steps": max(len(each.record["actions"]) if each.record else 1 for each in episodes),
        "tasks_in_split": tasks,
        "tasks_drawn": tasks,
    }
