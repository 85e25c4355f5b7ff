"""This module runs the passes of a diagnosed script in their order, and pairs their episodes."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from taskperturb_envs.core.errors import some_of
from taskperturb_envs.envs.registration import make
from taskperturb_envs.episodes.pairing import LogPairer, Played
from taskperturb_envs.files.json_lines import json_line
from taskperturb_envs.files.text import replace_file, write_json
from taskperturb_envs.measures.diagnosis import first_difference
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.perturbations.selection import Selection
from taskperturb_envs.reporting.report import Report
from taskperturb_envs.results.episodes import Manifest, Pair
from taskperturb_envs.runs.diagnose import DIAGNOSE
from taskperturb_envs.runs.script.changes import (
    COMMAND,
    accept_changes,
    digest,
    new_changes,
    notes_of,
    settings_apart_from_command,
    users_claims,
)
from taskperturb_envs.runs.script.delivery import Holdings, holdings, why_undelivered
from taskperturb_envs.runs.script.inputs import Opened, input_versions, written_in
from taskperturb_envs.runs.script.passes import ORIGINAL, Pass
from taskperturb_envs.runs.script.setup import Setup
from taskperturb_envs.runs.script.tasks import listing_warnings, only_listed
from taskperturb_envs.runs.script.worlds import record_worlds
from taskperturb_envs.storage.manifest import begin_folder, check_same_settings
from taskperturb_envs.storage.resuming import ambient_servers, record_servers, record_versions
from taskperturb_envs.storage.run_folder import MANIFEST, ROW_FILES, RunFolder, remove_results

_SAME_ACTIONS = (
    "No action ever differed between the passes. The script may take its task from a file of its own, a "
    "database or a server, and then its agent never saw the perturbation. Check one of its prompts."
)


class ScriptRun:
    """This begins a run in a locked folder, or resumes the one there if its settings are the same."""

    def __init__(
        self,
        folder: Path,
        wanted: Manifest,
        command: Sequence[str],
        requests: Sequence[Request],
        setup: Setup,
        severity: float,
        same_model: bool,
    ) -> None:
        begin_folder(folder, wanted, "passes")
        self._manifest = RunFolder(folder).manifest
        check_same_settings(folder, settings_apart_from_command(self._manifest, wanted), wanted)
        self._folder, self._command, self._setup = folder, command, setup
        self._severity, self._same_model = severity, same_model
        self._original = Pass.under(folder, 0, ORIGINAL)
        self._passes = [
            (
                request,
                self._original if request.family == NONE else Pass.under(folder, n, _pass_name(request)),
            )
            for n, request in enumerate(requests, 1)
        ]
        # A swap goes first, since it shows whether the other passes are worth paying for.
        swaps_first = sorted(self._passes, key=lambda each: each[0].family != "swap")
        perturbed = [(each, request.argument) for request, each in swaps_first if request.family != NONE]
        self._in_order = dict([*perturbed[:1], (self._original, None), *perturbed[1:]])

    def record_changes(self, wanted: Manifest) -> None:
        """Record how this sitting differs from the stored ones, or refuse it and leave the run as it is."""
        stored = self._manifest
        finished = all(script_pass.finished for script_pass in self._in_order)
        begun = any(self._folder.glob("passes/*/*/*.jsonl"))
        policy, new = stored["policies"][0], wanted["policies"][0]
        if not begun:
            stored |= wanted
        notes, commands = notes_of(stored), [policy["command"], new["command"]]
        before = digest(stored)
        changes = {digest(commands): COMMAND} if begun and commands[0] != commands[1] else {}
        for name, version in stored["perturbation_versions"].items():
            if version != (now := wanted["perturbation_versions"].get(name)):
                changes[digest([name, version, now])] = f"the perturbation {name}"
        if changes := changes | new_changes(self._versions(), notes, on_disk=True):
            accept_changes(self._folder, notes, changes, self._same_model)
        policy["command"], stored["perturbation_versions"] = new["command"], wanted["perturbation_versions"]
        if vouched := notes_of(wanted).get("vouched"):
            notes["vouched"] = list(dict.fromkeys([*notes.get("vouched", ()), *vouched]))
        # A run keeps its first name, under which its server is recorded.
        served = wanted | {"servers": ambient_servers([stored["policies"][0]["name"]]), "notes": {}}
        record_servers(self._folder, stored, served, self._same_model, begun, finished)
        if not finished:
            record_versions(self._folder, stored, wanted)
        if not begun or digest(stored) != before:
            self._save()

    def finish_passes(self, progress: bool) -> None:
        """Run the passes that are left, unless one shows that the changed task is not delivered."""
        for script_pass, argument in self._in_order.items():
            if script_pass.finished:
                continue
            if self._undelivered():
                break
            self._check_files(on_disk=True)
            remove_results(self._folder)
            if progress:
                print(f"taskperturb: the {script_pass.name} pass", file=sys.stderr, flush=True)
            selection = Selection.parse(argument, severity=self._severity)
            script_pass.run(self._command, replace(self._setup, selection=selection))
            script_pass.finish({} if script_pass == self._original else self._holdings(script_pass))
        self._check_files(on_disk=False)

    def replacements(self) -> Iterator[str]:
        if copies := [name for attempt in self._opened() for name in attempt.replaced]:
            yield f"The drop-in REPLACED the project's own {some_of(copies)}, so no edit of it had effect."

    def store_pairs(self) -> None:
        """Write the pairs that there are so far, and their report."""
        played = {script_pass: self._played(script_pass) for script_pass in self._in_order}
        originals, undelivered = played[self._original], self._undelivered()
        if not (originals or undelivered):
            return
        worlds, policy = record_worlds([*played.values()]), self._manifest["policies"][0]["name"]
        pairs: list[Pair] = []
        planned = 0
        pairing = LogPairer(
            policy, self._setup.seed, worlds, "the script", lambda at: make(at["env"], at["arguments"])
        )
        with closing(pairing):
            for request, script_pass in self._passes:
                perturbed, finished = played[script_pass], script_pass.finished and self._original.finished
                expected = max(_count(request, originals), _count(request, perturbed))
                if not (self._original.finished or undelivered):
                    perturbed = {
                        task: each[: len(originals.get(task, ()))] for task, each in perturbed.items()
                    }
                new = list(pairing.pairs(request, originals, perturbed, finished))
                planned += len(new) if finished or undelivered else max(expected, len(new) + 1)
                pairs += new
        for pair in pairs:
            if pair["family"] != NONE and pair["env"] in undelivered:
                _leave_unmeasured(pair, undelivered[pair["env"]])
        notes = notes_of(self._manifest)
        warnings = [*users_claims(notes), *self.replacements(), *[_SAME_ACTIONS] * _never_part(pairs)]
        warnings += listing_warnings(originals, self._setup.tasks) if self._original.finished else ()
        notes.pop("warning", None)
        if warnings:
            notes["warning"] = " ".join(warnings)
        notes["stopped"] = bool(undelivered)
        notes["fingerprint"] = digest(sorted({str(read[-1]) for read in self._versions().values()}))
        self._manifest["worlds"], self._manifest["rows"] = list(worlds.values()), planned
        self._save()
        replace_file(self._folder / ROW_FILES[DIAGNOSE.name], map(json_line, pairs))
        if pairs:
            report = Report(DIAGNOSE.presentation, [RunFolder(self._folder)])
            report.write(self._folder, with_summary=not report.unfinished)

    def _save(self) -> None:
        remove_results(self._folder)
        write_json(self._folder / MANIFEST, self._manifest)

    def _played(self, script_pass: Pass) -> Played:
        return only_listed(script_pass.played(), self._setup.tasks)

    def _opened(self) -> list[Opened]:
        return [attempt for script_pass in self._in_order for attempt in script_pass.opened()]

    def _versions(self) -> dict[str, list[str | None]]:
        versions = input_versions(self._opened())
        for script_pass in self._in_order:
            for name, version in script_pass.unwatched(self._command).items():
                versions.setdefault(name, []).insert(0, version)
        return versions

    def _check_files(self, on_disk: bool) -> None:
        notes = notes_of(self._manifest)
        if changes := new_changes(self._versions(), notes, on_disk):
            accept_changes(self._folder, notes, changes, self._same_model)
            self._save()

    def _holdings(self, script_pass: Pass) -> Holdings:
        written = written_in(self._opened())
        early = (reading for attempt in script_pass.opened() for reading in attempt.early)
        names = dict.fromkeys(reading.name for reading in early if reading.identity not in written)
        return holdings(names, script_pass.played(ended_well=True))

    def _undelivered(self) -> dict[str, str]:
        vouched = notes_of(self._manifest).get("vouched", ())
        return {
            env: finding
            for script_pass in self._in_order
            if (held := script_pass.holdings)
            for env, finding in why_undelivered(held, self._played(script_pass), vouched).items()
        }


def _count(request: Request, played: Played) -> int:
    return sum(len(episodes) for (_, task_id), episodes in played.items() if request.covers(task_id))


def _leave_unmeasured(pair: Pair, reason: str) -> None:
    if original := pair["original"]:
        pair["unpaired_original"] = original
    pair["original"] = pair["perturbed"] = pair["original_meets_swap"] = pair["original_cut_short"] = None
    pair["skipped"], pair["error"] = reason, None


def _never_part(pairs: Sequence[Pair]) -> bool:
    partings = {
        first_difference(original["actions"], perturbed["actions"])
        for pair in pairs
        if pair["family"] != NONE and (original := pair["original"]) and (perturbed := pair["perturbed"])
    }
    return partings == {None}


def _pass_name(request: Request) -> str:
    return f"{request.name}-{request.variant + 1}" if request.variant else request.name
