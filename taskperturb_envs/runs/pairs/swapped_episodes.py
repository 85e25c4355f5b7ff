"""This module decides how many swapped episodes a run of `pairs` writes for each task."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from dataclasses import replace

from taskperturb_envs.core.errors import one_of, whole_number
from taskperturb_envs.datasets.examples import SWAPPED
from taskperturb_envs.perturbations.kinds import KINDS
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.runs.plan import Draw, Plan
from taskperturb_envs.storage.migrations import unscreened_swap_count
from taskperturb_envs.storage.resuming import Stored

_LOG = logging.getLogger("taskperturb_envs")
_USUAL = 4
_SLOW_WORLD = "scienceworld"
_SECONDS_FOR_A_SLOW_SWAP = 10


def swap_counts(plan: Plan, asked: int | None, stored: Stored | None) -> dict[str, int]:
    """Return the most swapped episodes of a task, by world. `stored` is the manifest of a run to resume."""
    worlds = [draw.name for draw in plan.draws]
    if asked is not None:
        return dict.fromkeys(worlds, whole_number("swapped_episodes", asked, 0))
    if stored is None:
        return {draw.name: _default(draw) for draw in plan.draws}
    if stored.get("screened") is False:
        tasks = sum(len(draw.task_ids) for draw in plan.draws)
        return dict.fromkeys(worlds, unscreened_swap_count(stored, len(plan), tasks))
    # Another command's run is refused later, with its differences.
    return {world: stored.get("swapped_episodes", {}).get(world, 0) for world in worlds}


def _default(draw: Draw) -> int:
    if not draw.has_solver:
        return 0
    return 1 if draw.name == _SLOW_WORLD else _USUAL


def with_swapped_episodes(plan: Plan, counts: Mapping[str, int], kind: str) -> Plan:
    """Return the plan with a request for each swapped episode."""
    one_of("swapped_kind", kind, [name for name in ("swap", *KINDS) if name.startswith("swap")])
    requests = list(plan.requests)
    for variant in range(max(counts.values())):
        draws = [draw for draw in plan.draws if counts[draw.name] > variant]
        only = frozenset(task_id for draw in draws for task_id in draw.task_ids)
        requests.append(
            Request(SWAPPED, "swap", kind, variant=variant, only=None if draws == plan.draws else only)
        )
    return replace(plan, requests=requests)


def tell_duration(plan: Plan, counts: Mapping[str, int], workers: int) -> None:
    """Say how long ScienceWorld's swapped episodes will take, since that can be hours."""
    tasks = sum(len(draw.task_ids) for draw in plan.draws if draw.name == _SLOW_WORLD)
    if episodes := tasks * counts.get(_SLOW_WORLD, 0):
        minutes = math.ceil(episodes * _SECONDS_FOR_A_SLOW_SWAP / workers / 60)
        _LOG.warning(
            "ScienceWorld's swaps are slow to check, so its swapped episodes (up to %s) will take about %s. "
            "--workers shares the work out, and --episodes or --swapped-episodes 0 shortens it.",
            f"{episodes:,}",
            f"{minutes} min" if minutes < 120 else f"{minutes / 60:.0f} hours",
        )
