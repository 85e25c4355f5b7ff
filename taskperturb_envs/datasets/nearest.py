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


def _nearest(task: str, texts: list[str], bound: int | None) -> list[str]:
    found = process.extract(task, texts, scorer=Levenshtein.distance, limit=NEAREST + 1, score_cutoff=bound)
    same = _words(task)
    return [text for text, *_ in found if _words(text) != same][:NEAREST]


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
