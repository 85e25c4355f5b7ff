"""Build a page as a list of text nodes, and print it in upstream's two ways."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from taskperturb_envs.worlds.webshop.catalogue.product import OptionGroups, Product

SEARCH, HOME, PREVIOUS, NEXT, BUY = "Search", "Back to Search", "< Prev", "Next >", "Buy Now"
DESCRIPTION, FEATURES, REVIEWS, ATTRIBUTES = "Description", "Features", "Reviews", "Attributes"
SEARCH_ACTION = "search[<query>]"
SEPARATOR = " [SEP] "
PER_PAGE = 10
_ASCII_SPACE = " \n\t\f\r"
HTML_ESCAPES = {ord(mark): f"\\u{ord(mark):04x}" for mark in "<>&'"}


class Node(NamedTuple):
    """A node is one text on a page. The "task" node prints the instruction, and an "option" has a `group`."""

    kind: Literal["text", "task", "button", "link", "option"]
    text: str
    group: str = ""


Page = Sequence[Node]


class Place(NamedTuple):
    """This is where the shopper is. A `view` but the three plain ones and "done" is a product's sub-page."""

    view: str = "start"
    query: str = ""
    number: int = 1
    asin: str = ""
    options: tuple[tuple[str, str], ...] = ()
    visited: frozenset[str] = frozenset()


def texts(*strings: str) -> list[Node]:
    """Return what an HTML parser keeps of these strings."""
    return [
        Node("text", string if string.strip(_ASCII_SPACE) else " ")
        for string in strings
        if string.strip(_ASCII_SPACE) or (string and "\n" not in string)
    ]


def _buttons(*labels: str) -> list[Node]:
    return [Node("button", label) for label in labels]


START = (*texts("WebShop", "Instruction: "), Node("task", ""), *_buttons(SEARCH))
_HEAD = (*texts("Instruction:"), Node("task", ""), *_buttons(HOME))


def results(products: Sequence[Product], number: int, total: int) -> Page:
    page = [*_HEAD, *texts(f"Page {number} (Total results: {total})")]
    page += _buttons(PREVIOUS, NEXT) if number > 1 else _buttons(NEXT)
    for product in products:
        page += _listing(product.asin, product.title, product.price_tag)
    return page


@lru_cache(maxsize=256)
def _listing(asin: str, title: str, price_tag: str) -> Page:
    return Node("link", asin), *texts(title, price_tag)


def item(product: Product) -> Page:
    return _item(product.title, product.price_tag, product.option_groups)


@lru_cache(maxsize=64)
def _item(title: str, price_tag: str, groups: OptionGroups) -> Page:
    about = texts(title, f"Price: {price_tag}", "Rating: N.A.")
    ends = _buttons(DESCRIPTION, FEATURES, REVIEWS, BUY)
    return *_HEAD, *_buttons(PREVIOUS), *option_nodes(groups), *about, *ends


def option_nodes(groups: OptionGroups) -> Page:
    page: list[Node] = []
    for group, values in groups:
        page += [*texts(group), *(Node("option", value, group) for value in values)]
    return page


def sub_page(product: Product, view: str) -> Page:
    content = {
        DESCRIPTION: [product.description],
        FEATURES: [f" {line}" for line in product.bullets],
        ATTRIBUTES: [
            *(f" {name}" for name in product.attributes),
            product.category,
            product.query,
            product.path,
        ],
    }
    return [*_HEAD, *_buttons(PREVIOUS), *texts(*content.get(view, ()))]


def receipt(place: Place, score: float) -> Page:
    """Build the receipt as upstream's text environment does, with its spelling and empty goal fields."""
    options = json.dumps(dict(place.options), sort_keys=True).translate(HTML_ESCAPES)
    return texts(
        *("Thank you for shopping with us!", "Your code: ", "None", " (Paste it in your MTurk interface.)"),
        *("Purchased", "asin", place.asin, "options", options),
        *("attrs", "None", "category", "None", "query", "None", "product category", "None"),
        *("Target", "asin", "options", "attrs", "price upper", "instuction text", "category"),
        *("product category", "query", "Goal ", "None"),
        *("Reward", "Your score (min 0.0, max 1.0)", str(score), "Reward Details ", "None"),
    )


def clickables(page: Page) -> Mapping[str, Node]:
    """Map names to the nodes that they click, in upstream's order. Of two alike, the last is clicked."""
    found = {node.text.lower(): node for node in page if node.kind == "button"}
    found |= {node.text.lower(): node for node in page if node.kind == "link"}
    return found | {node.text: node for node in page if node.kind == "option"}


def available_actions(offered: Sequence[str]) -> dict[str, object]:
    """Return an observation's actions, as upstream's `get_available_actions` gives them."""
    if SEARCH_ACTION in offered:
        return {"has_search_bar": True, "clickables": [SEARCH.lower()]}
    return {"has_search_bar": False, "clickables": [action[len("click[") : -1] for action in offered]}


def instruction_text(shown: str, offered: Sequence[str] = ()) -> str:
    """Return the instruction as upstream reads it off a page. Only its start page has the space."""
    return f"Instruction:{' ' * (SEARCH_ACTION in offered)}{shown}"


def plain(page: Page, place: Place, shown: str) -> str:
    return SEPARATOR.join(
        [(shown if kind == "task" else text).strip() for kind, text, _ in page if text or kind == "task"]
    )


def rich(page: Page, place: Place, shown: str) -> str:
    # Upstream marks an option as chosen if it finds it in quotes anywhere in the page's address.
    address = f"{place.query.replace(' ', '+')}/{place.number}/{json.dumps(dict(place.options))}"
    notes: list[str] = []
    lines = []
    for kind, text, _ in page:
        if kind in ("task", "text"):
            lines.append(shown if kind == "task" else text)
        elif text:
            clicked = f'"{text}"' in address if kind == "option" else kind == "link" and text in place.visited
            if clicked and kind == "option":
                notes.insert(0, f"You have clicked {text}.")
            tag = "clicked button" if clicked else "button"
            indent = "  " if kind == "option" else "\n" if kind == "link" else ""
            lines.append(f"{indent}[{tag}] {text} [{tag}_]")
    return "\n".join([*notes, *lines, ""])


FORMATS = {"text": plain, "text_rich": rich}
