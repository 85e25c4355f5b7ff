"""This module records a run's settings, and tells how two runs' settings differ."""

from __future__ import annotations

import json
import platform
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.fingerprints import fingerprint, installed_version
from taskperturb_envs.core.secrets import hide_secrets
from taskperturb_envs.core.version import FORMAT_VERSION, __version__
from taskperturb_envs.files.text import write_json
from taskperturb_envs.storage.migrations import comparable, is_unrecorded
from taskperturb_envs.storage.run_folder import MANIFEST, REPORT, ROW_FILES, SUMMARY

_NOT_SETTINGS = (
    *("created", "versions", "resumed", "servers", "notes", "screened"),
    *("code", "policy_versions", "perturbation_versions"),
)


def new_manifest(command: str, packages: Sequence[str], settings: Mapping[str, object]) -> Any:
    """Return a new run's manifest as it reads once stored, so that the two compare."""
    versions = {name: installed_version(name) for name in packages}
    manifest = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version(), "taskperturb-envs": __version__, **versions},
        **settings,
    }
    return as_json(manifest)


def as_json(value: object) -> Any:
    """Return a value as it reads back from JSON.

    An object that prints only its address is known by its fingerprint.
    """
    return json.loads(
        json.dumps(value, default=lambda item: fingerprint(item) if " at 0x" in str(item) else str(item))
    )


def begin_folder(folder: Path, manifest: Mapping[str, object], *outputs: str) -> None:
    """Write a new run's manifest, unless the folder has one, or holds a file that the run would replace."""
    if not (folder / MANIFEST).exists():
        for name in (*ROW_FILES.values(), SUMMARY, REPORT, *outputs):
            if (folder / name).exists():
                raise UsageError(f"{folder} already holds {name}, but no run. Choose another --out.")
        write_json(folder / MANIFEST, manifest)


def check_same_settings(folder: Path, stored: Mapping[str, object], wanted: Mapping[str, object]) -> None:
    if changes := differences(stored, wanted):
        raise UsageError(
            f"{folder} already holds a run with other settings: {'; '.join(changes[:8])}. "
            "Give the same settings to finish it, or choose another --out."
        )


def differences(stored: Mapping[str, object], wanted: Mapping[str, object]) -> list[str]:
    old, new = (
        {k: v for k, v in manifest.items() if k not in _NOT_SETTINGS} for manifest in (stored, wanted)
    )
    return list(_differences("", old, new))


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        old, new = comparable(old, new), comparable(new, old)
        # What was given as `data` and `split` is compared by the labels and fingerprint that it led to.
        for key in (key for key in {**old, **new} if not (key == "given" and "env" in new)):
            yield from _differences(f"{name}.{key}".lstrip("."), old.get(key), new.get(key))
    elif is_unrecorded(name, old, new):
        return
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from _differences(f"{name}[{index}]", before, after)
    # A secret is no setting, whether or not either side hides it.
    elif old != new and hide_secrets(repr(old)) != hide_secrets(repr(new)):
        yield f"{name} was {_brief(old)}, and is now {_brief(new)}"


def _brief(value: Any) -> str:
    if isinstance(value, list):
        value = [item.get("name", item.get("env")) if isinstance(item, dict) else item for item in value]
    return hide_secrets(repr(value))[:200]
