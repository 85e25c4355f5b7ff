"""Compute the measures over task types that Zhang et al.'s survey of generalisability in agents defines."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence

from taskperturb_envs.core.errors import UsageError, at_least, one_of
from taskperturb_envs.measures.summary import DraftRow, place_of


def add_survey_measures(
    rows: Sequence[DraftRow], weights: Mapping[str, float], specialists: Mapping[str, str]
) -> None:
    """Add the overall score, the disparity and the generalisability cost to each row.

    `weights` and `specialists` are by task type. Without weights, a type weighs as many as its pairs.
    """
    task_types = sorted({group["task_type"] for row in rows for group in row["by_task_type"]})
    for task_type in (*weights, *specialists):
        one_of("task type", task_type, task_types)
    for task_type, weight in weights.items():
        at_least(f"The weight of {task_type}", weight, 0)
    for policy in specialists.values():
        one_of("specialist policy", policy, dict.fromkeys(row["policy"] for row in rows))
    for row in rows:
        alike = (r for r in rows if (place_of(r), r["perturbation"]) == (place_of(row), row["perturbation"]))
        peers = {r["policy"]: r for r in alike}
        for half in ("original", "shown"):
            rates = _rates(row, half)
            score = _overall(rates, _weights(row, weights))
            best = {
                t: _rates(peers[p], half).get(t) for t, p in specialists.items() if p in peers and t in rates
            }
            costs = [rate - rates[task_type] for task_type, rate in best.items() if rate is not None]
            row[f"{half}_overall_score"] = score
            row[f"{half}_disparity"] = (
                None
                if score is None
                else math.sqrt(statistics.fmean((rate - score) ** 2 for rate in rates.values()))
            )
            row[f"{half}_generalisability_cost"] = statistics.fmean(costs) if costs else None


def _rates(row: DraftRow, half: str) -> dict[str, float]:
    rates = {group["task_type"]: group[f"{half}_success"] for group in row["by_task_type"]}
    return {task_type: rate for task_type, rate in rates.items() if rate is not None}


def _weights(row: DraftRow, chosen: Mapping[str, float]) -> Mapping[str, float]:
    counts = {group["task_type"]: group["pairs"] for group in row["by_task_type"]}
    if counts.keys().isdisjoint(chosen):
        return counts
    if missing := sorted(counts.keys() - chosen.keys()):
        raise UsageError(
            f"Give every task type of {row['env']} a weight, or none. Missing: {', '.join(missing)}."
        )
    return chosen


def _overall(rates: Mapping[str, float], weights: Mapping[str, float]) -> float | None:
    total = math.fsum(weights[task_type] for task_type in rates)
    return (
        math.fsum(weights[task_type] * rate for task_type, rate in rates.items()) / total if total else None
    )
