"""Pool the figures of models that differ only in their training seed, with intervals over seeds and tasks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, variance
from typing import Any

from taskperturb_envs.measures.intervals import ClusteredMean, difference_interval, student_p, student_t
from taskperturb_envs.measures.significance import sign_flip_p
from taskperturb_envs.results.summaries import Interval

_BOUNDS = {"nll_gap": (-math.inf, math.inf), "net_ask_rate": (-1.0, 1.0)}
Seeds = Sequence[float | None]
"""One pair's 0 or 1 for each of a method's models, or None where it does not count."""


def pool_seeds(rows: Iterable[Mapping[str, Any]], measure: str) -> dict[str, float | Interval]:
    """Return the mean of a measure over models that played the same tasks, and its 95% interval `_ci`.

    Each row has one model's `measure` and `<measure>_ci`, and is left out if that is None. The interval adds
    the seeds' spread to the tasks' sampling error, which more seeds do not shrink.
    """
    found = [(row[measure], row[f"{measure}_ci"]) for row in rows if row.get(measure) is not None]
    values = [value for value, _ in found]
    if len(found) < 2 or not all(interval for _, interval in found):
        return {
            measure: fmean(values) if found else None,
            f"{measure}_ci": found[0][1] if len(found) == 1 else None,
        }
    mean, spread, (least, most) = fmean(values), _reach([values]), _BOUNDS.get(measure, (0.0, 1.0))
    low, high = (fmean(interval[end] for _, interval in found) for end in (0, 1))
    ends = mean - math.hypot(spread, mean - low), mean + math.hypot(spread, high - mean)
    return {measure: mean, f"{measure}_ci": [max(least, ends[0]), min(most, ends[1])]}


def pooled_difference(name: str, matched: Iterable[tuple[str, Seeds, Seeds]]) -> dict[str, object]:
    """Return one method's share less another's, as `difference` does, from each pair's cluster and values.

    The tasks are paired, and the two methods' seeds are not.
    """
    changes, gains, losses = ClusteredMean(), ClusteredMean(), ClusteredMean()
    by_seed: tuple[dict[int, list[float]], ...] = {}, {}
    for cluster, *both in matched:
        counted = [{seed: value for seed, value in enumerate(side) if value is not None} for side in both]
        if all(counted):
            change = fmean(counted[0].values()) - fmean(counted[1].values())
            for mean, value in ((changes, change), (gains, max(0, change)), (losses, max(0, -change))):
                mean.add(cluster, value)
            for seeds, values in zip(by_seed, counted, strict=True):
                for seed, value in values.items():
                    seeds.setdefault(seed, []).append(value)
    row: dict[str, object] = {name: changes.mean(), f"{name}_ci": None, f"{name}_n": changes.count}
    if (overall := changes.mean()) is None or not (of_shares := difference_interval(gains, losses)):
        return row | {f"{name}_p": None}
    methods = [list(map(fmean, seeds.values())) for seeds in by_seed]
    # Student's interval has no width if all pairs agree, and that of two shares is made for 0s and 1s.
    low, high = changes.unbounded_interval() or of_shares
    reaches = overall - min(low, of_shares[0]), max(high, of_shares[1]) - overall
    below, above = (math.hypot(_reach(methods), reach) for reach in reaches)
    scale = math.lcm(*map(len, methods))
    p_value = sign_flip_p(round(total * scale) for total in changes.totals())
    if changes.clusters > 1:
        total, freedom = _welch([*_errors(methods), changes.error()])
        p_value = max(p_value, student_p(overall / math.sqrt(total), freedom) if total else 0)
    return row | {f"{name}_ci": [max(-1.0, overall - below), min(1.0, overall + above)], f"{name}_p": p_value}


def _reach(methods: Sequence[Sequence[float]]) -> float:
    """Return the half-width that the seeds alone give to one method's mean, or to a difference of two."""
    total, freedom = _welch(_errors(methods))
    return student_t(freedom) * math.sqrt(total)


def _errors(methods: Sequence[Sequence[float]]) -> list[tuple[float, int]]:
    return [(variance(seeds) / len(seeds), len(seeds) - 1) for seeds in methods if len(seeds) > 1]


def _welch(errors: Sequence[tuple[float, int]]) -> tuple[float, int]:
    """Return the sum of some variances, and its degrees of freedom from theirs."""
    total, weight = sum(error for error, _ in errors), sum(error**2 / freedom for error, freedom in errors)
    return total, min(1000, max(1, int(total**2 / weight + 1e-9))) if weight else 1
