"""What an agent can know of a room from its observations alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.worlds.alfworld.dialects import TASK_PREFIX

_NAME = r"[a-z]+ \d+"
_NAMES = re.compile(_NAME)
_SIGHT = re.compile(rf"(?:On the ({_NAME}),|The ({_NAME}) is open\. In it,) you see (.*)")
_TAKEN = re.compile(rf"You pick up the ({_NAME}) from the ({_NAME})")
_PUT = re.compile(rf"You (?:put|move) the ({_NAME}) (?:in/on|to) the ({_NAME})")
_TREATED = re.compile(rf"You (clean|heat|cool) the ({_NAME})")
_OPPOSITE = {"heat": "cool", "cool": "heat", "clean": ""}


@lru_cache(maxsize=4096)
def type_of(name: str) -> str:
    return name.partition(" ")[0]


@dataclass
class Memory:
    receptacles: tuple[str, ...]
    seen: dict[str, tuple[str, ...]] = field(default_factory=dict)
    held: str | None = None
    treated: set[tuple[str, str]] = field(default_factory=set)
    tried: set[str] = field(default_factory=set)
    """The receptacles that were looked into while holding `held`."""

    @classmethod
    def of(cls, observation: Observation, history: Sequence[tuple[Observation, str]]) -> Memory:
        first = history[0][0] if history else observation
        memory = cls(_receptacles(first["text"].partition(TASK_PREFIX)[0], tuple(first["actions"])))
        for earlier, _ in history[1:]:
            memory.learn(earlier["text"])
        if history:
            memory.learn(observation["text"])
        return memory

    def receptacles_of(self, type_: str) -> Sequence[str]:
        return _of_type(self.receptacles, type_)

    def sightings(self, type_: str) -> list[tuple[str, str]]:
        """(object, receptacle) for each object of the type whose place is known."""
        return [(thing, r) for r, things in self.seen.items() for thing in _of_type(things, type_)]

    def learn(self, text: str) -> None:
        event, name, others = _event(text)
        if event == "see":
            self.seen[name] = others
            self.tried.add(name)
        elif event == "take":
            self.held, self.tried = name, set()
            if others[0] in self.seen:
                self.seen[others[0]] = tuple([thing for thing in self.seen[others[0]] if thing != name])
        elif event == "put":
            self.held = None
            self.seen[others[0]] = (*self.seen.get(others[0], ()), name)
        elif event:
            self.treated.add((event, name))
            self.treated.discard((_OPPOSITE[event], name))


# A memory is built anew at every step, from much the same texts, so their readings are kept.
@lru_cache(maxsize=256)
def _receptacles(sight: str, actions: tuple[str, ...]) -> tuple[str, ...]:
    listed = {*_NAMES.findall(sight), *(a.removeprefix("go to ") for a in actions if a.startswith("go to "))}
    return tuple(sorted(listed, key=lambda name: (type_of(name), len(name), name)))


@lru_cache(maxsize=1024)
def _of_type(names: tuple[str, ...], type_: str) -> Sequence[str]:
    return [name for name in names if name.startswith(f"{type_} ")]


@lru_cache(maxsize=4096)
def _event(text: str) -> tuple[str, str, tuple[str, ...]]:
    """What happened, to which receptacle or object, and the things seen or the receptacle used."""
    if found := _SIGHT.search(text):
        return "see", found[1] or found[2], tuple(_NAMES.findall(found[3]))
    if found := _TAKEN.match(text):
        return "take", found[1], (found[2],)
    if found := _PUT.match(text):
        return "put", found[1], (found[2],)
    if found := _TREATED.match(text):
        return found[1], found[2], ()
    return "", "", ()
