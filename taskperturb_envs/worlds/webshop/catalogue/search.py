"""Search the stored index with BM25, ranked as upstream's Lucene ranks.

No search library gives Lucene's order: its lengths are lossy, and its ties go by product id.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from taskperturb_envs.worlds.webshop.catalogue.analyzer import terms
from taskperturb_envs.worlds.webshop.catalogue.indexing import facet, term_key

Rows = NDArray[np.int32]
MOST_HITS = 50
LONG_LIST = 2**15
"""From this many products, it pays to check whether a term's whole list has to be read."""
_LOOKUP_COST = 8
_ROUNDING_ROOM = 1e-4


class _Postings(NamedTuple):
    """These list one term's products. It adds `weight - weight / divisor` to each row's score."""

    rows: Rows
    divisors: NDArray[np.float32]
    weight: np.float32


class Index:
    def __init__(self, load: Callable[[str], NDArray[Any]], documents: int) -> None:
        self._keys, self._bounds = load("term_keys"), load("term_bounds")
        self._rows: Rows = load("term_rows")
        self._divisors, self._asin_ranks = load("term_divisors"), load("asin_ranks")
        self._documents = documents

    def search(self, query: str) -> Rows:
        """Return the best products for a lower-case query, best first."""
        counts = Counter(terms(query))
        lists = []
        for place, count in zip(self._places(counts), counts.values(), strict=True):
            if size := place.stop - place.start:
                idf = np.float32(math.log(1 + (self._documents - size + 0.5) / (size + 0.5)))
                lists.append(_Postings(self._rows[place], self._divisors[place], np.float32(count) * idf))
        rows, sums = self._scored(sorted(lists, key=lambda term: len(term.rows)))
        scores = sums.astype(np.float32)
        best = scores >= _bar(scores)
        rows, scores = rows[best], scores[best]
        ranked: Rows = rows[np.lexsort((self._asin_ranks[rows], -scores))[:MOST_HITS]]
        return ranked

    def listed(self, mark: str, value: str) -> Rows:
        """Return the products of a category "<c>", query "<q>" or attribute "<a>", in catalogue order."""
        return self._rows[self._places([facet(mark, value)])[0]]

    def having(self, query: str | None, attributes: Iterable[str]) -> Rows:
        """Return the products that list all the attributes, and are of the query if there is one."""
        lists = [self.listed("<a>", attribute) for attribute in attributes]
        if query is not None:
            lists.append(self.listed("<q>", query))
        if not lists:
            return np.arange(len(self._asin_ranks), dtype=np.int32)
        rows, *others = sorted(lists, key=len)
        for other in others:
            rows = rows[_located(rows, other)[0]]
        return rows

    def _places(self, wanted: Iterable[str]) -> list[slice]:
        keys = np.array([term_key(term) for term in wanted], np.int64)
        starts, ends = (self._bounds[self._keys.searchsorted(keys, side)] for side in ("left", "right"))
        return list(map(slice, starts.tolist(), ends.tolist()))

    def _scored(self, lists: Sequence[_Postings]) -> tuple[Rows, NDArray[np.float64]]:
        """Score some products, the best among them. Rare terms come first, and rule most out."""
        scores = np.zeros(len(self._asin_ranks))
        bar = 0.0
        for done, term in enumerate(lists):
            if len(term.rows) >= LONG_LIST and done:
                bar = max(bar, _bar(scores[lists[done - 1].rows]), _bar(scores[lists[0].rows]))
                if (needed := bar - _most(lists[done:])) > 0:
                    rows = np.flatnonzero(scores >= needed).astype(np.int32)
                    if len(rows) * _LOOKUP_COST < len(term.rows):
                        return _finished(rows, scores[rows], lists[done:])
            np.add.at(scores, term.rows, (term.weight - term.weight / term.divisors).astype(np.float64))
        if lists:
            bar = max(bar, _bar(scores[lists[0].rows]))
        rows = np.flatnonzero(scores > max(bar - _ROUNDING_ROOM, 0)).astype(np.int32)
        return rows, scores[rows]


def _finished(
    rows: Rows, scores: NDArray[np.float64], lists: Sequence[_Postings]
) -> tuple[Rows, NDArray[np.float64]]:
    for done, term in enumerate(lists):
        hopeful = scores >= _bar(scores) - _most(lists[done:])
        rows, scores = rows[hopeful], scores[hopeful]
        found, places = _located(rows, term.rows)
        scores[found] += term.weight - term.weight / term.divisors[places[found]]
    return rows, scores


def _located(rows: Rows, among: Rows) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    places = np.minimum(among.searchsorted(rows), len(among) - 1)
    return among[places] == rows, places


def _bar(scores: NDArray[np.floating[Any]]) -> float:
    """Return a score that enough of these reach to fill the results."""
    return float(np.partition(scores, -MOST_HITS)[-MOST_HITS]) if len(scores) > MOST_HITS else 0.0


def _most(lists: Sequence[_Postings]) -> float:
    """Return more than these terms can add to any score."""
    return sum(float(term.weight) for term in lists) + _ROUNDING_ROOM
