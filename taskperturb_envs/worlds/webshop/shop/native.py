"""Run the shop in this process, with pages straight from the store and no HTML."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.worlds.webshop import wording
from taskperturb_envs.worlds.webshop.catalogue.catalog import Catalog
from taskperturb_envs.worlds.webshop.catalogue.product import Product
from taskperturb_envs.worlds.webshop.catalogue.search import MOST_HITS, Rows
from taskperturb_envs.worlds.webshop.catalogue.store import Store
from taskperturb_envs.worlds.webshop.goals import wish
from taskperturb_envs.worlds.webshop.shop import pages, reward
from taskperturb_envs.worlds.webshop.shop.engine import Shop
from taskperturb_envs.worlds.webshop.shop.pages import PER_PAGE, Page, Place


class NativeShop(Shop):
    """This shop reads the store. `prices` replaces the catalogue's, to rehearse for a running site."""

    def __init__(self, catalog: Catalog, prices: Callable[[Product], float] | None = None) -> None:
        self._catalog, self._prices = catalog, prices or catalog.price
        self._seed = self._next_seed = 0
        self.limits: dict[int, float] = {}
        """Price limits that were drawn elsewhere, by the goal's index."""
        self._cap: tuple[str, float] | None = None

    def task(self, index: int, seed: int) -> Task:
        self._next_seed, self._cap = seed, None
        if (limit := self.limits.get(index)) is None:
            return self._catalog.task(index)
        self._cap = self._catalog.product_of(index).asin, limit
        return wording.priced(self._catalog.unpriced_task(index), limit)

    def price(self, product: Product) -> float:
        """Return the hidden price. Where a limit was drawn elsewhere, so was a price below it."""
        price = self._prices(product)
        if self._cap and self._cap[0] == product.asin:
            return min(price, max(self._cap[1], product.prices[0]))
        return price

    def enter(self) -> Page:
        self._seed = self._next_seed
        return pages.START

    def page(self, place: Place) -> Page:
        store = self._catalog.store
        if place.view == "start":
            return pages.START
        if place.view == "results":
            hits = self._hits(place.query)
            rows = hits[(place.number - 1) * PER_PAGE : place.number * PER_PAGE]
            return pages.results([store.product(row) for row in rows.tolist()], place.number, len(hits))
        product = stocked(store, place.asin)
        return pages.item(product) if place.view == "item" else pages.sub_page(product, place.view)

    def buy(self, place: Place, goals: Sequence[Goal]) -> list[reward.Verdict]:
        store = self._catalog.store
        bought, verdicts = stocked(store, place.asin), []
        for wanted in map(wish, goals):
            kind = reward.type_match(bought, stocked(store, wanted.asin))
            verdicts.append(reward.judge(wanted, kind, bought, dict(place.options), self.price(bought)))
        return verdicts

    def close(self) -> None:
        """Do nothing, since the store's maps are released with the last reference to them."""

    def _hits(self, query: str) -> Rows:
        store = self._catalog.store
        mark, _, rest = query.partition(" ")
        if mark == "<r>":
            rng = derive_rng(self._seed, query)
            return rng.choice(len(store), min(MOST_HITS, len(store)), replace=False).astype("int32")
        if mark in ("<c>", "<q>", "<a>"):
            return store.index.listed(mark, (rest.partition(" ")[0] if mark == "<c>" else rest).strip())
        return store.search(query)


def stocked(store: Store, asin: str) -> Product:
    product = store.find(asin)
    if product is None:
        raise DataError(f"The catalogue that `data` names has no product {asin!r}.")
    return product
