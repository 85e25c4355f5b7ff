"""95% intervals for a mean of values from 0 to 1 that come in clusters."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cache

CONFIDENCE = 0.95
_NO_SPREAD = 1e-12


class ClusteredMean:
    """Wilson's interval on the effective sample size, with Student's t for the number of clusters.

    A plain clustered interval has no width at 0 of N and N of N, which is where agents often are.
    """

    def __init__(self) -> None:
        self._sizes: dict[str, int] = defaultdict(int)
        self._sums: dict[str, float] = defaultdict(float)
        self._squares = 0.0
        self.count = 0

    def add(self, cluster: str, value: float) -> None:
        self._sizes[cluster] += 1
        self._sums[cluster] += value
        self._squares += value * value
        self.count += 1

    @property
    def clusters(self) -> int:
        return len(self._sizes)

    def mean(self) -> float | None:
        return math.fsum(self._sums.values()) / self.count if self.count else None

    def interval(self) -> list[float] | None:
        mean = self.mean()
        if mean is None:
            return None
        if self.clusters == 1:
            return [0.0, 1.0]
        width = student_t(self.clusters - 1) ** 2 / self._effective_size(mean)
        centre = (mean + width / 2) / (1 + width)
        half = math.sqrt(width * mean * (1 - mean) + width**2 / 4) / (1 + width)
        # Rounding must not leave the mean outside its own interval.
        return [max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))]

    def _effective_size(self, mean: float) -> float:
        """How many independent yes-or-no trials would give the same variance of the mean."""
        count, clusters = self.count, self.clusters
        spread = self._squares / count - mean**2
        if spread < _NO_SPREAD:
            # Equal values say nothing of the correlation within clusters, so assume that it is total.
            return count**2 / sum(size**2 for size in self._sizes.values())
        residuals = math.fsum((self._sums[name] - mean * size) ** 2 for name, size in self._sizes.items())
        clustered = clusters / (clusters - 1) * residuals / count**2
        return mean * (1 - mean) / max(clustered, spread / count)


@cache
def student_t(freedom: int) -> float:
    """The two-sided critical value. Solved here because SciPy would be most of the base install."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _central_mass(angle, freedom) < CONFIDENCE else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _central_mass(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) * tan(angle)), by the finite series for whole degrees of freedom."""
    odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return 2 / math.pi * (angle + series) if odd else series
