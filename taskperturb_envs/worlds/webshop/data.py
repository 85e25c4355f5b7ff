"""Open the store that a `data` argument names, and list WebShop's data for `taskperturb data`."""

from __future__ import annotations

import os
from pathlib import Path

from taskperturb_envs.core.errors import one_of
from taskperturb_envs.core.views import check_data
from taskperturb_envs.worlds.webshop.catalogue.builtin import Builtin
from taskperturb_envs.worlds.webshop.catalogue.files import HOW_TO_GET, Files, NoCatalog, official_folder
from taskperturb_envs.worlds.webshop.catalogue.nouns import APPROXIMATE, EXACT
from taskperturb_envs.worlds.webshop.catalogue.preparing import prepared
from taskperturb_envs.worlds.webshop.catalogue.store import Store


def open_store(data: str | os.PathLike[str], title_nouns: str) -> Store:
    """Open a catalogue's store, and prepare it first if that has not been done."""
    one_of("title_nouns", title_nouns, (EXACT, APPROXIMATE))
    check_data(data)
    return Store(prepared(Builtin() if data == "builtin" else Files(data, title_nouns)))


def installed(data: str | Path | None, title_nouns: str = EXACT) -> list[str]:
    """Describe each source. Only data that is asked for by name is prepared, or an error to lack."""
    lines = []
    if data in (None, "builtin"):
        store = open_store("builtin", title_nouns)
        lines.append(f"builtin: {_counts(store)} (generated, not the benchmark)")
    if data is None:
        label = f"official ({official_folder()})"
        try:
            Files("official", title_nouns)
            lines.append(f"{label}: found; `taskperturb data --env webshop --data official` prepares it")
        except NoCatalog:
            lines.append(f"{label}: not installed. {HOW_TO_GET}")
    elif data != "builtin":
        store = open_store(data, title_nouns)
        size = sum(store.facts["sizes"].values()) / 1e6
        lines.append(f"{data}: {_counts(store)}")
        lines.append(f"title nouns: {store.facts['title_nouns']}")
        lines.append(f"prepared in {store.folder} ({size:,.0f} MB)")
    return lines


def download(folder: Path | None, mirror: str | None, verify: bool, full: bool = False) -> Path:
    # Every WebShop environment imports this module, and should not wait for an HTTP client.
    from taskperturb_envs.worlds.webshop.catalogue import downloading

    return downloading.download(folder, mirror, verify, full)


def _counts(store: Store) -> str:
    parts = [f"{len(store)} products"]
    for goals, splits in store.facts["splits"].items():
        if goals == "synthetic" and (problem := store.facts.get("no_synthetic")):
            parts.append(f"no synthetic goals, since {problem}")
        elif sizes := [f"{end - start} {name}" for name, (start, end) in splits.items() if end > start]:
            parts.append(f"{', '.join(sizes)} {goals} goals")
    return "; ".join(parts)
