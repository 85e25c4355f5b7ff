"""A WebShop goal is its product, attributes and options, or its words, whatever the price limit."""

from __future__ import annotations

import re

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.splits import Splits, Stated
from taskperturb_envs.core.task import Goal
from taskperturb_envs.core.views import Facets
from taskperturb_envs.core.words import words
from taskperturb_envs.worlds.webshop.catalogue.catalog import Catalog
from taskperturb_envs.worlds.webshop.goals import PRODUCT, wish

_PRICE_WORDS = re.compile(r"(?: and)? price lower than \d+(?: \d+)? dollars")
_EVALUATED: dict[tuple[str, str], frozenset[object]] = {}
"""By a store's fingerprint and its goal set. Upstream has 1,500 such goals in a catalogue of any size."""


class ShopSplits(Splits):
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._train = catalog, catalog.split("train")

    def is_train(self, task_id: str) -> bool:
        return int(task_id) in self._train

    def is_evaluated(self, task: Stated) -> bool:
        known = self._evaluated()
        return (task.facets.environment, task.facets.combination) in known or _unpriced(task.text) in known

    def category(self, facets: Facets) -> str:
        if (product := self._catalog.store.find(facets.environment)) is None:
            raise DataError(f"The catalogue no longer has {facets.environment}. Generate the pairs again.")
        return product.query

    def _evaluated(self) -> frozenset[object]:
        catalog = self._catalog
        if (key := (catalog.store.facts["fingerprint"], catalog.goals)) not in _EVALUATED:
            tasks = map(catalog.unpriced_task, [*catalog.split("test"), *catalog.split("valid")])
            _EVALUATED[key] = frozenset(
                name
                for task in tasks
                for name in ((task.goal[PRODUCT], combination(task.goal)), _unpriced(task.text))
            )
        return _EVALUATED[key]


def combination(goal: Goal) -> str:
    """Name the attributes and options that a goal asks for, in any order."""
    wanted = wish(goal)
    return ", ".join(sorted([*wanted.attributes, *(option.value for option in wanted.options)]))


def _unpriced(text: str) -> str:
    return _PRICE_WORDS.sub("", " ".join(words(text)))
