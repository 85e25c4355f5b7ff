"""Describe a room as it is at the start of a game, under the names that the player sees."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Facts = Mapping[str, Sequence[tuple[str, ...]]]
"""Lower-cased PDDL facts: the arguments of each, by predicate."""

MARKS = (
    *("pickupable", "isreceptacleobject", "cleanable", "heatable", "coolable", "toggleable", "sliceable"),
    *("isclean", "ishot", "iscool", "istoggled", "issliced"),
)


class Problem(NamedTuple):
    """This is a parsed PDDL problem. `kinds` gives each id's declared type, such as "object"."""

    kinds: Mapping[str, str]
    facts: Facts


class Receptacle(NamedTuple):
    name: str
    type: str
    place: str
    openable: bool


@dataclass(frozen=True)
class Room:
    """This is a room at the start. Its mappings and tuples follow the game's ids, as its listings do."""

    start: str
    receptacles: Mapping[str, Receptacle]
    places: Mapping[str, Sequence[Receptacle]]
    things: Mapping[str, str]
    """Each object's type."""
    contents: Mapping[str, tuple[str, ...]]
    nested: Mapping[str, Sequence[str]]
    """The objects inside a container object, such as a bowl."""
    lying: frozenset[tuple[str, str]]
    """(object, place), which the game keeps apart from `contents`."""
    opened: frozenset[str]
    marks: Mapping[str, frozenset[str]]
    """The objects that each of `MARKS` holds for."""
    fits: frozenset[tuple[str, str]]
    """(receptacle type, object type)."""
    oddity: str | None
    """What this room has that no official game has, and that `Room` cannot express."""

    @classmethod
    def of(cls, problem: Problem) -> Room:
        kinds, facts = problem.kinds, defaultdict(tuple, problem.facts)
        names = _names(set(chain.from_iterable(chain.from_iterable(facts.values()))))

        def named(predicate: str, *wanted: str) -> list[Any]:
            rows = sorted({row for row in facts[predicate] if len(row) == len(wanted)})
            for place, kind in enumerate(wanted):
                rows = [row for row in rows if kinds.get(row[place]) == kind]
            return list(zip(*([names[id_] for id_ in ids] for ids in zip(*rows, strict=True)), strict=True))

        def types(predicate: str) -> dict[str, str]:
            return {names[id_]: type_.removesuffix("type") for id_, type_ in facts[predicate]}

        thing_types, receptacle_types = types("objecttype"), types("receptacletype")
        openable = {name for (name,) in named("openable", "receptacle")}
        receptacles = {
            name: Receptacle(name, receptacle_types.get(name, ""), place, name in openable)
            for name, place in named("receptacleatlocation", "receptacle", "location")
        }
        contents = _grouped(named("inreceptacle", "object", "receptacle"))
        return cls(
            start=names[facts["atlocation"][0][1]],
            receptacles=receptacles,
            places=_grouped((receptacle, receptacle.place) for receptacle in receptacles.values()),
            things={name: thing_types.get(name, "") for id_, name in names.items() if kinds[id_] == "object"},
            contents={name: tuple(contents.get(name, ())) for name in receptacles},
            nested=_grouped(named("inreceptacleobject", "object", "object")),
            lying=frozenset(named("objectatlocation", "object", "location")),
            opened=frozenset(name for (name,) in named("opened", "receptacle")),
            marks={mark: frozenset(name for (name,) in named(mark, "object")) for mark in MARKS},
            fits=frozenset((r.removesuffix("type"), o.removesuffix("type")) for r, o in facts["cancontain"]),
            oddity=_oddity(facts),
        )

    def things_of(self, type_: str) -> Sequence[str]:
        return self._things_by_type.get(type_, ())

    def receptacles_of(self, *types: str) -> Sequence[Receptacle]:
        if len(types) == 1:
            return self._receptacles_by_type.get(types[0], ())
        return [receptacle for receptacle in self.receptacles.values() if receptacle.type in types]

    def receptacle_types(self) -> list[str]:
        return sorted(self._receptacles_by_type)

    def visible_types(self, mark: str | None = None) -> list[str]:
        """List the types of the objects that lie in some receptacle. A player never sees the others."""
        if mark is None:
            return sorted(self._sightings)
        marked = self.marks[mark]
        return sorted({self.things[o] for things in self.contents.values() for o in things if o in marked})

    def sightings(self, type_: str) -> Sequence[tuple[str, Receptacle]]:
        """List each object of the type, with each receptacle that it lies in."""
        return self._sightings.get(type_, ())

    @cached_property
    def _sightings(self) -> Mapping[str, Sequence[tuple[str, Receptacle]]]:
        return _grouped(
            ((thing, self.receptacles[name]), self.things[thing])
            for name, things in self.contents.items()
            for thing in things
        )

    @cached_property
    def _things_by_type(self) -> Mapping[str, Sequence[str]]:
        return _grouped(self.things.items())

    @cached_property
    def _receptacles_by_type(self) -> Mapping[str, Sequence[Receptacle]]:
        return _grouped((receptacle, receptacle.type) for receptacle in self.receptacles.values())


def _names(ids: Iterable[str]) -> dict[str, str]:
    """Name each id, so that `mug_bar_...` becomes `mug 2`. Numbers count down over the sorted ids."""
    stems = {id_: id_.partition("_bar_")[0] + ("basin" if "basin" in id_ else "") for id_ in sorted(ids)}
    left = Counter(stem for id_, stem in stems.items() if "_bar_" in id_)
    names = {}
    for id_, stem in stems.items():
        if "_bar_" in id_:
            names[id_] = f"{stem} {left[stem]}"
            left[stem] -= 1
        else:
            names[id_] = f"{id_} "
    return names


def _grouped(pairs: Iterable[tuple[T, str]]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for member, holder in pairs:
        groups.setdefault(holder, []).append(member)
    return groups


def _oddity(facts: Facts) -> str | None:
    if facts["holds"] or facts["holdsany"]:
        return "an object that is held at the start"
    if len(set(facts["atlocation"])) > 1:
        return "more than one agent or starting place"
    for predicate in ("receptacleatlocation", "receptacletype", "objecttype"):
        if len(set(facts[predicate])) > len({row[0] for row in facts[predicate]}):
            return f"two {predicate} facts for one id"
    return None
