"""What changes in a room during play, and whether it meets a goal."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from taskperturb_envs.core.task import Goal
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.room import Room


class State:
    def __init__(self, room: Room) -> None:
        self.place = room.start
        self.held: str | None = None
        self.contents = dict(room.contents)
        self.lying = set(room.lying)
        self.opened = set(room.opened)
        self.marks = dict(room.marks)
        self.removed: set[tuple[str, str]] = set()
        """(object, receptacle) for each object that was taken out and not put back."""

    def take(self, thing: str, source: str) -> None:
        self.held = thing
        self.contents[source] = tuple([other for other in self.contents[source] if other != thing])
        self.lying.discard((thing, self.place))
        self.removed.add((thing, source))

    def put(self, thing: str, target: str, order: Iterable[str]) -> None:
        self.held = None
        inside = {thing, *self.contents[target]}
        self.contents[target] = tuple([other for other in order if other in inside])
        self.lying.add((thing, self.place))
        self.removed.discard((thing, target))


class Check(NamedTuple):
    """A goal in terms of one room's objects and receptacles."""

    things: frozenset[str]
    targets: tuple[str, ...] = ()
    needed: int = 1
    mark: str | None = None
    lamps: frozenset[str] | None = None
    stands: tuple[tuple[str, str], ...] = ()
    """(receptacle, place) for everywhere that a lamp could be."""

    @classmethod
    def of(cls, goal: Goal, room: Room) -> Check:
        things = frozenset(room.things_of(goal["object"]))
        if goal.form == goals.LOOK:
            lamps = room.marks["toggleable"].intersection(room.things_of(goal["lamp"]))
            return cls(
                things, lamps=lamps, stands=tuple((r.name, r.place) for r in room.receptacles.values())
            )
        targets = tuple(receptacle.name for receptacle in room.receptacles_of(goal["target"]))
        if action := goals.action_of(goal):
            return cls(things & room.marks[goals.TRAITS[action]], targets, mark=goals.STATES[action])
        return cls(things, targets, needed=2 if goal.form == goals.TWO else 1)

    def met(self, state: State) -> bool:
        contents = state.contents
        if self.lamps is not None:
            lit = self.lamps & state.marks["istoggled"]
            return state.held in self.things and any(
                place == state.place and not lit.isdisjoint(contents[name]) for name, place in self.stands
            )
        things = self.things & state.marks[self.mark] if self.mark else self.things
        for target in self.targets if things else ():
            if not things.isdisjoint(contents[target]) and len(things & {*contents[target]}) >= self.needed:
                return True
        return False
