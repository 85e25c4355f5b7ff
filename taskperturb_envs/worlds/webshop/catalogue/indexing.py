"""Build the search index, a batch of products at a time."""

from __future__ import annotations

import hashlib
from array import array
from collections import defaultdict
from itertools import chain, count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from taskperturb_envs.worlds.webshop.catalogue.analyzer import piece_terms
from taskperturb_envs.worlds.webshop.catalogue.product import Product

BATCH_TERMS = 2**22
_MOST_PIECES_REMEMBERED = 2**20
_K1, _B = np.float32(0.9), np.float32(0.4)
_EXACT_LENGTHS = 24


def facet(mark: str, value: str) -> str:
    """Make the term that lists a category "<c>", query "<q>" or attribute "<a>". No word has a space."""
    return f"{mark} {value}"


def term_key(term: str) -> int:
    """Hash a term to 64 bits, so that looking it up needs no table of strings in each process."""
    digest = hashlib.blake2b(term.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


class _Pieces(dict[str, tuple[int, ...]]):
    def __init__(self, numbers: defaultdict[str, int]) -> None:
        self._numbers = numbers

    def __missing__(self, piece: str) -> tuple[int, ...]:
        if len(self) >= _MOST_PIECES_REMEMBERED:
            self.clear()
        self[piece] = tuple(self._numbers[term] for term in piece_terms(piece))
        return self[piece]


class IndexWriter:
    """The writer spills sorted batches to `folder`, then deals them out to each term's products."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers: defaultdict[str, int] = defaultdict(count().__next__)
        self._pieces = _Pieces(self._numbers)
        self._lengths, self._batch, self._batch_sizes = array("i"), array("i"), array("i")
        self._spills: list[Path] = []
        self._frequencies = np.zeros(0, np.int64)

    def add(self, product: Product) -> None:
        start = len(self._batch)
        pieces = product.indexed_text().split(" ")
        self._batch.fromlist(list(chain.from_iterable(map(self._pieces.__getitem__, pieces))))
        self._lengths.append(len(self._batch) - start)
        facets = [facet("<c>", product.category), facet("<q>", product.query)]
        facets += [facet("<a>", attribute) for attribute in product.attributes]
        self._batch.extend(self._numbers[term] for term in facets)
        self._batch_sizes.append(len(self._batch) - start)
        if len(self._batch) >= BATCH_TERMS:
            self._spill()

    def finish(self) -> int:
        """Write the index, and return how many products have any term."""
        self._spill()
        lengths = np.array(self._lengths)
        documents = int(np.count_nonzero(lengths))
        # Lucene's own steps, in single precision, so that near-ties fall as they do there.
        average = np.float32(lengths.sum(dtype=np.int64) / documents if documents else 1)
        one = np.float32(1)
        inverse_norms = one / (_K1 * ((one - _B) + _B * _lossy(lengths) / average))

        keys = np.fromiter(map(term_key, self._numbers), np.int64, len(self._numbers))
        order = np.argsort(keys)
        bounds = np.concatenate([[0], np.cumsum(self._frequencies[order])])
        np.save(self._folder / "term_keys.npy", keys[order])
        np.save(self._folder / "term_bounds.npy", bounds)
        free = np.empty_like(order)
        free[order] = bounds[:-1]

        all_rows, divisors = (
            np.lib.format.open_memmap(self._folder / name, "w+", dtype, (int(bounds[-1]),))
            for name, dtype in (("term_rows.npy", np.int32), ("term_divisors.npy", np.float32))
        )
        _reserve(self._folder / "term_rows.npy")
        _reserve(self._folder / "term_divisors.npy")
        for spill in self._spills:
            terms, rows, counts = np.load(spill)
            present, firsts, sizes = np.unique(terms, return_index=True, return_counts=True)
            places = np.repeat(free[present] - firsts, sizes) + np.arange(len(terms))
            all_rows[places] = rows
            divisors[places] = one + counts.astype(np.float32) * inverse_norms[rows]
            free[present] += sizes
            spill.unlink()
        all_rows.flush()
        divisors.flush()
        return documents

    def _spill(self) -> None:
        end = len(self._lengths)
        rows = np.repeat(np.arange(end - len(self._batch_sizes), end), np.array(self._batch_sizes))
        pairs, counts = np.unique(np.array(self._batch, np.int64) << 32 | rows, return_counts=True)
        frequencies = np.bincount(pairs >> 32, minlength=len(self._numbers))
        frequencies[: len(self._frequencies)] += self._frequencies
        self._frequencies = frequencies
        self._spills.append(self._folder / f"batch{len(self._spills)}.npy")
        np.save(self._spills[-1], np.array([pairs >> 32, pairs & 0xFFFFFFFF, counts], np.int32))
        self._batch, self._batch_sizes = array("i"), array("i")


def _reserve(path: Path) -> None:
    """Write the file's zeros out. On a full disk that is an error, where a write to its map would crash."""
    with path.open("r+b") as file:
        while chunk := file.read(2**24):
            file.seek(-len(chunk), 1)
            file.write(chunk)


def _lossy(lengths: NDArray[np.int32]) -> NDArray[np.float32]:
    """Round lengths as Lucene does to fit a byte: past 24, it keeps the excess's four leading bits."""
    excess = np.maximum(lengths - _EXACT_LENGTHS, 0)
    dropped = np.maximum(np.frexp(excess)[1] - 4, 0)
    kept: NDArray[np.int32] = np.minimum(lengths, _EXACT_LENGTHS) + (excess >> dropped << dropped)
    return kept.astype(np.float32)
