"""This module joins the rows of a file that has one row for each step into whole episodes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from taskperturb_envs.datasets.conversations.messages import Extras, add_shape
from taskperturb_envs.results.examples import Message

_STATEMENT = re.compile(r"(?:Your task is(?: to)?|Instruction:|Goal:)\W*(?:SEP\W+)?(\w[^.\n\[]*\w)")
_STEP_NUMBER = re.compile(r"\b(?:step|turn)s?\b[a-z ]{0,8}\W{0,3}(\d{1,9})\b|\b(\d{1,9}) (?:step|turn)", re.I)
_FIRST_SIGHT = re.compile(r"Looking quickly around you, you see an? |WebShop\W+(?:SEP\W+)?Instruction")


class Conversation(NamedTuple):
    """This is one episode of a user's file, and `number` counts those from 1.

    `names` may name its task, and `untrained` replies have a false `loss`. One with a `fault` cannot be
    used, and has no messages. In a `stepwise` one, each reply's prompt begins after the reply before it.
    `episode` and `step` are what a row of one step says of its place.
    """

    number: int
    line: int
    extras: Extras
    names: Sequence[str] = ()
    messages: Sequence[Message] = ()
    untrained: frozenset[int] = frozenset()
    fault: str | None = None
    stepwise: bool = False
    episode: str | None = None
    step: int | None = None


def joined(rows: Sequence[Conversation]) -> list[Conversation]:
    """Return the episodes in the order of their first rows. A whole conversation stays as it is."""
    episodes: list[Conversation] = []
    steps: dict[str | None, list[Conversation]] = {}
    for row in _grown(rows):
        if _replies(row) == 1 and row.messages[-1]["role"] == "assistant":
            steps.setdefault(row.episode, []).append(row)
        else:
            episodes.append(row)
    for group in steps.values():
        if len({row.step for row in group} - {None}) == len(group):
            group.sort(key=lambda row: row.step or 0)
        episodes += map(_episode, _in_order(group))
    return sorted(episodes, key=lambda episode: episode.line)


def _replies(row: Conversation) -> int:
    return sum(message["role"] == "assistant" for message in row.messages)


def _grown(rows: Sequence[Conversation]) -> list[Conversation]:
    """Return the rows, where one that is the row before it with one more turn takes that row's place."""
    kept: list[Conversation] = []
    for row in rows:
        last = kept[-1] if kept else row
        size = len(last.messages)
        if size and _replies(row) == _replies(last) + 1 and row.messages[:size] == last.messages:
            untrained = last.untrained | {place for place in row.untrained if place >= size}
            kept[-1] = row._replace(line=last.line, untrained=untrained)
        else:
            kept.append(row)
    return kept


class _Signs(NamedTuple):
    """These are what a prompt shows of its episode: its task, its step, and whether it may be the first."""

    statements: frozenset[str]
    numbers: list[int]
    is_first_sight: bool

    @classmethod
    def of(cls, row: Conversation) -> _Signs:
        text = "\n".join(message["content"] for message in row.messages[:-1])
        numbers = [int(one or other) for one, other in _STEP_NUMBER.findall(text)]
        numbers = numbers if row.step is None else [row.step]
        return cls(frozenset(_STATEMENT.findall(text)), numbers, bool(_FIRST_SIGHT.search(text)))

    def follows(self, last: _Signs) -> bool:
        if len(self.numbers) != len(last.numbers):
            return len(self.numbers) > len(last.numbers)
        if self.numbers == last.numbers:
            return last.is_first_sight or not self.is_first_sight
        # A prompt may count the steps that are left beside those that are done.
        changes = [now - before for now, before in zip(self.numbers, last.numbers, strict=True)]
        return 1 in changes or set(changes) <= {0, -1}


def _in_order(rows: Sequence[Conversation]) -> Iterator[list[Conversation]]:
    """Yield each episode's rows. Those of different tasks may alternate, as a batch's do."""
    by_task: dict[frozenset[str], list[tuple[_Signs, Conversation]]] = {}
    statements: frozenset[str] = frozenset()
    for row in rows:
        signs = _Signs.of(row)
        # Some prompts state the task only at the first step.
        statements = signs.statements or statements
        by_task.setdefault(statements, []).append((signs, row))
    for steps in by_task.values():
        # A shuffled file can be put in order where a task has one episode, whose prompts count its steps.
        numbered = _runs(sorted(steps, key=lambda step: (len(step[0].numbers), step[0].numbers)))
        is_one = len(numbered) == 1 and len({tuple(signs.numbers) for signs, _ in steps}) == len(steps)
        runs = _runs(steps)
        yield from numbered if is_one and runs[1:] else runs


def _runs(steps: Sequence[tuple[_Signs, Conversation]]) -> list[list[Conversation]]:
    runs: list[list[Conversation]] = []
    for place, (signs, row) in enumerate(steps):
        if not (place and signs.follows(steps[place - 1][0])):
            runs.append([])
        runs[-1].append(row)
    return runs


def _episode(rows: Sequence[Conversation]) -> Conversation:
    first, messages, untrained, extras = rows[0], list[Message](), set[int](), Extras()
    for row in rows:
        untrained.update(len(messages) + place for place in row.untrained)
        messages += row.messages
        add_shape(extras.shape, row.extras.shape)
        extras.call_ids += row.extras.call_ids
        extras.dropped |= row.extras.dropped
    return first._replace(extras=extras, messages=messages, untrained=frozenset(untrained), stepwise=True)
