"""Draw attention, training and measures over training steps as line charts."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from taskperturb_envs.policies.models.local.tokens import ATTENDED
from taskperturb_envs.reporting.figures.svg import (
    BLUE,
    FAINT,
    GREEN,
    GREY,
    INK,
    NAVY,
    ORANGE,
    PINK,
    RED,
    TRACK,
    Figure,
    box,
    svg,
    text,
)
from taskperturb_envs.reporting.findings import perturbation_label, source_of
from taskperturb_envs.reporting.names import Row

_COLOURS = dict(zip(ATTENDED, (RED, BLUE, GREEN, ORANGE, PINK, GREY), strict=True))
_METHOD_COLOURS = (NAVY, RED, GREEN, PINK, ORANGE, BLUE, INK)
_MEASURES = {"share": "share of attention, %", "per_token": "share for each token, %"}
_WIDTH, _HEIGHT, _LEFT, _ABOVE, _BELOW = 400, 170, 52, 34, 38
_MOST_POINTS, _MOST_DOTS = 400, 16
_OUTCOMES = {"step_success": "right action on decisive steps, %", "success": "success, %"}
_TASKS = {"swapped task": GREEN, "original task": GREY}


class _Point(NamedTuple):
    x: float
    y: float
    band: Sequence[float] | None = None


class _Panel(NamedTuple):
    """A panel is one plot of a chart. Its `lines` are by colour."""

    title: str
    axis: str
    lines: dict[str, list[_Point]]


def probe_attention(rows: Sequence[Row]) -> Iterator[Figure]:
    rows = [row for row in rows if "attention" in row]
    for number, row in enumerate(rows, 1):
        panels = [
            panel
            for entry in row["attention"]
            if entry["half"] == "original"
            for panel in _by_layer(f"{entry['group']} steps ({entry['actions']})", entry)
        ]
        title = f"{row['policy']} on {row['env']} under {perturbation_label(row)}"
        yield Figure(f"attention-{number}", title, _chart(f"{title}, {source_of([row])}", panels, _COLOURS))


def method_curves(pooled: Sequence[Row], titles: Mapping[str, str]) -> Iterator[Figure]:
    """Plot each measure of `titles` over steps, with a line for each method, from `named` pooled rows."""
    stepped = sorted((row for row in pooled if row["step"] is not None), key=lambda row: row["step"])
    colours = {method: _colour(n) for n, method in enumerate(dict.fromkeys(row["method"] for row in pooled))}
    cells: dict[str, dict[str, list[Row]]] = {}
    for row in stepped:
        title = f"{row['env']} under {perturbation_label(row)}, {source_of([row])}"
        cells.setdefault(title, {}).setdefault(row["method"], []).append(row)
    for number, (title, methods) in enumerate(cells.items(), 1):
        panels = []
        for key, name in titles.items():
            lines = {colours[m]: _shares(((r["step"], r) for r in rows), key) for m, rows in methods.items()}
            panels += [_Panel(name, "step", lines)] * any(len(line) > 1 for line in lines.values())
        if panels:
            legend = {method: colours[method] for method in methods}
            yield Figure(f"curves-{number}", title, _chart(title, panels, legend, by_column=False))


def _colour(number: int) -> str:
    if number < len(_METHOD_COLOURS):
        return _METHOD_COLOURS[number]
    # Hues that are the golden ratio apart stay far from one another.
    return "#" + "".join(
        f"{round(255 * c):02x}" for c in colorsys.hls_to_rgb(number * 0.618034 % 1, 0.4, 0.6)
    )


def tasks_of(row: Row) -> str:
    """Name the tasks of an evaluation's row. A row need not say whether they were trained on."""
    if "trained_on" not in row:
        return f"tasks of split {row['split']}"
    return "tasks trained on" if row["trained_on"] else "unseen tasks"


def by_tasks(evaluation: Sequence[Row]) -> list[list[Row]]:
    """Group an evaluation's rows by their world and tasks."""
    return [list(rows) for _, rows in groupby(evaluation, lambda row: (row["env"], tasks_of(row)))]


def training_curves(summary: Row) -> Iterator[Figure]:
    evaluation = summary.get("evaluation", ())
    panels = [
        _Panel(
            f"{rows[0]['env']}, {tasks_of(rows[0])}: {name}",
            "step",
            {
                colour: _shares(((row["step"], row) for row in rows), f"{task}_{measure}")
                for task, colour in zip(("shown", "original"), _TASKS.values(), strict=True)
            },
        )
        for rows in by_tasks(evaluation)
        for measure, name in _OUTCOMES.items()
        if len(rows) > 1 and rows[-1]["decisive_steps"] and rows[-1]["pairs"]
    ]
    if panels:
        chart = _chart(f"On {source_of(evaluation)}", panels, _TASKS)
        yield Figure("evaluation", "The right action, and success", chart)
    names = {
        "nll": "NLL of a reply's token, nats",
        "log_ratio": "log ratio of the two tasks' NLLs",
        "floor": "floor",
        "floor_active": "share of examples with an active floor",
        "gap": "NLL gap on paired rows, nats",
    }
    panels = [
        _Panel(name, "step", {INK: _thinned(points)})
        for key, name in names.items()
        if (points := [_Point(entry["step"], entry[key]) for entry in summary["log"] if key in entry])
    ]
    if panels:
        yield Figure("loss", "The loss", _chart("On the training batches", panels, {}))
    if drift := summary["attention"]:
        by_step = {part: [(e["step"], e["parts"].get(part, {})) for e in drift] for part in _COLOURS}
        panels = _attention_panels("", "step", by_step)
        title = f"The mean over layers, on {drift[0]['actions']} examples"
        yield Figure("attention", "Attention over training", _chart(title, panels, _COLOURS))
        ends = {entry["step"]: entry for entry in (drift[0], drift[-1])}
        panels = [panel for step, entry in ends.items() for panel in _by_layer(f"step {step}", entry)]
        yield Figure("attention-by-layer", "Attention by layer", _chart("First and last", panels, _COLOURS))


