"""This module has the task value: a goal that a world can check, and the text that words it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from string import Formatter
from typing import NamedTuple


@dataclass(frozen=True)
class Goal:
    """This is what is to be done: a world's `form` of goal, with a value in each slot.

    `lead` names a slot on which all the others depend, as a product's options depend on the product.
    """

    form: str
    slots: tuple[tuple[str, str], ...]
    lead: str | None = None

    @classmethod
    def of(cls, form: str, /, **slots: str) -> Goal:
        """Make a goal from keywords, as in `Goal.of("put", object="mug", target="shelf")`."""
        return cls(form, tuple(slots.items()))

    def __str__(self) -> str:
        return f"{self.form}({', '.join(f'{slot}={value}' for slot, value in self.slots)})"

    def __getitem__(self, slot: str) -> str:
        for name, value in self.slots:
            if name == slot:
                return value
        raise KeyError(f"no slot {slot!r}; this goal has {', '.join(dict(self.slots))}")

    def with_slot(self, slot: str, value: str) -> Goal:
        """Return the goal with another value in one slot."""
        if self[slot] == value:
            return self
        slots = tuple((name, value if name == slot else old) for name, old in self.slots)
        return Goal(self.form, slots, self.lead)


class Span(NamedTuple):
    """This is one mention of a slot: `text[start:end]`."""

    slot: str
    start: int
    end: int


class Mention(NamedTuple):
    """These are words that name a slot, before they have a place in a text."""

    slot: str
    text: str


Part = str | Mention


class Edit(NamedTuple):
    """Put `text` in the place of `[start:end]`. An empty range inserts."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Task:
    """This is a goal, its text, and where the text mentions each slot.

    `spans` are in text order and do not overlap. A slot can have several, or none. `vouched` is set by
    `with_text`.
    """

    goal: Goal
    text: str
    spans: tuple[Span, ...] = ()
    vouched: bool = False

    @classmethod
    def render(cls, goal: Goal, template: str, words: Mapping[str, str] | None = None) -> Task:
        """Fill each `{slot}` with the slot's entry in `words`, or else with its value."""
        parts: list[Part] = []
        for literal, slot, _, _ in Formatter().parse(template):
            parts.append(literal)
            if slot is not None:
                parts.append(Mention(slot, words[slot] if words and slot in words else goal[slot]))
        return extended(cls(goal, ""), parts)

    @property
    def slots(self) -> dict[str, str]:
        """Return each slot's value."""
        return dict(self.goal.slots)

    @property
    def template(self) -> tuple[str, ...]:
        """Return the stretches of text around the mentions."""
        starts = [0, *(span.end for span in self.spans)]
        ends = [*(span.start for span in self.spans), len(self.text)]
        return tuple(self.text[start:end] for start, end in zip(starts, ends, strict=True))

    def mentions(self, slot: str) -> list[str]:
        """Return the words with which the text names a slot, each time that it does."""
        return [self.text[span.start : span.end] for span in self.spans if span.slot == slot]

    def with_slot(self, slot: str, value: str, word: str | None = None) -> Task:
        """Change a slot in the goal and in every mention, which becomes `word`, or else `value`."""
        goal = self.goal.with_slot(slot, value)
        return replace(self.with_mentions(slot, value if word is None else word), goal=goal)

    def with_mentions(self, slot: str, word: str) -> Task:
        """Put `word` in every mention of a slot. The goal stays."""
        return self.edited(Edit(span.start, span.end, word) for span in self.spans if span.slot == slot)

    def with_text(self, text: str, *, vouched: bool = False) -> Task:
        """Return the same goal under any text, with no spans.

        With `vouched`, you answer for what the text means: the word-level checks are skipped, the checks
        by play still apply, and results are marked unverified.
        """
        return Task(self.goal, text, vouched=vouched)

    def edited(self, edits: Iterable[Edit]) -> Task:
        """Apply edits that do not overlap. Spans follow their words, and the goal stays."""
        text, spans = self.text, self.spans
        for edit in sorted(edits, reverse=True):
            text = text[: edit.start] + edit.text + text[edit.end :]
            spans = tuple(_moved(span, edit) for span in spans)
        return Task(self.goal, text, spans, self.vouched)


def extended(task: Task, parts: Iterable[Part]) -> Task:
    """Return the task with more text, and a span for each mention in it."""
    text, spans = task.text, list(task.spans)
    for part in parts:
        if isinstance(part, Mention):
            spans.append(Span(part.slot, len(text), len(text) + len(part.text)))
        text += part if isinstance(part, str) else part.text
    return Task(task.goal, text, tuple(spans))


def _moved(span: Span, edit: Edit) -> Span:
    growth = len(edit.text) - (edit.end - edit.start)
    if edit.end <= span.start:
        return Span(span.slot, span.start + growth, span.end + growth)
    if edit.start >= span.end:
        return span
    return Span(span.slot, min(span.start, edit.start), max(span.end, edit.end) + growth)
