"""`report`: the summary, page, figures and tables of stored runs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import UsageError, as_list, switch
from taskperturb_envs.reporting.training import (
    read_training_summary,
    training_findings,
    write_training_report,
)
from taskperturb_envs.results.summaries import ProbeSummary, Summary
from taskperturb_envs.results.training_summaries import TrainingSummary
from taskperturb_envs.runs.diagnose import DIAGNOSE
from taskperturb_envs.runs.kind import ReportOptions, RunKind
from taskperturb_envs.runs.pairs.command import PAIRS
from taskperturb_envs.runs.probe import PROBE
from taskperturb_envs.runs.served import SERVED
from taskperturb_envs.runs.validate import VALIDATE
from taskperturb_envs.storage.run_folder import MANIFEST, damaged_manifest, lock_folder, read_manifest

Folder = str | os.PathLike[str]


def report(
    runs: Folder | Sequence[Folder],
    *,
    out: Folder | None = None,
    weights: Mapping[str, float] | None = None,
    specialists: Mapping[str, str] | None = None,
    same_model: bool = False,
) -> Summary | ProbeSummary | TrainingSummary:
    """Write `summary.json`, `report.html`, `figures/` and `tables/` from stored pairs. Return the summary.

    Args:
        runs: A run's folder, or several to join. One policy's seeds are pooled, worlds and splits stand
            side by side, and policies are compared on the pairs that all played. A training run goes alone.
        out: Where to write. It defaults to the folder of a single run.
        weights: A weight for each task type, for the overall score.
        specialists: For task types, the policy that was trained on that type alone.
        same_model: Whether to pool a policy's runs although their servers had different addresses.
    """
    folders = [Path(folder).expanduser() for folder in as_list(runs)]
    if not folders or (out is None and len(folders) > 1):
        raise UsageError("Give one run, or several and an --out for their comparison.")
    folder = folders[0] if out is None else Path(out).expanduser()
    if (len(folders) > 1 or folder.resolve() != folders[0].resolve()) and (folder / MANIFEST).exists():
        raise UsageError(f"{folder} holds a run, whose report would be lost. Choose another --out.")
    reported = [_kind_of(own).reported_as(own) for own in folders]
    kind, *others = {own.name: own for own, _ in reported}.values()
    if others:
        raise UsageError(
            f"Runs of {kind.name} and {others[0].name} have no measure in common. Report them apart."
        )
    options = ReportOptions(weights or {}, specialists or {}, switch("same_model", same_model))
    summary: Summary = kind.report([own for _, own in reported], folder, options)
    return summary


def _kind_of(folder: Path) -> RunKind:
    if (kind := RUN_KINDS.get(str(read_manifest(folder)["command"]))) is None:
        raise damaged_manifest(folder)
    return kind


@dataclass(frozen=True)
class _Train(RunKind):
    def describe(self, summary: TrainingSummary) -> str:
        return "\n".join(training_findings(summary))

    def report(self, folders: Sequence[Path], out: Path, options: ReportOptions) -> Any:
        if len(folders) > 1 or options.weights or options.specialists:
            raise UsageError("Training is reported alone. To compare models, diagnose each as hf:FOLDER.")
        summary = read_training_summary(folders[0])
        with lock_folder(out):
            write_training_report(folders[0], summary, out, exports=True)
        return summary


TRAIN = _Train("train")
RUN_KINDS: Mapping[str, RunKind] = {
    kind.name: kind for kind in (DIAGNOSE, PROBE, PAIRS, TRAIN, VALIDATE, SERVED)
}
