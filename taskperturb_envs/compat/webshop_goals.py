"""`server.goals` of upstream's WebShop: its records, its filters, and its order of drawing them."""

from __future__ import annotations

import string
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from random import Random
from typing import overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.task import Task
from taskperturb_envs.worlds.webshop.catalogue.catalog import Catalog
from taskperturb_envs.worlds.webshop.catalogue.preparing import HUMAN
from taskperturb_envs.worlds.webshop.goals import wish
from taskperturb_envs.worlds.webshop.shop.native import stocked

_SEED, _NAME_LENGTH = 233, 10
_DRAWING = threading.Lock()


class GoalRecord(TypedDict, total=False):
    """One of upstream's goals. Under `corrupt`, a session's has only `instruction_text`."""

    asin: str
    category: str
    query: str
    name: str
    product_category: str
    instruction_text: str
    attributes: list[str]
    price_upper: float
    goal_options: dict[str | None, str] | list[str]
    weight: float


class Goals(Sequence[GoalRecord]):
    """Read-only, and made as they are read: the full catalogue has millions."""

    def __init__(self, catalog: Catalog, keep: Callable[[int, GoalRecord], object] | None, most: int) -> None:
        self._catalog = catalog
        self._indices: Sequence[int] = catalog.split("all")
        self._reserved: list[bool] = []
        self._drawn: list[tuple[str, int]] = []
        if keep is not None:
            self._indices = [index for index, goal in enumerate(self) if keep(index, goal)]
        if not self._indices or most == 0:
            raise UsageError("filter_goals and limit_goals leave no goal. Loosen them.")
        if 0 < most < len(self):
            # The first goal is never drawn, and `most` is below the number of goals, so this ends.
            edges, places = self._edges(), dict[int, None]()
            while len(places) < most:
                places[self._draw_place(edges)] = None
            self._indices = [self._indices[place] for place in places]

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, place: int) -> GoalRecord: ...

    @overload
    def __getitem__(self, place: slice) -> list[GoalRecord]: ...

    def __getitem__(self, place: int | slice) -> GoalRecord | list[GoalRecord]:
        if isinstance(place, slice):
            return [self[own] for own in range(len(self))[place]]
        return self._record(place, self._catalog.task(self._indices[place]))

    def task_id(self, place: int) -> str:
        return str(self._indices[place])

    def shown(self, place: int, task: Task, family: str) -> GoalRecord:
        """A session's goal, which tells no more than the shown task."""
        return {"instruction_text": task.text} if family == "corrupt" else self._record(place, task)

    def reserve_draw(self, named: bool) -> int:
        """The number of the next draw. One that is not `named` also draws a name for its session."""
        with _DRAWING:
            self._reserved.append(named)
            return len(self._reserved) - 1

    def draw(self, number: int) -> tuple[str, int]:
        """The name and the place that upstream draws, in a script that leaves `random` alone."""
        with _DRAWING:
            for named in self._reserved[len(self._drawn) : number + 1]:
                name = "" if named else "".join(self._random.choices(string.ascii_lowercase, k=_NAME_LENGTH))
                self._drawn.append((name, self._draw_place(self._final_edges)))
        return self._drawn[number]

    def _draw_place(self, edges: NDArray[np.float64]) -> int:
        """Upstream's draw is off by one: a goal has the weight of the one before it."""
        return min(int(edges.searchsorted(self._random.uniform(0, edges[-1]), "right")), len(edges) - 2)

    def _edges(self) -> NDArray[np.float64]:
        whole = isinstance(self._indices, range)
        return np.concatenate(
            [[0], np.cumsum(self._weights if whole else self._weights[list(self._indices)])]
        )

    @cached_property
    def _final_edges(self) -> NDArray[np.float64]:
        return self._edges()

    @cached_property
    def _random(self) -> Random:
        """The global generator as upstream leaves it, after shuffling the goals."""
        random = Random(_SEED)
        random.shuffle(bytearray(len(self._catalog.split("all"))))
        return random

    @cached_property
    def _weights(self) -> NDArray[np.float64]:
        """A synthetic goal weighs the mean, over its attributes, of one over the goals that have it."""
        store, kind = self._catalog.store, self._catalog.goals
        order = store.array(f"{kind}_order")
        if kind == HUMAN:
            return np.ones(len(order))
        sizes = np.diff(store.array(f"{kind}_bounds")).tolist()
        instructions = (store.product(row).instruction for row in store.array(f"{kind}_rows").tolist())
        wanted = [own[1] for own in instructions if own]
        goals: Counter[str] = Counter()
        for attributes, size in zip(wanted, sizes, strict=True):
            for attribute in attributes:
                goals[attribute] += size
        weights = [sum(1 / max(goals[name], 1) for name in own) / len(own) for own in wanted]
        return np.asarray(np.repeat(weights, sizes)[order], np.float64)

    def _record(self, place: int, task: Task) -> GoalRecord:
        asin, attributes, options, limit = wish(task.goal)
        product, human = stocked(self._catalog.store, asin), self._catalog.goals == HUMAN
        return {
            "asin": asin,
            "category": product.category,
            "query": product.query,
            "name": product.title,
            "product_category": product.path,
            "instruction_text": task.text,
            "attributes": list(attributes),
            "price_upper": limit,
            "goal_options": [value for _, value in options] if human else dict(options),
            "weight": float(self._weights[self._indices[place]]),
        }
