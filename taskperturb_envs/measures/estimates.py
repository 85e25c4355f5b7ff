"""Name a figure, its interval, its denominator and its p-value as the rows of a summary do."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from taskperturb_envs.measures.intervals import ClusteredMean, difference_interval
from taskperturb_envs.measures.significance import sign_flip_p


class Means(dict[str, ClusteredMean]):
    """These are the means of several measures, by name. A measure that has had no value has an empty one."""

    def __missing__(self, name: str) -> ClusteredMean:
        return self.setdefault(name, ClusteredMean())

    def add(self, cluster: str, values: Mapping[str, float], weight: float = 1) -> None:
        for name, value in values.items():
            self[name].add(cluster, value, weight)

    def estimates(
        self, names: Iterable[str], *, counted: Container[str] = (), unbounded: Container[str] = ()
    ) -> dict[str, object]:
        """Return each mean with its `_ci`, and its `_n` if `counted`. All but the `unbounded` are shares."""
        row: dict[str, object] = {}
        for name in names:
            mean = self[name]
            row[name] = mean.mean()
            row[f"{name}_ci"] = mean.unbounded_interval() if name in unbounded else mean.interval()
            if name in counted:
                row[f"{name}_n"] = mean.count
        return row


def difference(
    name: str, gains: ClusteredMean, losses: ClusteredMean, *, counted: bool = False
) -> dict[str, object]:
    """Return the share of pairs that gain less the share that lose, as `estimates` does, with its `_p`."""
    totals = [gain - loss for gain, loss in zip(gains.totals(), losses.totals(), strict=True)]
    net = sum(totals) / gains.count if totals else None
    return {
        name: (gains.mean() or 0) - (losses.mean() or 0) if gains.is_weighted else net,
        f"{name}_ci": difference_interval(gains, losses),
        **({f"{name}_n": gains.count} if counted else {}),
        f"{name}_p": sign_flip_p(totals) if totals else None,
    }
