"""Read the pages of upstream's WebShop site."""

from __future__ import annotations

import ast
from html.parser import HTMLParser
from typing import Literal, NamedTuple

from taskperturb_envs.worlds.webshop.shop.pages import Node, Page, texts
from taskperturb_envs.worlds.webshop.shop.reward import TypeMatch

# An option is read from its radio button, so its label would repeat it.
_UNREAD = ("head", "script", "style", "label")


class Receipt(NamedTuple):
    """This is what the site says of a purchase: its own goal's product, and its reward."""

    goal_asin: str
    score: float
    kind: TypeMatch
    affordable: bool


def read_page(html: str) -> Page:
    """Parse a page, whose "task" node holds the site's own instruction."""
    return _Parser(html).nodes


def read_receipt(html: str) -> Receipt:
    """Parse the page that follows a purchase, and raise `ValueError` for any other."""
    fields = _Parser(html).fields
    try:
        parts = ast.literal_eval(fields["reward_info"])
        kind = TypeMatch(*(parts[name] for name in TypeMatch._fields))
        return Receipt(fields["goal-asin"], float(fields["reward"]), kind, bool(parts["r_price"]))
    except (KeyError, TypeError, SyntaxError) as error:
        raise ValueError(repr(error)) from None


class _Parser(HTMLParser):
    """This parses a page into nodes. `fields` has the text of each `pre`, by the last id before it."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.fields: dict[str, str] = {}
        self._id, self._unread = "", ""
        self._inside: Literal["text", "task", "button", "link", "field"] = "text"
        self.feed(html)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        self._id = values.get("id", self._id)
        if tag in _UNREAD:
            self._unread = self._unread or tag
        elif tag == "input" and values.get("type") == "radio":
            self.nodes.append(Node("option", values.get("value", ""), values.get("name", "")))
        elif tag == "button":
            self._inside = "button"
        elif values.get("class") == "product-link":
            self._inside = "link"
        elif tag == "pre":
            self._inside = "field"
        elif tag == "br" and self._id == "instruction-text":
            self._inside, self._id = "task", ""

    def handle_endtag(self, tag: str) -> None:
        if tag == self._unread:
            self._unread = ""
        elif tag in ("button", "a", "pre", "h4"):
            self._inside = "text"

    def handle_data(self, data: str) -> None:
        if self._inside == "field":
            self.fields.setdefault(self._id, data)
        elif not self._unread:
            self.nodes += [Node(self._inside, node.text) for node in texts(data)]
