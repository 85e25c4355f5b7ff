"""This module turns the messages of replayed conversations into templates, with a field for what varies."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.datasets.conversations.frames import commonest
from taskperturb_envs.episodes.task_change import quoted
from taskperturb_envs.policies.models.prompting.dialects import edited
from taskperturb_envs.policies.models.prompting.layout import bare
from taskperturb_envs.results.examples import RestatedSteps

TASK, OBSERVATION, ACTIONS, HISTORY = "\0task\0", "\0observation\0", "\0actions\0", "\0history\0"
ENTRIES = ((), ("observation", "action"), ("action", "result"), ("action",))
"""These are what a prompt may restate of each recent step."""
_DIGITS = re.compile(r"([0-9]{1,9})")
_LONGEST_GAP = 80

Counts = Mapping[str, int]
"""These are the numbers that a text may state, by the name of their field."""


class ActionList(NamedTuple):
    """This is how a message lists the offered actions, of which it lacks the `missing` ones."""

    separator: str = ", "
    bare: bool = False
    is_lower: bool = False
    missing: frozenset[str] = frozenset()


class Marked(NamedTuple):
    """This is a message with a mark for its task, its observation and its list of actions."""

    text: str
    observation: str
    listing: ActionList | None


def marked(text: str, seen: Observation, edits: Sequence[str], holds: bool = True) -> Marked:
    """Mark the task in a message, and if it `holds` the observation, that and the actions after it."""
    task = quoted(seen["task"])
    ours, text = task.sub(TASK, edited(seen["text"], edits)), task.sub(TASK, text)
    if holds and ours and ours in text:
        text = OBSERVATION.join(text.rsplit(ours, 1))
    elif holds and "\n" in ours and (start := text.rfind(ours.partition("\n")[0])) > text.find(TASK):
        # Another run of the world lists other things after the same first line.
        text = text[:start] + OBSERVATION
    before, field, after = text.rpartition(OBSERVATION)
    after, listing = _with_actions(after, seen["actions"], edits) if field else (after, None)
    return Marked(before + field + after, ours, listing)


def _with_actions(text: str, offered: Sequence[str], edits: Sequence[str]) -> tuple[str, ActionList | None]:
    for is_bare in (False, True) if len(text) >= len(offered) > 0 else ():
        items = {(bare if is_bare else str)(edited(action, edits)).lower(): action for action in offered}
        pattern = "|".join(map(re.escape, sorted(items, key=len, reverse=True)))
        found = list(re.finditer(rf"(?<!\w)(?:{pattern})(?!\w)", text, re.IGNORECASE))
        if len(found) > max(1, len(items) // 2):
            gaps = [text[one.end() : other.start()] for one, other in pairwise(found)]
            separator = commonest(gaps) or ""
            # The rules around the list may use a word such as "look" too.
            found = found[gaps.index(separator) : len(found) - gaps[::-1].index(separator)]
            start, end = found[0].start(), found[-1].end()
            missing = frozenset(map(items.__getitem__, items.keys() - {item[0].lower() for item in found}))
            listing = ActionList(separator, is_bare, text[start:end].islower(), missing)
            return text[:start] + ACTIONS + text[end:], listing
    return text, None


class LaterMessage(NamedTuple):
    """This is a message after the first reply, with each earlier step's observation and written action.

    The first of the `observations` ends with `after_first`, which is any task that the harness put there.
    """

    message: Marked
    observations: Sequence[str]
    actions: Sequence[Sequence[str]]
    after_first: str


def later_template(steps: Sequence[LaterMessage], entry: Sequence[str]) -> tuple[str, RestatedSteps | None]:
    """Return the template of the messages, if they restate the `entry`'s parts of each recent step."""
    texts, entries, gaps, shown = [], [], [], []
    for step in steps:
        text, number, spans = step.message.text, len(step.actions), _restated(step, entry)
        first = number - len(spans)
        for place, found in enumerate(spans):
            middle = text[found[0][1] : found[-1][0]]
            entries.append((middle.join(f"\0{part}\0" for part in entry), {"number": first + place}))
            if place:
                gaps.append((text[spans[place - 1][-1][1] : found[0][0]], {"number": first + place}))
        if spans:
            text = text[: spans[0][0][0]] + HISTORY + text[spans[-1][-1][1] :]
            shown.append((len(spans), number))
        if HISTORY in text if entry else OBSERVATION in text:
            texts.append((text, {"step": number, **({"shown": len(spans), "first": first} if entry else {})}))
    if not entries:
        return _numbered(texts) or "{observation}", None
    window = commonest(count for count, number in shown if count < number)
    return _numbered(texts), RestatedSteps(
        entry=_numbered(entries),
        between=_numbered(gaps),
        after_first=as_template(commonest(step.after_first for step in steps) or ""),
        steps=window,
    )


def _restated(step: LaterMessage, entry: Sequence[str]) -> list[list[tuple[int, int]]]:
    """Return where the message has each part of each recent step, oldest first."""
    text, found = step.message.text, list[list[tuple[int, int]]]()
    end = len(text)
    for number in reversed(range(len(step.actions)) if entry else ()):
        # The latest result is the current observation, which may stand there alone.
        results = step.observations[number + 1 : number + 2] or [step.message.observation, OBSERVATION]
        parts = {
            "observation": [step.observations[number]],
            "action": step.actions[number],
            "result": results,
        }
        spans: list[tuple[int, int]] = []
        for part in reversed(entry):
            start, value = next(
                ((at, v) for v in parts[part] if (at := text.rfind(v, 0, end)) >= 0), (-1, "")
            )
            if not value or ((found or spans) and end - start - len(value) > _LONGEST_GAP):
                return found
            spans.insert(0, (end := start, start + len(value)))
        found.insert(0, spans)
    return found


def _numbered(texts: Sequence[tuple[str, Counts]]) -> str:
    """Return the commonest of the texts as a template, with a field for each number that follows a count."""
    split = [(_DIGITS.split(text), counts) for text, counts in texts]
    words = commonest(tuple(pieces[::2]) for pieces, _ in split)
    alike = [(pieces, counts) for pieces, counts in split if tuple(pieces[::2]) == words]
    template = ""
    for place, piece in enumerate(alike[0][0] if alike else ()):
        if place % 2:
            # Of two that fit equally, the first is taken, so a number that never changes stays as it is.
            votes = Counter(pieces[place] for pieces, _ in alike)
            for name, sign in (*((name, 1) for name in alike[0][1]), ("step", -1)):
                votes.update(
                    f"{{{'-' * (sign < 0)}{name}{int(pieces[place]) - sign * counts[name]:+}}}"
                    for pieces, counts in alike
                    if name in counts
                )
            template += votes.most_common(1)[0][0]
        else:
            template += as_template(piece)
    return template


def as_template(text: str) -> str:
    """Return a marked text for `str.format`."""
    escaped = text.replace("{", "{{").replace("}", "}}")
    return re.sub("\0(task|observation|actions|history|action|result)\0", r"{\1}", escaped)
