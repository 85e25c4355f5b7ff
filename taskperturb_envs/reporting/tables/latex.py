"""Set a table as LaTeX that fits the page. One that is too wide or too long is set in several parts."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise

from taskperturb_envs.reporting.names import data_of
from taskperturb_envs.reporting.tables.table import Table, printable

_ESCAPES = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*`'"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
# Lengths are in points, at the 8-point size that the preamble sets.
_LINE_WIDTH, _GAP, _NARROWEST = 345, 6, 60
"""The line is that of LaTeX's `article`."""
_WIDEST_MAIN = 640
"""Papers shrink their main table to keep it whole. Beyond this, it could no longer be read."""
_MOST_LINES, _MOST_REPEATED, _LONGEST_CELL, _LONGEST_WORD = 44, 3, 300, 12
_PREAMBLE = (
    r"\begingroup\fontsize{8}{9.5}\selectfont\setlength{\tabcolsep}{3pt}\setlength{\parindent}{0pt}",
    r"\providecommand{\resizebox}[3]{#3}",
)
_SHRINK = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def as_latex(table: Table) -> str:
    layout = _Typesetter(table)
    sources = dict.fromkeys(
        f"{row['env']}: data {data_of(row)}, split {row['split']}" for row in table.rows if "data" in row
    )
    comments = ["Needs booktabs, and graphicx to shrink a table that is wider than the line.", *sources]
    parts = [part for columns in layout.panels() for part in layout.tabulars(columns)]
    notes = [rf"\parbox{{\linewidth}}{{\raggedright {_text(note, breaks=True)}}}" for note in table.notes]
    body = "\\par\\medskip\n".join([*parts, *notes])
    return "\n".join([*(f"% {_text(line)}" for line in comments), *_PREAMBLE, body + r"\par\endgroup", ""])


