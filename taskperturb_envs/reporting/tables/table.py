"""Define a report's tables, and write them as CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from taskperturb_envs.reporting.findings import p_value, percent, perturbation_label, with_interval
from taskperturb_envs.reporting.names import Row, data_of

_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001
WHO = ("env", "policy", "perturbation")
_SECTIONS = ("env", "tasks")
_CARRIED = (*WHO, "data", "split", "unverified", "privileged", "who", "place", "data_label")
ATTENTION = "The action's attention, as a mean over layers"
ATTENTION_FIGURES = ("actions", "share", "per_token")


def printable(text: object) -> str:
    """Replace the characters that XML, UTF-8 or a terminal cannot hold."""
    return _CONTROL.sub("\ufffd", str(text))


class Table(NamedTuple):
    """A table names the keys to show of its rows.

    `labels` are keys of text in each row, and `figures` of numbers. A key may have a `_ci` beside it.

    A figure in `heads` has those headings, one above the other, and its interval stands only in the CSV.
    Its `_original` stands beside it in brackets.
    `notes` go wherever the table goes.
    """

    name: str
    title: str
    labels: Sequence[str]
    figures: Sequence[str]
    rows: Sequence[Row]
    heads: Mapping[str, Sequence[str]] = {}
    notes: Sequence[str] = ()

    @property
    def headings(self) -> list[str]:
        return [
            key.replace("_p_holm", " corrected p").replace("_", " ") for key in (*self.labels, *self.figures)
        ]

    @property
    def shown_labels(self) -> int:
        """Count the labels that have a column. The first, such as the world, may head a section instead."""
        return len(self.labels) - (self.labels[0] in _SECTIONS)

    @property
    def columns(self) -> list[Sequence[str]]:
        """Return the headings of the columns of `sections`."""
        keys = zip((*self.labels, *self.figures), self.headings, strict=True)
        return [self.heads.get(key, (heading,)) for key, heading in keys][
            len(self.labels) - self.shown_labels :
        ]

    def sections(self) -> list[tuple[str, list[list[str]]]]:
        if self.shown_labels == len(self.labels):
            return [("", self.cells())]
        return [
            (title, [row[1:] for row in section])
            for title, section in groupby(self.cells(), lambda row: row[0])
        ]

    def cells(self) -> list[list[str]]:
        return [
            [
                *(printable(_label(row, key)) for key in self.labels),
                *(
                    _beside_original(row, key) if key in self.heads else _shown(row, key)
                    for key in self.figures
                ),
            ]
            for row in self.rows
        ]

    def csv(self) -> str:
        """Return the table as CSV, with unrounded shares, and a column for each end of an interval."""
        notes = _inert(printable(" ".join(self.notes)))
        records = [
            {
                key: _inert(printable(data_of(row) if key == "data" else row[key]))
                for key in dict.fromkeys((*self.labels, "data", "split"))
                if key in row
            }
            | {_inert(printable(name)): value for key in self.figures for name, value in _columns(row, key)}
            | {
                _inert(printable(key + end)): row[key + end]
                for end in ("_n", "_original")
                for key in self.heads
            }
            | {key: row[key] for key in ("unverified",) if key in row}
            | ({"notes": notes} if notes else {})
            for row in self.rows
        ]
        text = io.StringIO()
        csv.writer(text).writerows([*map(list, records[:1]), *(record.values() for record in records)])
        return text.getvalue()


def by_part(attention: Iterable[Row]) -> list[Row]:
    return [
        {**entry, "part": part, **shares} for entry in attention for part, shares in entry["parts"].items()
    ]


def within(rows: Sequence[Row], parts: Callable[[Row], Iterable[Row]]) -> list[Row]:
    return [
        {key: row[key] for key in _CARRIED if key in row} | dict(part) for row in rows for part in parts(row)
    ]


def _label(row: Row, key: str) -> object:
    if key == "policy":
        return row.get("who", row[key]) + "*" * row.get("privileged", False)
    if key in ("env", "first", "second"):
        return row.get("place" if key == "env" else f"{key}_who", row[key])
    return perturbation_label(row) if key == "perturbation" else row[key]


def _beside_original(row: Row, key: str) -> str:
    original = row[f"{key}_original"]
    return percent(row[key]) + ("" if original is None else f" ({percent(original)})")


def _shown(row: Row, key: str) -> str:
    value = row[key]
    if isinstance(value, bool):
        return "yes" if value else "no"
    if f"{key}_ci" in row:
        return with_interval(row, key)
    if key.endswith(("_p", "_p_holm")):
        return p_value(value)
    return (
        str(value)
        if isinstance(value, int) or (key.endswith("median") and value is not None)
        else percent(value)
    )


def _columns(row: Row, key: str) -> Iterable[tuple[str, Any]]:
    yield key, row[key]
    if f"{key}_ci" in row:
        yield from zip((f"{key}_low", f"{key}_high"), row[f"{key}_ci"] or (None, None), strict=True)


def _inert(text: str) -> str:
    """Quote text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text