def _by_layer(what: str, entry: Row) -> list[_Panel]:
    parts = entry["parts"]
    layers = {part: list(enumerate(parts[part]["by_layer"])) for part in _COLOURS if part in parts}
    return _attention_panels(f"{what}: ", "layer", layers)


def _attention_panels(lead: str, axis: str, parts: Mapping[str, Sequence[tuple[int, Row]]]) -> list[_Panel]:
    return [
        _Panel(lead + name, axis, {_COLOURS[part]: _shares(rows, measure) for part, rows in parts.items()})
        for measure, name in _MEASURES.items()
    ]


def _shares(rows: Iterable[tuple[int, Row]], measure: str) -> list[_Point]:
    scale = 1 if measure == "nll_gap" else 100
    return [
        _Point(x, scale * row[measure], [scale * end for end in row[f"{measure}_ci"] or ()])
        for x, row in rows
        if row.get(measure) is not None
    ]


def _thinned(points: Sequence[_Point]) -> list[_Point]:
    size = math.ceil(len(points) / _MOST_POINTS)
    runs = (points[start : start + size] for start in range(0, len(points), size))
    return [_Point(run[-1].x, fmean(point.y for point in run)) for run in runs]


def _chart(title: str, panels: Sequence[_Panel], legend: dict[str, str], by_column: bool = True) -> str:
    """Draw the panels two to a row. With `by_column`, a column holds one measure and shares its scale."""
    across, down = _LEFT + _WIDTH + 28, _ABOVE + _HEIGHT + _BELOW
    parts, top, left, width = [], 44 if legend else 20, 0, min(2, len(panels)) * across
    for name, colour in legend.items():
        if not any(panel.lines.get(colour) for panel in panels):
            continue
        if left + (room := 7 * len(name) + 36) > width and left:
            left, top = 0, top + 18
        parts += [box(left, top - 14, 16, 4, colour), text(left + 22, top - 8, name)]
        left, width = left + room, max(width, room)
    for index, panel in enumerate(panels):
        alike = panels[index % 2 :: 2] if by_column else [panel]
        points = [point for other in alike for line in other.lines.values() for point in line]
        x, y = index % 2 * across + _LEFT, top + index // 2 * down + _ABOVE
        parts.append(f'<g transform="translate({x} {y})">{"".join(_panel(panel, points))}</g>')
    return svg(title, width, top + math.ceil(len(panels) / 2) * down, parts)


def _panel(panel: _Panel, scaled_to: Sequence[_Point]) -> Iterator[str]:
    xs = _ticks([point.x for point in scaled_to], least_step=1)
    ys = _ticks([value for point in scaled_to for value in (point.y, *(point.band or ()))], least_step=1e-6)
    last = max(1, *(point.x for point in scaled_to))

    def at(x: float, y: float) -> tuple[float, float]:
        return round(_WIDTH * x / last, 1), round(_HEIGHT * (ys[-1] - y) / (ys[-1] - ys[0]), 1)

    def path(points: Iterable[tuple[float, float]]) -> str:
        return " ".join("{},{}".format(*at(*point)) for point in points)

    yield text(0, -12, panel.title, weight=600)
    yield text(_WIDTH / 2, _HEIGHT + 32, panel.axis, FAINT, anchor="middle")
    for y in ys:
        yield box(0, at(0, y)[1], _WIDTH, 1, TRACK) + text(-6, at(0, y)[1] + 4, f"{y:g}", FAINT, anchor="end")
    yield from (text(at(x, 0)[0], _HEIGHT + 16, f"{x:,.0f}", FAINT, anchor="middle") for x in xs if x <= last)
    for colour, line in reversed(panel.lines.items()):
        edges = [[(point.x, point.band[end]) for point in line if point.band] for end in (0, 1)]
        yield f'<polygon points="{path(edges[0] + edges[1][::-1])}" fill="{colour}" opacity="0.15"/>'
    for colour, line in reversed(panel.lines.items()):
        middle = path(point[:2] for point in line)
        yield f'<polyline points="{middle}" fill="none" stroke="{colour}" stroke-width="1.6"/>'
        for point in line if len(line) <= _MOST_DOTS else ():
            yield '<circle cx="{}" cy="{}" r="2.4" fill="{}"/>'.format(*at(point.x, point.y), colour)


def _ticks(values: Sequence[float], least_step: float) -> list[float]:
    """Return round numbers that span the values and 0."""
    low, high = min(0, *values), max(least_step, *values)
    rough = max((high - low) / 5, least_step)
    step = next(s for m in (1, 2, 5, 10) if (s := m * 10.0 ** math.floor(math.log10(rough))) >= rough)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
