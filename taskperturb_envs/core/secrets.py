"""This module keeps keys out of everything that is stored or shown."""

from __future__ import annotations

import hashlib
import html
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

HIDDEN = "[key]"
_VARIABLE = re.compile(r"API_?KEY|(?:HF|HUB|API|AUTH|ACCESS)_TOKEN$|(?:SECRET|ACCESS)_KEY$|_SECRET$")
_MAYBE_A_KEY = re.compile(r"KEY$|TOKEN$|PASSWORD$")
_KEY_LIKE = re.compile(r"(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{16,}", re.ASCII)
_FORMS = (
    r"(?<![A-Za-z0-9-])(?:sk-(?=[\w-]{0,200}\d)[\w-]{20,}|hf_[A-Za-z0-9]{30,})",
    r"(?<=Bearer )[\w.~+/=-]{16,}",
    r"(?<=://)[^\s/@:]{1,200}:[^\s/@]{1,200}(?=@)",
)
"""These are known for credentials by their form alone."""
_NOT_A_KEY = ("_FILE", "_PATH", "_ENV", "_NAME", "_HEADER")
# Servers that want no key are given such as "x", "EMPTY" or "placeholder", which ordinary text may hold.
_DUMMY = re.compile(r".{0,7}|[A-Z]?[a-z]{1,12}|[A-Z]{1,12}", re.DOTALL)
_REMEMBERED: set[str] = set()


def remember_secret(key: str) -> None:
    """Hide this key from now on in this process, wherever it came from."""
    _REMEMBERED.add(key)


def remember_keys_among(words: Iterable[str]) -> None:
    """Hide every long run of letters and digits in a command's words, where a key may stand anywhere."""
    _REMEMBERED.update(key for word in words for key in _KEY_LIKE.findall(word))


def hide_secrets(text: str) -> str:
    """Return the text with `[key]` for each remembered key, and any in a variable like OPENAI_API_KEY."""
    return _hider()(text)


def without_secrets(value: Any, hide: Callable[[str], str] | None = None) -> Any:
    """Return a value that was read from JSON, with the secrets hidden in each of its texts."""
    hide = hide or _hider()
    if isinstance(value, dict):
        return {key: without_secrets(item, hide) for key, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item, hide) for item in value]
    return hide(value) if isinstance(value, str) else value


def command_hash(words: Sequence[str], program: str) -> str:
    """Return what is stored of a command, any word of which may be a key.

    The hash is slow, against guessing. Its salt is the program's name, so that runs from anywhere compare.
    """
    salt = json.dumps(["taskperturb-envs", program]).encode()
    return hashlib.scrypt(json.dumps(list(words)).encode(), salt=salt, n=2**14, r=8, p=1, dklen=16).hex()


def _hider() -> Callable[[str], str]:
    names = list(os.environ)
    named, likely = (
        [os.environ.get(name, "") for name in filter(test, names)] for test in (_holds_key, _may_hold_key)
    )
    return partial(_pattern(frozenset([*_REMEMBERED, *named, *filter(_KEY_LIKE.match, likely)])).sub, HIDDEN)


@lru_cache(maxsize=4096)
def _may_hold_key(variable: str) -> bool:
    return bool(_MAYBE_A_KEY.search(variable.upper()))


@lru_cache(maxsize=4096)
def _holds_key(variable: str) -> bool:
    name = variable.upper()
    return bool(_VARIABLE.search(name)) and not name.endswith(_NOT_A_KEY)


@lru_cache(maxsize=8)
def _pattern(keys: frozenset[str]) -> re.Pattern[str]:
    # The longest first, as one key can begin with another.
    real = sorted((key for key in map(str.strip, keys) if not _DUMMY.fullmatch(key)), key=len, reverse=True)
    return re.compile("|".join([*("".join(map(_spellings, key)) for key in real), *_FORMS]))


def _spellings(character: str) -> str:
    """Return a pattern for a character as it is, or escaped once or more for JSON, `repr`, a URL or HTML."""
    code, plain = ord(character), re.escape(character)
    escaped = rf"(?i:\\{{1,8}}(?:u{code:04x}|x{code:02x})|%(?:25)?{code:02x}|&#(?:0*{code}|x0*{code:x});)"
    if character.isalnum():
        return f"(?:{plain}|{escaped})"
    return rf"(?:{escaped}|{re.escape(html.escape(character))}|\\{{0,8}}{plain})"
