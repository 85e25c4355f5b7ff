"""Use a user's running WebShop site as the shop."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from http import HTTPStatus
from numbers import Real
from typing import NamedTuple
from urllib.parse import quote

import requests
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_chain, wait_fixed

from taskperturb_envs.core.errors import DataError, EngineError, UsageError
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.files.web import PASSING, is_base_url
from taskperturb_envs.worlds.webshop import wording
from taskperturb_envs.worlds.webshop.catalogue.catalog import Catalog
from taskperturb_envs.worlds.webshop.catalogue.product import Product
from taskperturb_envs.worlds.webshop.goals import PRODUCT, wish
from taskperturb_envs.worlds.webshop.shop import markup, pages, reward
from taskperturb_envs.worlds.webshop.shop.addresses import address_parts
from taskperturb_envs.worlds.webshop.shop.engine import Shop
from taskperturb_envs.worlds.webshop.shop.native import stocked
from taskperturb_envs.worlds.webshop.shop.pages import Page, Place

PAUSES = (0.2, 1.0)
"""Seconds before each retry."""
_BUTTON_ON = {"start": pages.SEARCH, "results": pages.NEXT, "item": pages.BUY}
_SAME_FILES = "`data` must be the very files that the site loaded."


class _PassingFault(EngineError):
    """The same request may succeed later."""


class _SiteSession(NamedTuple):
    name: str
    task: Task
    start: Page


class UpstreamShop(Shop):
    """The site keeps a goal for each session name. All other state is in the address of a page."""

    def __init__(self, catalog: Catalog, url: str, timeout: float) -> None:
        self._catalog, self._url, self._timeout = catalog, url.rstrip("/"), timeout
        self._http = requests.Session()

    def task(self, index: int, seed: int) -> Task:
        name = f"fixed_{uuid.uuid4().hex}_{index}"
        hint = f"It does so for a goal that it lacks: this is number {index}. {_SAME_FILES}"
        start = markup.read_page(self._get([name], PAUSES, hint))
        text = self._instruction(start, "start")
        clause = wording.PRICE_CLAUSE.search(text)
        task = wording.priced(self._catalog.unpriced_task(index), float(clause[1]) if clause else None)
        if task.text != text or wish(task.goal).limit < min(self._catalog.product_of(index).prices):
            raise DataError(
                f"Task {index} does not match the local data: {self._url} has {text!r}, and `data` has "
                f"{self._catalog.task(index).text!r}, whose limit may differ. {_SAME_FILES}"
            )
        self._next = _SiteSession(name, task, start)
        return task

    def price(self, product: Product) -> float:
        """Return the most that a hidden price can be. A goal's limit is always above its own product's."""
        wanted = wish(self._next.task.goal)
        return min(max(product.prices), wanted.limit) if product.asin == wanted.asin else max(product.prices)

    def enter(self) -> Page:
        self._session = self._next
        return self._session.start

    def page(self, place: Place) -> Page:
        page = markup.read_page(self._get(_route(self._session.name, place), PAUSES))
        if self._instruction(page, place.view) != self._session.task.text:
            raise EngineError(f"{self._url} changed its instruction in mid-episode. Was it restarted?")
        return page

    def buy(self, place: Place, goals: Sequence[Goal]) -> list[reward.Verdict]:
        # The site logs each purchase, so one is never sent twice.
        html = self._get(_route(self._session.name, place), pauses=())
        try:
            receipt = markup.read_receipt(html)
        except ValueError as error:
            raise EngineError(f"{self._url} answered a purchase with no reward ({error}).") from None
        store, site_goal = self._catalog.store, self._session.task.goal
        bought = stocked(store, place.asin)
        price = min(max(bought.prices), wish(site_goal).limit) if receipt.affordable else max(bought.prices)

        def judged(goal: Goal) -> reward.Verdict:
            # Title nouns vary with spaCy's version, so the site's word on the type counts where it has one.
            same = goal[PRODUCT] == site_goal[PRODUCT]
            kind = receipt.kind if same else reward.type_match(bought, stocked(store, goal[PRODUCT]))
            return reward.judge(wish(goal), kind, bought, dict(place.options), price)

        if (receipt.goal_asin, receipt.score) != (site_goal[PRODUCT], judged(site_goal).score):
            raise EngineError(
                f"{self._url} scores this purchase {receipt.score} against product {receipt.goal_asin}, and "
                f"the local data {judged(site_goal).score} against {site_goal[PRODUCT]}. {_SAME_FILES}"
            )
        return [judged(goal) for goal in goals]

    def close(self) -> None:
        self._http.close()

    def _instruction(self, page: Page, view: str) -> str:
        tasks = [node.text for node in page if node.kind == "task"]
        if len(tasks) != 1 or pages.Node("button", _BUTTON_ON.get(view, pages.PREVIOUS)) not in page:
            raise EngineError(f"{self._url} did not send WebShop's {view} page. Is `url` the site's root?")
        return tasks[0]

    def _get(self, route: Sequence[str], pauses: Sequence[float], hint: str = "See its log.") -> str:
        address = "/".join([self._url, *(quote(part, safe="',:") for part in route)])
        retrying = Retrying(
            stop=stop_after_attempt(len(pauses) + 1),
            wait=wait_chain(*map(wait_fixed, (*pauses, 0))),
            retry=retry_if_exception_type(_PassingFault),
            reraise=True,
        )
        return retrying(self._request, address, hint)

    def _request(self, address: str, hint: str) -> str:
        site = f"The WebShop site at {self._url}"
        try:
            response = self._http.get(address, timeout=self._timeout, allow_redirects=False)
        except requests.ReadTimeout:
            # No retry: a site that is still loading would load its catalogue once more for each.
            raise EngineError(
                f"{site} did not answer within {self._timeout} s. Its first "
                "page loads the catalogue, which can take minutes: wait, or pass a larger `timeout`."
            ) from None
        except requests.RequestException as error:
            raise _PassingFault(
                f"{site} cannot be reached ({type(error).__name__}). Check `url`, and that it is running."
            ) from None
        if response.status_code == HTTPStatus.OK:
            return response.content.decode(errors="replace")
        problem = f"{site} answered {response.status_code} for {address.removeprefix(self._url):.120}."
        if response.status_code in PASSING:
            raise _PassingFault(f"{problem} {hint}")
        raise EngineError(f"{problem} Is `url` the site's root?")


def check_arguments(url: object, timeout: object) -> str:
    if not is_base_url(url):
        raise UsageError(
            f"engine='upstream' needs the site's url, such as 'http://127.0.0.1:3000', not {url!r}."
        )
    if isinstance(timeout, bool) or not isinstance(timeout, Real) or not 0 < float(timeout) < float("inf"):
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    return str(url)


def _route(session: str, place: Place) -> Sequence[str]:
    # The site fails on "<c>" with no word after it.
    keywords = _literal(["<c>", ""] if place.query == "<c>" else place.query.split(" "))
    return address_parts(place, session, keywords, _literal(dict(place.options)))


def _literal(value: object) -> str:
    """Write a Python literal with slashes escaped, since the site splits its address even at "%2F"."""
    return repr(value).replace("/", "\\x2f")
