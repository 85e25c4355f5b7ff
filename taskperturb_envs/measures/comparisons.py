"""Compare each two policies, or methods with their training seeds, on the pairs that all of them played."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, repeat
from typing import NamedTuple

from taskperturb_envs.measures.diagnosis import pair_values
from taskperturb_envs.measures.estimates import difference
from taskperturb_envs.measures.intervals import ClusteredMean
from taskperturb_envs.measures.methods import Methods
from taskperturb_envs.measures.seeds import pooled_difference
from taskperturb_envs.measures.significance import holm, is_significant
from taskperturb_envs.measures.summary import DraftRow, identity_of, place_of
from taskperturb_envs.results.episodes import Pair

COMPARED = ("original_success", "shown_success", "insensitivity")
_LABELS = ("env", "data", "split", "perturbation")


class _Played(NamedTuple):
    """This holds one pair's results.

    `values` are those of `COMPARED`, or None where the pair does not count toward one.
    """

    cluster: str
    values: tuple[float | None, ...]
    weight: float


_Results = Mapping[int, tuple[_Played, ...]]
"""By a pair's identity. Several seeds can give a task the same change."""


class Comparisons:
    def __init__(self, methods: Methods | None = None) -> None:
        self._methods = methods or Methods({})
        self._cells: dict[tuple[str, ...], dict[str, dict[int, tuple[_Played, ...]]]] = defaultdict(dict)
        self._unverified: set[tuple[str, ...]] = set()
        self._known: dict[_Played, _Played] = {}

    def add(self, pair: Pair) -> None:
        cell = *place_of(pair), pair["perturbation"]
        results = self._cells[cell].setdefault(pair["policy"], {})
        if pair["unverified"]:
            self._unverified.add(cell)
        if pair["original"] is not None:
            played = _Played(
                pair["cluster"], tuple(map(pair_values(pair).get, COMPARED)), pair.get("weight", 1)
            )
            identity = hash(identity_of(pair))
            # Equal results share one object, which keeps a large run small.
            results[identity] = (*results.get(identity, ()), self._known.setdefault(played, played))

    def result(self) -> list[DraftRow]:
        places = list(dict.fromkeys(cell[:-1] for cell in self._cells))
        order = list(dict.fromkeys(policy for policies in self._cells.values() for policy in policies))
        methods = self._methods
        rows = [
            dict(zip(_LABELS, cell, strict=True))
            | {"unverified": cell in self._unverified}
            | {"first": methods.name(first[0]), "second": methods.name(second[0])}
            | _compare(matched, len(first))
            for cell, policies in sorted(self._cells.items(), key=lambda item: places.index(item[0][:-1]))
            for first, second in combinations(methods.groups(sorted(policies, key=order.index)), 2)
            if methods.are_compared(first[0], second[0], policies)
            and (matched := list(_matches([policies[policy] for policy in (*first, *second)])))
        ]
        _correct(rows)
        return rows


def paired_difference(
    matched: Iterable[tuple[str, float, float]], name: str = "", weights: Iterable[float] | None = None
) -> dict[str, object]:
    """Return the difference of two shares, from each pair's cluster and its 0 or 1 in both."""
    gains, losses = ClusteredMean(), ClusteredMean()
    for (cluster, first, second), weight in zip(matched, weights or repeat(1), strict=False):
        gains.add(cluster, first > second, weight)
        losses.add(cluster, first < second, weight)
    return difference(name, gains, losses, counted=True)


def _matches(policies: Sequence[_Results]) -> Iterator[tuple[_Played, ...]]:
    for identity in policies[0]:
        yield from zip(*(results.get(identity, ()) for results in policies), strict=False)


def _compare(matched: list[tuple[_Played, ...]], firsts: int) -> DraftRow:
    """Compare the first so many of each pair's results with the others."""
    row: DraftRow = {"pairs": len(matched), "clusters": len({first.cluster for first, *_ in matched})}
    for index, measure in enumerate(COMPARED):
        name = f"{measure}_difference"
        values = ((pair[0].cluster, [played.values[index] for played in pair]) for pair in matched)
        if len(matched[0]) > 2:
            row |= pooled_difference(name, ((c, v[:firsts], v[firsts:]) for c, v in values))
        else:
            counted = ((c, a, b) for c, (a, b) in values if a is not None and b is not None)
            weights = (
                max(a.weight, b.weight) for a, b in matched if None not in (a.values[index], b.values[index])
            )
            row |= paired_difference(counted, name, weights)
        row |= {f"{name}_p_holm": None, f"{name}_significant": False}
    return row


def _correct(rows: list[DraftRow]) -> None:
    """Add Holm's corrected p-values to the rows, and say which differences are significant.

    Perturbations share their original episodes, so a test of those that repeats another counts once.
    """
    tests: dict[tuple[object, ...], list[tuple[DraftRow, str]]] = defaultdict(list)
    for row in rows:
        for measure in COMPARED:
            if (p_value := row[key := f"{measure}_difference_p"]) is not None:
                shared = measure == "original_success" or row["perturbation"] == "none"
                what = row["pairs"] if shared else (row["perturbation"], measure)
                tests[p_value, place_of(row), row["first"], row["second"], what].append((row, key))
    p_values = [row[key] for (row, key), *_ in tests.values()]
    for uses, corrected in zip(tests.values(), holm(p_values), strict=True):
        for row, key in uses:
            row[f"{key}_holm"], name = corrected, key.removesuffix("_p")
            row[f"{name}_significant"] = is_significant(corrected, row[f"{name}_ci"])
