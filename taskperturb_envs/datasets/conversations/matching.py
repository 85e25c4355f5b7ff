"""This module finds each conversation's task, by its id or by replaying it in each task that it states."""

from __future__ import annotations

import logging
import re
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate, takewhile

from taskperturb_envs.core.errors import NoValidPerturbation, UsageError
from taskperturb_envs.core.task import Task
from taskperturb_envs.core.world import World, searchable
from taskperturb_envs.datasets.conversations.harnesses import Harness
from taskperturb_envs.datasets.conversations.joining import Conversation
from taskperturb_envs.datasets.conversations.replaying import LEAST_LIKENESS, Replay, replay

_LOG = logging.getLogger("taskperturb_envs")
_OPENING_MESSAGES = 5
_LEAST_SLOW = 100
_VARIES = re.compile(r"\b(?:located|found|around|near|in the)\b[^.,]*| \([^)]*\)?|\w+ box|[.,]")
"""Rooms, boxes and what stands in brackets differ between variations, and need not be slots."""


class Matcher:
    """A matcher looks for the task of each conversation.

    `best` has the nearest replay of each conversation so far, by its number. `texts` has each task's words
    once they are known, which spares a later search from loading it.
    """

    def __init__(
        self, harness: Harness, conversations: Sequence[Conversation], texts: dict[str, str]
    ) -> None:
        self._harness, self._conversations, self._texts = harness, conversations, texts
        self.best: dict[int, Replay] = {}
        self._named: set[int] = set()

    def is_matched(self, found: Replay) -> bool:
        told = self._harness.told_by_text or found.conversation.number in self._named
        is_near = self._harness.varies and found.won and found.likeness >= LEAST_LIKENESS
        return bool(found.replies) and (found.exact or told or is_near)

    def by_id(self, world: World, task_named: Callable[[str], str]) -> None:
        """Match conversations by their ids.

        An id counts only if the conversation states that task, since some files number their rows.
        """
        known = searchable(world.task_ids)
        for conversation in self._conversations:
            names = (candidate for name in conversation.names for candidate in self._harness.names(name))
            for task_id in filter(known.__contains__, dict.fromkeys(map(task_named, names))):
                for place in self._stating(conversation):
                    self._try(world, task_id, conversation, place, strict=False)
                    if (found := self.best.get(conversation.number)) and found.won and found.is_last:
                        break
                if (found := self.best.get(conversation.number)) and found.won:
                    break
        self._named = set(self.best)

    def by_replay(self, world: World, task_ids: Iterable[str], roughly: bool = False) -> None:
        """Match conversations by playing them in each task that they state.

        Of two tasks that fit a conversation equally, the earlier is taken. `roughly`, any will do.
        """
        waiting = {each.number: each for each in self._conversations if not self._is_settled(each)}
        openings = _Openings(self._harness, [(c, p) for c in waiting.values() for p in self._stating(c)])
        if waiting and self._harness.slow:
            task_ids = _of_stated_types(world, task_ids, openings, self._texts)
        for task_id in task_ids:
            if not waiting:
                return
            with suppress(NoValidPerturbation):
                text = self._texts.get(task_id) or world.load(task_id, 0).text
                if self._harness.slow:
                    self._texts[task_id] = text
                for conversation, place in openings.holding(text):
                    if conversation.number in waiting:
                        self._try(world, task_id, conversation, place, not self._harness.told_by_text)
                        best = self.best.get(conversation.number)
                        if self._is_settled(conversation) or (roughly and best and best.is_last):
                            del waiting[conversation.number]

    def _is_settled(self, conversation: Conversation) -> bool:
        found = self.best.get(conversation.number)
        return conversation.number in self._named or bool(
            found and found.won and found.exact and found.is_last
        )

    def _stating(self, conversation: Conversation) -> list[int]:
        """Return the places of the messages that may state the task. It comes late after a worked example."""
        messages = conversation.messages
        if conversation.stepwise:
            messages = list(takewhile(lambda message: message["role"] != "assistant", messages))
        return [
            place
            for place, message in enumerate(messages)
            if message["role"] != "assistant"
            and (place < _OPENING_MESSAGES or re.search(self._harness.statement, message["content"]))
        ]

    def _try(self, world: World, task_id: str, conversation: Conversation, place: int, strict: bool) -> None:
        try:
            found = replay(world, self._harness, task_id, conversation, place, strict)
        except (NoValidPerturbation, UsageError):
            return
        best = self.best.get(conversation.number)
        if found and (best is None or found.merit > best.merit):
            self.best[conversation.number] = found


class _Openings:
    """This holds the messages that may state a task, as one text to search."""

    def __init__(self, harness: Harness, places: Iterable[tuple[Conversation, int]]) -> None:
        self._plain = harness.plain
        owners: dict[str, list[tuple[Conversation, int]]] = {}
        for conversation, place in places:
            text = harness.plain(conversation.messages[place]["content"])
            owners.setdefault(text, []).append((conversation, place))
        self._text, self._owners = "\n".join(owners), list(owners.values())
        self._ends = list(accumulate(len(text) + 1 for text in owners))
        self.holding = cache(self._holding)

    def _holding(self, text: str) -> list[tuple[Conversation, int]]:
        sought, start = self._plain(text).removesuffix("."), 0
        found: list[tuple[Conversation, int]] = []
        while sought and (start := self._text.find(sought, start)) >= 0:
            index = bisect_right(self._ends, start)
            found += self._owners[index]
            start = self._ends[index]
        return sorted(found, key=lambda owner: (owner[0].number, owner[1]))


def fixed_words(task: Task) -> list[str]:
    """Return the phrases of a ScienceWorld task that every variation of its type has."""
    clauses = (clause.strip() for part in task.template for clause in _VARIES.split(part))
    return sorted((clause for clause in clauses if clause.count(" ") > 1), key=len)[-2:]


def _of_stated_types(
    world: World, task_ids: Iterable[str], openings: _Openings, known: Container[str]
) -> Iterator[str]:
    by_type: dict[str, list[str]] = {}
    for task_id in task_ids:
        by_type.setdefault(world.labels(task_id).task_type, []).append(task_id)
    for task_type, of_type in by_type.items():
        with suppress(NoValidPerturbation, UsageError):
            if all(map(openings.holding, fixed_words(world.load(of_type[0], 0)))):
                if len(of_type) >= _LEAST_SLOW and of_type[0] not in known:
                    _LOG.warning(
                        "Loading up to %d tasks of %s, for want of their ids.", len(of_type), task_type
                    )
                yield from of_type
