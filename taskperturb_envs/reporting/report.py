"""Build the summary and the report from stored runs."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from taskperturb_envs.core.errors import DataError, TaskPerturbError
from taskperturb_envs.core.version import FORMAT_VERSION
from taskperturb_envs.files.text import write_json
from taskperturb_envs.measures.methods import Methods
from taskperturb_envs.measures.summary import Measurer, Place, TokenCounter, watched
from taskperturb_envs.reporting.figures.curves import method_curves
from taskperturb_envs.reporting.figures.svg import Figure
from taskperturb_envs.reporting.findings import (
    by_weight,
    cautions,
    describe_example,
    describe_tokens,
    error_counts,
    findings,
)
from taskperturb_envs.reporting.joining import JoinedRuns
from taskperturb_envs.reporting.methods import method_notes, methods_table, read_methods
from taskperturb_envs.reporting.names import Row, describe_names, named
from taskperturb_envs.reporting.notes import run_notes, weight_notes
from taskperturb_envs.reporting.pages.viewer import Viewer, task_texts
from taskperturb_envs.reporting.pages.writing import exported_files, write_exports, write_page
from taskperturb_envs.reporting.run_settings import Player, split_sizes
from taskperturb_envs.reporting.tables.table import Table
from taskperturb_envs.results.episodes import RunRow
from taskperturb_envs.results.summaries import Example
from taskperturb_envs.storage.run_folder import SUMMARY, RunFolder, remove_results


class Whole(NamedTuple):
    """This describes what spans a summary's rows: its further `parts` by key, and their tables and lines."""

    parts: Mapping[str, Callable[[Methods], Measurer]]
    tables: Callable[[Row], list[Table]]
    terminal: Callable[[Row], list[str]]


@dataclass(frozen=True)
class Presentation:
    """A presentation says how one kind of run is measured and shown.

    `measure` takes pairs, weights, specialists and the splits' sizes. The others take its rows, `named`.
    `main` picks a row's measures that are pooled and plotted over steps, and `titles` names them.
    """

    template: str
    measure: Callable[
        [Iterable[RunRow], Mapping[str, float], Mapping[str, str], Mapping[Place, int]], Sequence[Row]
    ]
    finding: Callable[[Row], str]
    tables: Callable[[Sequence[Row]], list[Table]]
    bars: Callable[[Sequence[Row]], Iterable[Figure]]
    details: Callable[[Sequence[Row]], Iterable[Figure]]
    terminal: Callable[[Sequence[Row]], list[str]]
    caption: Callable[[Row, Row], tuple[str, list[str], str]]
    main: Callable[[Row], Row]
    titles: Mapping[str, str]
    legend: Callable[[Sequence[Row]], list[str]] = lambda rows: []
    whole: Whole | None = None


