"""A summary as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

Row = Mapping[str, Any]

# Two lines of heading for each column.
_HEADINGS = (
    ("", "policy"),
    ("", "perturbation"),
    ("", "pairs"),
    ("success", "original"),
    ("success", "shown"),
    ("did the original task", "insensitivity"),
    ("", "chance level"),
    ("", "asks"),
    ("false", "asks"),
)
_LEGEND = "Figures are percentages, with 95% clustered intervals in brackets. A dash means undefined."
_PRIVILEGED = "* Privileged: built from the solution, to calibrate the measures."


def summary_table(rows: Sequence[Row]) -> str:
    blocks = [_world(list(group)) for _, group in groupby(rows, key=lambda row: row["env"])]
    legend = [_LEGEND, *([_PRIVILEGED] if any(row["privileged"] for row in rows) else [])]
    return "\n\n".join([*blocks, "\n".join(legend)])


def _world(rows: list[Row]) -> str:
    first = rows[0]
    data = "builtin (generated tasks, not the benchmark)" if first["data"] == "builtin" else first["data"]
    title = f"{first['env']}, data {data}, split {first['split']}, {_drawn(first)} tasks"
    policies = [row["policy"] for row in rows]
    rows.sort(key=lambda row: policies.index(row["policy"]))
    lines = _aligned([*zip(*_HEADINGS, strict=True), *map(_cells, rows)])
    notes = list(dict.fromkeys(note for row in rows for note in _notes(row)))
    return "\n".join([title, "", *lines, *([""] if notes else []), *notes])


def _cells(row: Row) -> list[str]:
    return [
        row["policy"] + "*" * row["privileged"],
        row["perturbation"],
        str(row["pairs"]),
        _percent(row["original_success"]),
        _percent(row["shown_success"]),
        _with_interval(row, "insensitivity"),
        _with_interval(row, "chance_insensitivity"),
        _percent(row["ask_rate"]),
        _percent(row["false_ask_rate"]),
    ]


def _notes(row: Row) -> Iterator[str]:
    if row["skipped"]:
        yield f"{row['perturbation']}: skipped {row['skipped']} of {_drawn(row)}. First: {row['first_skip']}"
    if row["errors"]:
        yield (
            f"ERRORS in {row['errors']} of {_drawn(row)} pairs of {row['policy']} under "
            f"{row['perturbation']}, which are not measured. First: {row['first_error']}"
        )


def _drawn(row: Row) -> int:
    return int(row["pairs"] + row["skipped"] + row["errors"])


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


def _with_interval(row: Row, measure: str) -> str:
    if row[measure] is None:
        return "-"
    low, high = row[f"{measure}_ci"]
    return f"{_percent(row[measure])} [{_percent(low)}, {_percent(high)}]"


def _aligned(lines: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < 2 else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    ]
