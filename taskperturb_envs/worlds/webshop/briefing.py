"""Tell a language model how WebShop is played."""

from __future__ import annotations

from functools import cache

from taskperturb_envs.core.views import Briefing
from taskperturb_envs.worlds.webshop.catalogue.product import Product
from taskperturb_envs.worlds.webshop.shop import navigation, pages

_RULES = (
    "You are in a web shop, and act one step at a time to buy the product that the instruction asks for. "
    "The actions are search[WORDS], and click[NAME] for a button, a product's id or an option on the page. "
    "Choose the options before click[buy now], which ends the task."
)
_TASK = "Find me left handed ukuleles with size: tenor, and price lower than 60.00 dollars"
_UKULELE = Product(
    0, "X0UKULELE1", "Left Handed Ukulele", "", (), [44.5], {"size": ["soprano", "tenor"]}, "", "", ""
)


@cache
def briefing(page_format: str) -> Briefing:
    """Brief with an example that is printed as the episode's pages are. Its product is in no catalogue."""
    show, place, clickables = pages.FORMATS[page_format], pages.Place(), pages.clickables(pages.START)
    lines = [show(pages.START, place, _TASK).rstrip()]
    for action, page in (
        ("search[left handed ukuleles tenor]", pages.results([_UKULELE], 1, 1)),
        ("click[x0ukulele1]", pages.item(_UKULELE)),
        ("click[tenor]", pages.item(_UKULELE)),
    ):
        place = navigation.destination(place, clickables, action) or place
        clickables = pages.clickables(page)
        lines += [f"> {action}", show(page, place, _TASK).rstrip()]
    lines += ["> think: It is left handed, tenor and under 60 dollars.", "OK.", "> click[buy now]"]
    return Briefing(_RULES, "\n".join(lines))
