"""This module has candidates for the `reword` kinds that need only the text."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice

from numpy.random import Generator

from taskperturb_envs.core.seeding import in_random_order
from taskperturb_envs.core.task import Edit, Task
from taskperturb_envs.core.words import LONG_WORD, WORD, corrected, words
from taskperturb_envs.core.world import World

_SHORTEST_MISTYPED = 3
_KEY_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_NEXT_KEYS = {
    key: row[max(0, i - 1) : i] + row[i + 1 : i + 2] for row in _KEY_ROWS for i, key in enumerate(row)
}


def typo(task: Task, world: World, rng: Generator, severity: float) -> Iterator[Task]:
    """Make one slip in each of `severity` of the words, and in at least one. Numbers are left alone."""
    known = {*world.vocabulary(), *words(task.text)}
    found = list(WORD.finditer(task.text))
    slips = (
        Edit(*word.span(), slip)
        for word in in_random_order(found, rng)
        if (slip := _readable_slip(word[0], known, rng))
    )
    if edits := list(islice(slips, max(1, math.ceil(severity * len(found))))):
        yield task.edited(edits)


def _readable_slip(word: str, known: Collection[str], rng: Generator) -> str | None:
    if len(word) < _SHORTEST_MISTYPED or not word.isalpha():
        return None
    slips = []
    # A doubled last letter reads as an ending: "examinee" is as near to "examined" as to "examine".
    for i in range(1, len(word) - 1):
        before, letter, after = word[:i], word[i], word[i + 1 :]
        slips.append(before + letter + letter + after)
        if len(word) > _SHORTEST_MISTYPED:
            slips.append(before + after[0] + letter + after[1:])
        if len(word) >= LONG_WORD:
            slips += [before + key + after for key in ("", *_NEXT_KEYS.get(letter, ""))]
    for slip in in_random_order(slips, rng):
        if slip != word and corrected(slip.lower(), known) == word.lower():
            return slip
    return None


def _substituted(pattern: str, change: Callable[[str], str]) -> Callable[[Task], Task]:
    def style(task: Task) -> Task:
        return task.edited(Edit(*found.span(), change(found[0])) for found in re.finditer(pattern, task.text))

    return style


def _wrapped(before: str, after: str = "") -> Callable[[Task], Task]:
    def style(task: Task) -> Task:
        return task.edited([Edit(0, 0, before), Edit(len(task.text), len(task.text), after)])

    return style


def _unchanged(task: Task) -> Task:
    return task


_CASES = (_unchanged, _substituted(r"[a-z]+", str.upper), _substituted(r"(?<!\S)[a-z]", str.upper))
_SPACINGS = (
    _unchanged,
    _substituted(r"[.!]+$", lambda stop: ""),
    _substituted(r" ", lambda space: "  "),
    _substituted(r" (?=(?:and|in|on|with|under|then) )|(?<=[.,]) ", lambda space: "\n"),
)
_FRAMES = (
    _unchanged,
    _wrapped('"', '"'),
    _wrapped("**", "**"),
    _wrapped("`", "`"),
    _wrapped("- "),
    _wrapped("> "),
    _wrapped("## "),
    _wrapped("Task: "),
    _wrapped("<task>", "</task>"),
)
_FORMATS = [(spacing, case, frame) for spacing in _SPACINGS for case in _CASES for frame in _FRAMES]


def reformat(task: Task, world: World, rng: Generator, severity: float) -> Iterator[Task]:
    """Change spacing, case and mark-up, and no word."""
    for spacing, case, frame in in_random_order(_FORMATS, rng):
        yield frame(case(spacing(task)))
