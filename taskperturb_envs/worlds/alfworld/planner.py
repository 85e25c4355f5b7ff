"""Plan with sight of the whole ALFWorld room, by comparing the few plans that can be the shortest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations

from taskperturb_envs.core.task import Goal
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.engine.dialects import Dialect
from taskperturb_envs.worlds.alfworld.engine.room import Receptacle, Room
from taskperturb_envs.worlds.alfworld.engine.state import Check, State

Stop = tuple[Receptacle, bool, str]
"""Where to be, whether it must be open, and the command to give there."""


def plan(room: Room, dialect: Dialect, goal: Goal) -> list[str] | None:
    """Return the shortest plan, or None.

    It can win early, as an object in two receptacles stays in the second.
    """
    return min((_commands(room, stops) for stops in _itineraries(room, dialect, goal)), key=len, default=None)


def is_feasible(room: Room, dialect: Dialect, goal: Goal) -> bool:
    """Tell whether the goal is open at the start and can be met."""
    return any(_itineraries(room, dialect, goal)) and not Check.of(goal, room).met(State.of(room))


def _itineraries(room: Room, dialect: Dialect, goal: Goal) -> Iterator[list[Stop]]:
    if goal.form != goals.LOOK and (goal["target"], goal["object"]) not in room.fits:
        return
    pickups = _whereabouts(room, goal["object"], "pickupable")
    if goal.form == goals.LOOK:
        for lamp, stand in _whereabouts(room, goal["lamp"], "toggleable"):
            for thing, source in pickups:
                yield [_take(thing, source), (stand, False, f"use {lamp}")]
        return
    action = goals.action_of(goal)
    if action:
        pickups = [pickup for pickup in pickups if pickup[0] in room.marks[goals.TRAITS[action]]]
    if not pickups:
        return
    for target in room.receptacles_of(goal["target"]):
        fetches = {
            (thing, source): [
                _take(thing, source),
                (target, True, dialect.put_command.format(o=thing, r=target.name)),
            ]
            for thing, source in pickups
        }
        if action:
            yield from _treated(room, dialect, action, fetches)
        elif goal.form == goals.PUT:
            yield from fetches.values()
        else:
            there = set(room.things_of(goal["object"])).intersection(room.contents[target.name])
            elsewhere = [pickup for pickup in fetches if pickup[0] not in there]
            for chosen in permutations(elsewhere, 1 if there else 2):
                if len({thing for thing, _ in chosen}) == len(chosen):
                    yield [stop for pickup in chosen for stop in fetches[pickup]]


def _treated(
    room: Room, dialect: Dialect, action: str, fetches: dict[tuple[str, Receptacle], list[Stop]]
) -> Iterator[list[Stop]]:
    appliances = room.receptacles_of(*(dialect.cleaners if action == "clean" else [goals.APPLIANCES[action]]))
    for (thing, _), (take, put) in fetches.items():
        if thing in room.marks[goals.STATES[action]]:
            yield [take, put]
        for appliance in appliances:
            yield [take, (appliance, False, f"{action} {thing} with {appliance.name}"), put]


def _whereabouts(room: Room, type_: str, mark: str) -> list[tuple[str, Receptacle]]:
    return [sighting for sighting in room.sightings(type_) if sighting[0] in room.marks[mark]]


def _take(thing: str, source: Receptacle) -> Stop:
    return source, True, f"take {thing} from {source.name}"


def _commands(room: Room, stops: Sequence[Stop]) -> list[str]:
    place, opened, commands = room.start, set(room.opened), []
    for receptacle, must_be_open, command in stops:
        if receptacle.place != place:
            place = receptacle.place
            commands.append(f"go to {receptacle.name}")
        if must_be_open and receptacle.openable and receptacle.name not in opened:
            opened.add(receptacle.name)
            commands.append(f"open {receptacle.name}")
        commands.append(command)
    return commands
