"""This module has `diagnose_script`, in which a script for upstream plays both episodes of each pair."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

from taskperturb_envs.core.errors import UsageError, as_list, one_of, share, switch, whole_number
from taskperturb_envs.core.secrets import command_hash
from taskperturb_envs.envs.arguments import DataArgument
from taskperturb_envs.envs.task_lists import TasksArgument
from taskperturb_envs.perturbations.requests import requests_of
from taskperturb_envs.perturbations.selection import DEFAULT_SEVERITY, PerturbationArgument, Selection
from taskperturb_envs.reporting.report import Report
from taskperturb_envs.results.summaries import Summary
from taskperturb_envs.runs.diagnose import DIAGNOSE
from taskperturb_envs.runs.kind import run_manifest, warn_of_errors
from taskperturb_envs.runs.output import Out, UnderRuns, output_folder
from taskperturb_envs.runs.plan import DEFAULT_PERTURBATIONS
from taskperturb_envs.runs.script.changes import notes_of
from taskperturb_envs.runs.script.naming import command_words, program_name
from taskperturb_envs.runs.script.passes import ScriptFailed
from taskperturb_envs.runs.script.run import ScriptRun
from taskperturb_envs.runs.script.setup import Setup
from taskperturb_envs.runs.script.site import site_of
from taskperturb_envs.runs.script.tasks import read_listed
from taskperturb_envs.storage.resuming import ambient_servers
from taskperturb_envs.storage.run_folder import MANIFEST, REPORT, SUMMARY, RunFolder, lock_folder

_USUAL_PASSES = ("swap", "reword")
"""A script was never told that it may ask, which is the only right answer to a corruption."""
_ENV_ARGS = ("severity", "on_ask", "catalog_seed", "title_nouns")


def diagnose_script(
    command: str | Sequence[str | os.PathLike[str]],
    *,
    perturbation: PerturbationArgument = _USUAL_PASSES,
    tasks: TasksArgument = None,
    site_port: int | None = None,
    data: DataArgument = None,
    seed: int = 0,
    env_args: Mapping[str, object] | None = None,
    out: Out = None,
    same_model: bool = False,
    vouch_for: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    progress: bool = False,
) -> Summary:
    """Run a script under each perturbation and unperturbed, and return what `summary.json` holds.

    In the script and its child processes, upstream's import names lead to the drop-ins.

    Args:
        command: The program and its arguments. A string is split into words, and no shell runs it.
        perturbation: As for `diagnose`. Each takes one more pass of the script.
        tasks: As for `diagnose`. Only episodes on these count, and a note names any that the script left out.
        site_port: For a script that is a client of WebShop's site, the port of 127.0.0.1 to serve that on.
        data: The site's catalogue, by default "official". Any other script chooses its own.
        seed: Fixes each task's perturbation. The script chooses the tasks.
        env_args: Any of `severity`, `on_ask`, and WebShop's `catalog_seed` and `title_nouns`.
        out: A folder to store the run in. The same call again runs only the passes that did not finish.
        same_model: Whether to keep stored passes although the command, a file that the script reads, or
            `OPENAI_BASE_URL` has changed.
        vouch_for: A file or folder that a script reads, and whose copy of the tasks never reaches its model.
        progress: Whether to announce each pass on standard error.
    """
    words = command_words(command)
    vouched = [os.fspath(Path(path).expanduser()) for path in as_list(vouch_for)]
    if missing := [path for path in vouched if not Path(path).exists()]:
        raise UsageError(f"There is no {missing[0]} to vouch for. Give the file as the finding names it.")
    settings = {
        one_of("environment argument for a script:", k, _ENV_ARGS): v for k, v in (env_args or {}).items()
    }
    one_of("on_ask", settings.get("on_ask", "end"), ("end", "answer"))
    severity = share("severity", settings.get("severity", DEFAULT_SEVERITY))
    if perturbation is _USUAL_PASSES and _has_every_family(out):
        perturbation = DEFAULT_PERTURBATIONS
    requests, listed = requests_of(perturbation), read_listed(tasks)
    setup = Setup(
        Selection.parse(None, severity=severity),
        whole_number("seed", seed, 0),
        (*settings.items(),),
        tasks=tuple((name, task_id) for name, task_ids in listed.items() for task_id in task_ids),
        site=site_of(site_port, data),
    )
    program = program_name(words)
    policy = {"name": program, "privileged": False, "command": command_hash(words, program), **settings}
    if setup.site:
        policy["site"] = setup.site[1]
    manifest = run_manifest(DIAGNOSE.name, setup.seed, "all", requests, policies=[policy], rows=0)
    if listed:
        manifest["tasks"] = listed
    if vouched:
        notes_of(manifest)["vouched"] = vouched
    if servers := ambient_servers([program]):
        manifest["servers"] = servers
    with output_folder(out, manifest, switch("same_model", same_model)) as folder, lock_folder(folder):
        run = ScriptRun(folder, manifest, words, requests, setup, severity, same_model)
        run.record_changes(manifest)
        try:
            run.finish_passes(progress)
        except ScriptFailed as failure:
            said = [str(failure), *run.replacements()]
            if out is not None:
                run.store_pairs()
                said.append(
                    f"What was recorded is in {folder}. The same command with --out {folder} runs only the "
                    "passes that did not finish."
                )
            raise ScriptFailed(" ".join(said)) from None
        except KeyboardInterrupt:
            if out is not None:
                run.store_pairs()
            raise
        if not all((folder / name).exists() for name in (SUMMARY, REPORT)):
            run.store_pairs()
        report = Report(DIAGNOSE.presentation, [RunFolder(folder)])
        summary = cast(Summary, report.summary)
    warn_of_errors(summary["rows"], "are not measured", stacklevel=3)
    return summary


def _has_every_family(out: Out) -> bool:
    """Return whether a folder holds a run under all three families, which it then keeps."""
    if out is None or isinstance(out, UnderRuns) or not (Path(out).expanduser() / MANIFEST).exists():
        return False
    return RunFolder(out).manifest["perturbations"] == list(DEFAULT_PERTURBATIONS)
