"""A demonstrator that uses only what an agent sees, and so has to search the room."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

from taskperturb_envs.core.asking import ASK
from taskperturb_envs.core.reading import corrected, words
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.task import Goal
from taskperturb_envs.worlds.alfworld import goals, household, names, paraphrases
from taskperturb_envs.worlds.alfworld.memory import Memory, type_of

# How much more a large surface holds than a drawer.
_ROOMINESS = {
    **dict.fromkeys(("countertop", "diningtable", "desk", "dresser", "coffeetable", "fridge"), 6),
    **dict.fromkeys(("sidetable", "bed", "sofa", "toilet", "cart", "sinkbasin", "bathtubbasin"), 4),
    **dict.fromkeys(("garbagecan", "microwave", "armchair", "coffeemachine"), 3),
}
_USUAL, _POSSIBLE, _UNLIKELY = 1.5, 1.0, 0.01


def explorer(observation: Observation, history: Sequence[tuple[Observation, str]]) -> str:
    """A policy that reads the task and searches the likeliest places first.

    It asks when the task has a word that it does not know, lacks a slot, or names absent furniture.
    """
    memory = Memory.of(observation, history)
    goal = _read(observation["task"])
    if goal is None or not (goal.form == goals.LOOK or memory.receptacles_of(goal["target"])):
        return ASK
    return _next_action(goal, memory, observation["actions"])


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


def _next_action(goal: Goal, memory: Memory, actions: Sequence[str]) -> str:
    held = memory.held
    if held is None:
        return _fetch(goal, memory, actions)
    if type_of(held) != goal["object"]:
        return _put_down(held, memory, actions)
    if goal.form == goals.LOOK:
        for lamp, stand in memory.sightings(goal["lamp"]):
            return f"use {lamp}" if f"use {lamp}" in actions else f"go to {stand}"
        return _search(household.LAMP_STANDS, household.LAMP_STANDS, memory, actions)
    action = goals.action_of(goal)
    if action and (action, held) not in memory.treated:
        appliances = memory.receptacles_of(goals.APPLIANCES[action])
        treatments = (f"{action} {held} with {appliance}" for appliance in appliances)
        return _first_of([*treatments, *(f"go to {appliance}" for appliance in appliances[:1])], actions)
    return _deliver(held, _destination(goal, memory, actions), actions)


def _fetch(goal: Goal, memory: Memory, actions: Sequence[str]) -> str:
    # One of a pair that already lies in a target stays there.
    kept = _occupied_target(goal, memory)
    delivered = memory.seen[kept] if kept else ()
    for thing, source in memory.sightings(goal["object"]):
        if thing not in delivered:
            return _first_of([f"take {thing} from {source}", f"open {source}", f"go to {source}"], actions)
    item = household.ITEMS[goal["object"]]
    return _search(item.usual, item.fits, memory, actions)


def _search(usual: Sequence[str], possible: Sequence[str], memory: Memory, actions: Sequence[str]) -> str:
    def promise(receptacle: str) -> float:
        type_ = type_of(receptacle)
        chance = _USUAL if type_ in usual else _POSSIBLE if type_ in possible else _UNLIKELY
        return chance * _ROOMINESS.get(type_, 1) / (2 if type_ in household.OPENABLE else 1)

    unseen = sorted((r for r in memory.receptacles if r not in memory.seen), key=promise, reverse=True)
    # Whatever is within reach costs one step and no journey.
    within_reach = [r for r in unseen if f"examine {r}" in actions and type_of(r) in possible]
    for receptacle in within_reach or unseen:
        return _first_of([f"open {receptacle}", f"examine {receptacle}", f"go to {receptacle}"], actions)
    return ASK


def _destination(goal: Goal, memory: Memory, actions: Sequence[str]) -> str:
    targets = memory.receptacles_of(goal["target"])
    nearest = min(targets, key=lambda target: (f"examine {target}" not in actions, target not in memory.seen))
    return _occupied_target(goal, memory) or nearest


def _occupied_target(goal: Goal, memory: Memory) -> str | None:
    if goal.form != goals.TWO:
        return None
    holders = (holder for _, holder in memory.sightings(goal["object"]))
    return next((holder for holder in holders if type_of(holder) == goal["target"]), None)


def _deliver(thing: str, target: str, actions: Sequence[str]) -> str:
    puts = [f"move {thing} to {target}", f"put {thing} in/on {target}"]
    return _first_of([*puts, f"open {target}", f"go to {target}"], actions)


def _put_down(thing: str, memory: Memory, actions: Sequence[str]) -> str:
    """Free the hands, after someone else's steps or a change of task."""
    for action in actions:
        if action.startswith((f"move {thing} ", f"put {thing} ")):
            return action
    item = household.ITEMS.get(type_of(thing))
    homes = (r for r in memory.receptacles if item is None or type_of(r) in item.fits)
    return _first_of(
        (f"{verb} {r}" for r in homes if r not in memory.tried for verb in ("open", "go to")), actions
    )


def _first_of(wanted: Iterable[str], actions: Sequence[str]) -> str:
    return next((action for action in wanted if action in actions), ASK)
