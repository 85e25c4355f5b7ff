"""Track what changes in an ALFWorld room during play, and check whether it meets a goal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from taskperturb_envs.core.task import Goal
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.engine.room import Receptacle, Room


@dataclass(slots=True, eq=False)
class State:
    """A state never changes. One that follows from it shares the parts that stay."""

    place: str
    held: str | None
    opened: frozenset[str]
    marks: Mapping[str, frozenset[str]]
    contents: Mapping[str, tuple[str, ...]]
    lying: Mapping[tuple[str, str], bool]
    """What has changed in the room's `lying`."""
    removed: frozenset[tuple[str, str]]
    """(object, receptacle) for each object that was taken out and not put back."""

    @classmethod
    def of(cls, room: Room) -> State:
        return cls(room.start, None, room.opened, room.marks, room.contents, {}, frozenset())

    def at(self, place: str) -> State:
        return State(place, self.held, self.opened, self.marks, self.contents, self.lying, self.removed)

    def with_opened(self, opened: frozenset[str]) -> State:
        return State(self.place, self.held, opened, self.marks, self.contents, self.lying, self.removed)

    def with_mark(self, mark: str, thing: str, undone: str | None = None) -> State:
        marks = {**self.marks, mark: self.marks[mark] | {thing}}
        if undone:
            marks[undone] -= {thing}
        return State(self.place, self.held, self.opened, marks, self.contents, self.lying, self.removed)

    def with_moved(self, thing: str, receptacle: str, inside: tuple[str, ...]) -> State:
        """Move the object into the receptacle if it is now `inside`, and otherwise into the hand."""
        put, pair = thing in inside, {(thing, receptacle)}
        contents, lying = {**self.contents, receptacle: inside}, {**self.lying, (thing, self.place): put}
        removed = self.removed - pair if put else self.removed | pair
        return State(self.place, None if put else thing, self.opened, self.marks, contents, lying, removed)


class Check(NamedTuple):
    """A check states a goal in terms of one room's objects and receptacles."""

    things: frozenset[str]
    targets: tuple[str, ...] = ()
    needed: int = 1
    mark: str | None = None
    lamps: frozenset[str] | None = None
    places: Mapping[str, Sequence[Receptacle]] = {}

    @classmethod
    def of(cls, goal: Goal, room: Room) -> Check:
        things = frozenset(room.things_of(goal["object"]))
        if goal.form == goals.LOOK:
            lamps = room.marks["toggleable"].intersection(room.things_of(goal["lamp"]))
            return cls(things, lamps=lamps, places=room.places)
        targets = tuple([receptacle.name for receptacle in room.receptacles_of(goal["target"])])
        if action := goals.action_of(goal):
            return cls(things & room.marks[goals.TRAITS[action]], targets, mark=goals.STATES[action])
        return cls(things, targets, needed=2 if goal.form == goals.TWO else 1)

    def met_with(self, extras: frozenset[str], state: State) -> bool:
        """Tell whether the goal is met along with a game's `extras`."""
        if goals.CLOSED in extras and state.opened:
            return False
        sliced = self.things & state.marks["sliceable"] & state.marks["issliced"]
        return (self._replace(things=sliced) if goals.SLICED in extras else self).met(state)

    def met(self, state: State) -> bool:
        contents = state.contents
        if self.lamps is not None:
            if state.held not in self.things:
                return False
            lit = self.lamps & state.marks["istoggled"]
            return any(not lit.isdisjoint(contents[r.name]) for r in self.places.get(state.place, ()))
        things = self.things & state.marks[self.mark] if self.mark else self.things
        for target in self.targets if things else ():
            if not things.isdisjoint(contents[target]) and len(things & {*contents[target]}) >= self.needed:
                return True
        return False
