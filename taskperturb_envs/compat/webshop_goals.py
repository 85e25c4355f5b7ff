"""Offer `server.goals` of upstream's WebShop, with its records, its filters and its order of drawing."""

from __future__ import annotations

import string
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from random import Random
from typing import overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.task import Task
from taskperturb_envs.envs.episode import Episode
from taskperturb_envs.worlds.webshop.catalogue.catalog import Catalog
from taskperturb_envs.worlds.webshop.catalogue.preparing import HUMAN
from taskperturb_envs.worlds.webshop.goals import wish
from taskperturb_envs.worlds.webshop.shop.native import stocked

_SEED, _NAME_LENGTH = 233, 10
_DRAWING = threading.Lock()


class GoalRecord(TypedDict, total=False):
    """A record holds one goal under upstream's keys.

    Under `corrupt`, a session's has only `instruction_text`.
    """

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


def reward_parts(episode: Episode, details: Mapping[str, object]) -> dict[str, object] | None:
    """Return the parts of a purchase's reward, unless they would tell of a task that is not shown."""
    parts = details.get("shown_reward_info")
    if not isinstance(parts, dict) or episode.must_ask:
        return None
    options = wish(episode.counting_task.goal).options
    return {name: part for name, part in parts.items() if options or not name.endswith("_option")}


class Goals(Sequence[GoalRecord]):
    """This read-only sequence makes each goal as it is read, since the full catalogue has millions."""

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
            return [self[index] for index in range(len(self))[place]]
        return self._record(place, self._catalog.task(self._indices[place]))

    @cached_property
    def weights(self) -> list[float]:
        return list(self._weights().tolist())

    def task_id(self, place: int) -> str:
        return str(self._indices[place])

    def shown(self, place: int, task: Task, family: str) -> GoalRecord:
        """Return a session's goal, which tells no more than the shown task."""
        return {"instruction_text": task.text} if family == "corrupt" else self._record(place, task)

    def reserve_draw(self, named: bool) -> int:
        """Return the number of the next draw. One that is not `named` also draws its session's name."""
        with _DRAWING:
            self._reserved.append(named)
            return len(self._reserved) - 1

    def draw(self, number: int) -> tuple[str, int]:
        """Return the name and the place that upstream draws, in a script that leaves `random` alone."""
        with _DRAWING:
            for named in self._reserved[len(self._drawn) : number + 1]:
                name = "" if named else "".join(self._random.choices(string.ascii_lowercase, k=_NAME_LENGTH))
                self._drawn.append((name, self._draw_place(self._final_edges)))
        return self._drawn[number]

    def _draw_place(self, edges: NDArray[np.float64]) -> int:
        """Draw a goal as upstream does, which is off by one: each has the weight of the one before it."""
        return min(int(edges.searchsorted(self._random.uniform(0, edges[-1]), "right")), len(edges) - 2)

    def _edges(self) -> NDArray[np.float64]:
        return np.concatenate([[0], np.cumsum(self._weights())])

    def _weights(self) -> NDArray[np.float64]:
        weights = self._catalog.weights
        return weights if isinstance(self._indices, range) else weights[list(self._indices)]

    @cached_property
    def _final_edges(self) -> NDArray[np.float64]:
        return self._edges()

    @cached_property
    def _random(self) -> Random:
        """Return the global generator as upstream leaves it, after shuffling the goals."""
        random = Random(_SEED)
        random.shuffle(bytearray(len(self._catalog.split("all"))))
        return random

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
            "weight": 1 if human else float(self._catalog.weights[self._indices[place]]),
        }
