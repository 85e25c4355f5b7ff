"""Offer a store's goals in upstream's order, with the prices and limits of one `catalog_seed`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from random import Random
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from taskperturb_envs.core.task import Task
from taskperturb_envs.worlds.webshop import wording
from taskperturb_envs.worlds.webshop.catalogue.preparing import HUMAN
from taskperturb_envs.worlds.webshop.catalogue.product import Product
from taskperturb_envs.worlds.webshop.catalogue.store import Store

_LIMITS = np.arange(10.0, 1000.0, 10.0)
_LIMITS_CONSIDERED = 4


class Catalog:
    def __init__(self, store: Store, goals: str, seed: int) -> None:
        self.store, self.goals, self._seed = store, goals, seed
        self._rows, self._bounds = store.array(f"{goals}_rows"), store.array(f"{goals}_bounds")
        self._order = store.array(f"{goals}_order")
        # Upstream's draws in upstream's order: this is its launch after `random.seed(seed)`.
        random = Random(seed)
        self._prices = _drawn_prices(store.array("prices"), random)
        self._limits = _drawn_limits(self._prices[self._rows], random)
        # The episodes of a group ask for one task, after every group has chosen its own.
        self.task = lru_cache(maxsize=256)(self._task)

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.store, self.goals, self._seed)

    def __deepcopy__(self, memo: dict[int, Any]) -> Catalog:
        return self

    def split(self, name: str) -> range:
        return (
            range(len(self._order)) if name == "all" else range(*self.store.facts["splits"][self.goals][name])
        )

    def split_rows(self, name: str) -> range:
        """Return the products that a split's goals may be about."""
        firsts = self.store.facts.get("split_rows", {})
        if name not in firsts:
            return range(len(self.store))
        return range(firsts[name], min(r for r in (*firsts.values(), len(self.store)) if r > firsts[name]))

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """Return the weight by which upstream draws each goal.

        A synthetic goal weighs the mean, over its attributes, of one over the goals that have it.
        """
        if self.goals == HUMAN:
            return np.ones(len(self._order))
        sizes = np.diff(self._bounds).tolist()
        instructions = (self.store.product(row).instruction for row in self._rows.tolist())
        wanted = [instruction[1] for instruction in instructions if instruction]
        goals: Counter[str] = Counter()
        for attributes, size in zip(wanted, sizes, strict=True):
            for attribute in attributes:
                goals[attribute] += size
        weights = [sum(1 / max(goals[name], 1) for name in names) / len(names) for names in wanted]
        return np.asarray(np.repeat(weights, sizes)[self._order], np.float64)

    def price(self, product: Product) -> float:
        return float(self._prices[product.row])

    def product_of(self, index: int) -> Product:
        return self.store.product(int(self._rows[self._instruction(index)]))

    def _task(self, index: int) -> Task:
        return wording.priced(
            self.unpriced_task(index), float(self._limits[self._instruction(index)]) or None
        )

    def unpriced_task(self, index: int) -> Task:
        instruction, product = self._instruction(index), self.product_of(index)
        if self.goals == HUMAN:
            return wording.human(product, instruction - int(self._rows.searchsorted(product.row)))
        combination, options = int(self._order[index] - self._bounds[instruction]), []
        for group in sorted(product.options, reverse=True):
            combination, choice = divmod(combination, len(product.options[group]))
            options.append((group, product.options[group][choice]))
        return wording.synthetic(product, options[::-1])

    def _instruction(self, index: int) -> int:
        return int(self._bounds.searchsorted(self._order[index], "right")) - 1


class TaskIds(Sequence[str]):
    """This offers a range of goals as ids. The full catalogue has too many to list in each process."""

    def __init__(self, indices: range) -> None:
        self._indices = indices

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, place: int) -> str: ...

    @overload
    def __getitem__(self, place: slice) -> TaskIds: ...

    def __getitem__(self, place: int | slice) -> str | TaskIds:
        return TaskIds(self._indices[place]) if isinstance(place, slice) else str(self._indices[place])

    def __iter__(self) -> Iterator[str]:
        return map(str, self._indices)

    def __contains__(self, task_id: object) -> bool:
        try:
            return isinstance(task_id, str) and task_id == str(int(task_id)) and int(task_id) in self._indices
        except ValueError:
            return False


def _drawn_prices(ranges: NDArray[np.float64], random: Random) -> NDArray[np.float64]:
    prices, highs = ranges[:, 0].copy(), ranges[:, 1]
    spread = np.flatnonzero(~np.isnan(highs))
    prices[spread] += (highs[spread] - prices[spread]) * np.array([random.random() for _ in spread])
    return prices


def _drawn_limits(prices: NDArray[np.float64], random: Random) -> NDArray[np.float64]:
    """Draw the higher of two among the next four limits above each price, or 0 if there are not two."""
    firsts = _LIMITS.searchsorted(prices, "right")
    sizes = np.minimum(len(_LIMITS) - firsts, _LIMITS_CONSIDERED)
    limited = sizes >= 2
    steps, bits = [], random.getrandbits
    # `max(random.sample(range(size), 2))`, written out: that call would take most of a large shop's start.
    for size in sizes[limited].tolist():
        last = size - 1
        while (first := bits(size.bit_length())) > last:
            pass
        while (second := bits(last.bit_length())) >= last:
            pass
        steps.append(last if first == second else first if first > second else second)
    limits = np.zeros(len(prices))
    limits[limited] = _LIMITS[firsts[limited] + np.array(steps, int)]
    return limits
