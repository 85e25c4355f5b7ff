"""Filling in a report's page, and writing its figures and tables as files."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from taskperturb_envs.files.text import replace_file
from taskperturb_envs.reporting.figures.svg import Figure
from taskperturb_envs.reporting.tables.latex import as_latex
from taskperturb_envs.reporting.tables.markdown import as_markdown
from taskperturb_envs.reporting.tables.table import Table, printable
from taskperturb_envs.storage.run_folder import REPORT

if TYPE_CHECKING:
    from jinja2 import Environment


def write_page(folder: Path, template: str, **values: Any) -> None:
    page = _templates().get_template(template).render(**values)
    replace_file(folder / REPORT, [page.encode(errors="replace")])


@cache
def _templates() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader(__package__, "templates")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters |= {"printable": printable, "base64": lambda text: base64.b64encode(text.encode()).decode()}
    pages.filters |= {"table_files": _table_files, "heading_rows": _heading_rows}
    return pages


def write_exports(folder: Path, figures: Iterable[Figure], tables: Iterable[Table]) -> None:
    files = {f"figures/{figure.name}.svg": figure.file() for figure in figures}
    for table in tables:
        files |= {f"tables/{name}": content for name, content in _table_files(table).items()}
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        replace_file(folder / name, [content.encode()])


def _table_files(table: Table) -> dict[str, str]:
    forms = {"csv": table.csv(), "tex": as_latex(table), "md": as_markdown(table)}
    return {f"{table.name}.{ending}": content for ending, content in forms.items()}


def _heading_rows(columns: Sequence[Sequence[str]]) -> list[list[tuple[str, int]]]:
    """The rows above the columns' own headings: each cell's text, and how many columns it spans."""
    return [
        [(head[-1] if head else "", len(list(own))) for head, own in groupby(c[:-1][:level] for c in columns)]
        for level in range(1, max(map(len, columns)))
    ]
