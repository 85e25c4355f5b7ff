"""This module lists each command, with the Python call that it makes and what it prints of the result."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from taskperturb_envs.datasets.card import describe_pairs
from taskperturb_envs.envs.data import prepare_data
from taskperturb_envs.policies.reference import REFERENCE
from taskperturb_envs.reporting.terminal import describe_summary
from taskperturb_envs.reporting.training import training_findings
from taskperturb_envs.reporting.validation import describe_validation
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.results.summaries import RowLabels, Summary, Validation
from taskperturb_envs.results.training_summaries import TrainingSummary
from taskperturb_envs.runs.diagnose import diagnose
from taskperturb_envs.runs.output import UnderRuns
from taskperturb_envs.runs.pairs.command import PAIRS, generate_pairs
from taskperturb_envs.runs.play import play
from taskperturb_envs.runs.probe import probe
from taskperturb_envs.runs.report import PRESENTATIONS, report
from taskperturb_envs.runs.script.changes import UnderScriptRuns
from taskperturb_envs.runs.script.command import diagnose_script
from taskperturb_envs.runs.validate import RESULT, validate
from taskperturb_envs.serving.serve import serve
from taskperturb_envs.storage.run_folder import REPORT, SUMMARY
from taskperturb_envs.training.train import train


class Command(NamedTuple):
    """A command makes a Python call. `show` takes its result and its arguments, and returns the exit status.

    The calls that it is `documented_by` have the help of any argument that its own docstring leaves out.
    """

    about: str
    call: Callable[..., object]
    show: Callable[[Any, Settings], int]
    preset: Mapping[str, object] = {}
    epilog: str | None = None
    documented_by: Sequence[Callable[..., object]] = (diagnose,)


def _describe(summary: Any) -> str:
    if presentation := PRESENTATIONS.get(summary["command"]):
        return describe_summary(presentation, summary)
    return "\n".join(training_findings(summary))


def _show_scores(summary: Summary, given: Settings) -> int:
    out, rows = Path(given["out"]), summary["rows"]
    print(f"{_describe(summary)}\n\nStored in {out}. Open {out / REPORT}")
    if not any(row["pairs"] or row["errors"] for row in rows):
        return _fail(summary["command"], f"{rows[0]['policy']} played no pair. {rows[0]['first_skip']}")
    return _status(summary["command"], rows)


def _status(command: str, rows: Sequence[RowLabels]) -> int:
    """Return the exit status, which is 1 if any pair ended in an error.

    Errors need not fall at random, so figures that leave some out must not pass for a finished run's.
    """
    if not (failed := [row for row in rows if row["errors"]]):
        return 0
    count = sum(row["errors"] for row in failed)
    return _fail(command, f"{count} pairs ended in an error. The first: {failed[0]['first_error']}")


def _fail(command: str, problem: str) -> int:
    print(f"taskperturb {command}: error: {problem}", file=sys.stderr)
    return 1


def _show_report(summary: Summary, given: Settings) -> int:
    out = Path(given.get("out", given["runs"][0]))
    print(f"{_describe(summary)}\n\nOpen {out / REPORT}")
    return 0


def _show_pairs(path: Path, given: object) -> int:
    summary = json.loads(path.with_name(SUMMARY).read_bytes())
    print(f"{describe_pairs(summary)}\n\nStored {summary['files'][path.name]['rows']:,} rows in {path}")
    return _status(PAIRS.name, summary["rows"])


def _show_training(summary: TrainingSummary, given: Settings) -> int:
    # A launcher numbers its processes, and one telling is enough.
    if os.environ.get("RANK", "0") == "0":
        out = Path(given["out"])
        print(f"{_describe(summary)}\n\nPlay it as --policy hf:{out}. Open {out / REPORT}")
    return 0


def _show_validation(result: Validation, given: Settings) -> int:
    print(describe_validation(result))
    if "out" in given:
        print(f"Stored in {Path(given['out'], RESULT)}")
    return int(not result["passed"])


def _show_data(found: Mapping[str, list[str]], given: object) -> int:
    for name, lines in found.items():
        print(name, *lines, sep="\n  ")
    return 0


def _show_end(result: None, given: Settings) -> int:
    advice = f" To pair the episodes, run: taskperturb report {given['out']}" if "out" in given else ""
    print(f"Stopped.{advice}")
    return 0


COMMANDS = {
    "diagnose": Command(
        "Score policies on paired original and perturbed episodes.",
        diagnose,
        _show_scores,
        {"policy": tuple(REFERENCE), "out": UnderRuns(), "progress": True},
        "Each policy, world, split and perturbation gets rows of its own, and seeds are pooled. Without "
        "--out, the run is stored under runs/, and the same command again resumes it. It exits with 1 if any "
        "pair ended in an error. To diagnose a script that was written for "
        "upstream's ALFWorld, WebShop or ScienceWorld, end with its command: -- python agent.py",
    ),
    "probe": Command(
        "Replay trajectories with only the task replaced, and see whether the next action changes.",
        probe,
        _show_scores,
        {"out": UnderRuns(), "progress": True},
        "Without --out, the run is stored under runs/, and the same command again resumes it.",
    ),
    "report": Command(
        "Rebuild a run's summary, report, figures and tables, or join several runs in one.",
        report,
        _show_report,
    ),
    "pairs": Command(
        "Generate training examples: each step of a winning episode, under its task and under a changed one.",
        generate_pairs,
        _show_pairs,
        {"progress": True},
        "It takes no --policy. To learn from a policy's wins, give its diagnosis as --trajectories.",
    ),
    "train": Command(
        "Fine-tune a language model, on stored examples or on ones that it generates.",
        train,
        _show_training,
        {"progress": True},
        "--out becomes the policy hf:OUT, and the same command again resumes it. For several GPUs, run: "
        "accelerate launch -m taskperturb_envs train ...",
        (generate_pairs, diagnose),
    ),
    "validate": Command(
        "Check perturbations on every task of a split, by playing them.",
        validate,
        _show_validation,
        {"progress": True},
        "It exits with 1 on any violation.",
    ),
    "play": Command("Play one episode in the terminal.", play, lambda info, given: 0),
    "data": Command(
        "Show what data is installed, download it, or prepare it for use.", prepare_data, _show_data
    ),
    "serve": Command(
        "Serve one world over HTTP, to AgentGym's or OpenEnv's clients.",
        serve,
        _show_end,
        epilog="It runs until SIGTERM or Ctrl-C. GET /health tells its limits and counts.",
    ),
}
SCRIPT = Command(
    "Diagnose the script whose command follows `--`.",
    diagnose_script,
    _show_scores,
    {"out": UnderScriptRuns(), "progress": True},
)
