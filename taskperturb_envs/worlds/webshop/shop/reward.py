"""Compute upstream's reward, flaws included, and an exact verdict beside it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz import fuzz, utils

from taskperturb_envs.core.words import words
from taskperturb_envs.worlds.webshop.catalogue.product import Product, option_value
from taskperturb_envs.worlds.webshop.goals import Option, Wish

# An option that holds one of these is compared as the first that it holds, so "rectangular" is "tan".
COLORS = words(
    "alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown "
    "burgundy camel camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac "
    "copper coral cranberry cream crystal dark denim eggplant elephant espresso fuchsia gold granite "
    "grape graphite grass gray green grey heather indigo ivory ivy khaki lavender lemon leopard light "
    "lilac lime magenta maroon mauve merlot midnight mint mocha multicolor mushroom mustard natural navy "
    "nude olive orange peach pewter pink plum purple rainbow red rose royal rust sand sapphire seashell "
    "silver skull slate steel stone stonewash sunflower tan taupe teal tiger turquoise violet walnut "
    "wheat white wine yellow"
)
_LEAST_SIMILARITY = 86
_LATIN_1 = dict.fromkeys(range(128, 256))
_PATH_SEPARATOR = "\u203a"


class TypeMatch(NamedTuple):
    r_type: float = 0.0
    query_match: bool = False
    category_match: bool = False
    title_score: float = 0.0


class Verdict(NamedTuple):
    """A verdict scores a purchase. `parts` has upstream's names, with 0 for options if the goal has none."""

    score: float
    exact: bool
    parts: Mapping[str, float | bool]


NOT_BOUGHT = Verdict(
    0.0,
    False,
    TypeMatch()._asdict()
    | {"r_att": 0.0, "w_att": 0.0, "r_option": 0.0, "w_option": 0.0, "r_price": False, "w_price": 0.0},
)


def judge(wish: Wish, kind: TypeMatch, bought: Product, chosen: Mapping[str, str], price: float) -> Verdict:
    attributes = sum(has_attribute(bought, attribute) for attribute in wish.attributes)
    options = sum(any(option_matches(value, option) for value in chosen.values()) for option in wish.options)
    affordable = price <= wish.limit
    total = len(wish.attributes) + len(wish.options) + 1
    exact = (
        kind.r_type == 1
        and affordable
        and all(name in bought.attributes or _in_text(bought, name) for name in wish.attributes)
        and all(any(is_exactly(*choice, option) for choice in chosen.items()) for option in wish.options)
    )
    parts = kind._asdict() | {
        "r_att": attributes / (len(wish.attributes) or 1),
        "w_att": len(wish.attributes) / total,
        "r_option": options / (len(wish.options) or 1),
        "w_option": len(wish.options) / total,
        "r_price": affordable,
        "w_price": 1 / total,
    }
    return Verdict((attributes + options + affordable) / total * kind.r_type, exact, parts)


def type_match(bought: Product, wanted: Product) -> TypeMatch:
    same_query = bought.query == wanted.query
    same_category = len(_categories(bought) & _categories(wanted)) >= 2
    shared = len(set(bought.nouns).intersection(wanted.nouns))
    title_score = shared / len(wanted.nouns) if wanted.nouns else 0.2
    if title_score < 0.1:
        r_type = 0.1 if title_score else 0.0
    else:
        r_type = 1.0 if same_query or same_category or title_score > 0.2 else 0.5
    return TypeMatch(r_type, same_query, same_category, title_score)


def has_attribute(product: Product, attribute: str) -> bool:
    return any(_similar(listed, attribute) for listed in product.attributes) or _in_text(product, attribute)


@lru_cache(maxsize=2**12)
def option_matches(value: str, option: Option) -> bool:
    """Match as upstream: a synthetic option is a printed pair, cut to a colour only if it is one."""
    if option.group is None:
        return _similar(_as_color(value), _as_color(option.value))
    pair = (option.group, option.value)
    return _similar(_as_color(value), next((color for color in COLORS if color in pair), str(pair)))


def is_exactly(group: str, value: str, option: Option) -> bool:
    return option == (group, value) or (option.group is None and option_value(option.value) == value)


def _as_color(text: str) -> str:
    return next((color for color in COLORS if color in text), text)


@lru_cache(maxsize=2**12)
def _similar(first: str, second: str) -> bool:
    return round(fuzz.token_set_ratio(first, second, processor=_cleaned)) >= _LEAST_SIMILARITY


def _cleaned(text: str) -> str:
    """Clean text as upstream's thefuzz does, which drops Latin-1's accented letters and no others."""
    return utils.default_process(text if text.isascii() else text.translate(_LATIN_1))


def _in_text(product: Product, attribute: str) -> bool:
    return any(
        attribute in text.lower() for text in (product.title, " ".join(product.bullets), product.description)
    )


def _categories(product: Product) -> set[str]:
    return {part.strip() for part in product.path.split(_PATH_SEPARATOR)}
