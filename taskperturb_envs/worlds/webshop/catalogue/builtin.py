"""Generate the built-in catalogue. A change needs a new `VERSION`, and a new version of the environment."""

from __future__ import annotations

import string
from collections.abc import Iterator, Mapping, Sequence
from itertools import product as combinations

from numpy.random import Generator

from taskperturb_envs.core.seeding import derive_rng, pick, shuffled
from taskperturb_envs.worlds.webshop import wording
from taskperturb_envs.worlds.webshop.catalogue.inventory import (
    BRAND_ENDS,
    BRAND_STARTS,
    DEPARTMENTS,
    Department,
)
from taskperturb_envs.worlds.webshop.catalogue.preparing import StoreFacts
from taskperturb_envs.worlds.webshop.catalogue.product import Product

VERSION = 1
FAMILIES = {"test": 3, "valid": 2, "train": 15}
"""How many families of each kind of product a split has. A family is three near-duplicates."""
_RANGED_SHARE = 0.1


class Builtin:
    """Whole families go to one split, so not even a near-duplicate of a test product is trained on."""

    name = "the built-in catalogue"
    fingerprint = f"builtin{VERSION}"

    def __init__(self) -> None:
        self.facts: StoreFacts = {"title_nouns": "generated", "split_rows": {}}

    def products(self) -> Iterator[Product]:
        rng = derive_rng("webshop", VERSION)
        streams = [
            _families(department, kind, rng) for department in DEPARTMENTS for kind in department.kinds
        ]
        row = 0
        for split, count in FAMILIES.items():
            self.facts["split_rows"][split] = row
            for product in shuffled(
                (p for stream in streams for _ in range(count) for p in next(stream)), rng
            ):
                code = "".join(pick(string.ascii_uppercase + string.digits, rng) for _ in range(8))
                yield product._replace(row=row, asin=f"T0{code}")
                row += 1


def _families(department: Department, kind: tuple[str, str, int], rng: Generator) -> Iterator[list[Product]]:
    """Yield a product, one that differs in one attribute, and one that differs in one option."""
    # No two families of a kind share their attributes, so no instruction is in two splits.
    unused = shuffled(combinations(department.traits, department.features, department.uses), rng)
    while True:
        attributes = unused.pop()
        changed = next(other for other in unused if len(set(other) - set(attributes)) == 1)
        unused.remove(changed)
        groups = shuffled(department.options, rng)[: pick((1, 2, 2), rng)]
        options = {
            group: shuffled(department.options[group], rng)[: pick((2, 3, 4), rng)] for group in groups
        }
        group = pick(groups, rng)
        spare = pick([value for value in department.options[group] if value not in options[group]], rng)
        other_options = {**options, group: shuffled([spare, *options[group][1:]], rng)}
        brand = pick(BRAND_STARTS, rng) + pick(BRAND_ENDS, rng)
        price = kind[2] * rng.uniform(0.6, 1.6)
        yield [
            _product(department, kind, brand, price, *variant, rng)
            for variant in ((attributes, options), (changed, options), (attributes, other_options))
        ]


def _product(
    department: Department,
    kind: tuple[str, str, int],
    brand: str,
    price: float,
    attributes: Sequence[str],
    options: Mapping[str, list[str]],
    rng: Generator,
) -> Product:
    (query, noun, _), (trait, feature, use) = kind, attributes
    low = int(price * rng.uniform(0.9, 1.1)) + 0.99
    # Most titles leave an attribute out, which then only the product's sub-pages tell.
    title = pick(
        (f"{trait} {noun} with {feature}", f"{trait} {noun} for {use}", f"{noun} with {feature}"), rng
    )
    return Product(
        row=0,
        asin="",
        title=f"{brand} {string.capwords(title)}, Model {rng.integers(200, 1000)}",
        description=f"From {brand}'s range of {query}: {trait}, with {feature}, and made for {use}.",
        bullets=[f"{trait.capitalize()}.", f"Comes with {feature}.", f"Made for {use}."],
        prices=[round(low, 2), round(low + 6, 2)] if rng.random() < _RANGED_SHARE else [round(low, 2)],
        options=dict(options),
        category=department.category,
        query=query,
        path=" \u203a ".join(map(string.capwords, (department.name, query))),
        attributes=attributes,
        instruction=(wording.template_text(query, [trait], [feature], [use]), attributes),
        # One noun for the kind, so that upstream's reward takes no other kind of product for this one.
        nouns=[noun],
    )
