"""How often an interval covers the truth, and a test finds what is not there, on a world's own clusters.

    python benchmarks/interval_coverage.py ENV [--data FOLDER] [--episodes N] [--part PART]

It exits with 1 if a share's coverage is outside 92 to 99%, a difference's is under 92%, or false positives
exceed 7%. Intervals over training seeds may be as cautious as they like.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.random import Generator, default_rng

from taskperturb_envs.envs.registration import make
from taskperturb_envs.measures.comparisons import COMPARED, Comparisons, paired_difference
from taskperturb_envs.measures.intervals import ClusteredMean
from taskperturb_envs.measures.seeds import pool_seeds, pooled_difference
from taskperturb_envs.measures.significance import is_significant
from taskperturb_envs.measures.verdicts import UNSURE
from taskperturb_envs.reporting.diagnosis import PRESENTATION
from taskperturb_envs.runs.plan import Draw

RUNS = 1000
_CORRELATIONS, _SEEDS = (0.1, 0.3, 0.6), (1, 3)
_KINDS = ("swap.action", "swap.object", "swap.target")


def draw(sizes: Sequence[int], share: float, correlation: float, seeds: int, rng: Generator) -> list[bool]:
    """Each task's result under each seed. A cluster has a rate of its own, from a beta around `share`.

    Half of the tasks end alike under every seed, as they do for a policy at temperature 0.
    """
    strength, tasks = 1 / correlation - 1, sum(sizes)
    rates = np.repeat(rng.beta(share * strength, (1 - share) * strength, len(sizes)), sizes)
    luck = np.where(rng.random(tasks) < 0.5, rng.random(tasks), rng.random((seeds, tasks)))
    return list((luck < rates).ravel().tolist())


def _clusters(sizes: Sequence[int], seeds: int) -> list[str]:
    return [str(cluster) for cluster, size in enumerate(sizes) for _ in range(size)] * seeds


def coverage(sizes: Sequence[int], share: float, correlation: float, rng: Generator, seeds: int = 1) -> float:
    clusters, covered = _clusters(sizes, seeds), 0
    for _ in range(RUNS):
        mean = ClusteredMean()
        for cluster, ignored in zip(clusters, draw(sizes, share, correlation, seeds, rng), strict=True):
            mean.add(cluster, ignored)
        low, high = mean.interval() or (0, 0)
        covered += low <= share <= high
    return covered / RUNS


def difference_rates(
    sizes: Sequence[int], shares: Sequence[float], correlations: Sequence[float], seeds: int, rng: Generator
) -> tuple[float, float]:
    """For two policies, how often the interval covers their difference, and how often one is claimed."""
    clusters, covered, found = _clusters(sizes, seeds), 0, 0
    for _ in range(RUNS):
        first, second = (draw(sizes, *own, seeds, rng) for own in zip(shares, correlations, strict=True))
        difference = paired_difference(zip(clusters, first, second, strict=True))
        low, high = difference["_ci"]
        covered += low <= shares[0] - shares[1] <= high
        found += is_significant(difference["_p"], difference["_ci"])
    return covered / RUNS, found / RUNS


def method_rates(
    sizes: Sequence[int], shares: Sequence[float], models: int, spread: float, rng: Generator
) -> tuple[float, float, float]:
    """For two methods, how often the first's interval and their difference's cover, and one is claimed.

    A model solves a task if a sum of normal effects passes a threshold: the cluster's and the task's, which
    all models share, the method's on that cluster, the seed's, of this `spread`, and luck.
    """
    clusters, counts = _clusters(sizes, 1), np.zeros(3)
    total = (0.5**2 + 0.5**2 + 0.3**2 + spread**2 + 0.6**2) ** 0.5
    for _ in range(RUNS):
        shared = np.repeat(rng.normal(0, 0.5, len(sizes)), sizes) + rng.normal(0, 0.5, len(clusters))
        first, second = (
            shared
            + np.repeat(rng.normal(0, 0.3, len(sizes)), sizes)
            + rng.normal(0, spread, (models, 1))
            + rng.normal(0, 0.6, (models, len(clusters)))
            < NormalDist(0, total).inv_cdf(share)
            for share in shares
        )
        rows = []
        for solved in first.tolist():
            mean = ClusteredMean()
            for cluster, value in zip(clusters, solved, strict=True):
                mean.add(cluster, value)
            rows.append({"": mean.mean(), "_ci": mean.interval()})
        low, high = pool_seeds(rows, "")["_ci"]
        gain: Any = pooled_difference("", zip(clusters, first.T.tolist(), second.T.tolist(), strict=True))
        covers = gain["_ci"][0] <= shares[0] - shares[1] <= gain["_ci"][1]
        counts += low <= shares[0] <= high, covers, is_significant(gain["_p"], gain["_ci"])
    return tuple((counts / RUNS).tolist())


def _coin_pairs(sizes: Sequence[int], policy: str, correlation: float, rng: Generator) -> Iterator[Any]:
    """Of a policy that tosses a coin between the two goals, with a bias for each cluster and episode."""
    tosses = (draw(sizes, 0.5, correlation, 1, rng) for _ in range(2))
    for task, (cluster, before, after) in enumerate(zip(_clusters(sizes, 1), *tosses, strict=True)):
        yield {
            **dict.fromkeys(("env", "data", "split", "task_type", "perturbation", "family"), "swap"),
            **dict.fromkeys(("privileged", "skipped", "error")),
            **{"policy": policy, "cluster": cluster, "task_id": task, "variant": 0, "unverified": False},
            "kind": _KINDS[task % len(_KINDS)],
            "original": _episode("shown" if before else "neither"),
            "perturbed": _episode("shown" if after else "original"),
            "original_meets_swap": not before,
            "original_cut_short": False,
            "run_seed": 0,
        }


def _episode(outcome: str) -> dict[str, object]:
    zeros = dict.fromkeys(
        ("unparsed", "rejected", "prompt_tokens", "reply_tokens", "final_score", "asked"), 0
    )
    return {
        "outcome": outcome,
        "task": "",
        "actions": (),
        "observations": (),
        "ended": "",
        "shown_status": "open",
        **zeros,
    }


def false_findings(sizes: Sequence[int], correlation: float, rng: Generator, runs: int = RUNS) -> list[float]:
    """How often a coin gets any verdict but "too little evidence", and three coins any difference."""
    verdicts = differences = 0
    for _ in range(runs):
        pairs = [pair for policy in "abc" for pair in _coin_pairs(sizes, policy, correlation, rng)]
        verdicts += sum(row["verdict"] != UNSURE for row in PRESENTATION.measure(pairs, {}, {}, {}))
        compared = Comparisons()
        for pair in pairs:
            compared.add(pair)
        differences += any(
            row[f"{name}_difference_significant"] for row in compared.result() for name in COMPARED
        )
    return [verdicts / runs / 3, differences / runs]


def cluster_sizes(env: str, data: str | None, episodes: int | str) -> list[int]:
    arguments = {"data": data} if data else {}
    world, task_ids = make(env, arguments).world, Draw.of(env, arguments, episodes, 0).task_ids
    return list(Counter(world.labels(task_id).cluster for task_id in task_ids).values())


def _shares(sizes: Sequence[int]) -> Iterator[bool]:
    for seeds, correlation in product(_SEEDS, _CORRELATIONS):
        found = {
            own: coverage(sizes, own, correlation, default_rng(0), seeds) for own in (0.1, 0.3, 0.5, 0.9)
        }
        print(f"{seeds} seeds, correlation {correlation}: coverage by insensitivity {found}")
        yield all(0.92 <= result <= 0.99 for result in found.values())


def _differences(sizes: Sequence[int]) -> Iterator[bool]:
    """Policies of one rate but unlike correlations are the hard case: their differences are skewed."""
    cases = product(
        _SEEDS, [(0.1, 0.1), (0.6, 0.6), (0.1, 0.6)], [(0.1, 0.1), (0.5, 0.5), (0.3, 0.1), (0.9, 0.5)]
    )
    for seeds, correlations, shares in cases:
        covered, found = difference_rates(sizes, shares, correlations, seeds, default_rng(0))
        equal = shares[0] == shares[1]
        test = "false positives" if equal else "power"
        print(
            f"{seeds} seeds, correlations {correlations}, shares {shares}: coverage {covered}, {test} {found}"
        )
        yield covered >= 0.92 and not (equal and found > 0.07)


def _findings(sizes: Sequence[int]) -> Iterator[bool]:
    for correlation in (0.1, 0.6):
        verdicts, differences = false_findings(sizes, correlation, default_rng(0))
        print(f"correlation {correlation}: false verdicts {verdicts}, false differences {differences}")
        yield max(verdicts, differences) <= 0.07


def _methods(sizes: Sequence[int]) -> Iterator[bool]:
    for models, spread, shares in product((3, 2, 5), (0.0, 0.2, 0.6), [(0.5, 0.5), (0.3, 0.1)]):
        alone, between, found = method_rates(sizes, shares, models, spread, default_rng(0))
        equal = shares[0] == shares[1]
        print(
            f"{models} training seeds, spread {spread}, shares {shares}: coverage {alone}, "
            f"of the difference {between}, {'false positives' if equal else 'power'} {found}",
            flush=True,
        )
        yield min(alone, between) >= 0.92 and not (equal and found > 0.07)


def main() -> int:
    parts = {"shares": _shares, "differences": _differences, "findings": _findings, "methods": _methods}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("--data")
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--part", choices=parts, action="append")
    arguments = parser.parse_args()
    sizes = cluster_sizes(arguments.env, arguments.data, arguments.episodes or "all")
    print(f"{sum(sizes)} tasks in {len(sizes)} clusters, the largest of {max(sizes)}")
    results = [passed for name in arguments.part or parts for passed in parts[name](sizes)]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
