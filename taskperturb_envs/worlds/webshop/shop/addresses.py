"""Read and write the addresses of upstream's site, which hold all of a page's state."""

from __future__ import annotations

import ast
import json
from collections.abc import Sequence
from urllib.parse import quote, unquote

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.worlds.webshop.shop import navigation, pages
from taskperturb_envs.worlds.webshop.shop.pages import Place

OPEN_ADDRESS = "open["
"""Where `addresses` are allowed, `open[ADDRESS]` goes to any page."""
_ROUTES = {"results": "search_results", "item": "item_page", "done": "done"}
_SUB_ROUTE = "item_sub_page"
_SUB_PAGES = (pages.DESCRIPTION, pages.FEATURES, pages.REVIEWS, pages.ATTRIBUTES)
_LONGEST_NUMBER = 9


class NoSuchRoute(UsageError):
    """An address is none of the site's."""


def read_address(path: str) -> tuple[str, Place]:
    """Return the session and the place that a path names. The path is as it was sent, with its escapes."""
    match [unquote(part) for part in path.lstrip("/").split("/")]:
        case [session] if session:
            return session, Place()
        case ["search_results", session, query, number] if query:
            return session, Place("results", _query(query), _number(number))
        case ["item_page", session, asin, query, number, options]:
            return session, Place("item", _query(query), _number(number), asin, _options(options))
        case ["item_sub_page", session, asin, query, number, view, options] if view in _SUB_PAGES:
            return session, Place(view, _query(query), _number(number), asin, _options(options))
        case ["done", session, asin, options]:
            return session, Place("done", asin=asin, options=_options(options))
    raise NoSuchRoute("The shop has no such page. In a query or an option, write / as %2F and # as %23.")


def address(place: Place, session: str) -> str:
    parts = address_parts(place, session, repr(place.query.split(" ")), repr(dict(place.options)))
    return "".join("/" + quote(part, " '[]{}:,", errors="replace") for part in parts)


def text_address(place: Place, session: str) -> str:
    """Return the address as upstream's text environment writes it, which is with no escapes."""
    options = (json.dumps if place.view == "item" else repr)(dict(place.options))
    return "/" + "/".join(address_parts(place, session, place.query.replace(" ", "+"), options))


def is_same_page(one: Place, other: Place) -> bool:
    """Return whether two places have one address, whatever the order of their options."""
    return address_parts(one, "", one.query, "") == address_parts(other, "", other.query, "") and (
        dict(one.options) == dict(other.options)
    )


def address_parts(place: Place, session: str, query: str, options: str) -> Sequence[str]:
    """Return what stands between an address's slashes. Each caller writes `query` and `options` its way."""
    if place.view == "start":
        return [session]
    route, search = _ROUTES.get(place.view, _SUB_ROUTE), [query, str(place.number)]
    if place.view == "results":
        return [route, session, *search]
    middle = [] if place.view == "done" else search + [place.view] * (route == _SUB_ROUTE)
    return [route, session, place.asin, *middle, options]


def _query(text: str) -> str:
    words = _literal(text) if text.startswith("[") else [text]
    if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
        raise UsageError("A query that starts with [ must be a list of words, as in ['red', 'shirt'].")
    return navigation.searchable(" ".join(words).lower())


def _number(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) <= _LONGEST_NUMBER and int(text)):
        raise UsageError(f"A page's number is a whole number from 1, not {text!r:.40}.")
    return int(text)


def _options(text: str) -> tuple[tuple[str, str], ...]:
    options = _literal(text)
    if not (isinstance(options, dict) and all(isinstance(x, str) for pair in options.items() for x in pair)):
        raise UsageError("Options are written as in {'color': 'red'}, with # as %23.")
    return tuple(options.items())


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
