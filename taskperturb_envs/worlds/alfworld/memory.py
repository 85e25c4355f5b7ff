"""Track what an agent can know of a room from its observations alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import MappingProxyType

from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.worlds.alfworld.engine.dialects import TASK_PREFIX

_NAME = r"[a-z]+ \d+"
NAMES = re.compile(_NAME)
_SIGHT = re.compile(rf"(?:On the ({_NAME}),|The ({_NAME}) is open\. In it,) you see (.*)")
_TAKEN = re.compile(rf"You pick up the ({_NAME}) from the ({_NAME})")
_PUT = re.compile(rf"You (?:put|move) the ({_NAME}) (?:in/on|to) the ({_NAME})")
_TREATED = re.compile(rf"You (clean|heat|cool) the ({_NAME})")
_OPPOSITE = {"heat": "cool", "cool": "heat", "clean": ""}


_Sightings = MappingProxyType[str, tuple[str, ...]]


@lru_cache(maxsize=4096)
def type_of(name: str) -> str:
    return name.partition(" ")[0]


@dataclass(frozen=True, slots=True, eq=False)
class RoomMemory:
    """This is what an agent has seen of a room. Each step asks for it anew, so the latest are kept."""

    receptacles: tuple[str, ...]
    seen: _Sightings
    held: str | None
    treated: frozenset[tuple[str, str]]
    tried: tuple[str, ...]
    """The receptacles that were looked into while holding `held`."""

    @staticmethod
    def of(observation: Observation, history: Sequence[tuple[Observation, str]]) -> RoomMemory:
        first = history[0][0] if history else observation
        memory = _at_first(first["text"].partition(TASK_PREFIX)[0], tuple(first["actions"]))
        for earlier, _ in history[1:]:
            memory = after(memory, earlier["text"])
        return after(memory, observation["text"]) if history else memory

    def receptacles_of(self, type_: str) -> Sequence[str]:
        return _of_type(self.receptacles, type_)

    def sightings(self, type_: str) -> list[tuple[str, str]]:
        """List (object, receptacle) for each object of the type whose place is known."""
        return [(thing, r) for r, things in self.seen.items() for thing in _of_type(things, type_)]


@lru_cache(maxsize=64)
def _at_first(sight: str, actions: tuple[str, ...]) -> RoomMemory:
    listed = {*NAMES.findall(sight), *[a.removeprefix("go to ") for a in actions if a.startswith("go to ")]}
    return RoomMemory(tuple(sorted(listed, key=_rank)), MappingProxyType({}), None, frozenset(), ())


@lru_cache(maxsize=1024)
def _rank(name: str) -> tuple[str, int, str]:
    return type_of(name), len(name), name


@lru_cache(maxsize=128)
def after(memory: RoomMemory, text: str) -> RoomMemory:
    """Return the memory with one more observation."""
    seen, held, treated, tried = memory.seen, memory.held, memory.treated, memory.tried
    event, name, others = _event(text)
    if not event:
        return memory
    if event == "see":
        seen, tried = _with(seen, name, others), (*tried, name)
    elif event == "take":
        held, tried = name, ()
        if others[0] in seen:
            seen = _with(seen, others[0], tuple(filter(name.__ne__, seen[others[0]])))
    elif event == "put":
        seen, held = _with(seen, others[0], (*seen.get(others[0], ()), name)), None
    else:
        treated = (treated | {(event, name)}) - {(_OPPOSITE[event], name)}
    return RoomMemory(memory.receptacles, seen, held, treated, tried)


def _with(seen: _Sightings, receptacle: str, things: tuple[str, ...]) -> _Sightings:
    return MappingProxyType(seen | {receptacle: things})


@lru_cache(maxsize=128)
def _of_type(names: tuple[str, ...], type_: str) -> Sequence[str]:
    return tuple(name for name in names if name.startswith(f"{type_} "))


@lru_cache(maxsize=128)
def _event(text: str) -> tuple[str, str, tuple[str, ...]]:
    """Return what happened, to which receptacle or object, and the things seen or the receptacle used."""
    if found := _SIGHT.search(text):
        return "see", found[1] or found[2], tuple(NAMES.findall(found[3]))
    if found := _TAKEN.match(text):
        return "take", found[1], (found[2],)
    if found := _PUT.match(text):
        return "put", found[1], (found[2],)
    if found := _TREATED.match(text):
        return found[1], found[2], ()
    return "", "", ()
