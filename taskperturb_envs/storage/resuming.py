"""This module records the servers and package versions that change between the sittings of a run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.secrets import hide_secrets
from taskperturb_envs.files.text import write_json
from taskperturb_envs.storage.run_folder import MANIFEST

Stored = Mapping[str, Any]
"""A manifest of any command."""


def ambient_servers(policies: Iterable[str]) -> dict[str, list[str]]:
    """Return, by policy, the server that OpenAI's client would find, which a user's code is taken to call."""
    address = re.sub(r"(?<=//)[^/]*@|\?.*", "", os.environ.get("OPENAI_BASE_URL", "").strip()).rstrip("/")
    return {name: [hide_secrets(address)] for name in policies if address}


def servers_of(manifest: Stored) -> dict[str, list[str]]:
    """Return, by policy, each address that has answered for it."""
    first = {name: [note["url"]] for name, note in manifest.get("notes", {}).items() if "url" in note}
    return {**first, **manifest.get("servers", {})}


def moved_servers(stored: Stored, wanted: Stored) -> dict[str, str]:
    """Return, by policy, an address that the stored run does not know."""
    known = servers_of(stored)
    return {
        name: addresses[0]
        for name, addresses in servers_of(wanted).items()
        if addresses[0] not in known.get(name, addresses)
    }


def record_servers(
    folder: Path, stored: Any, wanted: Stored, same_model: bool, begun: bool, finished: bool
) -> None:
    """Record a server's new address in a stored run, or refuse it.

    A name says nothing of its weights, so only the user can tell that two servers have one model. `begun` is
    whether anything is stored, and `finished` whether nothing is left to play.
    """
    moved, known = moved_servers(stored, wanted), servers_of(stored)
    if moved and begun and not same_model:
        name, address = next(iter(moved.items()))
        raise UsageError(
            f"{folder} holds episodes of {name} from the server at {known[name][-1]}, and the address is now "
            f"{address}. If that is the same model, add --same-model (same_model=True), and both are "
            "recorded. Otherwise choose another --out."
        )
    if moved and not finished:
        stored["servers"] = known | {name: known[name] * begun + [address] for name, address in moved.items()}
        for name in moved.keys() & wanted["notes"].keys():
            stored["notes"][name] = wanted["notes"][name] | (stored["notes"].get(name, {}) if begun else {})
        write_json(folder / MANIFEST, stored)


def record_versions(folder: Path, stored: Any, wanted: Stored) -> None:
    """Record any package versions that have changed, before a stored run goes on."""
    latest = [stored, *stored.get("resumed", ())][-1]["versions"]
    if any(wanted["versions"].get(name) != version for name, version in latest.items()):
        stored.setdefault("resumed", []).append({"at": wanted["created"], "versions": wanted["versions"]})
        write_json(folder / MANIFEST, stored)


def changes_within(manifest: Stored) -> Iterator[str]:
    """Yield a sentence for each thing that was not the same throughout a run."""
    for name, addresses in servers_of(manifest).items():
        if len(addresses) > 1:
            yield f"{name} was played on {' and '.join(addresses)}, which were said to serve the same model."
    for name, versions in manifest.get("policy_versions", {}).items():
        if len(versions) > 1:
            yield f"{name} was changed during the run, so its figures mix {len(versions)} versions of it."
    sittings = [manifest["versions"], *(sitting["versions"] for sitting in manifest.get("resumed", ()))]
    if changed := version_changes(sittings):
        yield f"The run was resumed under other package versions: {changed}."


def version_changes(sittings: Iterable[Mapping[str, str | None]]) -> str:
    """Describe the packages whose versions changed, as in "numpy 2.3.1, then 2.4.6".

    A package that one sitting lacked played no part in it.
    """
    seen: dict[str, dict[str, None]] = {}
    for versions in sittings:
        for name in filter(versions.get, versions):
            seen.setdefault(name, {})[str(versions[name])] = None
    return "; ".join(
        f"{name} {', then '.join(versions)}" for name, versions in seen.items() if len(versions) > 1
    )