class Report:
    def __init__(
        self,
        presentation: Presentation,
        runs: Sequence[RunFolder],
        weights: Mapping[str, float] | None = None,
        specialists: Mapping[str, str] | None = None,
        same_model: bool = False,
    ) -> None:
        self._shown, self._runs, self._viewer = presentation, runs, Viewer(presentation.caption)
        weights, specialists, whole = weights or {}, specialists or {}, presentation.whole
        joined = JoinedRuns(runs, same_model) if len(runs) > 1 else None
        tokens = TokenCounter()
        players = (Player(run, each.get("name", "")) for run in runs for each in run.manifest["policies"])
        methods = read_methods(joined.names if joined else {player: player.name for player in players})
        parts = {key: make(methods) for key, make in whole.parts.items()} if whole else {}
        watchers = (*(part.add for part in parts.values()), self._viewer.offer, tokens.add)
        pairs = watched(joined.pairs() if joined else runs[0].rows(), *watchers)
        try:
            sizes = split_sizes(runs, joined.places if joined else {})
            rows = presentation.measure(pairs, weights, specialists, sizes)
        except TaskPerturbError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            if reading := [run for run in runs if run.line]:
                raise reading[0].malformed(error) from error
            raise
        if not rows:
            raise DataError(f"{runs[0].folder} holds no pair yet. Run the command that began it.")
        lineages = {policy: lineage._asdict() for policy, lineage in methods.lineages.items()}
        rows = [{**row, **lineages.get(row["policy"], {})} for row in rows]
        self._rows, self.unfinished = named(rows), [run for run in runs if run.unfinished]
        self._opening, entry = self._viewer.opening(by_weight(rows)[0])
        summary = {"format_version": FORMAT_VERSION, "command": runs[0].command, "rows": rows}
        notes = [*run_notes(rows, runs, joined.notes if joined else ()), *method_notes(methods)]
        if lineages:
            summary["methods"] = methods.pooled(rows, presentation.main)
        if whole:
            summary |= {key: part.result() for key, part in parts.items()}
            summary |= {"example": _example(entry), "weights": {key: float(w) for key, w in weights.items()}}
            summary["specialists"] = dict(specialists)
            notes += weight_notes(weights, specialists)
        self.summary: Row = summary | {"tokens": tokens.total, "notes": notes}

    def write(self, folder: Path, with_summary: bool = True) -> None:
        """Write the page, its figures and its tables.

        Nothing of an earlier report stays. The summary comes last, as the mark of a finished run.
        """
        notes = [*self.summary["notes"], *error_counts(self._rows)]
        overview = self._shown.whole.tables(self.summary) if self._shown.whole else []
        overview += methods_table(self.summary, self._shown.titles)
        hints = {table.name: table.notes for table in overview}
        overview, tables, examples = (
            [table._replace(notes=[*notes, *table.notes]) for table in group]
            for group in (overview, self._shown.tables(self._rows), [self._examples()])
        )
        bars, details = (
            [figure._replace(notes=notes) for figure in draw(self._rows)]
            for draw in (self._shown.bars, self._shown.details)
        )
        pooled = named(self.summary.get("methods", ()), self._rows)
        curves = [figure._replace(notes=notes) for figure in method_curves(pooled, self._shown.titles)]
        files = exported_files([*curves, *bars, *details], [*overview, *tables, *examples])
        remove_results(folder)
        write_page(
            folder,
            self._shown.template,
            findings=findings(self._rows, self._shown.finding),
            example=describe_example(self.summary),
            cautions=[*self.summary["notes"], *cautions(self._rows)],
            tokens=describe_tokens(self.summary["tokens"]),
            privileged=any(row["privileged"] for row in self._rows),
            names=describe_names(self._rows),
            short_names=list({row["policy"]: row["who"] for row in self._rows}.items()),
            figures=bars,
            details=details,
            curves=curves,
            overview=overview,
            hints=hints,
            files=files,
            tables=tables,
            entries=self._viewer.entries(),
            opening=self._opening,
            total=self._viewer.offered,
            manifests=[json.dumps(run.manifest, indent=2, ensure_ascii=False) for run in self._runs],
        )
        write_exports(folder, files)
        if with_summary:
            write_json(folder / SUMMARY, self.summary)

    def _examples(self) -> Table:
        """Return a table of where the two episodes of each of the viewer's pairs first part."""
        rows = []
        for entry in map(json.loads, self._viewer.entries()):
            if "halves" not in entry:
                continue
            entry |= task_texts(entry)
            for name, half in zip(("original", "shown"), entry.pop("halves"), strict=True):
                entry[f"{name}_action"] = "" if entry["parts"] is None else half["actions"][entry["parts"]]
            rows.append(entry)
        sides = [f"{side}_{what}" for what in ("task", "action") for side in ("original", "shown")]
        labels = (
            "env",
            "policy",
            "kind",
            "task_id",
            "outcome",
            *["failure"] * bool(self._shown.whole),
            *sides,
        )
        by_place = sorted(named(rows, self._rows), key=lambda row: row["place"])
        return Table("examples", "Examples", labels, ["parts"], by_place)


def _example(entry: Row) -> Row | None:
    if "halves" not in entry or entry["family"] == "none":
        return None
    found = {**entry, **task_texts(entry), "failure": entry["failure"] or None}
    return {key: found[key] for key in Example.__annotations__}
