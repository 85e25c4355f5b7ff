"""Set a table as Markdown, in which a user's text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from taskperturb_envs.reporting.tables.table import Table, printable

# Besides markup, a bare address would become a link, and a note may begin as a list does.
_MARKUP = re.compile(
    r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.|^[-+=]|(?<=^\d)[.)]|(?<=^\d\d)[.)]", re.IGNORECASE
)


def as_markdown(table: Table) -> str:
    labels = table.shown_labels
    lines = [_line(map(as_text, (" ".join(head) for head in table.columns)))]
    lines.append(_line([":--"] * labels + ["--:"] * len(table.figures)))
    for title, rows in table.sections():
        lines += [_line([f"**{as_text(title)}**", *[""] * (len(table.columns) - 1)])] * bool(title)
        lines += (_line([*map(as_text, cells[:labels]), *cells[labels:]]) for cells in rows)
    return "\n\n".join(["\n".join(lines), *map(as_text, table.notes)]) + "\n"


def as_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
