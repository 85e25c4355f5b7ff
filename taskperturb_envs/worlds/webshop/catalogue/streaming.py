"""Read one large JSON array or object, an entry at a time.

Upstream reads its files with Python's `json`, which takes NaN and lone surrogates. ijson refuses or alters
those, so this feeds Python's own decoder.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from taskperturb_envs.core.errors import DataError

CHUNK_BYTES = 2**20
_LONGEST_ENTRY = 2**26
_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()


def entries(path: Path, brackets: str, advance: Callable[[int], object]) -> Iterator[tuple[str, Any]]:
    """Yield each (key, value) of an object, for `brackets` "{}", or ("", value) of an array, for "[]".

    `advance` is told how many bytes were read.
    """
    opening, closing = brackets[0], brackets[1]
    with path.open("rb") as file:
        reader = _Reader(file, json.detect_encoding(file.peek()), advance)
        try:
            reader.expect(opening)
            more = not reader.skip(closing)
            while more:
                key = ""
                if opening == "{":
                    if not isinstance(key := reader.value(), str):
                        raise ValueError(f"line {reader.line()}: expected a key in double quotes")
                    reader.expect(":")
                yield key, reader.value()
                more = reader.expect("," + closing) == ","
            if reader.peek():
                raise ValueError(f"line {reader.line()}: there is more after the closing {closing}")
        except (ValueError, RecursionError) as error:
            kind = "object" if opening == "{" else "array"
            raise DataError(
                f"{path} is not one whole JSON {kind} in Unicode ({error}). "
                "Correct it, or download it again if it was cut short."
            ) from None


class _Reader:
    def __init__(self, file: BinaryIO, encoding: str, advance: Callable[[int], object]) -> None:
        self._file, self._advance = file, advance
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._text, self._position, self._lines_dropped = "", 0, 0

    def line(self) -> int:
        return self._lines_dropped + self._text.count("\n", 0, self._position) + 1

    def peek(self) -> str:
        """Return the next character that is not a space, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._position)
            assert space is not None
            self._position = space.end()
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def skip(self, mark: str) -> bool:
        found = self.peek() == mark
        self._position += found
        return found

    def expect(self, marks: str) -> str:
        for mark in marks:
            if self.skip(mark):
                return mark
        found = repr(self.peek()) if self.peek() else "the end of the file"
        raise ValueError(f"line {self.line()}: expected {' or '.join(map(repr, marks))}, found {found}")

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, self._position = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                # An entry that a chunk cuts in two looks like a malformed one until the rest is read.
                if len(self._text) - self._position > _LONGEST_ENTRY or not self._read_more():
                    raise ValueError(f"line {self._lines_dropped + error.lineno}: {error.msg}") from None
            else:
                return value

    def _read_more(self) -> bool:
        chunk = self._file.read(max(CHUNK_BYTES, len(self._text) - self._position))
        more = self._decoder.decode(chunk, final=not chunk)
        if chunk:
            self._advance(len(chunk))
            self._lines_dropped = self.line() - 1
            self._text, self._position = self._text[self._position :] + more, 0
        return bool(chunk)
