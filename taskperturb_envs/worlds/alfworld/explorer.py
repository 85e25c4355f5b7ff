"""This ALFWorld demonstrator uses only what an agent sees, and so has to search the room."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain, filterfalse
from types import MappingProxyType

from taskperturb_envs.core.asking import ASK
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.task import Goal
from taskperturb_envs.core.words import corrected, words
from taskperturb_envs.worlds.alfworld import goals, names, paraphrases
from taskperturb_envs.worlds.alfworld.games import household
from taskperturb_envs.worlds.alfworld.memory import RoomMemory, type_of

# How much more a large surface holds than a drawer.
_ROOMINESS = {
    **dict.fromkeys(("countertop", "diningtable", "desk", "dresser", "coffeetable", "fridge"), 6),
    **dict.fromkeys(("sidetable", "bed", "sofa", "toilet", "cart", "sinkbasin", "bathtubbasin"), 4),
    **dict.fromkeys(("garbagecan", "microwave", "armchair", "coffeemachine"), 3),
}
_USUAL, _POSSIBLE, _UNLIKELY = 1.5, 1.0, 0.01

Plans = Iterable[Sequence[str]]
"""Ways forward. Each lists its steps from last to first, and the first that is admissible is due."""


def explorer(observation: Observation, history: Sequence[tuple[Observation, str]]) -> str:
    """Act as a policy that reads the task and searches the likeliest places first.

    It asks when the task has a word that it does not know, lacks a slot, or names absent furniture.
    """
    memory = RoomMemory.of(observation, history)
    goal = _read(observation["task"])
    if goal is None or not (goal.form == goals.LOOK or memory.receptacles_of(goal["target"])):
        return ASK
    return next(iter(choices(goal, memory, tuple(observation["actions"]))), ASK)


@lru_cache(maxsize=256)
def _read(text: str) -> Goal | None:
    said = [corrected(word, _known_words()) for word in words(text)]
    things = [word for word in said if word in household.ITEMS]
    lamps = [word for word in said if word in household.LAMPS]
    targets = [word for word in said if word in household.RECEPTACLES]
    if len(things) != 1 or len(lamps + targets) != 1 or not _known_words().issuperset(said):
        return None
    if lamps:
        return Goal.of(goals.LOOK, object=things[0], lamp=lamps[0])
    for action, verbs in names.ACTION_NAMES.items():
        if any(word in verbs for word in said):
            return Goal.of(goals.TREAT, action=action, object=things[0], target=targets[0])
    return Goal.of(goals.TWO if "two" in said else goals.PUT, object=things[0], target=targets[0])


@cache
def _known_words() -> frozenset[str]:
    sentences = [
        s for table in (goals.TEMPLATES, paraphrases.FRAMES) for group in table.values() for s in group
    ]
    return names.household_words().union(words(re.sub(r"<\w+>|\{\w+\}", "an", " ".join(sentences))))


@lru_cache(maxsize=256)
def choices(goal: Goal, memory: RoomMemory, actions: tuple[str, ...]) -> tuple[str, ...]:
    """List every action that makes sense toward the goal on what has been seen, the most promising first."""
    offered, due = frozenset(actions), {}
    for plan in _plans(goal, memory, actions):
        for action in plan:
            if action in offered:
                due[action] = True
                break
    return tuple(due)


def _plans(goal: Goal, memory: RoomMemory, actions: Sequence[str]) -> Plans:
    held, slots = memory.held, dict(goal.slots)
    if held is not None and type_of(held) != slots["object"]:
        return _put_down(held, memory, actions)
    # One of a pair that already lies in a target stays there.
    kept = _holder(slots["object"], slots["target"], memory) if goal.form == goals.TWO else None
    if held is None:
        return _fetch(slots["object"], memory.seen[kept] if kept else (), memory, actions)
    if goal.form == goals.LOOK:
        lamps = [[f"use {lamp}", f"go to {stand}"] for lamp, stand in memory.sightings(slots["lamp"])]
        return lamps or _search(household.LAMP_STANDS, household.LAMP_STANDS, memory, actions)
    if goal.form == goals.TREAT and (action := slots["action"], held) not in memory.treated:
        appliances = _nearest(memory.receptacles_of(goals.APPLIANCES[action]), actions)
        return [[f"{action} {held} with {appliance}", f"go to {appliance}"] for appliance in appliances]
    targets = [kept] if kept else _nearest(memory.receptacles_of(slots["target"]), actions)
    return (
        (f"move {held} to {target}", f"put {held} in/on {target}", f"open {target}", f"go to {target}")
        for target in sorted(targets, key=memory.seen.__contains__, reverse=True)
    )


def _fetch(type_: str, delivered: Sequence[str], memory: RoomMemory, actions: Sequence[str]) -> Plans:
    item = household.ITEMS.get(type_)
    return [
        [f"take {thing} from {source}", f"open {source}", f"go to {source}"]
        for thing, source in memory.sightings(type_)
        if thing not in delivered
    ] or _search(item.usual if item else (), item.fits if item else (), memory, actions)


def _search(
    usual: tuple[str, ...], possible: tuple[str, ...], memory: RoomMemory, actions: Sequence[str]
) -> Plans:
    """Plan to look in each unseen place. A likely one within reach comes first: it needs no journey."""
    order, likely = _by_promise(usual, possible, memory.receptacles)
    at_hand = [receptacle for _, receptacle in sorted(filter(None, map(likely.get, actions)))]
    return map(_looking_into, filterfalse(memory.seen.__contains__, chain(at_hand, order)))


@lru_cache(maxsize=256)
def _by_promise(
    usual: tuple[str, ...], possible: tuple[str, ...], receptacles: tuple[str, ...]
) -> tuple[tuple[str, ...], Mapping[str, tuple[int, str]]]:
    """Sort the receptacles, and rank the possible ones by the command that examines them."""
    promise = {}
    for type_ in set(map(type_of, receptacles)):
        chance = _USUAL if type_ in usual else _POSSIBLE if type_ in possible else _UNLIKELY
        promise[type_] = chance * _ROOMINESS.get(type_, 1) / (2 if type_ in household.OPENABLE else 1)
    order = sorted(receptacles, key=lambda receptacle: promise[type_of(receptacle)], reverse=True)
    ranks = {f"examine {r}": (rank, r) for rank, r in enumerate(order) if type_of(r) in possible}
    return tuple(order), MappingProxyType(ranks)


@lru_cache(maxsize=1024)
def _looking_into(receptacle: str) -> Sequence[str]:
    return f"open {receptacle}", f"examine {receptacle}", f"go to {receptacle}"


def _nearest(receptacles: Sequence[str], actions: Sequence[str]) -> Sequence[str]:
    return [receptacle for receptacle in receptacles if f"examine {receptacle}" in actions] or receptacles


def _holder(type_: str, target: str, memory: RoomMemory) -> str | None:
    return next((holder for _, holder in memory.sightings(type_) if type_of(holder) == target), None)


def _put_down(thing: str, memory: RoomMemory, actions: Sequence[str]) -> Plans:
    """Free the hands, after someone else's steps or a change of task."""
    item = household.ITEMS.get(type_of(thing))
    homes = (r for r in memory.receptacles if item is None or type_of(r) in item.fits)
    ways = (f"move {thing} ", f"put {thing} ")
    here = [[action] for action in actions if action.startswith(ways)]
    return here or ([f"open {home}", f"go to {home}"] for home in homes if home not in memory.tried)
