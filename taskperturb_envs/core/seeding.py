"""This module has seeds and draws that are equal in every process, and never touch a global generator."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from numpy.random import Generator, default_rng

T = TypeVar("T")


def derive_seed(*parts: str | int) -> int:
    """Return a seed below 2**31, which any generator or model server accepts."""
    key = "\0".join(map(str, parts)).encode("utf-8", "surrogatepass")
    return int.from_bytes(hashlib.blake2b(key, digest_size=4).digest(), "big") >> 1


def derive_rng(*parts: str | int) -> Generator:
    return default_rng(derive_seed(*parts))


def pick(items: Sequence[T], rng: Generator) -> T:
    return items[int(rng.integers(len(items)))]


def in_random_order(items: Sequence[T], rng: Generator) -> Iterator[T]:
    """Draw without replacement, at a cost that grows with the draws and not with `len(items)`."""
    moved: dict[int, int] = {}
    for drawn in range(len(items)):
        index = int(rng.integers(drawn, len(items)))
        yield items[moved.get(index, index)]
        moved[index] = moved.get(drawn, drawn)


def shuffled(items: Iterable[T], rng: Generator) -> list[T]:
    return list(in_random_order(list(items), rng))
