"""A stored run may grow by more tasks, policies, perturbations, seeds or worlds, and keeps what it has."""

from __future__ import annotations

from typing import Any, Final, cast

from taskperturb_envs.results.episodes import Manifest
from taskperturb_envs.storage.manifest import differences

_EXTENT: Final = ("episodes", "seeds", "rows", "perturbations", "task_files", "policies", "worlds")
_BY_NAME: Final = ("notes", "servers", "code", "policy_versions", "perturbation_versions")


def grown_manifest(stored: Manifest, wanted: Manifest) -> Manifest | None:
    """Return the stored manifest with the wanted extent, or None if anything but the extent differs.

    What is recorded of a policy or a perturbation stays, so that a change to it can still be noticed.
    """
    if differences(_shared_part(stored, wanted), _shared_part(wanted, stored)):
        return None
    old: Any = stored
    grown: Any = {**wanted, **{key: old[key] for key in ("created", "versions", "resumed") if key in old}}
    for key in _BY_NAME:
        if key in old:
            grown[key] = grown.get(key, {}) | old[key]
    return cast(Manifest, grown)


def _shared_part(manifest: Any, other: Any) -> dict[str, object]:
    """Return a manifest's settings, but of its policies, worlds and task files only those in the `other`."""
    mine, theirs = _named_parts(manifest), _named_parts(other)
    settings = {key: value for key, value in manifest.items() if key not in _EXTENT}
    return settings | {name: part for name, part in mine.items() if name in theirs}


def _named_parts(manifest: Any) -> dict[str, object]:
    parts = {f"policy {policy['name']}": policy for policy in manifest["policies"]}
    parts |= {f"task file {name}": version for name, version in manifest.get("task_files", {}).items()}
    for world in manifest["worlds"]:
        # A briefing is recorded only once some policy reads prompts.
        conditions = {key: value for key, value in world.items() if key not in ("tasks_drawn", "briefing")}
        parts[f"world {world['env']} {world['split']}"] = conditions
        if "briefing" in world:
            parts[f"briefing {world['env']} {world['split']}"] = world["briefing"]
    return parts
