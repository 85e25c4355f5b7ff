"""What an agent can know of a room from its observations alone."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.worlds.alfworld.dialects import TASK_PREFIX

_NAME = r"[a-z]+ \d+"
_NAMES = re.compile(_NAME)
_SIGHT = re.compile(rf"(?:On the ({_NAME}),|The ({_NAME}) is open\. In it,) you see (.*)")
_TAKEN = re.compile(rf"You pick up the ({_NAME}) from the ({_NAME})")
_PUT = re.compile(rf"You (?:put|move) the ({_NAME}) (?:in/on|to) the ({_NAME})")
_TREATED = re.compile(rf"You (clean|heat|cool) the ({_NAME})")
_OPPOSITE = {"heat": "cool", "cool": "heat", "clean": ""}


def type_of(name: str) -> str:
    return name.partition(" ")[0]


@dataclass
class Memory:
    receptacles: list[str]
    seen: dict[str, list[str]] = field(default_factory=dict)
    held: str | None = None
    treated: set[tuple[str, str]] = field(default_factory=set)
    tried: set[str] = field(default_factory=set)
    """The receptacles that were looked into while holding `held`."""

    @classmethod
    def of(cls, observation: Observation, history: Sequence[tuple[Observation, str]]) -> Memory:
        texts = [earlier["text"] for earlier, _ in history] + [observation["text"]]
        first = history[0][0] if history else observation
        listed = _NAMES.findall(texts[0].partition(TASK_PREFIX)[0])
        listed += [
            action.removeprefix("go to ") for action in first["actions"] if action.startswith("go to ")
        ]
        memory = cls(sorted(set(listed), key=lambda name: (type_of(name), len(name), name)))
        for text in texts[1:]:
            memory._learn(text)
        return memory

    def receptacles_of(self, type_: str) -> list[str]:
        return [name for name in self.receptacles if type_of(name) == type_]

    def sightings(self, type_: str) -> Iterator[tuple[str, str]]:
        """(object, receptacle) for each object of the type whose place is known."""
        return ((thing, r) for r, things in self.seen.items() for thing in things if type_of(thing) == type_)

    def _learn(self, text: str) -> None:
        if found := _SIGHT.search(text):
            self.seen[found[1] or found[2]] = _NAMES.findall(found[3])
            self.tried.add(found[1] or found[2])
        elif found := _TAKEN.match(text):
            self.held, self.tried = found[1], set()
            if found[2] in self.seen:
                self.seen[found[2]] = [thing for thing in self.seen[found[2]] if thing != self.held]
        elif found := _PUT.match(text):
            self.held = None
            self.seen.setdefault(found[2], []).append(found[1])
        elif found := _TREATED.match(text):
            self.treated.add((found[1], found[2]))
            self.treated.discard((_OPPOSITE[found[1]], found[2]))
