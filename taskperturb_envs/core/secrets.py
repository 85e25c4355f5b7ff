"""This module keeps keys out of everything that is stored or shown."""

from __future__ import annotations

import html
import os
import re
from functools import lru_cache

HIDDEN = "[key]"
_VARIABLE = re.compile(r"API_?KEY|(?:HF|HUB|API|AUTH|ACCESS)_TOKEN$|(?:SECRET|ACCESS)_KEY$|_SECRET$")
_NOT_A_KEY = ("_FILE", "_PATH", "_ENV", "_NAME", "_HEADER")
# Servers that want no key are given such as "x", "EMPTY" or "placeholder", which ordinary text may hold.
_DUMMY = re.compile(r".{0,7}|[A-Z]?[a-z]{1,12}|[A-Z]{1,12}", re.DOTALL)
_REMEMBERED: set[str] = set()


def remember_secret(key: str) -> None:
    """Hide this key from now on in this process, wherever it came from."""
    _REMEMBERED.add(key)


def hide_secrets(text: str) -> str:
    """Return the text with `[key]` for each remembered key, and any in a variable like OPENAI_API_KEY."""
    keys = frozenset(_REMEMBERED).union(os.environ.get(name, "") for name in os.environ if _holds_key(name))
    pattern = _pattern(keys)
    return pattern.sub(HIDDEN, text) if pattern else text


@lru_cache(maxsize=4096)
def _holds_key(variable: str) -> bool:
    name = variable.upper()
    return bool(_VARIABLE.search(name)) and not name.endswith(_NOT_A_KEY)


@lru_cache(maxsize=8)
def _pattern(keys: frozenset[str]) -> re.Pattern[str] | None:
    # The longest first, as one key can begin with another.
    real = sorted((key for key in map(str.strip, keys) if not _DUMMY.fullmatch(key)), key=len, reverse=True)
    return re.compile("|".join("".join(map(_spellings, key)) for key in real)) if real else None


def _spellings(character: str) -> str:
    """Return a pattern for a character as it is, or escaped once or more for JSON, `repr`, a URL or HTML."""
    code, plain = ord(character), re.escape(character)
    escaped = rf"(?i:\\{{1,8}}(?:u{code:04x}|x{code:02x})|%(?:25)?{code:02x}|&#(?:0*{code}|x0*{code:x});)"
    if character.isalnum():
        return f"(?:{plain}|{escaped})"
    return rf"(?:{escaped}|{re.escape(html.escape(character))}|\\{{0,8}}{plain})"
