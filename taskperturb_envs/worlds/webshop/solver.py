"""Find which purchases win a goal, and the actions that make one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType

from taskperturb_envs.core.errors import NoSolution
from taskperturb_envs.worlds.webshop.catalogue.product import OptionGroups, Product
from taskperturb_envs.worlds.webshop.catalogue.search import MOST_HITS
from taskperturb_envs.worlds.webshop.catalogue.store import Store
from taskperturb_envs.worlds.webshop.goals import Option, Wish
from taskperturb_envs.worlds.webshop.memory import click
from taskperturb_envs.worlds.webshop.shop import navigation, pages, reward


def choosable(product: Product) -> Mapping[str, Sequence[str]]:
    """Return the values that a click can choose in each group. One with "[" in it cannot be sent."""
    return _choosable(product.option_groups)


@lru_cache(maxsize=256)
def _choosable(offered: OptionGroups) -> Mapping[str, Sequence[str]]:
    groups: dict[str, list[str]] = {}
    for name, node in pages.clickables(pages.option_nodes(offered)).items():
        if name != "search" and navigation.parse(f"click[{name}]") == ("click", name):
            groups.setdefault(node.group, []).append(name)
    return MappingProxyType({group: tuple(names) for group, names in groups.items()})


def exact_choice(product: Product, options: Sequence[Option]) -> dict[str, str] | None:
    """Return the very options that are asked for, if the product offers them together."""
    offered = [(group, value) for group, values in choosable(product).items() for value in values]
    chosen: dict[str, str] = {}
    for option in options:
        group, value = next((c for c in offered if reward.is_exactly(*c, option)), (None, ""))
        if group is None or chosen.setdefault(group, value) != value:
            return None
    return chosen


def scoring_choice(product: Product, options: Sequence[Option]) -> Mapping[str, str] | None:
    """Return a choice in which upstream's fuzzy matching finds all the options, if possible exact."""
    exact = exact_choice(product, options)
    if exact is not None and all(any(reward.option_matches(v, o) for v in exact.values()) for o in options):
        return exact
    # One way to each set of matched options is enough, which keeps this small however many values there are.
    ways: dict[frozenset[Option], dict[str, str]] = {frozenset(): {}}
    for group, values in choosable(product).items():
        earlier = list(ways.items())
        for value in values:
            matched = {option for option in options if reward.option_matches(value, option)}
            for covered, chosen in earlier:
                ways.setdefault(covered | matched, {**chosen, group: value})
    return ways.get(frozenset(options))


def is_right_product(product: Product, wish: Wish, wanted: Product) -> bool:
    return reward.type_match(product, wanted).r_type == 1 and all(
        reward.has_attribute(product, attribute) for attribute in wish.attributes
    )


def solve(store: Store, product: Product, wish: Wish, price: float) -> tuple[str, ...]:
    """Buy the goal's own product."""
    if not is_right_product(product, wish, product) or price > wish.limit:
        raise NoSolution(f"upstream's reward finds fault with the attributes or price of {product.asin}")
    chosen = scoring_choice(product, wish.options)
    if chosen is None:
        raise NoSolution(f"upstream's reward gives no choice of options on {product.asin} a full score")
    clicks = [product.asin, *chosen.values(), pages.BUY]
    return (*_way_to(store, product, wish), *map(click, clicks))


def as_query(parts: Sequence[str]) -> str:
    """Join words for a search. Brackets would end the action, and "<" could start a special query."""
    return " ".join(re.sub(r"[][<\ud800-\udfff]", " ", " ".join(parts)).lower().split())[:1000]


def _way_to(store: Store, product: Product, wish: Wish) -> list[str]:
    """Search with the task's own words if they bring the product to the first page, else with its title."""
    values = [option.value for option in wish.options]
    ways = []
    for parts in ([*wish.attributes, product.query, *values], [product.title], [product.title, *values]):
        query = as_query(parts)
        hits = store.search(query).tolist()
        if product.row in hits:
            turns = hits.index(product.row) // pages.PER_PAGE
            ways.append([f"search[{query}]", *[click(pages.NEXT)] * turns])
            if not turns:
                break
    if not ways:
        raise NoSolution(f"not even its title brings {product.asin} into the first {MOST_HITS} results")
    return min(ways, key=len)
