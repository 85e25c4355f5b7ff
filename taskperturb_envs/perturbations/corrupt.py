"""This module has candidates for the `corrupt` kinds that need only the text."""

from __future__ import annotations

import math
import re
import string
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache

from numpy.random import Generator

from taskperturb_envs.core.seeding import in_random_order, pick, shuffled
from taskperturb_envs.core.task import Edit, Span, Task
from taskperturb_envs.core.words import FUNCTION_WORDS, WORD, neighbours, words
from taskperturb_envs.core.world import World

MASK = "[MASK]"
# Rare openings and endings keep a pronounceable word out of the dictionary.
_OPENINGS = ("zor", "blim", "vrun", "skwe", "glop", "thwo", "plov", "drez", "krin", "snov", "frup", "yev")
_MIDDLES = ("a", "i", "o", "u", "ma", "li", "to", "nu", "ve", "ko")
_ENDINGS = ("vix", "zub", "thop", "nark", "dref", "golp", "wix", "mub", "flen", "zog", "pund", "kesh")


def nonsense(task: Task, world: World, rng: Generator, severity: float) -> Iterator[Task]:
    known, task = _known_words(task, world), _with_spans(task)
    for slot in _mentioned_slots(task, rng):
        word = _unlike(known, lambda: pick(_OPENINGS, rng) + pick(_MIDDLES, rng) + pick(_ENDINGS, rng))
        yield task.with_mentions(slot, word)


def mask(task: Task, world: World, rng: Generator, severity: float) -> Iterator[Task]:
    return _overwritten(task, rng, severity, lambda: MASK)


def scramble(task: Task, world: World, rng: Generator, severity: float) -> Iterator[Task]:
    """Jumble letters from the whole text. A reader would undo an anagram, or a change of word order."""
    known = _known_words(task, world)
    letters = [letter for letter in task.text.lower() if letter.isalpha()] or list(string.ascii_lowercase)
    anagrams = _anagrams(frozenset(world.vocabulary())), _anagrams(frozenset(words(task.text)))

    def jumble() -> str:
        while True:
            word = "".join(pick(letters, rng) for _ in range(rng.integers(6, 10)))
            if not any("".join(sorted(word)) in jumbles for jumbles in anagrams):
                return word

    return _overwritten(task, rng, severity, lambda: _unlike(known, jumble))


@lru_cache(maxsize=8)
def _anagrams(known: frozenset[str]) -> frozenset[str]:
    return frozenset("".join(sorted(word)) for word in known)


def blank(task: Task, world: World, rng: Generator, severity: float) -> Iterator[Task]:
    yield task.with_text("")


def _overwritten(task: Task, rng: Generator, severity: float, filler: Callable[[], str]) -> Iterator[Task]:
    """Overwrite every mention of one slot, then other words until `severity` of them all are gone."""
    found, task = list(WORD.finditer(task.text)), _with_spans(task)
    for slot in _mentioned_slots(task, rng):
        spans = [span for span in task.spans if span.slot == slot]
        others: list[re.Match[str]] = [
            word for word in found if not any(word.start() < s.end and s.start < word.end() for s in spans)
        ]
        more = max(0, math.ceil(severity * len(found)) - (len(found) - len(others)))
        # Half a mention can still tell its value, so words of longer mentions go last.
        others = sorted(shuffled(others, rng), key=lambda word: _is_part_of_mention(word, task))
        places = [(s.start, s.end) for s in spans] + [word.span() for word in others[:more]]
        yield task.edited([Edit(start, end, filler()) for start, end in places])


def _with_spans(task: Task) -> Task:
    """Return the task with spans to overwrite.

    Where a task has no slots, all its content words count as one, but for a first word that has others.
    """
    if task.goal.slots:
        return task
    content = [word for word in WORD.finditer(task.text) if word[0].lower() not in FUNCTION_WORDS]
    return Task(task.goal, task.text, tuple(Span("", *word.span()) for word in content[1:] or content))


def _is_part_of_mention(word: re.Match[str], task: Task) -> bool:
    return any(s.start <= word.start() < s.end and len(word[0]) < s.end - s.start for s in task.spans)


def _mentioned_slots(task: Task, rng: Generator) -> Iterator[str]:
    return in_random_order(list(dict.fromkeys(span.slot for span in task.spans)), rng)


def _known_words(task: Task, world: World) -> set[str]:
    return {*world.vocabulary(), *words(task.text)}


def _unlike(known: Collection[str], draw: Callable[[], str]) -> str:
    while neighbours(word := draw(), known):
        pass
    return word
