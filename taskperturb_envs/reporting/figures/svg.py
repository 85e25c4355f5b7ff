"""Figures are plain SVG shapes and text, which spares the base install Matplotlib."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from taskperturb_envs.reporting.tables.table import printable

INK, FAINT, TRACK = "#1c2330", "#667085", "#eef0f4"
# Okabe and Ito's colours, which survive colour blindness.
GREEN, RED, BLUE, GREY = "#009e73", "#d55e00", "#56b4e9", "#98a2b3"
NAVY, PINK, ORANGE = "#0072b2", "#cc79a7", "#e69f00"


class Figure(NamedTuple):
    name: str
    title: str
    svg: str
    notes: Sequence[str] = ()

    def file(self) -> str:
        """Return the figure as it leaves the report, with its notes under it."""
        if not self.notes:
            return self.svg
        width, height = map(int, re.findall(r'(?:width|height)="(\d+)"', self.svg)[:2])
        lines = [line for note in self.notes for line in textwrap.wrap(note, width // 7)]
        below = (text(0, height + 16 * number, line, RED) for number, line in enumerate(lines, 1))
        return svg("", width, height + 16 * len(lines) + 6, [self.svg, *below], self.title)


def svg(title: str, width: int, height: int, parts: Sequence[str], label: str = "") -> str:
    width = max(width, 6 * len(title) + 16)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" aria-label="{escape(printable(label or title))}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="12">'
        f"{box(0, 0, width, height, '#fff')}{text(0, 14, title, FAINT)}{''.join(parts)}</svg>"
    )


def text(x: float, y: float, words: str, colour: str = INK, weight: int = 400, anchor: str = "") -> str:
    style = f'fill="{colour}" font-weight="{weight}"' + (anchor and f' text-anchor="{anchor}"')
    return f'<text x="{x}" y="{y}" {style}>{escape(printable(words))}</text>'


def box(x: float, y: float, width: float, height: float, colour: str, tip: str = "") -> str:
    inside = tip and f"<title>{tip}</title>"
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}">{inside}</rect>'
