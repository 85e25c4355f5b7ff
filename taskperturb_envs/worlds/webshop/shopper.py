"""WebShop's demonstrator searches only with words that it has read.

It knows its product when it sees it, and `needs_privilege` tells where an agent could not have.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.core.task import Goal
from taskperturb_envs.core.words import words
from taskperturb_envs.worlds.webshop.catalogue.analyzer import terms
from taskperturb_envs.worlds.webshop.catalogue.store import Store
from taskperturb_envs.worlds.webshop.goals import wish
from taskperturb_envs.worlds.webshop.memory import ShopMemory, click
from taskperturb_envs.worlds.webshop.shop import navigation, pages
from taskperturb_envs.worlds.webshop.solver import as_query

_BUDGET = re.compile(r",? and price lower than [\d.]+ dollars|\$\d+(?:\.\d+)?|\d+(?:\.\d+)? dollars")
_TOKEN = re.compile(r"\w+(?:[.'|/-]\w+)*")
_FILLER = frozenset(
    """a also am an and any are be buy can choose could find for get has have help i i'd i'm in is it like
    looking me my need of please purchase searching shop should some that the them they to want was which
    with would you""".split()  # noqa: SIM905
)


class _Route(NamedTuple):
    """A route's searches lead to a product, which is on page `page` of the last. Page 0 is nowhere."""

    queries: tuple[str, ...]
    page: int


class Shopper:
    """This is the demonstrator of one shop."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._routes: dict[tuple[Goal, str], _Route] = {}

    def choices(
        self, goal: Goal, solution: Sequence[str], observation: Observation, history: History
    ) -> list[str]:
        """List what leads on to the solution's purchase from any page. Options can come in any order."""
        link, *options, buy = solution[1 + solution.count(click(pages.NEXT)) :]
        memory = ShopMemory.of(observation, history)
        if memory.view == "item" and memory.opened == link:
            return [option for option in options if option not in map(click, memory.chosen.values())] or [buy]
        if memory.view not in ("start", "results"):
            return [click(pages.PREVIOUS)]
        if memory.view == "results" and link in memory.results:
            return [link]
        queries, page = self._route(goal, observation["task"])
        if not queries[0] or (not page and queries[0] in memory.totals):
            return []
        if memory.view == "start":
            return [f"search[{queries[-1] if queries[0] in memory.totals else queries[0]}]"]
        on_the_way = memory.query == queries[-1] and memory.page < page
        return [click(pages.NEXT if on_the_way else pages.HOME)]

    def needs_privilege(self, goal: Goal, observation: Observation, history: History, action: str) -> bool:
        """Tell whether the action rests on the product, with no ground in the task or the pages."""
        verb, argument = navigation.parse(action)
        if verb != "click" or action == click(pages.BUY):
            return verb == "search" and not set(words(argument)) <= set(words(observation["task"]))
        task = observation["task"]
        if click(pages.BUY) in observation["actions"] and action != click(pages.PREVIOUS):
            return asked_terms(task).isdisjoint(terms(argument)) and argument not in task.lower()
        memory = ShopMemory.of(observation, history)
        if action in memory.results:
            return action not in evident_results(memory, task, wish(goal).limit)
        # Anyone would leave what a search for something else has found.
        return memory.view != "sub-page" and memory.query in self._route(goal, task).queries

    def _route(self, goal: Goal, task: str) -> _Route:
        if (goal, task) not in self._routes:
            if len(self._routes) > 64:
                self._routes.clear()
            self._routes[goal, task] = self._find_route(goal, task)
        return self._routes[goal, task]

    def _find_route(self, goal: Goal, task: str) -> _Route:
        """Turn pages, or add the words that the first page's titles share with the product's, if quicker."""
        wanted = wish(goal)
        product = self._store.find(wanted.asin)
        assert product is not None
        first = as_query([*wanted.attributes, product.query, *(option.value for option in wanted.options)])
        if not set(words(first)) <= set(words(task)):
            first = as_query(_telling_words(task))
        hits = self._store.search(first).tolist()
        direct = _Route((first,), _page_of(product.row, hits))
        # Another search takes two steps, as turning to the third page does.
        if 0 < direct.page <= 3:
            return direct
        read = {word for row in hits[: pages.PER_PAGE] for word in words(self._store.product(row).title)}
        new = read.difference(words(first), _FILLER)
        second = as_query([first, *dict.fromkeys(word for word in words(product.title) if word in new)])
        page = _page_of(product.row, self._store.search(second).tolist())
        return _Route((first, second), page) if page and not 0 < direct.page <= page + 2 else direct


def evident_results(memory: ShopMemory, task: str, limit: float) -> list[str]:
    """Return the results that an agent has ground to open, of those that it can afford.

    They are the first, and those whose titles have the most of the task's words.
    """
    asked = asked_terms(task)
    shared = {
        link: len(asked.intersection(terms(memory.listings[link].title.lower())))
        for link in memory.results
        if memory.listings[link].lowest_price <= limit
    }
    most = max(shared.values(), default=0)
    return [link for place, link in enumerate(shared) if not place or shared[link] == most > 0]


def wish_in(task: str) -> str:
    """Return the task without its price limit."""
    return _BUDGET.sub("", task)


@lru_cache(maxsize=64)
def asked_terms(task: str) -> frozenset[str]:
    """Return the task's words as the shop's search reads them."""
    return frozenset(terms(" ".join(_telling_words(task))))


def _telling_words(task: str) -> list[str]:
    return [token for token in _TOKEN.findall(wish_in(task.lower())) if token not in _FILLER]


def _page_of(row: int, hits: Sequence[int]) -> int:
    return 1 + hits.index(row) // pages.PER_PAGE if row in hits else 0
