"""This module replaces a prompt's task with a similar training task, as Task-Perturbed NLL does."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable

from numpy.random import Generator
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.seeding import pick
from taskperturb_envs.policies.models.local.truncation import stored_prompt
from taskperturb_envs.policies.models.prompting.conversation import Conversation, is_text
from taskperturb_envs.policies.models.prompting.prompts import Prompt
from taskperturb_envs.results.episodes import UncheckedRow
from taskperturb_envs.results.examples import Message, Section

NEAREST = 10
_LOOKED_AT_FIRST, _AT_ONCE = 50, 256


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
            self._find(world, [task])
        return self._found[world, task]

    def draw(self, world: str, task: str, rng: Generator) -> str | None:
        """Return one of the nearest tasks, or None if the world has no other."""
        return pick(nearest, rng) if (nearest := self.of(world, task)) else None

    def find_all(self) -> None:
        """Find every task's nearest now, on all cores, which is quicker than one at a time."""
        for world, texts in self._texts.items():
            for first in range(0, len(texts), _AT_ONCE):
                self._find(world, texts[first : first + _AT_ONCE])

    def _find(self, world: str, tasks: list[str]) -> None:
        texts = self._texts.get(world, [])
        bound = max(_bound(task, texts) for task in tasks) if len(texts) > _LOOKED_AT_FIRST else None
        cores = -1 if len(tasks) > 1 else 1
        distances = process.cdist(
            tasks, texts, scorer=Levenshtein.distance, score_cutoff=bound, workers=cores
        )
        for task, row in zip(tasks, distances, strict=True):
            same, nearest = _words(task), (texts[n] for n in row.argsort(kind="stable")[: NEAREST + 1])
            self._found[world, task] = [text for text in nearest if _words(text) != same][:NEAREST]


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


def stated_task(row: UncheckedRow) -> str:
    """Return an example's task as its prompt words it. Its sections mark that, or else `task` holds it."""
    prompt = stored_prompt(row)
    if places := _task_places(prompt):
        return prompt.text[slice(*places[0])]
    if not is_text(task := row.get("task")) or with_task(row["prompt"], str(task), "") == row["prompt"]:
        raise DataError("neither the column task nor sections say which words of prompt are the task")
    return str(task)


def replaced_row(row: UncheckedRow, replacement: str) -> UncheckedRow:
    """Return an example whose perturbed prompt is its own prompt, with another task."""
    prompt = stored_prompt(row)
    if not (places := _task_places(prompt)):
        other = with_task(row["prompt"], stated_task(row), replacement)
        return {**row, "perturbed_prompt": other, "perturbed_sections": None}

    def moved(place: int) -> int:
        return place + sum(len(replacement) - (end - start) for start, end in places if end <= place)

    text = prompt.text
    for start, end in reversed(places):
        text = text[:start] + replacement + text[end:]
    sections = [
        Section(part=s["part"], start=moved(s["start"]), end=moved(s["end"])) for s in prompt.sections
    ]
    other = Prompt(text, sections, tuple(map(moved, prompt.breaks)), prompt.roles).conversation
    return {**row, "perturbed_prompt": other, "perturbed_sections": sections}


def _task_places(prompt: Prompt) -> list[tuple[int, int]]:
    replies = [span for role, span in zip(prompt.roles, prompt.spans, strict=False) if role == "assistant"]
    places = [
        (s["start"], s["end"]) for s in prompt.sections if s["part"] == "task" and s["start"] < s["end"]
    ]
    return [place for place in places if not any(start <= place[0] < end for start, end in replies)]


def _bound(task: str, texts: list[str]) -> int:
    """Return a distance that the nearest are within, from neighbours in the alphabet. It spares much work."""
    first = max(0, bisect_left(texts, task) - _LOOKED_AT_FIRST)
    near = texts[first : first + 2 * _LOOKED_AT_FIRST]
    return sorted(Levenshtein.distance(task, text) for text in near)[NEAREST]


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
