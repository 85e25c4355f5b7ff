"""Name a figure, its interval, its denominator and its p-value as the rows of a summary do."""

from __future__ import annotations

from taskperturb_envs.measures.intervals import ClusteredMean, difference_interval
from taskperturb_envs.measures.significance import sign_flip_p


def estimate(
    name: str, mean: ClusteredMean, *, share: bool = True, counted: bool = False
) -> dict[str, object]:
    """Return a mean under `name` with its `_ci`, and its `_n` if `counted`. A `share` is from 0 to 1."""
    interval = mean.interval() if share else mean.unbounded_interval()
    return {name: mean.mean(), f"{name}_ci": interval, **({f"{name}_n": mean.count} if counted else {})}


def difference(
    name: str, gains: ClusteredMean, losses: ClusteredMean, *, counted: bool = False
) -> dict[str, object]:
    """Return the share of pairs that gain less the share that lose, as `estimate` does, with its `_p`."""
    totals = [gain - loss for gain, loss in zip(gains.totals(), losses.totals(), strict=True)]
    net = sum(totals) / gains.count if totals else None
    return {
        name: (gains.mean() or 0) - (losses.mean() or 0) if gains.is_weighted else net,
        f"{name}_ci": difference_interval(gains, losses),
        **({f"{name}_n": gains.count} if counted else {}),
        f"{name}_p": sign_flip_p(totals) if totals else None,
    }
