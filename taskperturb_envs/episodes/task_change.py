"""This module tells whether a text gives away a task that has been replaced."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache

from taskperturb_envs.core.task import Task
from taskperturb_envs.core.words import named_slots, words
from taskperturb_envs.core.world import World

PRICE = re.compile(r"(?<=price lower than )\d+\.00(?= dollars)", re.IGNORECASE)


class TaskChange:
    """It tells whether a text gives away the `old` task, where the `new` one is shown."""

    def __init__(self, world: World, old: Task, new: Task) -> None:
        self._world, self._old_task, self._new_task, self.new_text = world, old, new, new.text
        self._lost = {slot for slot, _ in set(old.goal.slots) - set(new.goal.slots)}
        self.new_lead = old.goal.lead in self._lost
        """Whether the slot on which all others depend has changed, as WebShop's product."""

    def quotes(self, text: str) -> bool:
        """Return whether a text holds the old task's words. The new task may itself hold them all."""
        old = self._old_task.text
        return old != self._new_task.text and bool(quoted(old).search(self._outside_task(text)))

    def tells(self, text: str) -> bool:
        """Return whether a text names something that only the old task asks for."""
        return self.quotes(text) or bool(self._names and self._named(self._outside_task(text), self._names))

    def restores(self, restated: str) -> bool | None:
        """Return whether a restatement of the new task gives the changed slot its old value.

        It is None if the new text takes no value away and sets none against another.
        """
        old, new = self._old_task, self._new_task
        old_names = self._world.names(old.goal)
        before, after, named = (self._named(text, old_names) for text in (old.text, new.text, restated))
        if gone := (before & self._lost if self._lost else before) - after:
            return ({old.goal.lead} & gone or gone) <= named
        for rival in self._world.rivals(old.goal) if new.goal == old.goal else ():
            for slot, _ in set(rival.slots) - set(old.goal.slots):
                names = {slot: self._world.names(rival)[slot]}
                if named_slots(" ".join(new.mentions(slot)), names):
                    # The old value still stands, so a restatement must also leave out its rival.
                    return slot in named and not named_slots(restated, names, self._vocabulary)
        return None

    def _named(self, text: str, names: Mapping[str, Sequence[str]]) -> set[str]:
        """Return the slots whose old value a text names, in the singular or the plural."""
        rest = self._wider_names.sub(" ", text)
        plain = " ".join(word.removesuffix("s") for word in words(rest))
        return {slot for form in (rest, plain) for slot in named_slots(form, names, self._vocabulary)}

    @cached_property
    def _vocabulary(self) -> Collection[str]:
        return self._world.vocabulary()

    @cached_property
    def _names(self) -> dict[str, Sequence[str]]:
        return {
            slot: names
            for slot, names in self._world.names(self._old_task.goal).items()
            if slot in self._lost
        }

    @cached_property
    def _wider_names(self) -> re.Pattern[str]:
        """Return a pattern for new names that contain an old one.

        The "red" of a new "dark red" is not the old task's.
        """
        wider = [
            name
            for slot, names in self._names.items()
            for name in self._world.names(self._new_task.goal).get(slot, ())
            if name not in names and named_slots(name, {slot: names}, self._vocabulary)
        ]
        return re.compile(any_of(wider), re.IGNORECASE)

    def _outside_task(self, text: str) -> str:
        # A corrupted task can be as short as a letter, and is then part of the old one.
        holds_names = self._names or quoted(self._old_task.text).search(self.new_text)
        return text.replace(self.new_text.removesuffix("."), " ") if holds_names else text


@lru_cache(maxsize=1024)
def quoted(text: str) -> re.Pattern[str]:
    """Return a pattern for a task's text in any dialect, with any spacing, capitals and price limit."""
    marked = PRICE.sub("PRICE", " ".join(text.removesuffix(".").split()))
    pattern = re.escape(marked).replace(r"\ ", r"\s+").replace("PRICE", r"\d+\.00")
    pattern = re.sub(r"green(?:\\s\+)?house", "green ?house", pattern).replace(r"\s+celsius", "(?: celsius)?")
    return re.compile(rf"(?<![^\W_]){pattern}(?![^\W_]|[-.]\d)\.?", re.IGNORECASE)


def any_of(phrases: Sequence[str]) -> str:
    """Return a pattern for any of the phrases. It finds neither "large" in "x-large" nor "8" in "8.5"."""
    longest_first = "|".join(map(re.escape, sorted(filter(None, phrases), key=len, reverse=True))) or "(?!)"
    return rf"(?<![\w-])(?<!\d[./])(?:{longest_first})(?![\w-]|[./]\d)"
