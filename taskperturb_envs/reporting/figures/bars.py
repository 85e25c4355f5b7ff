"""Draw a summary as bars and heat maps."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from taskperturb_envs.reporting.figures.svg import (
    FAINT,
    INK,
    TRACK,
    Figure,
    box,
    svg,
    text,
)
from taskperturb_envs.reporting.findings import by_place, by_weight, percent, perturbation_label, source_of
from taskperturb_envs.reporting.names import Row

_LETTER, _LINE, _BAR, _GAP = 7, 22, 112, 46
_CELL = 58

Bar = tuple[float | None, Sequence[float] | None]


def bar_figures(
    rows: Sequence[Row], columns: Mapping[str, str], shares: Callable[[Row], list[Bar]]
) -> Iterator[Figure]:
    """Draw a bar chart for each world and split of the `named` rows.

    `columns` has each bar's name and colour.
    """
    places = by_place(rows)
    for number, group in enumerate(places, 1):
        env, split = group[0]["env"], group[0]["split"]
        alike = [other[0]["split"] for other in places if other[0]["env"] == env]
        name = env + f"-{split}" * (len(alike) > 1) + f"-{number}" * (alike.count(split) > 1)
        yield Figure(
            "outcomes-" + re.sub(r"[^\w.]+", "-", name).strip("-"),
            group[0]["where"],
            _bars(f"{env}, {source_of(group)}", group, list(columns.items()), list(map(shares, group))),
        )


def heat_maps(rows: Sequence[Row]) -> Iterator[Figure]:
    """Draw a heat map of task types and kinds for each policy and world.

    The first is of the policy and the world that the headline is about.
    """
    rows = [row for row in rows if row["family"] != "none"]
    for number, key in enumerate(dict.fromkeys((row["where"], row["who"]) for row in by_weight(rows)), 1):
        group = [row for row in rows if (row["where"], row["who"]) == key]
        cells = {
            (cell["task_type"], cell["kind"] + " (unverified)" * row["unverified"]): (
                cell["lost_success" if row["family"] == "reword" else "insensitivity"],
                round(cell["original_success"] * cell["pairs"]),
            )
            for row in group
            for cell in row["by_kind_and_task_type"]
        }
        if any(solved for _, solved in cells.values()):
            title = f"{group[0]['who']} on {group[0]['env']}, {source_of(group)}"
            yield Figure(
                f"heat-{number}", f"{group[0]['who']} on {group[0]['where']}", _heat_map(title, cells)
            )


def share_of(row: Row, measure: str) -> Bar:
    return row[measure], row[f"{measure}_ci"]


def _bars(
    title: str, rows: Sequence[Row], columns: Sequence[tuple[str, str]], shares: Sequence[Sequence[Bar]]
) -> str:
    second = _LETTER * max(len(row["who"]) for row in rows) + 28
    left = second + _LETTER * max(len(f"{perturbation_label(row)} ({row['pairs']})") for row in rows) + 8
    parts = [text(left + i * (_BAR + _GAP), 40, name, weight=600) for i, (name, _) in enumerate(columns)]
    y, last = 42, None
    for row, bars in zip(rows, shares, strict=True):
        if row["policy"] != last:
            y, last = y + 8, row["policy"]
            parts.append(text(0, y + 12, row["who"] + "*" * row["privileged"], weight=600))
        parts.append(text(second, y + 12, f"{perturbation_label(row)} ({row['pairs']})"))
        for index, ((share, interval), (_, colour)) in enumerate(zip(bars, columns, strict=True)):
            x = left + index * (_BAR + _GAP)
            parts.append(box(x, y, _BAR, 15, TRACK))
            if share is not None and interval is not None:
                low, high = (x + _BAR * end for end in interval)
                tip = f"{percent(share)}% [{percent(interval[0])}, {percent(interval[1])}]"
                parts.append(box(x, y, _BAR * share, 15, colour, tip))
                parts.append(
                    f'<path d="M{low:.1f} {y + 4}v7m0 -3.5H{high:.1f}m0 -3.5v7" stroke="{INK}" fill="none"/>'
                )
            parts.append(text(x + _BAR + 4, y + 12, "-" if share is None else f"{share:.0%}", FAINT))
        y += _LINE
    return svg(title, left + len(columns) * (_BAR + _GAP), y, parts)


def _heat_map(title: str, cells: dict[tuple[str, str], tuple[float | None, int]]) -> str:
    task_types, kinds = sorted({t for t, _ in cells}), list(dict.fromkeys(kind for _, kind in cells))
    left, top = _LETTER * max(map(len, task_types)) + 8, 32 + 4 * max(map(len, kinds))
    parts = [
        f'<g transform="translate({left + i * _CELL + 20} {top - 6}) rotate(-35)">{text(0, 0, kind)}</g>'
        for i, kind in enumerate(kinds)
    ]
    for line, task_type in enumerate(task_types):
        y = top + line * (_LINE + 4)
        parts.append(text(0, y + 16, task_type))
        for index, kind in enumerate(kinds):
            x, (share, solved) = left + index * _CELL, cells.get((task_type, kind), (None, 0))
            parts.append(box(x, y, _CELL - 2, _LINE + 2, TRACK if share is None else _heat(share)))
            if share is not None:
                parts.append(
                    text(x + 6, y + 16, f"{round(share * solved)}/{solved}", "#fff" if share > 0.6 else INK)
                )
    return svg(title, left + (len(kinds) + 1) * _CELL, top + len(task_types) * (_LINE + 4), parts)


def _heat(share: float) -> str:
    return "#" + "".join(
        f"{round(cold + (hot - cold) * share):02x}" for cold, hot in ((255, 166), (245, 54), (235, 3))
    )
