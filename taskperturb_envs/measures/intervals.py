"""Compute 95% intervals for a mean of values that come in clusters."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache

CONFIDENCE = 0.95
_NO_SPREAD = 1e-12


class ClusteredMean:
    """This is a running mean of values that come in clusters.

    The variance is cluster-robust, with Bell and McCaffrey's corrections for few, uneven clusters.
    """

    def __init__(self) -> None:
        self._sizes: dict[str, int] = defaultdict(int)
        self._sums: dict[str, float] = defaultdict(float)
        self._squares = 0.0
        self.count = 0
        # Nearly every weight is 1, so these hold only what the other weights add to each sum.
        self._extra_weight = self._extra_weight_squares = self._extra_total = 0.0

    def add(self, cluster: str, value: float, weight: float = 1) -> None:
        """Take in a value. Unequal weights move the mean, and widen its interval by Kish's design effect."""
        if weight != 1:
            self._extra_weight += weight - 1
            self._extra_weight_squares += weight * weight - 1
            self._extra_total += (weight - 1) * value
        self._sizes[cluster] += 1
        self.count += 1
        if value:
            self._sums[cluster] += value
            self._squares += value * value

    @property
    def clusters(self) -> int:
        return len(self._sizes)

    def totals(self) -> list[float]:
        """Return each cluster's sum."""
        return [self._sums[name] for name in self._sizes]

    @property
    def is_weighted(self) -> bool:
        return self.count > 0 and not math.isclose(self._effect_of_weights(), 1)

    def mean(self) -> float | None:
        return self._weighted_mean() if self.is_weighted else self._plain_mean()

    def _weighted_mean(self) -> float:
        return (math.fsum(self._sums.values()) + self._extra_total) / (self.count + self._extra_weight)

    def _effect_of_weights(self) -> float:
        return self.count * (self.count + self._extra_weight_squares) / (self.count + self._extra_weight) ** 2

    def _plain_mean(self) -> float | None:
        return math.fsum(self._sums.values()) / self.count if self.count else None

    def interval(self) -> list[float] | None:
        """Return Wilson's interval, on the effective sample size with Student's t, for values from 0 to 1.

        A plain clustered interval has no width at 0 of N and N of N, which is where agents often are.
        """
        mean = self._plain_mean()
        if mean is None:
            return None
        if self.clusters == 1:
            return [0.0, 1.0]
        if self._spread(mean) < _NO_SPREAD:
            # Equal values say nothing of the correlation within clusters, so assume that it is total.
            size = self.count**2 / sum(size**2 for size in self._sizes.values())
        else:
            size = mean * (1 - mean) / self._variance(mean)
        if self.is_weighted:
            mean, size = self._weighted_mean(), size / self._effect_of_weights()
        return _wilson(mean, self._critical() ** 2 / size)

    def unbounded_interval(self) -> list[float] | None:
        """Return Student's interval, for values of any size. One cluster gives none."""
        mean = self.mean()
        if mean is None or self.clusters == 1:
            return None
        half = self._critical() * math.sqrt(self._variance(mean))
        return [mean - half, mean + half]

    def error(self) -> tuple[float, int]:
        """Return the variance of the mean of two clusters or more, and its degrees of freedom."""
        return self._variance(self._plain_mean() or 0.0), _freedom(tuple(self._sizes.values()))

    def _spread(self, mean: float) -> float:
        return self._squares / self.count - mean**2

    def _variance(self, mean: float) -> float:
        """Return the variance of the mean.

        The robust estimate is too small whenever the large clusters happen to be typical.
        """
        residuals = math.fsum(
            (self._sums[name] - mean * size) ** 2 / (1 - size / self.count)
            for name, size in self._sizes.items()
        )
        usual_size = sum(size**2 for size in self._sizes.values()) / self.count
        design_effect = 1 + self._correlation(mean) * (usual_size - 1)
        return max(residuals / self.count**2, design_effect * self._spread(mean) / self.count)

    def _correlation(self, mean: float) -> float:
        """Return the correlation within clusters, by the analysis of variance."""
        count, clusters = self.count, self.clusters
        if count == clusters or self._spread(mean) < _NO_SPREAD:
            return 0.0
        explained = math.fsum(self._sums[name] ** 2 / size for name, size in self._sizes.items())
        between = (explained - count * mean**2) / (clusters - 1)
        within = (self._squares - explained) / (count - clusters)
        size = (count - sum(size**2 for size in self._sizes.values()) / count) / (clusters - 1)
        return min(1.0, max(0.0, (between - within) / (between + (size - 1) * within)))

    def _critical(self) -> float:
        return student_t(_freedom(tuple(self._sizes.values())))


@lru_cache(maxsize=8)
def _freedom(sizes: tuple[int, ...]) -> int:
    """Return Satterthwaite's degrees of freedom, which are the clusters less one if all have one size."""
    count = sum(sizes)
    shares = [size / count for size in sizes]
    weights = [share**2 / (1 - share) for share in shares]
    crossed = math.fsum(weights) ** 2 - math.fsum(weight**2 for weight in weights)
    freedom = max(1, round(1 / (math.fsum(share**2 for share in shares) + crossed)))
    return freedom if freedom < 100 else min(1000, freedom - freedom % 50)


def _wilson(mean: float, width: float) -> list[float]:
    """Return Wilson's interval. `width` is the square of the critical value over the sample's size."""
    centre = (mean + width / 2) / (1 + width)
    half = math.sqrt(width * mean * (1 - mean) + width**2 / 4) / (1 + width)
    # Rounding must not leave the mean outside its own interval.
    return [max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))]


def projected_interval(mean: float, interval: Sequence[float], growth: float) -> list[float]:
    """Return what a share's interval would be at the same mean, on a sample `growth` times as large."""
    end = next((end for end in interval if end != mean and 0 < end < 1), None)
    # One cluster gives 0 to 1, and counts as one trial.
    width = student_t(1000) ** 2 if end is None else (end - mean) ** 2 / (end * (1 - end))
    return _wilson(mean, width / growth)


def difference_interval(gains: ClusteredMean, losses: ClusteredMean) -> list[float] | None:
    """Return the MOVER interval for the difference of two shares that no pair is in at once.

    It is built from the shares' own intervals.
    """
    first, second, first_ci, second_ci = gains.mean(), losses.mean(), gains.interval(), losses.interval()
    if first is None or second is None or first_ci is None or second_ci is None:
        return None
    opposition = math.sqrt(first * second / ((1 - first) * (1 - second))) if first and second else 0.0

    def reach(a: float, b: float) -> float:
        return math.sqrt(a * a + b * b + 2 * opposition * a * b)

    return [
        max(-1.0, first - second - reach(first - first_ci[0], second_ci[1] - second)),
        min(1.0, first - second + reach(first_ci[1] - first, second - second_ci[0])),
    ]


@cache
def student_t(freedom: int) -> float:
    """Return the two-sided critical value. Solved here because SciPy would be most of the base install."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _central_mass(angle, freedom) < CONFIDENCE else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def student_p(statistic: float, freedom: int) -> float:
    """Return the two-sided p-value of Student's t."""
    return max(0.0, 1 - _central_mass(math.atan(abs(statistic) / math.sqrt(freedom)), freedom))


def _central_mass(angle: float, freedom: int) -> float:
    """Return P(|T| < sqrt(freedom) * tan(angle)), by the finite series for whole degrees of freedom."""
    odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return 2 / math.pi * (angle + series) if odd else series
