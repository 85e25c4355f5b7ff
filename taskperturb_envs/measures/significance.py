"""Test paired results exactly, and correct for making many tests."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

SIGNIFICANCE = 0.05


def sign_flip_p(differences: Iterable[float]) -> float:
    """Return the two-sided p-value that whole-number differences are as likely to have either sign.

    On single pairs this is McNemar's exact test. On each cluster's sum, it is that test for clustered pairs.
    """
    whole = [round(difference) for difference in differences if difference]
    # chances[k] is the chance that the differences which come out positive add up to k.
    chances = np.zeros(sum(map(abs, whole)) + 1)
    chances[0] = 1
    for size in map(abs, whole):
        chances[size:] += chances[:-size].copy()
        chances /= 2
    smaller = min(sum(d for d in whole if d > 0), -sum(d for d in whole if d < 0))
    return min(1.0, 2 * float(chances[: smaller + 1].sum()))


def is_significant(p_value: float | None, interval: Sequence[float] | None, null: float = 0) -> bool:
    """Return whether a difference passes its corrected test, and has an interval that excludes `null`.

    The test alone takes a skewed difference between few clusters for a real one too often.
    """
    return (
        p_value is not None
        and interval is not None
        and p_value < SIGNIFICANCE
        and not interval[0] <= null <= interval[1]
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Return holm's adjusted p-values, in the order given.

    They hold however the tests depend on one another.
    """
    adjusted, largest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = largest = min(1.0, max(largest, (len(p_values) - rank) * p_values[index]))
    return adjusted
