"""Name a task's folder, as in `pick_heat_then_place_in_recep-Egg-None-CounterTop-10`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from taskperturb_envs.core.task import Goal
from taskperturb_envs.worlds.alfworld import goals

_UNKNOWN = "Unknown"
_PLAINEST_TYPE = "pick_and_place_simple"
_TYPE_SLOTS = frozenset({"action", "count", "lamp"})


def name_of(goal: Goal, known: Mapping[str, str], problem: str, original: str) -> str:
    """Tell only the `known` slots. Agents choose their examples by the type, so it is always a real one."""

    def spelled(value: str | None) -> str:
        if value is None:
            return _UNKNOWN
        found = re.search(rf"\b({re.escape(value)})Type\b", problem, re.IGNORECASE)
        return found[1] if found else value.capitalize()

    task_type = goals.task_type(goal) if _TYPE_SLOTS.intersection(known) else _PLAINEST_TYPE
    place, room = known.get("target") or known.get("lamp"), original.rpartition("-")[2]
    return (
        f"{task_type}-{spelled(known.get('object'))}-None-{spelled(place)}-{room if room.isdecimal() else 0}"
    )
