"""Furnish the built-in rooms, scatter objects in them, and state both as facts for TextWorld.

A room is a set of furniture, and no two rooms have the same. Each task scatters objects in its room anew.
Any change to a draw here changes the tasks, and so needs a new `-vN`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from random import Random
from typing import NamedTuple

from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.engine.room import MARKS, Problem, Receptacle, Room
from taskperturb_envs.worlds.alfworld.games import household
from taskperturb_envs.worlds.alfworld.games.household import BATHROOM, BEDROOM, KITCHEN, LOUNGE

ROOM_COUNT = 340
_ROOM_KINDS = (KITCHEN, BEDROOM, KITCHEN, BATHROOM, LOUNGE)
_COPIES = (0, 1, 1, 1, 2, 2, 3)
_SHARE_IN_USUAL_PLACE = 0.7
_LAMP = "desklamp"
_TRAITS = {_LAMP: ("toggleable",), **{type_: item.traits for type_, item in household.ITEMS.items()}}
_FITS = frozenset((home, type_) for type_, item in household.ITEMS.items() for home in item.fits)


class _FloorPlan(NamedTuple):
    kind: str
    furniture: tuple[tuple[str, int], ...]


def kind_of(number: int) -> str:
    return _ROOM_KINDS[number % len(_ROOM_KINDS)]


def furnished(number: int, rng: Random) -> Room:
    layout = _layouts()[number]
    standing = _standing(layout)
    receptacles = {r.name: r for type_ in sorted(standing) for r in standing[type_]}
    things: dict[str, str] = {}
    contents: dict[str, tuple[str, ...]] = dict.fromkeys(receptacles, ())
    lying, marks = [], {mark: list[str]() for mark in MARKS}
    for type_, homes in sorted(_scattered(layout.kind, standing, rng).items()):
        names = _numbered(type_, len(homes))
        for name, home in zip(names, homes, strict=True):
            things[name] = type_
            contents[home.name] += (name,)
            lying.append((name, home.place))
        for trait in _TRAITS[type_]:
            marks[trait] += names
    return Room(
        start="loc 1",
        receptacles=receptacles,
        places={r.place: [r] for r in receptacles.values()},
        things=things,
        contents=contents,
        nested={},
        lying=frozenset(lying),
        opened=frozenset(),
        marks={mark: frozenset(names) for mark, names in marks.items()},
        fits=_FITS,
        oddity=None,
    )


def problem_of(room: Room) -> Problem:
    """State a built-in room for TextWorld, under ids that it turns into the room's own names."""
    receptacles = room.receptacles.values()
    # The domain names the appliances' and knives' types, so TextWorld needs them declared in every room.
    holders = sorted({*room.receptacle_types(), *goals.APPLIANCES.values()})
    held = sorted({*room.things.values(), "knife", "butterknife"})
    kinds = {
        "agent1": "agent",
        **{_id(place): "location" for place in (room.start, *room.places)},
        **{_id(name): "receptacle" for name in room.receptacles},
        **{_id(name): "object" for name in room.things},
        **{f"{type_}type": "rtype" for type_ in holders},
        **{f"{type_}type": "otype" for type_ in held},
    }
    facts: dict[str, list[tuple[str, ...]]] = {
        "atlocation": [("agent1", _id(room.start))],
        "receptacletype": [(_id(r.name), f"{r.type}type") for r in receptacles],
        "receptacleatlocation": [(_id(r.name), _id(r.place)) for r in receptacles],
        "openable": [(_id(r.name),) for r in receptacles if r.openable],
        "cancontain": [(f"{r}type", f"{o}type") for r in holders for o in held if (r, o) in room.fits],
        "objecttype": [(_id(name), f"{type_}type") for name, type_ in room.things.items()],
        "inreceptacle": [(_id(o), _id(r)) for r, things in room.contents.items() for o in things],
        "objectatlocation": [(_id(name), _id(place)) for name, place in sorted(room.lying)],
        **{mark: [(_id(name),) for name in sorted(names)] for mark, names in room.marks.items()},
    }
    return Problem(kinds, facts)


def _id(name: str) -> str:
    """Return a name's id. The game counts down over sorted ids, and appends "basin" where one holds that."""
    type_, number = name.split()
    stem = type_.removesuffix("basin")
    return f"{stem}_bar_{999 - int(number)}" + ("" if stem == type_ else "_bar_basin")


def _standing(layout: _FloorPlan) -> dict[str, Sequence[Receptacle]]:
    """Return the receptacles of each type, each in a place of its own."""
    standing, place = {}, 1 + sum(copies for _, copies in layout.furniture)
    for type_, copies in layout.furniture:
        if copies:
            standing[type_] = _row_of(type_, copies, place)
            place -= copies
    return standing


@cache
def _row_of(type_: str, copies: int, first_place: int) -> Sequence[Receptacle]:
    return tuple(
        Receptacle(name, type_, f"loc {first_place - copy}", type_ in household.OPENABLE)
        for copy, name in enumerate(_numbered(type_, copies))
    )


@cache
def _numbered(type_: str, copies: int) -> tuple[str, ...]:
    return tuple(f"{type_} {number}" for number in range(copies, 0, -1))


def _scattered(
    kind: str, standing: Mapping[str, Sequence[Receptacle]], rng: Random
) -> dict[str, list[Receptacle]]:
    """Draw where each copy of each type of object lies."""
    scattered, choice = {}, rng.choice
    for type_, usual, fits in _stock(kind, tuple(standing)):
        if copies := choice(_COPIES):
            scattered[type_] = [
                choice(standing[choice(usual if usual and rng.random() < _SHARE_IN_USUAL_PLACE else fits)])
                for _ in range(copies)
            ]
    if kind in (BEDROOM, LOUNGE):
        scattered[_LAMP] = [choice(standing[choice([s for s in household.LAMP_STANDS if s in standing])])]
    return scattered


@lru_cache(maxsize=ROOM_COUNT)
def _stock(kind: str, furniture: tuple[str, ...]) -> tuple[tuple[str, tuple[str, ...], tuple[str, ...]], ...]:
    """List each type of object that such a room can have, with its usual and its possible places there."""
    return tuple(
        (type_, tuple(home for home in item.usual if home in furniture), fits)
        for type_, item in household.ITEMS.items()
        if kind in item.rooms and (fits := tuple(home for home in item.fits if home in furniture))
    )


@cache
def _layouts() -> tuple[_FloorPlan, ...]:
    rng = Random(derive_seed("alfworld", "rooms"))
    distinct: dict[_FloorPlan, None] = {}
    while len(distinct) < ROOM_COUNT:
        kind = kind_of(len(distinct))
        furniture = tuple((r, rng.randint(*span)) for r, span in household.FURNITURE[kind].items())
        distinct[_FloorPlan(kind, furniture)] = None
    return tuple(distinct)
