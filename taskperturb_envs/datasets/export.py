"""This module writes a finished run of demonstrations as a file of examples, a summary and a card."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.splits import LEAK
from taskperturb_envs.core.version import FORMAT_VERSION
from taskperturb_envs.datasets.audit import Audit
from taskperturb_envs.datasets.card import CARD, COUNTS, card
from taskperturb_envs.datasets.chats import RowStyle
from taskperturb_envs.datasets.examples import ExampleMaker, StepExample
from taskperturb_envs.datasets.forms import FORMS
from taskperturb_envs.datasets.overlap import OverlapAudit
from taskperturb_envs.datasets.writers import FORMATS, Record, writer
from taskperturb_envs.files.text import replace_file, write_json
from taskperturb_envs.measures.summary import Unplayed
from taskperturb_envs.perturbations.holdout import KEPT, Holdout
from taskperturb_envs.policies.models.prompting.conversation import length
from taskperturb_envs.policies.models.prompting.layout import stored_prompter
from taskperturb_envs.results.training_summaries import ExportedFile, PairsSummary
from taskperturb_envs.storage.migrations import migrate_pairs_summary
from taskperturb_envs.storage.run_folder import SUMMARY, RunFolder

EXPORTS = tuple(f"{form.stem}.{format}" for form in FORMS.values() for format in FORMATS)


def file_name(form: str, format: str) -> str:
    return f"{FORMS[form].stem}.{format}"


def export(run: RunFolder, form: str, format: str) -> PairsSummary:
    """Add this file to the folder unless it is there, and return the summary."""
    name = file_name(form, format)
    files: dict[str, ExportedFile] = {}
    if stored := stored_summary(run.folder):
        files = {name: file for name, file in stored["files"].items() if (run.folder / name).exists()}
        if "overlap" not in stored:
            stored = _audit_stored_files(run, {**stored, "files": files})
            files = stored["files"]
        if name in files:
            return stored
    else:
        # The run has gone on since these were written.
        for stale in EXPORTS:
            (run.folder / stale).unlink(missing_ok=True)
    return _store(run, _write(run, form, format, files))


def _write(run: RunFolder, form: str, format: str, others: dict[str, ExportedFile]) -> PairsSummary:
    name, file = file_name(form, format), ExportedFile(form=form, rows=0)

    def rows() -> Iterator[Record]:
        for row in FORMS[form].rows(reading.examples(), reading.style):
            file["rows"] += 1
            yield row
        reading.check(file["rows"], form)

    with closing(OverlapAudit(run.manifest["worlds"])) as overlap:
        reading = _Reading(run, overlap)
        writer(format)(run.folder / name, FORMS[form].columns(reading.style), rows())
    return reading.summary(dict(sorted({**others, name: file}.items())))


def _store(run: RunFolder, summary: PairsSummary) -> PairsSummary:
    replace_file(run.folder / CARD, [card(run.manifest, summary).encode()])
    write_json(run.folder / SUMMARY, summary)
    return summary


def _audit_stored_files(run: RunFolder, summary: PairsSummary) -> PairsSummary:
    """Audit files whose summary has no audit, and write them again only if it leaves a pair out."""
    with closing(OverlapAudit(run.manifest["worlds"])) as overlap:
        left_out = sum(not overlap.admits(pair) for pair in run.rows())
    summary["overlap"] = list(overlap.findings.values())
    for name, file in summary["files"].items() if left_out else ():
        summary = _write(run, file["form"], name.rpartition(".")[2], summary["files"])
    return _store(run, summary)


def stored_summary(folder: Path) -> PairsSummary | None:
    """Return the summary of a folder of paired data, or None if it has no whole one."""
    try:
        summary: PairsSummary = json.loads((folder / SUMMARY).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    migrate_pairs_summary(summary)
    return summary


class _Reading:
    """This is one pass over the run, which counts and audits as it goes."""

    def __init__(self, run: RunFolder, overlap: OverlapAudit) -> None:
        self._overlap = overlap
        self._run, settings = run, run.manifest["prompt"]
        prompter = stored_prompter(settings["template"], settings["ask"], settings.get("layout"))
        self.style = RowStyle.of(run.manifest, prompter.multi_turn)
        self._maker = ExampleMaker(prompter, settings["max_prompt_chars"], run.manifest)
        arguments = run.manifest["worlds"][0]["arguments"]
        holdout = Holdout.parse(arguments.get("holdout"), arguments.get("side"))
        self._audit = Audit(holdout) if holdout and holdout.side == KEPT else None
        self._rows: dict[tuple[str, str], tuple[Unplayed, dict[str, int]]] = {}
        self._longest = 0

    def examples(self) -> Iterator[StepExample]:
        for pair in self._run.rows():
            if (key := (pair["env"], pair["perturbation"])) not in self._rows:
                self._rows[key] = Unplayed(pair), dict.fromkeys(COUNTS, 0)
            unplayed, counts = self._rows[key]
            if not self._overlap.admits(pair):
                pair["skipped"] = f"The audit left it out: {LEAK}."
            if unplayed.add(pair):
                continue
            counts["pairs"] += 1
            if self._audit:
                self._audit.add(pair)
            for example in self._maker.examples(pair):
                row = example.row
                counts["examples"] += 1
                counts["decisive"] += row["decisive"]
                counts["diverged"] += row["diverged"]
                counts["privileged"] += row["privileged"]
                counts["no_new_action"] += row["perturbed_action"] is None
                self._longest = max(self._longest, length(row["prompt"]), length(row["perturbed_prompt"]))
                yield example

    def check(self, written: int, form: str) -> None:
        """Refuse an export that is empty or fails its audit, before its file takes its name."""
        for finding in self._audit.findings if self._audit else ():
            if finding["first"]:
                raise DataError(
                    f"The audit found a task that {finding['holdout']} holds out ({finding['first']}), so "
                    "nothing was exported. Generate the data again in another folder."
                )
        if written:
            return
        rows, left_out = self.summary({})["rows"], self._maker.left_out
        if too_long := left_out["prompt_too_long"]:
            reason = f"All {too_long} prompts are too long. Raise max_prompt_chars."
        elif any(row["examples"] for row in rows):
            reason = "No step is both decisive and has a new action. Add a perturbation such as swap."
        elif rejected := left_out["rejected_action"]:
            reason = (
                f"The world took none of the {rejected} actions as a command. If it did, mend its `accepted`."
            )
        else:
            reason = next(filter(None, (row["first_error"] or row["first_skip"] for row in rows)), "")
        raise DataError(f"There is no {form} example to write. {reason}")

    def summary(self, files: dict[str, ExportedFile]) -> PairsSummary:
        rows: list[Any] = [{**counts, **unplayed.labels} for unplayed, counts in self._rows.values()]
        summary: PairsSummary = {
            "format_version": FORMAT_VERSION,
            "command": self._run.command,
            "rows": rows,
            "unverified": list(dict.fromkeys(row["perturbation"] for row in rows if row["unverified"])),
            "left_out": self._maker.left_out,
            "longest_prompt": self._longest,
            "audit": self._audit.findings if self._audit else None,
            "overlap": list(self._overlap.findings.values()),
            "files": files,
        }
        if outside := self._run.manifest.get("outside_train"):
            summary["outside_train"] = outside
        if counts := self._run.manifest.get("conversations"):
            summary["conversations"] = counts
        return summary
