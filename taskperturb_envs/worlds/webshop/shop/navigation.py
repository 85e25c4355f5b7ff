"""Work out where an action leads. Both engines follow these rules."""

from __future__ import annotations

import re
from collections.abc import Mapping

from taskperturb_envs.worlds.webshop.catalogue.analyzer import terms
from taskperturb_envs.worlds.webshop.shop import pages
from taskperturb_envs.worlds.webshop.shop.pages import Node, Place

# Past these, upstream's site fails: its server refuses the address, and Lucene the number of clauses.
LONGEST_QUERY, _MOST_TERMS = 4000, 1024
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse(action: str) -> tuple[str, str]:
    """Return the verb and lower-case argument, or two "". The last usable "[" divides them."""
    line = action.partition("\n")[0]
    end = line.rfind("]")
    start = line.rfind("[", 1, max(end - 1, 0))
    return (line[:start], line[start + 1 : end].lower()) if start > 0 else ("", "")


def destination(place: Place, clickables: Mapping[str, Node], action: str) -> Place | None:
    """Return the place that an action leads to, or None if the shop ignores it."""
    verb, argument = parse(action)
    if place.view == "done":
        return None
    if verb == "search":
        return Place("results", searchable(argument), visited=place.visited)
    node = clickables.get(argument) if verb == "click" and argument != pages.SEARCH.lower() else None
    return node and clicked(place, node)


def clicked(place: Place, node: Node) -> Place:
    if node.kind == "link":
        return place._replace(view="item", asin=node.text, visited=place.visited | {node.text})
    if node.kind == "option":
        return place._replace(options=tuple({**dict(place.options), node.group: node.text}.items()))
    return _pressed(place, node.text)


def _pressed(place: Place, button: str) -> Place:
    if button == pages.HOME:
        return Place()
    if button == pages.BUY:
        return place._replace(view="done")
    if place.view == "results":
        return place._replace(number=place.number + (1 if button == pages.NEXT else -1))
    if button != pages.PREVIOUS:
        return place._replace(view=button)
    return (
        place._replace(view="results", asin="", options=())
        if place.view == "item"
        else place._replace(view="item")
    )


def searchable(query: str) -> str:
    """Return as much of a query as upstream can search for."""
    query = _SURROGATE.sub(" ", query[:LONGEST_QUERY])
    return query[:_MOST_TERMS] if len(query) > _MOST_TERMS and len(set(terms(query))) > _MOST_TERMS else query
