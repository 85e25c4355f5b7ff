"""This module reads named columns from a CSV or JSON Lines file, however it was saved."""

from __future__ import annotations

import csv
import json
import re
import reprlib
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.limits import LONGEST_ROW, MOST_TABLE_LINES
from taskperturb_envs.files.json_lines import json_rows, text_pieces
from taskperturb_envs.files.text import on_line, read_text

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 100
# Twice what a spreadsheet can have.
_MOST_COLUMNS = 2**15
_LINE = re.compile(r".*\n|.+")
_FILLED = re.compile(r"\S.*")
# A line that has lost its brace is a damaged row, and no title.
_FIRST_OBJECT = re.compile(r"""\{\s*["']|^ *"\w+" *:""", re.MULTILINE)
# Models wrap a file in a code block. Its first line passes for a title.
_LAST_FENCE = re.compile(r"\n```\s*\Z")


class Record(NamedTuple):
    line: int
    cells: dict[str, str]


def read_records(
    path: Path, columns: Sequence[str], most_bytes: int, optional: Sequence[str] = ()
) -> Iterator[Record]:
    """Yield these columns of each row, without outer spaces. An `optional` one that is missing is empty."""
    text = _LAST_FENCE.sub("", read_text(path, most_bytes))
    first = _FIRST_OBJECT.search(text)
    header = _header(text[: first.start()] if first else text, columns)
    if first and (header is None or header.matches == 1):
        rows = _objects(path, text, first.start())
    else:
        rows = _table(path, text, header, columns, optional)
    for line, pairs in rows:
        # A flag may be JSON's true or false, and a null is an empty cell.
        plain = [(key, str(value) if isinstance(value, bool) else value) for key, value in pairs]
        filled = {key for key, value in pairs if value is not None}
        extras = {
            name: _cell(path, line, plain, name) if column_key(name) in filled else "" for name in optional
        }
        yield Record(line, {column: _cell(path, line, pairs, column) for column in columns} | extras)


@lru_cache(maxsize=256)
def column_key(name: str) -> str:
    """Return one spelling for `task_id`, `Task ID` and `taskId`."""
    return re.sub(r"[\W_]+", "", name).lower()


class _Header(NamedTuple):
    matches: int
    start: int
    separator: str


def _header(text: str, columns: Sequence[str]) -> _Header | None:
    """Return the line and separator that give the most of the columns' names."""
    wanted = set(map(column_key, columns))
    found = [
        _Header(
            len(wanted.intersection(map(column_key, cells))), text.rfind("\n", 0, line.start()) + 1, separator
        )
        for line in islice(_FILLED.finditer(text), _MOST_TITLE_LINES)
        for separator in _SEPARATORS
        for cells in [line[0][:LONGEST_ROW].split(separator, _MOST_COLUMNS)[:_MOST_COLUMNS]]
    ]
    return max((header for header in found if header.matches), key=lambda h: h.matches, default=None)


def _table(
    path: Path, text: str, header: _Header | None, columns: Sequence[str], optional: Sequence[str]
) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    if header is None:
        raise on_line(path, 1, f"should be a header or a JSON object with: {', '.join(columns)}.")
    if text.count("\n") > MOST_TABLE_LINES:
        raise DataError(f"{path} is over the limit of {MOST_TABLE_LINES:,} lines. Split it.")
    line = first = text.count("\n", 0, header.start) + 1

    def lines() -> Iterator[str]:
        """Yield the table's lines.

        A quoted cell can go on over many lines, so a row is measured from the `line` that it began on.
        """
        for number, found in enumerate(_LINE.finditer(text, header.start), first):
            if number == line:
                start = found.start()
            if found.end() - start > LONGEST_ROW:
                raise on_line(
                    path, line, f"is over the limit of {LONGEST_ROW:,} characters for a row. Split it."
                )
            yield found[0]

    reader = csv.reader(lines(), delimiter=header.separator, skipinitialspace=True, strict=True)
    try:
        names = [column_key(name) for name in next(reader)]
        for column in columns:
            _cell(path, line, [(name, "") for name in names], column)
        while names and not names[-1]:
            names.pop()
        # Two places are enough to tell that a column is repeated.
        places = [
            place
            for key in map(column_key, [*columns, *optional])
            for place in [place for place, name in enumerate(names) if name == key][:2]
        ]
        line = first + reader.line_num
        for cells in reader:
            if "".join(cells[len(names) :]).strip():
                raise on_line(
                    path, line, f"has more cells than the header. Quote a text with a {header.separator!r}."
                )
            if "".join(cells).strip() and [column_key(cell) for cell in cells[: len(names)]] != names:
                yield line, [(names[place], cells[place] if place < len(cells) else "") for place in places]
            line = first + reader.line_num
    except csv.Error as error:
        cause = "has a cell that is too long" if "field limit" in str(error) else f"is not CSV ({error})"
        raise on_line(path, line, f"{cause}. Close each quote, and double one inside a text.") from None


def _objects(path: Path, text: str, start: int) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    pieces, first = text_pieces(text, start), text.count("\n", 0, start) + 1
    for line, pairs in json_rows(path, pieces, first, longest=LONGEST_ROW, object_pairs_hook=list):
        if not isinstance(pairs, list):
            raise on_line(path, line, "is not a JSON object. Write one on each line.")
        yield line, [(column_key(name), value) for name, value in pairs]


def _cell(path: Path, line: int, pairs: Sequence[tuple[str, Any]], column: str) -> str:
    key = column_key(column)
    values = [value for name, value in pairs if name == key]
    if len(values) != 1:
        raise on_line(
            path, line, f"has {'more than one' if values else 'no'} {column!r} column. It needs one."
        )
    if type(values[0]) not in (str, int, float):
        found = reprlib.repr(values[0]) if isinstance(values[0], list) else json.dumps(values[0])
        raise on_line(path, line, f"has {found:.40} as its {column}. Write a string.")
    cell = unicodedata.normalize("NFC", str(values[0])).replace("\xa0", " ").strip("\0").strip()
    # A spreadsheet takes the id 12 for a number, and may write 12.0.
    return cell[:-2] if cell.endswith(".0") and cell[:-2].isdecimal() else cell
