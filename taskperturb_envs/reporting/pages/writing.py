"""Fill in a report's page, and write its figures and tables as files."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping, Sequence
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
    pages.filters["heading_rows"] = _heading_rows
    return pages


def exported_files(figures: Iterable[Figure], tables: Iterable[Table]) -> dict[str, str]:
    """Return the text of each figure's and table's file by its path. The page offers the same to download."""
    files = {f"figures/{figure.name}.svg": figure.file() for figure in figures}
    for table in tables:
        forms = {"csv": table.csv(), "tex": as_latex(table), "md": as_markdown(table)}
        files |= {f"tables/{table.name}.{ending}": content for ending, content in forms.items()}
    return files


def write_exports(folder: Path, files: Mapping[str, str]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        replace_file(folder / name, [content.encode()])


def _heading_rows(columns: Sequence[Sequence[str]]) -> list[list[tuple[str, int]]]:
    """Return the rows above the columns' own headings, as each cell's text and the columns it spans."""
    return [
        [(head[-1] if head else "", len(list(run))) for head, run in groupby(c[:-1][:level] for c in columns)]
        for level in range(1, max(map(len, columns)))
    ]
