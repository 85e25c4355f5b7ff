"""Offer WebShop as a `World`."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from numpy.random import Generator

from taskperturb_envs.core.errors import (
    DataError,
    NoSolution,
    NoValidPerturbation,
    UsageError,
    one_of,
    switch,
    whole_number,
)
from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.core.splits import HasSplits, Splits
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.views import Briefing, Facets, Labels, Listed, Source, View, data_label
from taskperturb_envs.core.words import words
from taskperturb_envs.core.world import Listing, World, split_holding, values_by_slot
from taskperturb_envs.worlds.webshop import paraphrases, reasons, solver, unclear, wording
from taskperturb_envs.worlds.webshop.briefing import briefing
from taskperturb_envs.worlds.webshop.catalogue.catalog import Catalog, TaskIds
from taskperturb_envs.worlds.webshop.catalogue.nouns import APPROXIMATE, EXACT
from taskperturb_envs.worlds.webshop.catalogue.preparing import GOAL_SETS, HUMAN, SYNTHETIC
from taskperturb_envs.worlds.webshop.catalogue.product import Product
from taskperturb_envs.worlds.webshop.data import open_store
from taskperturb_envs.worlds.webshop.goals import OPTION, PRODUCT, slots_of, wish
from taskperturb_envs.worlds.webshop.lists import GOAL_NAME, listed_goals
from taskperturb_envs.worlds.webshop.proposals import Proposer
from taskperturb_envs.worlds.webshop.shop import navigation, pages
from taskperturb_envs.worlds.webshop.shop.engine import Shop, Visit
from taskperturb_envs.worlds.webshop.shop.native import NativeShop
from taskperturb_envs.worlds.webshop.shop.reward import COLORS
from taskperturb_envs.worlds.webshop.shop.upstream import UpstreamShop, check_arguments
from taskperturb_envs.worlds.webshop.shopper import Shopper
from taskperturb_envs.worlds.webshop.splits import ShopSplits, combination

_SPLITS = {"train": "train", "valid": "valid", "test": "test", "all": "all", "dev": "valid", "eval": "valid"}
# A doubled letter turns each of these into another size.
_SIZE_CODES = ("xxl", "xxxl", "xxxxl", "xxxxxl", "xxs", "xxxs", "xxxxs", "xxx", "xxxx", "xxxxx", "xxxxxx")
_RANDOM_QUERIES = 64
_CATEGORIES = ("beauty", "electronics", "fashion", "garden", "grocery")


class WebShop(World, Listing, HasSplits):
    """This world plays WebShop, in this process or on a running site.

    `goals` defaults to "synthetic", or with `engine="upstream"` to "human", the only ones the site has.
    `title_nouns="approximate"` does without spaCy, and `timeout` is the seconds to wait for the site. With
    `addresses`, `open[ADDRESS]` goes to any page, as a client of the site can.
    """

    step_limit = 15
    has_solver = True
    idle_action = "click[search]"
    unsupported: Mapping[str, str] = MappingProxyType(
        {
            "swap.target": "WebShop's tasks have no target",
            "swap.action": "every WebShop task is to buy",
            "reword.human": "WebShop's human instructions are other goals, not rewordings; use goals='human'",
        }
    )

    def __init__(
        self,
        data: str | os.PathLike[str] = "builtin",
        split: str = "test",
        engine: str = "native",
        goals: str | None = None,
        page_format: str = "text",
        catalog_seed: int = 0,
        title_nouns: str = EXACT,
        url: str | None = None,
        timeout: float = 30,
        addresses: bool = False,
        *,
        _listed: Sequence[str] | None = None,
    ) -> None:
        self._split = _SPLITS[one_of("split", split, _SPLITS)]
        self._page_format = one_of("page_format", page_format, pages.FORMATS)
        self._addresses = switch("addresses", addresses)
        catalog_seed = whole_number("catalog_seed", catalog_seed, 0)
        native = one_of("engine", engine, ("native", "upstream")) == "native"
        if native and url is not None:
            raise UsageError("url is for engine='upstream'. Pass both, or neither.")
        url = None if native else check_arguments(url, timeout)
        goals = _goal_set(goals, data, url)
        store = open_store(data, title_nouns)
        if goals == SYNTHETIC and (problem := store.facts.get("no_synthetic")):
            raise DataError(f"In {data}, {problem}. Synthetic goals need one for every product.")
        self.catalog = Catalog(store, goals, catalog_seed)
        self.splits = ShopSplits(self.catalog)
        # A listed task is swapped as it is in its own split, whatever else the list holds.
        self._listed_splits = {}
        if _listed and split == "all":
            self._listed_splits = {
                name: TaskIds(self.catalog.split(name)) for name in ("test", "valid", "train")
            }
            self._split = split = split_holding(_listed, self._listed_splits)
        self.task_ids: Sequence[str] = TaskIds(self.catalog.split(self._split))
        if not self.task_ids:
            raise DataError(
                f"Split {split!r} of {data} is empty: there are {len(self.catalog.split('all'))} {goals} "
                "goals, and upstream gives the first 500 to test and the next 1,000 to valid. "
                "Choose another split or other goals."
            )
        self._shop: Shop = (
            NativeShop(self.catalog) if url is None else UpstreamShop(self.catalog, url, timeout)
        )
        details = {
            "fingerprint": store.facts["fingerprint"],
            "title_nouns": store.facts["title_nouns"],
            "products": len(store),
            "goals": goals,
            "catalog_seed": catalog_seed,
        }
        self.source = Source(data_label(data), split, details)
        self._solved_for: Goal | None = None
        self._shopper = Shopper(store)

    @staticmethod
    def open_splits(source: Source) -> Splits:
        nouns = APPROXIMATE if source.details["title_nouns"] == APPROXIMATE else EXACT
        return ShopSplits(Catalog(open_store(source.data, nouns), str(source.details["goals"]), 0))

    @staticmethod
    def implied_arguments(entries: Sequence[Listed], arguments: Mapping[str, object]) -> dict[str, object]:
        data: Any = arguments.get("data", "builtin")
        if data == "builtin" or arguments.get("goals") is not None or arguments.get("engine") == "upstream":
            return {}
        return {"goals": listed_goals(entries, open_store(data, str(arguments.get("title_nouns", EXACT))))}

    @staticmethod
    def task_named(name: str) -> str | None:
        found = GOAL_NAME.fullmatch(name)
        return found["number"] if found else None

    @staticmethod
    def type_named(name: str) -> str | None:
        return name if name in _CATEGORIES else None

    def labels(self, task_id: str) -> Labels:
        product = self.catalog.product_of(int(task_id))
        return Labels(task_type=product.category, cluster=product.asin)

    def close(self) -> None:
        self._shop.close()

    def set_price_limit(self, task_id: str, limit: float) -> None:
        """From its next `load`, the task has this limit. Each server of upstream's draws its own."""
        if not isinstance(self._shop, NativeShop):
            raise DataError("A running site keeps its own price limits. Use engine='native'.")
        self._shop.limits[int(task_id)] = limit

    def load(self, task_id: str, seed: int) -> Task:
        if self._listed_splits:
            self._split = split_holding([task_id], self._listed_splits)
        self._task = self._shop.task(int(task_id), seed)
        self._product = self.catalog.product_of(int(task_id))
        # Solutions depend on prices, and a running site's are known only through the task.
        if self._task.goal != self._solved_for:
            self._solved_for = self._task.goal
            self._solutions: dict[Goal, tuple[str, ...]] = {}
        return self._task

    def start(self, goals: Sequence[Goal], shown: str) -> View:
        self.visit = Visit(self._shop, goals, self._page_format, self._addresses)
        return self.visit.view(shown)

    def step(self, action: str, shown: str) -> View:
        self.visit.act(action)
        return self.visit.view(shown)

    def valid_actions(self, offered: Sequence[str]) -> Sequence[str]:
        """Offer searches for kinds of product from all over the catalogue, whatever the task."""
        if pages.SEARCH_ACTION not in offered:
            return offered
        store = self.catalog.store
        rows = range(0, len(store), max(1, len(store) // _RANDOM_QUERIES))
        return sorted({f"search[{store.product(row).query}]" for row in rows})

    def accepted(self, action: str, before: Observation, after: Observation) -> bool:
        verb, argument = navigation.parse(action)
        if self.visit.opens(action):
            return True
        if verb == "search":
            return pages.SEARCH_ACTION in before["actions"]
        return f"{verb}[{argument}]" in before["actions"]

    def facets(self, task_id: str, goal: Goal) -> Facets:
        """Describe the goal for a holdout. Neither the unnamed product nor the price makes a combination."""
        product = self._product_of(goal)
        return Facets(self.name, product.category, combination(goal), product.asin, product.query)

    def briefing(self) -> Briefing:
        return briefing(self._page_format)

    def demonstrate(self, goal: Goal, observation: Observation, history: History) -> Sequence[str]:
        return self._shopper.choices(goal, self.solve(goal), observation, history)

    def needs_privilege(self, goal: Goal, observation: Observation, history: History, action: str) -> bool:
        return self._shopper.needs_privilege(goal, observation, history, action)

    def reason(self, goal: Goal, observation: Observation, history: History, action: str) -> str:
        return reasons.reason(observation, history, action)

    def solve(self, goal: Goal) -> tuple[str, ...]:
        if goal not in self._solutions:
            product = self.catalog.store.find(goal[PRODUCT])
            if product is None:
                raise NoSolution(f"the catalogue has no product {goal[PRODUCT]!r}")
            actions = solver.solve(self.catalog.store, product, wish(goal), self._shop.price(product))
            if len(actions) > self.step_limit or self.rehearse(actions, [goal]) != (len(actions),):
                raise NoSolution(f"{product.asin} cannot be bought within {self.step_limit} steps")
            self._solutions[goal] = actions
        return self._solutions[goal]

    def rehearse(self, actions: Sequence[str], goals: Sequence[Goal]) -> tuple[int | None, ...]:
        visit = Visit(NativeShop(self.catalog, self._shop.price), goals, self._page_format)
        for step, action in enumerate(actions, 1):
            visit.act(action)
            if visit.progress[0].status != "open":
                return tuple(step if progress.status == "met" else None for progress in visit.progress)
        return (None,) * len(goals)

    def check_distinct(self, original: Goal, new: Goal) -> None:
        """Refuse two goals that one purchase meets. Prices are left out, as an agent cannot see them."""
        wishes = [(wish(goal), self._product_of(goal)) for goal in (original, new)]
        options = [option for wanted, _ in wishes for option in wanted.options]
        for _, product in wishes:
            fits_both = all(solver.is_right_product(product, *each) for each in wishes)
            if fits_both and solver.scoring_choice(product, options) is not None:
                raise NoValidPerturbation("one purchase scores 1.0 on both tasks")

    def slot_values(self) -> Mapping[str, Sequence[str]]:
        """List values for options, which alone change singly: another attribute needs another product."""
        goal = self._task.goal
        options = slots_of(goal, OPTION)
        return values_by_slot(goal, (other for slot in options for other in self.completions(goal, [slot])))

    def proposals(self, task: Task, kind: str, rng: Generator) -> Iterable[Task]:
        if kind == "reword.paraphrase":
            return [paraphrases.paraphrase(task, self._product, rng)]
        if kind == "corrupt.impossible":
            return self._proposer().impossible(task, rng)
        if kind == "reword.terse":
            return unclear.terse(task)
        if kind == "corrupt.vague":
            return unclear.vague(task, self._product, rng)
        if kind == "corrupt.conflict":
            return unclear.conflicts(task, self.rivals(task.goal), rng)
        self._check_winnable(task.goal)
        if kind == "swap.object":
            return self._proposer().other_products(rng)
        return self._proposer().one_change(task, rng)

    def completions(self, goal: Goal, lost: Collection[str]) -> Iterator[Goal]:
        """Yield feasible goals. Those that one purchase settles count as one, with nothing to ask."""
        if self._is_feasible(goal):
            yield goal
        if lost and set(lost).issuperset(self.names(goal)):
            # With every mention gone, so are the slots that a person worded in some other way.
            lost = dict(goal.slots)
        for other in self._proposer().alternatives(goal, lost):
            try:
                self.check_distinct(goal, other)
            except NoValidPerturbation:
                continue
            if self._is_feasible(other):
                yield other

    def rivals(self, goal: Goal) -> Iterable[Goal]:
        return self._proposer().rivals(goal)

    def names(self, goal: Goal) -> Mapping[str, Sequence[str]]:
        return wording.slot_names(goal, self._product_of(goal), self.catalog.store)

    def vocabulary(self) -> Collection[str]:
        """Return the product's words and the shop's kinds, so that "shorts" is no typo of "shirts"."""
        product = self._product
        values = [value for group in product.options.values() for value in group]
        product_words = words(" ".join([product.title, *product.attributes, *values]))
        return {*product_words, *self.catalog.store.facts["words"], *COLORS, *_SIZE_CODES}

    def _proposer(self) -> Proposer:
        return Proposer(self.catalog, self._split, self._product, self._shop.price)

    def _product_of(self, goal: Goal) -> Product:
        product = self.catalog.store.find(goal[PRODUCT])
        if product is None:
            raise NoValidPerturbation(f"the catalogue has no product {goal[PRODUCT]!r}")
        return product

    def _check_winnable(self, goal: Goal) -> None:
        try:
            self.solve(goal)
        except NoSolution as error:
            raise NoValidPerturbation(f"the original task has no solution: {error}") from None

    def _is_feasible(self, goal: Goal) -> bool:
        """Tell whether it can be won with its options on offer, as fuzzy matching pays "red but not red"."""
        changed = set(wish(goal).options).difference(wish(self._task.goal).options)
        try:
            self.solve(goal)
        except NoSolution:
            return False
        return solver.exact_choice(self._product_of(goal), list(changed)) is not None


def _goal_set(goals: str | None, data: object, url: str | None) -> str:
    if url and data == "builtin":
        raise UsageError(f"engine='upstream' needs `data`: the folder of the files that {url} has loaded.")
    goals = (HUMAN if url else SYNTHETIC) if goals is None else one_of("goals", goals, GOAL_SETS)
    if url and goals != HUMAN:
        raise UsageError(
            "Upstream's site serves only human goals. Leave out `goals`, or use engine='native'."
        )
    if goals == HUMAN and data == "builtin":
        raise UsageError(
            "The built-in catalogue is generated, so it has no human goals. Pass WebShop's `data`."
        )
    return goals
