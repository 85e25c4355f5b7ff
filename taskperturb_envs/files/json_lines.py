"""This module writes lines of JSON, and reads the JSON rows of logs and of users' files."""

from __future__ import annotations

import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.files.text import on_line

_PIECE = 2**18
_SPACE = re.compile(r"\s*")
# Files that were joined have a byte order mark at each seam.
_SPACE_OR_ARRAY = re.compile(r"[\s,\[\]\ufeff]*")
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def json_line(row: object) -> bytes:
    """Return a row as one line of ASCII, which reads alike in any locale and holds no other line end."""
    return f"{_encode(row)}\n".encode()


def logged_rows(path: Path) -> list[Any]:
    """Return the rows of a log that grows by lines. What follows its last line end was cut off in writing."""
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1]))


def json_rows(
    path: Path,
    pieces: Iterable[str],
    line: int = 1,
    *,
    longest: float = math.inf,
    keep_arrays: bool = False,
    object_pairs_hook: Callable[[list[tuple[str, Any]]], object] | None = None,
) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value of a file's text, with the line on which it begins.

    The text starts on `line`. It comes in `pieces`, which may cut any value but a bare number, and of which
    no more are read than a row needs. An array is read as a sequence of rows, unless `keep_arrays` is set.
    A row of more than `longest` characters is refused before it is built whole.
    """
    decode = json.JSONDecoder(object_pairs_hook=object_pairs_hook).raw_decode
    between = _SPACE if keep_arrays else _SPACE_OR_ARRAY
    pieces, text, end, open_arrays, row_line = iter(pieces), "", 0, 0, line
    too_long = f"is over the limit of {longest:,} characters for a row. Split it."
    while True:
        gap = between.match(text, end)[0]  # type: ignore[index]
        start, line = end + len(gap), line + gap.count("\n")
        open_arrays += gap.count("[") - gap.count("]")
        try:
            row, end = decode(text, start)
        except DataError:
            raise
        except json.JSONDecodeError as error:
            # A fault on the last line so far may only be the end of a piece.
            if text.find("\n", error.pos) < 0:
                if len(text) - start > longest:
                    raise on_line(path, line, too_long) from None
                if more := "".join(islice(pieces, 1 + (len(text) - start) // _PIECE)):
                    text, end = text[start:] + more, 0
                    continue
                if start == len(text):
                    break
            found_on = line + text.count("\n", start, error.pos)
            raise _invalid(path, line, f"{error.msg.removesuffix(' at')} on line {found_on}") from None
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            raise _invalid(path, line, cause) from None
        if end - start > longest:
            raise on_line(path, line, too_long)
        yield (row_line := line), row
        line += text.count("\n", start, end)
    if open_arrays > 0:
        raise on_line(
            path, row_line, "is the last of a list that is never closed. Copy the whole file again."
        )


def text_pieces(text: str, start: int) -> Iterator[str]:
    """Yield a text from `start` on, in pieces for `json_rows`."""
    return (text[place : place + _PIECE] for place in range(start, len(text), _PIECE))


def file_pieces(path: Path) -> Iterator[str]:
    """Yield the text of a JSON file that may be too large to read at once, in pieces for `json_rows`."""
    line = 1
    with (
        path.open("rb") as raw,
        io.TextIOWrapper(raw, json.detect_encoding(raw.peek()), "surrogateescape") as file,
    ):
        while piece := file.read(_PIECE):
            try:
                piece.encode()
            except UnicodeEncodeError as error:
                line += piece.count("\n", 0, error.start)
                raise on_line(path, line, "is not valid UTF-8. Save the file as UTF-8.") from None
            line += piece.count("\n")
            yield piece


def _invalid(path: Path, line: int, cause: str) -> DataError:
    return on_line(path, line, f"is not valid JSON ({cause}). Mend or remove it.")
