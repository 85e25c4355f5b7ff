"""This module has the command `report`, which writes the summary, page, figures and tables of stored runs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

from taskperturb_envs.core.errors import UsageError, as_list, switch
from taskperturb_envs.reporting.report import Report
from taskperturb_envs.reporting.training import read_training_summary, write_training_report
from taskperturb_envs.results.summaries import ProbeSummary, Summary
from taskperturb_envs.results.training_summaries import TrainingSummary
from taskperturb_envs.runs.diagnose import DIAGNOSE
from taskperturb_envs.runs.probe import PROBE
from taskperturb_envs.runs.served import SERVE, pair_episodes
from taskperturb_envs.storage.run_folder import (
    MANIFEST,
    RunFolder,
    damaged_manifest,
    lock_folder,
    read_manifest,
)

Folder = str | os.PathLike[str]
PRESENTATIONS = {kind.name: kind.presentation for kind in (DIAGNOSE, PROBE)}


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
        weights: A weight for each task type, such as pick_and_place=2, for the overall score.
        specialists: For task types, the policy that was trained on that type alone.
        same_model: Whether to pool a policy's runs although their servers had different addresses.
    """
    folders = [Path(folder).expanduser() for folder in as_list(runs)]
    if not folders or (out is None and len(folders) > 1):
        raise UsageError("Give one run, or several and an --out for their comparison.")
    folder = folders[0] if out is None else Path(out).expanduser()
    if (len(folders) > 1 or folder.resolve() != folders[0].resolve()) and (folder / MANIFEST).exists():
        raise UsageError(f"{folder} holds a run, whose report would be lost. Choose another --out.")
    switch("same_model", same_model)
    commands = [str(read_manifest(run)["command"]) for run in folders]
    for run, command in zip(folders, commands, strict=True):
        _check_has_report(run, command)
    command, *others = dict.fromkeys(DIAGNOSE.name if each == SERVE else each for each in commands)
    if others:
        raise UsageError(f"Runs of {command} and {others[0]} have no measure in common. Report them apart.")
    if command not in PRESENTATIONS:
        if len(folders) > 1 or weights or specialists:
            raise UsageError("Training is reported alone. To compare models, diagnose each as hf:FOLDER.")
        training = read_training_summary(folders[0])
        with lock_folder(folder):
            write_training_report(folders[0], training, folder, exports=True)
        return training
    stored = [
        RunFolder(pair_episodes(run) if each == SERVE else run)
        for run, each in zip(folders, commands, strict=True)
    ]
    with lock_folder(folder):
        built = Report(PRESENTATIONS[command], stored, weights or {}, specialists or {}, same_model)
        # In a run's own folder, a summary is the mark of a finished run.
        is_runs_folder = folder.resolve() == stored[0].folder.resolve()
        built.write(folder, with_summary=not (built.unfinished and is_runs_folder))
    return cast(Summary, built.summary)


def _check_has_report(folder: Path, command: str) -> None:
    if command == "pairs":
        raise UsageError(f"{folder} holds paired data, which its README.md describes. It has no report.")
    if command == "validate":
        raise UsageError(f"{folder} was written by `{command}`, which has no report.")
    if command not in (*PRESENTATIONS, SERVE, "train"):
        raise damaged_manifest(folder)
