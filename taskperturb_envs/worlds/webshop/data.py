"""Open the store that `data` names, and list and download WebShop's data for `taskperturb data`."""

from __future__ import annotations

import os
from pathlib import Path

from taskperturb_envs.core.errors import DataError, one_of
from taskperturb_envs.core.views import check_data
from taskperturb_envs.files.download import Archive, downloading_into, fetch
from taskperturb_envs.worlds.webshop.catalogue.builtin import Builtin
from taskperturb_envs.worlds.webshop.catalogue.digests import digest_of
from taskperturb_envs.worlds.webshop.catalogue.files import HOW_TO_GET, Files, NoCatalog, official_folder
from taskperturb_envs.worlds.webshop.catalogue.nouns import APPROXIMATE, EXACT
from taskperturb_envs.worlds.webshop.catalogue.preparing import prepared
from taskperturb_envs.worlds.webshop.catalogue.store import Store

# This is a pinned copy, since upstream's own links are dead.
MIRROR = (
    "https://huggingface.co/datasets/YWZBrandon/webshop-data/resolve/ce990fff5aee388db2706f07820c578ab68e0453"
)
_HUMAN = {"items_human_ins.json": "cf78667548a71786e1d9049c24b802e48e1084ad4bb021cae56ce1f6d96954a3"}
# The products come last, so that a folder that has them is whole.
SMALL = _HUMAN | {
    "items_ins_v2_1000.json": "f88a36314a397b53b3d9c3fa5878e5f7b26d35019a51ec83fbedeca61a948f6f",
    "items_shuffle_1000.json": "30a4765c3a327af72d9a9a95a6b2486d516f0fa1d3ecd83681901ce82a21b269",
}
FULL = _HUMAN | {
    "items_ins_v2.json": "1d36af476bdb8f82a5da62bd8acdabe54cd8de2fa84010d37da5c4890feb447e",
    "items_shuffle.json": "2ef591d65df3af89e972ab72468eb82cbf124d876552d9f3678667edd620a6c8",
}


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
    """Put one set's files in `folder`, and return its product file. No file that is there is replaced."""
    folder, digests = (folder or official_folder()).expanduser(), FULL if full else SMALL
    with downloading_into(folder) as work:
        for name, digest in digests.items():
            if verify and (folder / name).exists() and digest_of(folder / name) != digest:
                raise DataError(
                    f"{folder / name} exists already with another SHA-256, and was left as it is. Move it "
                    "away, give another --out, or add --skip-checksum to keep it."
                )
        for name, digest in digests.items():
            if not (folder / name).exists():
                file = Archive(f"{(mirror or MIRROR).rstrip('/')}/{name}", digest if verify else None)
                fetch(file, work).rename(folder / name)
    return folder / name


def _counts(store: Store) -> str:
    parts = [f"{len(store)} products"]
    for goals, splits in store.facts["splits"].items():
        if goals == "synthetic" and (problem := store.facts.get("no_synthetic")):
            parts.append(f"no synthetic goals, since {problem}")
        elif sizes := [f"{end - start} {name}" for name, (start, end) in splits.items() if end > start]:
            parts.append(f"{', '.join(sizes)} {goals} goals")
    return "; ".join(parts)
