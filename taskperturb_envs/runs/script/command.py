"""This module has `diagnose_script`, in which a script for upstream plays both episodes of each pair."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import cast

from taskperturb_envs.core.errors import UsageError, one_of, share, whole_number
from taskperturb_envs.core.secrets import HIDDEN, hide_secrets
from taskperturb_envs.envs.registration import make
from taskperturb_envs.envs.task_lists import TasksArgument
from taskperturb_envs.episodes.pairing import LogPairer
from taskperturb_envs.files.json_lines import json_line
from taskperturb_envs.files.text import replace_file, write_json
from taskperturb_envs.measures.diagnosis import first_difference
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.perturbations.requests import Request, requests_of
from taskperturb_envs.perturbations.selection import DEFAULT_SEVERITY, PerturbationArgument, Selection
from taskperturb_envs.reporting.report import Report
from taskperturb_envs.results.episodes import Manifest, Pair
from taskperturb_envs.results.summaries import Summary
from taskperturb_envs.runs.diagnose import DIAGNOSE
from taskperturb_envs.runs.kind import run_manifest, warn_of_errors
from taskperturb_envs.runs.output import Out, output_folder
from taskperturb_envs.runs.plan import DEFAULT_PERTURBATIONS
from taskperturb_envs.runs.script.passes import Pass, ScriptFailed
from taskperturb_envs.runs.script.setup import Setup
from taskperturb_envs.runs.script.tasks import listing_warnings, only_listed, read_listed
from taskperturb_envs.runs.script.worlds import record_worlds
from taskperturb_envs.storage.manifest import begin_folder, check_same_settings
from taskperturb_envs.storage.resuming import ambient_servers, record_servers, record_versions
from taskperturb_envs.storage.run_folder import (
    MANIFEST,
    REPORT,
    ROW_FILES,
    SUMMARY,
    RunFolder,
    lock_folder,
    remove_results,
)

_ENV_ARGS = ("severity", "on_ask", "catalog_seed", "title_nouns")
_SECRET = re.compile(r"[\w.-]*(?:key|token|secret|password)", re.IGNORECASE)
_SAME_ACTIONS = (
    "No action ever differed between the passes. The script may take its task from a file of its own, as "
    "ExpeL does, and then its agent never saw the perturbation. Check one of its prompts."
)
_EDITED = "The script was edited between its passes, so a pair may compare two versions of it."


def diagnose_script(
    command: str | Sequence[str | os.PathLike[str]],
    *,
    perturbation: PerturbationArgument = DEFAULT_PERTURBATIONS,
    tasks: TasksArgument = None,
    seed: int = 0,
    env_args: Mapping[str, object] | None = None,
    out: Out = None,
    same_model: bool = False,
    progress: bool = False,
) -> Summary:
    """Run a script unperturbed and under each perturbation, and return what `summary.json` holds.

    In the script and its child processes, upstream's import names lead to the drop-ins.

    Args:
        command: The program and its arguments. A string is split into words, and no shell runs it.
        perturbation: As for `diagnose`. Each takes one more pass of the script.
        tasks: As for `diagnose`. Only episodes on these count, and a note names any that the script left out.
        seed: Fixes each task's perturbation. The script chooses the tasks.
        env_args: Any of `severity`, `on_ask`, and WebShop's `catalog_seed` and `title_nouns`.
        out: A folder to store the run in. The same call again runs only the passes that did not finish.
        same_model: Whether `OPENAI_BASE_URL` leads to the same model, if it has changed since then.
        progress: Whether to announce each pass on standard error.
    """
    words = shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
    if not words:
        raise UsageError("Give the script's command, as in: taskperturb diagnose -- python agent.py")
    settings = {
        one_of("environment argument for a script:", k, _ENV_ARGS): v for k, v in (env_args or {}).items()
    }
    one_of("on_ask", settings.get("on_ask", "end"), ("end", "answer"))
    severity = share("severity", settings.get("severity", DEFAULT_SEVERITY))
    requests, listed = requests_of(perturbation), read_listed(tasks)
    setup = Setup(
        Selection.parse(None, severity=severity),
        whole_number("seed", seed, 0),
        (*settings.items(),),
        tasks=tuple((name, task_id) for name, task_ids in listed.items() for task_id in task_ids),
    )
    policy = {"name": _name_of(words), "privileged": False, "command": _without_secrets(words), **settings}
    manifest = run_manifest(DIAGNOSE.name, setup.seed, "all", requests, policies=[policy], rows=0)
    if listed:
        manifest["tasks"] = listed
    if servers := ambient_servers([_name_of(words)]):
        manifest["servers"] = servers
    with output_folder(out, manifest, same_model) as folder, lock_folder(folder):
        run = _ScriptRun(folder, manifest, requests, setup, severity)
        run.record_changes(manifest, same_model)
        try:
            run.finish_passes(words, progress)
        except ScriptFailed as failure:
            if out is None:
                raise
            run.store_pairs()
            raise ScriptFailed(
                f"{failure} What was recorded is in {folder}. The same command with --out {folder} runs "
                "only the passes that did not finish."
            ) from None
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


class _ScriptRun:
    """This begins a run in a locked folder, or resumes the one there if its settings are the same."""

    def __init__(
        self, folder: Path, manifest: Manifest, requests: Sequence[Request], setup: Setup, severity: float
    ) -> None:
        begin_folder(folder, manifest, "passes")
        self._manifest = RunFolder(folder).manifest
        # The worlds and the number of rows are the script's choice, and no settings.
        check_same_settings(folder, {**self._manifest, "worlds": [], "rows": 0}, manifest)
        self._folder, self._setup, self._severity = folder, setup, severity
        self._original = Pass.under(folder, 0, "original")
        self._passes = [
            (
                request,
                self._original if request.family == NONE else Pass.under(folder, n, _pass_name(request)),
            )
            for n, request in enumerate(requests, 1)
        ]

    def record_changes(self, wanted: Manifest, same_model: bool) -> None:
        finished = self._original.finished and all(script_pass.finished for _, script_pass in self._passes)
        begun = any(self._folder.glob("passes/*/*/*.jsonl"))
        record_servers(self._folder, self._manifest, wanted, same_model, begun, finished)
        if not finished:
            record_versions(self._folder, self._manifest, wanted)

    def finish_passes(self, command: Sequence[str], progress: bool) -> None:
        for argument, script_pass in [
            (None, self._original),
            *((r.argument, script_pass) for r, script_pass in self._passes),
        ]:
            if script_pass.finished:
                continue
            remove_results(self._folder)
            if progress:
                print(f"taskperturb: the {script_pass.name} pass", file=sys.stderr, flush=True)
            script_pass.run(
                command, replace(self._setup, selection=Selection.parse(argument, severity=self._severity))
            )

    def store_pairs(self) -> None:
        """Write the pairs that there are so far, and their report."""
        if not self._original.finished:
            return
        passes = (self._original, *(script_pass for _, script_pass in self._passes))
        played = {script_pass: only_listed(script_pass.played(), self._setup.tasks) for script_pass in passes}
        originals, worlds = played[self._original], record_worlds([*played.values()])
        policy = self._manifest["policies"][0]["name"]
        pairs: list[Pair] = []
        planned = 0
        pairing = LogPairer(
            policy, self._setup.seed, worlds, "the script", lambda at: make(at["env"], at["arguments"])
        )
        with closing(pairing):
            for request, script_pass in self._passes:
                new = list(pairing.pairs(request, originals, played[script_pass], script_pass.finished))
                expected = sum(
                    len(each) for (_, task_id), each in originals.items() if request.covers(task_id)
                )
                planned += len(new) if script_pass.finished else max(expected, len(new) + 1)
                pairs += new
        warnings = [*listing_warnings(originals, self._setup.tasks), *[_SAME_ACTIONS] * _never_part(pairs)]
        warnings += [_EDITED] * (
            len({script_pass.code for script_pass in played if script_pass.finished}) > 1
        )
        self._manifest["worlds"], self._manifest["rows"] = list(worlds.values()), planned
        self._manifest["notes"] = {policy: {"warning": " ".join(warnings)}} if warnings else {}
        write_json(self._folder / MANIFEST, self._manifest)
        replace_file(self._folder / ROW_FILES[DIAGNOSE.name], map(json_line, pairs))
        if pairs:
            report = Report(DIAGNOSE.presentation, [RunFolder(self._folder)])
            report.write(self._folder, with_summary=not report.unfinished)


def _never_part(pairs: Sequence[Pair]) -> bool:
    partings = {
        first_difference(original["actions"], perturbed["actions"])
        for pair in pairs
        if pair["family"] != NONE and (original := pair["original"]) and (perturbed := pair["perturbed"])
    }
    return partings == {None}


def _pass_name(request: Request) -> str:
    return f"{request.name}-{request.variant + 1}" if request.variant else request.name


def _name_of(words: Sequence[str]) -> str:
    """Return the name of the script's file or module, or else of the program."""
    for before, word in zip(["", *words], words, strict=False):
        if before == "-m" or re.fullmatch(r"[^\n]*\.(?:py|sh|ipynb)", word):
            return Path(word).name
    return Path(words[0]).name


def _without_secrets(words: Sequence[str]) -> list[str]:
    """Return a command with its secrets hidden, since the report prints it and people share reports."""
    kept = []
    for before, word in zip(["", *words], words, strict=False):
        name, equals, _ = word.partition("=")
        if equals and _SECRET.fullmatch(name):
            word = f"{name}={HIDDEN}"
        elif before.startswith("-") and _SECRET.fullmatch(before) and not word.startswith("-"):
            word = HIDDEN
        kept.append(hide_secrets(word))
    return kept