class _Typesetter:
    """This splits a table into parts that fit the page.

    Every part repeats the first label columns, and has as many of the others as fit.
    """

    def __init__(self, table: Table) -> None:
        self._heads, self._labels = table.columns, table.shown_labels
        self._sections = [(title, [list(map(_cut, row)) for row in rows]) for title, rows in table.sections()]
        self._room = _WIDEST_MAIN if table.heads else _LINE_WIDTH
        rows = [row for _, section in self._sections for row in section]
        self._widths = [
            max(map(_width, {*head[-1].split(), *(row[index] for row in rows)}))
            for index, head in enumerate(self._heads)
        ]
        self._repeated = min(self._labels, _MOST_REPEATED)
        figure = max(self._widths[self._labels :], default=0) + _GAP
        for index in range(self._labels):
            self._widths[index] = min(self._widths[index], _LINE_WIDTH / 2.5)
        beside = max([figure, *(width + _GAP for width in self._widths[self._repeated :])])
        while self._span(range(self._repeated)) + beside > _LINE_WIDTH:
            widest = max(range(self._repeated), key=self._widths.__getitem__)
            if self._widths[widest] <= _NARROWEST:
                break
            self._widths[widest] -= 1

    def panels(self) -> Iterator[list[int]]:
        first = list(range(self._repeated))
        panel = first.copy()
        for group in self._groups(first):
            if panel != first and self._span([*panel, *group]) > self._room:
                yield panel
                panel = first.copy()
            panel += group
        yield panel

    def tabulars(self, columns: Sequence[int]) -> Iterator[str]:
        alignment = "".join("l" if index < self._labels else "r" for index in columns)
        top = [_SHRINK, rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *self._headings(columns)]
        for lines in self._pages(columns):
            yield "\n".join([*top, *lines, r"\bottomrule", r"\end{tabular}}"])

    def _groups(self, first: Sequence[int]) -> Iterator[list[int]]:
        """Yield the groups of columns that must not be parted.

        A world's columns stay together, or else a split's. So do a measure, its count and its test.
        """
        heads, others = self._heads, range(self._repeated, len(self._heads))
        for _, run in groupby(others, lambda index: _measure(heads[index][0])):
            group = list(run)
            if self._span([*first, *group]) <= self._room:
                yield group
            else:
                yield from (list(part) for _, part in groupby(group, lambda index: heads[index][:2]))

    def _pages(self, columns: Sequence[int]) -> Iterator[list[str]]:
        lines: list[str] = []
        height = 0
        for title, rows in self._sections:
            for number, row in enumerate(rows):
                tall = max(math.ceil(1.2 * _width(row[i]) / self._widths[i] - 0.2) for i in columns)
                if height + tall > _MOST_LINES and lines:
                    yield lines
                    lines, height = [], 0
                if not (number and lines):
                    heading = _boxed(title, self._span(columns) - _GAP)
                    spanning = rf"\multicolumn{{{len(columns)}}}{{l}}{{\itshape {heading}}} \\"
                    lines += [r"\midrule", *[spanning] * bool(title)]
                    height += 2
                lines.append(" & ".join(self._cell(row[index], index) for index in columns) + r" \\")
                height += tall
        yield lines

    def _cell(self, text: str, index: int) -> str:
        if index < self._labels:
            return _boxed(text, self._widths[index])
        return re.sub(r"-(?=\d)", "$-$", _text(text))

    def _headings(self, columns: Sequence[int]) -> Iterator[str]:
        for level in range(1, max(len(self._heads[index]) for index in columns)):
            cells, rules, start = [], [], 1
            for head, run in groupby(columns, lambda index: self._heads[index][:-1][:level]):  # noqa: B023
                group = list(run)
                name = _boxed(head[-1], max(_NARROWEST, self._span(group)), "centering") if head else ""
                cells.append(rf"\multicolumn{{{len(group)}}}{{c}}{{{name}}}")
                rules += [rf"\cmidrule(lr){{{start}-{start + len(group) - 1}}}"] * bool(head)
                start += len(group)
            yield " & ".join(cells) + r" \\ " + "".join(rules)
        yield " & ".join(map(self._heading, columns)) + r" \\"

    def _heading(self, index: int) -> str:
        """Set a column's heading on as many lines as the column's width asks for."""
        lines: list[str] = []
        for word in self._heads[index][-1].split():
            if lines and _width(f"{lines[-1]} {word}") <= self._widths[index]:
                word = f"{lines.pop()} {word}"
            lines.append(word)
        stacked, side = r"\\".join(map(_text, lines)), "l" if index < self._labels else "r"
        return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}" if lines[1:] else stacked

    def _span(self, columns: Sequence[int]) -> float:
        return sum(self._widths[index] + _GAP for index in columns)


def _measure(heading: str) -> str:
    return re.sub(r" (?:n|p|corrected p|significant)$", "", heading)


@lru_cache(4096)
def _width(text: str) -> float:
    """Estimate a text's width in points, as a little more than Computer Modern takes."""
    return sum(
        3.4 if c in " .,:;[]()ijlft-" else 4.6 if c.isascii() and c.isdigit() else _letter(c) for c in text
    )


def _letter(mark: str) -> float:
    return (
        4.8 if "a" <= mark <= "z" and mark not in "mw" else 9 if mark in "MW" or not mark.isascii() else 7.1
    )


def _cut(text: str) -> str:
    """Cut a long cell short, since it cannot break across pages. The CSV has all of it."""
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]} [cut]"


def _boxed(text: str, width: float, alignment: str = "raggedright") -> str:
    if _width(text) <= width:
        return _text(text)
    return rf"\parbox[t]{{{width:.0f}pt}}{{\{alignment} {_text(text, breaks=True)}\strut}}"


@lru_cache(4096)
def _text(text: str, breaks: bool = False) -> str:
    """Escape text for LaTeX. With `breaks`, a line may also end inside a long word, such as a path."""
    words = []
    for word in printable(text).split():
        long = breaks and len(word) > _LONGEST_WORD
        pieces = re.findall(rf"[^/_.=-]{{1,{_LONGEST_WORD}}}[/_.=-]?|.", word) if long else [word]
        words.append(r"\allowbreak{}".join(map(_escaped, pieces)))
    return " ".join(words)


def _escaped(text: str) -> str:
    # Two hyphens would become a dash.
    return "".join(
        _ESCAPES.get(mark, mark) + "{}" * (mark + then == "--") for mark, then in pairwise(f"{text} ")
    )
