"""This module has what the clients of a model's server and of WebShop's site agree on."""

from __future__ import annotations

from http import HTTPStatus
from urllib.parse import urlsplit

PASSING = frozenset({408, 409, 429, *range(500, 600)}) - {HTTPStatus.NOT_IMPLEMENTED}
"""The statuses after which the same request may succeed."""


def is_base_url(url: object) -> bool:
    """Return whether this is a web address to which a path can be added."""
    if not isinstance(url, str) or "?" in url or "#" in url:
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
