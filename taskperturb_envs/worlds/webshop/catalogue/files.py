"""Find WebShop's data files, notice a change in them, and read their products."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from tqdm import tqdm

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.worlds.webshop.catalogue import nouns, product, streaming
from taskperturb_envs.worlds.webshop.catalogue.digests import digest_of, hashed, stamp_of
from taskperturb_envs.worlds.webshop.catalogue.preparing import StoreFacts
from taskperturb_envs.worlds.webshop.catalogue.product import Malformed, Product

HOW_TO_GET = (
    "Run `taskperturb data --env webshop --download`. Or put items_shuffle.json, items_ins_v2.json and "
    "items_human_ins.json in one folder (for the small set, the first two end in _1000.json), and pass it as "
    "data or set WEBSHOP_DATA to it."
)
_PRODUCTS, _ATTRIBUTES, _HUMAN = "items_shuffle", "items_ins_v2", "items_human_ins.json"
_MOST_GOALS_OF_A_PRODUCT = 10**7


class NoCatalog(DataError):
    """There is no product file."""


def official_folder() -> Path:
    return Path(os.environ.get("WEBSHOP_DATA") or "~/.cache/webshop").expanduser()


def attributes_file(products: Path) -> Path:
    return products.with_name(products.name.replace(_PRODUCTS, _ATTRIBUTES, 1))


class Files:
    """This reads upstream's files. `data` is "official", a folder, upstream's clone, or a product file."""

    def __init__(self, data: str | os.PathLike[str], title_nouns: str) -> None:
        products = _product_file(official_folder() if data == "official" else Path(data).expanduser())
        self.name = str(products)
        self._products = products
        self._attributes = attributes_file(products)
        self._human = products.with_name(_HUMAN)
        # The fork `webshop_minimal` keeps one copy above its folders `small` and `full`.
        if not self._human.exists() and (products.parent.parent / _HUMAN).exists():
            self._human = products.parent.parent / _HUMAN
        self._nouns = products.with_name(nouns.NOUNS_FILE)
        self._paths = [products, self._attributes, self._human]
        for path in self._paths:
            if not path.is_file():
                raise DataError(f"{path} is missing. {HOW_TO_GET}")
        self._nouns_from = nouns.APPROXIMATE if title_nouns == nouns.APPROXIMATE else "spaCy"
        if title_nouns == nouns.EXACT and self._nouns.exists():
            self._nouns_from = nouns.NOUNS_FILE
            self._paths.append(self._nouns)
        self._stamps = [stamp_of(path) for path in self._paths]
        self.fingerprint = hashed(" ".join([*map(digest_of, self._paths), self._nouns_from]))
        self.facts: StoreFacts = {"title_nouns": self._nouns_from}

    def products(self) -> Iterator[Product]:
        tagger = nouns.Tagger() if self._nouns_from == "spaCy" else None
        size = sum(path.stat().st_size for path in self._paths)
        with tqdm(desc=f"preparing {self._products.name}", total=size, unit="B", unit_scale=True) as bar:
            products = self._read(bar.update)
            if tagger:
                self.facts["title_nouns"] = tagger.name
                products = tagger.tagged(products)
            yield from nouns.approximated(products) if self._nouns_from == nouns.APPROXIMATE else products
        for path, stamp in zip(self._paths, self._stamps, strict=True):
            if stamp_of(path) != stamp:
                raise DataError(f"{path} changed while it was being prepared. Try again once it is whole.")

    def _read(self, advance: Callable[[int], object]) -> Iterator[Product]:
        # As text, a million entries take a fraction of the memory that they take as objects.
        tables = {
            path: {asin: json.dumps(entry) for asin, entry in streaming.entries(path, "{}", advance)}
            for path in self._paths[1:]
        }
        joins = {
            self._attributes: product.with_attributes,
            self._human: product.with_human,
            self._nouns: product.with_nouns,
        }
        seen: set[str] = set()
        for number, (_, record) in enumerate(streaming.entries(self._products, "[]", advance), 1):
            path, asin = self._products, None
            try:
                asin = product.usable_asin(record)
                if asin is None or asin in seen:
                    continue
                item = product.read_product(len(seen), record)
                if item.combinations > _MOST_GOALS_OF_A_PRODUCT:
                    raise Malformed(f"'customization_options' makes {item.combinations:,} combinations")
                for path, table in tables.items():
                    if asin in table:
                        item = joins[path](item, json.loads(table.pop(asin)))
                    elif path == self._nouns:
                        raise Malformed("it has no entry (without this file, spaCy finds the nouns)")
                    elif path == self._attributes:
                        # Upstream minds this only when it makes synthetic goals.
                        self.facts.setdefault("no_synthetic", f"{path.name} has no entry for product {asin}")
            except (Malformed, RecursionError) as problem:
                raise DataError(f"{path}, product {asin or f'number {number}'}: {problem}.") from None
            seen.add(asin)
            yield item
        if not seen:
            raise DataError(f"{self._products} holds no product. {HOW_TO_GET}")


def _product_file(place: Path) -> Path:
    if place.is_file():
        if not place.name.startswith(_PRODUCTS):
            raise DataError(f"{place} is not a product file ({_PRODUCTS}*.json). Pass that, or its folder.")
        return place.absolute()
    for folder in (place, place / "data"):
        found = sorted(folder.glob(f"{_PRODUCTS}*.json"))
        if len(found) > 1:
            names = " and ".join(path.name for path in found)
            raise DataError(f"{folder} has {names}. Choose by passing the file as data, such as {found[0]}.")
        if found:
            return found[0].absolute()
    lack = f"has no {_PRODUCTS}.json or {_PRODUCTS}_1000.json" if place.exists() else "does not exist"
    raise NoCatalog(f"{place} {lack}. {HOW_TO_GET}")
