"""This module finds names in a task's text, as a reader who forgives case, punctuation and small typos."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from rapidfuzz import process
from rapidfuzz.distance import OSA

WORD = re.compile(r"[^\W_]+")
LONG_WORD = 6
"""From this length, a word survives any one edit. A shorter one must keep all its letters."""


FUNCTION_WORDS = frozenset(
    WORD.findall("a an and as at by can for from in is it of on one or the then to with you")
)


def words(text: str) -> list[str]:
    return WORD.findall(text.lower())


def neighbours(word: str, known: Iterable[str]) -> list[str]:
    """Return the known words within one edit or transposition."""
    found = process.extract(word, list(known), scorer=OSA.distance, score_cutoff=1, limit=None)
    return [match for match, _, _ in found]


def corrected(word: str, known: Collection[str]) -> str:
    """Return the known word that `word` can only be a typo of, or else `word` itself."""
    if word in known or not word.isalpha():
        return word
    near = [other for other in neighbours(word, known) if len(other) >= LONG_WORD or set(other) == set(word)]
    return near[0] if len(near) == 1 else word


def named_slots(text: str, names: Mapping[str, Sequence[str]], *vocabularies: Collection[str]) -> set[str]:
    """Return the slots that can be recovered from `text`. No word of a vocabulary is taken for a typo."""
    said = strange = words(text)
    for vocabulary in vocabularies:
        strange = [word for word in strange if word not in vocabulary]
    if strange:
        sought = {word for options in names.values() for name in options for word in _phrase(name).split()}
        # The vocabulary is large, and matters only to a word that could be a typo of one that is sought.
        if doubtful := {word for word in strange if word not in sought and neighbours(word, sought)}:
            known = sought.union(*vocabularies)
            said = [corrected(word, known) if word in doubtful else word for word in said]
    line = _line(said)
    return {slot for slot, options in names.items() if any(p and p in line for p in map(_phrase, options))}


@lru_cache(maxsize=4096)
def _phrase(name: str) -> str:
    return _line(found) if (found := words(name)) else ""


def _line(parts: Iterable[str]) -> str:
    return f" {' '.join(parts)} "
