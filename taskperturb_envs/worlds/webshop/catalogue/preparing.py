"""Turn a catalogue into a store, once. A store appears whole or not at all."""

from __future__ import annotations

import json
import logging
import os
import shutil
import sys
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Protocol, TypedDict

import numpy as np
from filelock import FileLock, Timeout

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.fingerprints import file_sha256
from taskperturb_envs.core.words import words
from taskperturb_envs.files.cache import CACHE_VARIABLE, cache_folder
from taskperturb_envs.files.text import write_json
from taskperturb_envs.worlds.webshop.catalogue.indexing import IndexWriter
from taskperturb_envs.worlds.webshop.catalogue.product import Product

FORMAT_VERSION = 1
FACTS_FILE, RECORDS_FILE, CHECKSUMS_FILE = "store.json", "products.jsonl", "checksums.json"
SYNTHETIC, HUMAN = GOAL_SETS = ("synthetic", "human")
_SHUFFLE_SEED = 233
_UPSTREAM_SPLITS = {"test": 0, "valid": 500, "train": 1500}
_QUIET_WAIT_SECONDS = 5
_MOST_NAMES = 1000
_LOG = logging.getLogger("taskperturb_envs")


class StoreFacts(TypedDict, total=False):
    """These facts about a catalogue are kept in its store's `FACTS_FILE`."""

    format_version: int
    fingerprint: str
    documents: int
    splits: dict[str, dict[str, list[int]]]
    words: list[str]
    title_nouns: str
    split_rows: dict[str, int]
    no_synthetic: str
    sizes: dict[str, int]


class RawCatalog(Protocol):
    """This is a catalogue to prepare. `facts` are read after `products`, and kept with the store.

    With the fact "split_rows", each split's first product, goals are split by product and not as upstream's.
    """

    name: str
    fingerprint: str
    facts: StoreFacts

    def products(self) -> Iterator[Product]: ...


def prepared(origin: RawCatalog) -> Path:
    """Return the store's folder. It is named after the content, so changed data never meets an old one."""
    folder = cache_folder().absolute() / "webshop" / f"v{FORMAT_VERSION}-{origin.fingerprint}"
    if folder.exists():
        if not (folder / CHECKSUMS_FILE).exists():
            _adopt(folder)
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_suffix(".lock"))
        try:
            lock.acquire(timeout=_QUIET_WAIT_SECONDS)
        except Timeout:
            print(f"Waiting for another process to prepare {origin.name}.", file=sys.stderr)
            lock.acquire()
        try:
            if not folder.exists():
                _install(origin, folder)
        finally:
            lock.release()
    except OSError as error:
        raise DataError(
            f"Cannot prepare {origin.name} in {folder.parent}: {error}. "
            f"Set {CACHE_VARIABLE} to a writable folder with room for about twice the data."
        ) from error
    return folder


def _adopt(folder: Path) -> None:
    """Trust a store with no checksums, as preparing it again with another spaCy could change rewards."""
    _LOG.warning(
        "The prepared catalogue in %s has no checksums, as release 0.1 wrote none, so it is trusted as it is "
        "now. To be sure of it, delete that folder.",
        folder,
    )
    # A read-only cache stays as it is, and warns each time.
    with suppress(OSError), FileLock(folder.with_suffix(".lock")):
        if not (folder / CHECKSUMS_FILE).exists():
            _write_checksums(folder)


def _write_checksums(folder: Path) -> None:
    paths = [folder / FACTS_FILE, folder / RECORDS_FILE, *sorted(folder.glob("*.npy"))]
    write_json(folder / CHECKSUMS_FILE, {path.name: file_sha256(path) for path in paths})


def _install(origin: RawCatalog, folder: Path) -> None:
    work = folder.with_suffix(".partial")
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    try:
        _write(origin, work)
        _write_checksums(work)
        for path in work.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        work.rename(folder)
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _write(origin: RawCatalog, folder: Path) -> None:
    index = IndexWriter(folder)
    asins, bounds, prices = [], array("q", [0]), array("d")
    # Each instruction's product, and how many goals it makes.
    instructions = {goals: array("q") for goals in GOAL_SETS}
    names: Counter[str] = Counter()
    with (folder / RECORDS_FILE).open("wb") as file:
        for product in origin.products():
            bounds.append(bounds[-1] + file.write(json.dumps(product).encode() + b"\n"))
            asins.append(product.asin.encode("utf-8", "surrogatepass"))
            prices.extend((product.prices[0], product.prices[1] if product.prices[1:] else np.nan))
            if product.instruction:
                instructions[SYNTHETIC].extend((product.row, product.combinations))
            instructions[HUMAN].extend((product.row, 1) * len(product.human))
            names.update([product.query, *(product.instruction[1] if product.instruction else ())])
            index.add(product)
    by_asin = np.argsort(np.array(asins))
    arrays = {
        "record_bounds": np.array(bounds),
        "prices": np.array(prices).reshape(-1, 2),
        "sorted_asins": np.array(asins)[by_asin],
        "asin_rows": by_asin.astype(np.int32),
        "asin_ranks": np.argsort(by_asin).astype(np.int32),
    }
    for name, values in arrays.items():
        np.save(folder / f"{name}.npy", values)
    facts: StoreFacts = {
        "format_version": FORMAT_VERSION,
        "fingerprint": origin.fingerprint,
        "documents": index.finish(),
        "splits": {goals: _write_goals(goals, instructions[goals], origin, folder) for goals in GOAL_SETS},
        "words": sorted(set(words(" ".join(name for name, _ in names.most_common(_MOST_NAMES))))),
    }
    facts.update(origin.facts)
    facts["sizes"] = {path.name: path.stat().st_size for path in folder.iterdir()}
    (folder / FACTS_FILE).write_text(json.dumps(facts, indent=1))


def _write_goals(
    goals: str, instructions: array[int], origin: RawCatalog, folder: Path
) -> dict[str, list[int]]:
    """Store upstream's order of the goals, but not the goals. Returns each split's range in it."""
    rows, counts = np.array(instructions).reshape(-1, 2).T
    shuffled = array("q", range(counts.sum()))
    Random(_SHUFFLE_SEED).shuffle(shuffled)
    order, starts = np.array(shuffled), _UPSTREAM_SPLITS
    if first_rows := origin.facts.get("split_rows"):
        splits = np.searchsorted(list(first_rows.values()), np.repeat(rows, counts)[order], "right")
        order = order[np.argsort(splits, kind="stable")]
        starts = {name: int(counts[rows < first].sum()) for name, first in first_rows.items()}
    np.save(folder / f"{goals}_rows.npy", np.ascontiguousarray(rows))
    np.save(folder / f"{goals}_bounds.npy", np.concatenate([[0], np.cumsum(counts)]))
    np.save(folder / f"{goals}_order.npy", order)
    edges = [min(edge, len(order)) for edge in (*starts.values(), len(order))]
    return {name: edges[i : i + 2] for i, name in enumerate(starts)}
