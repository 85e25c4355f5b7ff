"""Present a summary as text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from taskperturb_envs.reporting.findings import (
    REFERENCES,
    by_place,
    by_weight,
    cautions,
    describe_example,
    describe_tokens,
    early_checkpoints,
    sentence,
    source_of,
)
from taskperturb_envs.reporting.methods import POOLED, methods_table
from taskperturb_envs.reporting.names import Row, describe_names, named
from taskperturb_envs.reporting.report import Presentation
from taskperturb_envs.reporting.tables.table import printable

_LEGEND = "Shares are percentages, with 95% clustered intervals in brackets. A dash means undefined."
_PRIVILEGED = "* Privileged: built from the solution, to calibrate the measures."


def describe_summary(presentation: Presentation, summary: Row) -> str:
    rows = named(summary["rows"])
    tables = [
        [f"{group[0]['env']}, {source_of(group)}", "", *presentation.terminal(group)]
        for group in by_place(rows)
    ]
    legend = [*presentation.legend(rows), _LEGEND, *[_PRIVILEGED] * any(row["privileged"] for row in rows)]
    headline, *others = by_weight(rows)
    # The weightiest finding of each of the user's policies, but of a method's checkpoints only the last.
    early = early_checkpoints(rows)
    others = [row for row in others if row["policy"] not in early]
    firsts = {row["policy"]: row for row in reversed([headline, *others])}
    told = [headline, *(r for r in others if firsts[r["policy"]] is r and r["policy"] not in REFERENCES)]
    blocks = [
        describe_example(summary),
        *tables,
        list(filter(None, [*legend, describe_names(rows), describe_tokens(summary["tokens"])])),
        _pooled(summary, presentation),
        presentation.whole.terminal(summary) if presentation.whole else [],
        [*summary["notes"], *cautions(rows)],
        [sentence(row, presentation.finding) for row in told],
    ]
    return printable("\n\n".join("\n".join(lines) for lines in blocks if lines))


def _pooled(summary: Row, presentation: Presentation) -> list[str]:
    """Return the first few measures of each method, if any has several training seeds."""
    for table in methods_table(summary, presentation.titles):
        if any(row["seeds"] > 1 for row in table.rows):
            brief = table._replace(figures=table.figures[:4])
            return [POOLED, "", *align([brief.headings, *brief.cells()], len(brief.labels))]
    return []


def align(lines: Sequence[Sequence[str]], labels: int) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < labels else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    ]
