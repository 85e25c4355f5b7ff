"""Lines of JSON. msgspec is several times as quick as `json`, which takes whatever msgspec would refuse."""

from __future__ import annotations

import json
from typing import Any

import msgspec

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


def exact_line(row: object) -> bytes:
    return f"{json.dumps(row, separators=(',', ':'))}\n".encode()


def quick_line(row: object) -> bytes:
    """For a row without floats, since msgspec writes NaN as null.

    The line is ASCII, so it reads alike in any locale, and `str.splitlines` finds no line end within it.
    """
    try:
        line = _encode(row)
    except (TypeError, UnicodeError):
        return exact_line(row)
    return line + b"\n" if line.isascii() else exact_line(row)


def parse_line(line: bytes) -> Any:
    """What `json.loads` gives or raises."""
    try:
        return _decode(line)
    except (msgspec.DecodeError, UnicodeError):
        return json.loads(line)
