"""This module keeps a script's stored passes from standing for, or mixing with, another version of it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from typing_extensions import TypedDict

from taskperturb_envs.core.errors import DataError, UsageError, some_of
from taskperturb_envs.results.episodes import Manifest
from taskperturb_envs.runs.output import UnderRuns
from taskperturb_envs.runs.script.inputs import RECORD, Opened, input_versions
from taskperturb_envs.runs.script.opened import file_version
from taskperturb_envs.storage.manifest import differences
from taskperturb_envs.storage.run_folder import MANIFEST, SUMMARY, RunFolder

Versions = Mapping[str, Sequence[str | None]]
"""By a file's name, each version of it that the script read, in order."""
COMMAND = "its command"


class ScriptNotes(TypedDict, total=False):
    """This is what a manifest notes of a script. None of it is a setting.

    `fingerprint` stands for all of its inputs. `changed` names those whose changes the user accepted, and
    `kept` has a digest of each such change. A run is `stopped` if the changed task was not delivered.
    """

    fingerprint: str
    changed: list[str]
    kept: list[str]
    vouched: list[str]
    stopped: bool
    warning: str


def notes_of(manifest: Manifest) -> ScriptNotes:
    return cast(ScriptNotes, manifest["notes"].setdefault(manifest["policies"][0]["name"], {}))


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def new_changes(versions: Versions, notes: ScriptNotes, on_disk: bool) -> dict[str, str]:
    """Return the file's name for each change that the user has not accepted, by the change's digest.

    A file is compared with what is `on_disk` now, or else with the last version that was read.
    """
    changes: dict[str, str] = {}
    kept = set(notes.get("kept", ()))
    for name, read in versions.items():
        latest = file_version(Path(name)) if on_disk else read[-1]
        changes |= {digest([name, version, latest]): name for version in read if version != latest}
    return {change: name for change, name in changes.items() if change not in kept}


def accept_changes(folder: Path, notes: ScriptNotes, changes: Mapping[str, str], same_model: bool) -> None:
    changed = some_of(changes.values())
    if notes.get("stopped") and changed != COMMAND:
        # The edit may be the very fix that was asked for, and the stored pass was played without it.
        raise UsageError(
            f"{folder} holds a pass in which the changed task was not delivered, and {changed} changed "
            "since. Choose another --out."
        )
    if not same_model:
        raise UsageError(
            f"{folder} holds passes of the script with other settings or files: {changed} changed. If the "
            "agent is the same, as after fixing a crash or changing a key, add --same-model "
            "(same_model=True) to keep them. Otherwise choose another --out."
        )
    notes["kept"] = [*notes.get("kept", ()), *changes]
    notes["changed"] = list(dict.fromkeys([*notes.get("changed", ()), *changes.values()]))


def users_claims(notes: ScriptNotes) -> Iterator[str]:
    """Yield a sentence for each thing that the figures rest on and only the user knows."""
    if changed := notes.get("changed"):
        yield (
            f"After some episodes were played, {some_of(changed)} CHANGED. They were kept, as the user "
            "said with --same-model that the agent is the same."
        )
    if vouched := notes.get("vouched"):
        yield f"The user vouched that the text of {some_of(vouched)} never reaches the model."


def settings_apart_from_command(stored: Manifest, wanted: Manifest) -> Mapping[str, object]:
    """Return a stored run's settings, with the wanted command in place of its own.

    The worlds and the number of rows are the script's choice, and no settings.
    """
    chosen = {key: wanted["policies"][0][key] for key in ("name", "command")}
    policies = [policy | chosen if "command" in policy else policy for policy in stored["policies"]]
    return {**stored, "worlds": [], "rows": 0, "policies": policies}


class UnderScriptRuns(UnderRuns):
    """This also finds the run that `--vouch-for` lets go on, or `--same-model` with a changed command."""

    def choose(self, manifest: Manifest, same_model: bool = False) -> Path:
        wanted, found = manifest["policies"][0], []
        for path in Path("runs").glob(f"*/{MANIFEST}"):
            with suppress(DataError):
                stored = RunFolder(path.parent).manifest
                if differences(settings_apart_from_command(stored, manifest), manifest):
                    continue
                name, command = (stored["policies"][0][key] for key in ("name", "command"))
                same = command == wanted["command"]
                if notes_of(stored).get("stopped"):
                    goes_on = bool(notes_of(manifest).get("vouched")) and _is_current(path.parent)
                else:
                    goes_on = same_model and not (path.parent / SUMMARY).exists()
                if goes_on and name == wanted["name"] and (same or same_model):
                    found.append((same, path.parent))
        if not found:
            return super().choose(manifest, same_model)
        _, self._path = max(found)
        return self._path


def _is_current(folder: Path) -> bool:
    attempts = [Opened.read(record.parent) for record in sorted(folder.glob(f"passes/*/*/{RECORD}"))]
    return not new_changes(input_versions(attempts), {}, on_disk=True)
