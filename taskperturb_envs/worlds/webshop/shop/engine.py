"""Play an episode of shopping, whichever shop serves the pages."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.views import OPEN, Progress, View
from taskperturb_envs.worlds.webshop.catalogue.product import Product
from taskperturb_envs.worlds.webshop.shop import navigation, pages
from taskperturb_envs.worlds.webshop.shop.addresses import OPEN_ADDRESS, address, is_same_page, read_address
from taskperturb_envs.worlds.webshop.shop.pages import Page, Place
from taskperturb_envs.worlds.webshop.shop.reward import NOT_BOUGHT, Verdict


class Shop(Protocol):
    def task(self, index: int, seed: int) -> Task:
        """Choose the goal that `enter` will begin on. This does not disturb the visit in progress."""

    def price(self, product: Product) -> float:
        """Return the hidden price, or else the most that it can be."""

    def enter(self) -> Page: ...

    def page(self, place: Place) -> Page: ...

    def buy(self, place: Place, goals: Sequence[Goal]) -> list[Verdict]: ...

    def close(self) -> None: ...


class Visit:
    """A visit is one episode in a shop. With `addresses`, an action may open any page by its address."""

    def __init__(self, shop: Shop, goals: Sequence[Goal], page_format: str, addresses: bool = False) -> None:
        self._shop, self._goals, self._print = shop, goals, pages.FORMATS[page_format]
        self.progress, self._addresses = (OPEN,) * len(goals), addresses
        self._details = _details("", [NOT_BOUGHT])
        self._show(Place(), shop.enter())

    def act(self, action: str) -> None:
        if self.opens(action) and self.place.view != "done":
            # As with any other action, one that leads nowhere repeats the page.
            with suppress(UsageError, DataError):
                self._go(read_address(action[len(OPEN_ADDRESS) : -1])[1])
        elif place := navigation.destination(self.place, self._clickables, action):
            self._go(place)

    def opens(self, action: str) -> bool:
        return self._addresses and action.startswith(OPEN_ADDRESS) and action.endswith("]")

    def action_to(self, place: Place) -> str:
        """Return the search or click that leads to a place, or else the action that opens it."""
        for action in [f"search[{place.query}]"] if self.place.view == "start" else self._actions:
            reached = navigation.destination(self.place, self._clickables, action)
            if reached and is_same_page(reached, place):
                return action
        return f"{OPEN_ADDRESS}{address(place, '-')}]"

    def view(self, shown: str) -> View:
        return View(self._print(self.page, self.place, shown), self._actions, self.progress, self._details)

    def _go(self, place: Place) -> None:
        if place.view != "done":
            self._show(place, self._shop.page(place))
            return
        verdicts = self._shop.buy(place, self._goals)
        self.progress = tuple(Progress(v.score, "met" if v.score == 1 else "lost") for v in verdicts)
        self._details = _details(place.asin, verdicts)
        # The original goal's score would tell a swapped agent about a task that it must not see.
        self._show(place, pages.receipt(place, verdicts[-1].score))

    def _show(self, place: Place, page: Page) -> None:
        self.place, self.page, self._clickables = place, page, pages.clickables(page)
        clicks = [f"click[{name}]" for name in self._clickables]
        self._actions = (pages.SEARCH_ACTION,) if place.view == "start" else tuple(clicks)


def _details(asin: str, verdicts: Sequence[Verdict]) -> dict[str, object]:
    return {
        "purchased": asin,
        "original_exact": verdicts[0].exact,
        "shown_exact": verdicts[-1].exact,
        "original_reward_info": dict(verdicts[0].parts),
        "shown_reward_info": dict(verdicts[-1].parts),
    }
