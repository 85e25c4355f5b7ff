"""This module replaces a prompt's task with a similar training task, as Task-Perturbed NLL does."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable

from numpy.random import Generator
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from taskperturb_envs.core.seeding import pick
from taskperturb_envs.policies.models.prompting.conversation import Conversation
from taskperturb_envs.results.examples import Message

NEAREST = 10
_LOOKED_AT_FIRST = 50


class NearestTasks:
    """This finds the ten tasks of a world that are nearest to a task, by edit distance in characters.

    `tasks` are the world and the text of each task that is trained on. No other text is ever returned, so
    what is held out of training stays out. Texts that differ only in capitals, spaces or punctuation are
    the same text. Ties go by the alphabet.
    """

    def __init__(self, tasks: Iterable[tuple[str, str]]) -> None:
        worlds: dict[str, dict[str, str]] = {}
        for world, text in sorted(set(tasks)):
            worlds.setdefault(world, {}).setdefault(_words(text), text)
        self._texts = {world: list(texts.values()) for world, texts in worlds.items()}
        self._found: dict[tuple[str, str], list[str]] = {}

    def of(self, world: str, task: str) -> list[str]:
        """Return the nearest tasks, the very nearest first. A small world has fewer than ten."""
        if (world, task) not in self._found:
            texts = self._texts.get(world, [])
            # Neighbours in the alphabet bound the distance, so that most texts are dismissed early.
            first = max(0, bisect_left(texts, task) - _LOOKED_AT_FIRST)
            close = _nearest(task, texts[first : first + 2 * _LOOKED_AT_FIRST], None)
            bound = Levenshtein.distance(task, close[-1]) if len(close) == NEAREST else None
            self._found[world, task] = _nearest(task, texts, bound)
        return self._found[world, task]

    def draw(self, world: str, task: str, rng: Generator) -> str | None:
        """Return one of the nearest tasks, or None if the world has no other."""
        return pick(nearest, rng) if (nearest := self.of(world, task)) else None


def with_task(prompt: Conversation, task: str, replacement: str) -> Conversation:
    """Return a prompt with another task in each place where it states its own. Earlier replies stay."""
    stated = re.compile(rf"(?<![^\W_]){re.escape(task)}(?![^\W_])")

    def replaced(text: str) -> str:
        return stated.sub(lambda _: replacement, text) if task.strip() else text

    if isinstance(prompt, str):
        return replaced(prompt)
    return [
        said if said["role"] == "assistant" else Message(role=said["role"], content=replaced(said["content"]))
        for said in prompt
    ]


def _nearest(task: str, texts: list[str], bound: int | None) -> list[str]:
    found = process.extract(task, texts, scorer=Levenshtein.distance, limit=NEAREST + 1, score_cutoff=bound)
    same = _words(task)
    return [text for text, *_ in found if _words(text) != same][:NEAREST]


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
