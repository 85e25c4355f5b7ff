"""Define a product, and read one from upstream's records."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_LONGEST_ASIN = 10
_DEFAULT_PRICE = 100.0
_NO_ATTRIBUTES = ("DUMMY_ATTR",)
_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "an object"}

OptionGroups = tuple[tuple[str, tuple[str, ...]], ...]


class Malformed(Exception):
    """A record is not in upstream's format. The reader adds the file and the product."""


class Product(NamedTuple):
    """This is one product. `prices` is one price or a range, and `path` the categories from the root.

    `instruction` is the synthetic one, as (text, attributes). Each of `human` is (text, attributes, options).
    """

    row: int
    asin: str
    title: str
    description: str
    bullets: Sequence[str]
    prices: Sequence[float]
    options: dict[str, list[str]]
    category: str
    query: str
    path: str
    attributes: Sequence[str] = _NO_ATTRIBUTES
    instruction: tuple[str, Sequence[str]] | None = None
    human: Sequence[tuple[str, Sequence[str], Sequence[str]]] = ()
    nouns: Sequence[str] = ()

    @property
    def price_tag(self) -> str:
        return " to ".join(f"${price}" for price in self.prices)

    @property
    def option_groups(self) -> OptionGroups:
        """Return `options` in a form that a cache can take as its key."""
        return tuple([(group, tuple(values)) for group, values in self.options.items()])

    @property
    def combinations(self) -> int:
        return math.prod(map(len, self.options.values()))

    def indexed_text(self) -> str:
        options = ", and ".join(f"{group}: {', '.join(values)}" for group, values in self.options.items())
        return " ".join([self.title, self.description, *self.bullets[:1], options]).lower()


def usable_asin(record: Any) -> str | None:
    asin: str = _field(record, "asin", str)
    return None if asin == "nan" or len(asin) > _LONGEST_ASIN else asin


def read_product(row: int, record: Any) -> Product:
    bullets = _field(record, "small_description", list, str)
    return Product(
        row=row,
        asin=record["asin"],
        title=_field(record, "name", str),
        description=_field(record, "full_description", str),
        bullets=[bullets] if isinstance(bullets, str) else _texts(record, "small_description"),
        prices=_prices(_field(record, "pricing", str)) if record.get("pricing") else [_DEFAULT_PRICE],
        options=_options(record),
        category=_field(record, "category", str),
        query=_field(record, "query", str).lower().strip(),
        path=_field(record, "product_category", str),
    )


def with_attributes(product: Product, entry: Any) -> Product:
    attributes = _texts(entry, "attributes") if "attributes" in _object(entry) else _NO_ATTRIBUTES
    if entry.get("instruction") is None:
        return product._replace(attributes=attributes)
    if not _texts(entry, "instruction_attributes"):
        raise Malformed("'instruction_attributes' is empty")
    instruction = _field(entry, "instruction", str), entry["instruction_attributes"]
    return product._replace(attributes=attributes, instruction=instruction)


def with_human(product: Product, entries: Any) -> Product:
    """Add the human instructions to a product. One with no attribute makes no goal."""
    if not isinstance(entries, list):
        raise Malformed(f"expected a list of instructions, not {entries!r:.60}")
    human = [
        (_field(entry, "instruction", str).strip("."), attributes, _texts(entry, "instruction_options"))
        for entry in entries
        if (attributes := _texts(entry, "instruction_attributes"))
    ]
    return product._replace(human=human)


def with_nouns(product: Product, nouns: Any) -> Product:
    if not isinstance(nouns, list) or not all(isinstance(noun, str) for noun in nouns):
        raise Malformed(f"expected a list of nouns, not {nouns!r:.60}")
    return product._replace(nouns=nouns)


def option_value(text: str) -> str:
    return text.strip().replace("/", " | ").lower()


def _options(record: Any) -> dict[str, list[str]]:
    key = "customization_options"
    if key in record and not record[key]:
        return {}
    groups = _field(record, key, dict)
    try:
        return {
            group.lower(): [option_value(_field(item, "value", str)) for item in _field(groups, group, list)]
            for group in groups
            if groups[group] is not None
        }
    except Malformed as problem:
        raise Malformed(f"in {key!r}, {problem}") from None


def _prices(pricing: str) -> list[float]:
    try:
        if prices := [float(re.sub(r"[^\d.]", "", piece)) for piece in pricing.split("$")[1:]]:
            return prices[:2]
    except ValueError:
        pass
    raise Malformed(f"'pricing' is {pricing!r:.60}, not like '$9.99' or '$9.99 - $19.99'")


def _object(record: Any) -> dict[str, object]:
    if not isinstance(record, dict):
        raise Malformed(f"expected an object, not {record!r:.60}")
    return record


def _field(record: Any, key: str, *kinds: type) -> Any:
    if key not in _object(record):
        raise Malformed(f"{key!r} is missing")
    if not isinstance(record[key], kinds):
        raise Malformed(f"{key!r} must be {' or '.join(_KINDS[k] for k in kinds)}, not {record[key]!r:.60}")
    return record[key]


def _texts(record: Any, key: str) -> list[str]:
    values: list[str] = _field(record, key, list)
    if not all(isinstance(value, str) for value in values):
        raise Malformed(f"{key!r} must be a list of texts, not {values!r:.60}")
    return values
