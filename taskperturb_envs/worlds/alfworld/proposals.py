"""Candidates for the perturbations that need to know the room."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import product

from numpy.random import Generator

from taskperturb_envs.core.errors import NoValidPerturbation
from taskperturb_envs.core.seeding import in_random_order
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.game import Game
from taskperturb_envs.worlds.alfworld.planner import is_feasible
from taskperturb_envs.worlds.alfworld.room import Room

RARE_TARGETS = ("sinkbasin", "bathtubbasin")
"""No validation game has these as its target, so a swap to one would give itself away. They come last."""

# Furniture too large to miss, each with whatever an agent might fairly take to be meant by it.
_STAND_INS = {
    "bathtubbasin": {"bathtub", "sinkbasin", "sink"},
    "bed": {"sofa"},
    "coffeemachine": set(),
    "dresser": {"drawer", "cabinet"},
    "fridge": set(),
    "microwave": set(),
    "safe": set(),
    "sinkbasin": {"sink", "bathtubbasin"},
    "sofa": {"armchair", "bed", "ottoman"},
    "stoveburner": set(),
    "toilet": set(),
}


def swaps(task: Task, slot: str, game: Game, rng: Generator) -> Iterator[Task]:
    if slot not in task.slots:
        raise NoValidPerturbation(f"a {goals.task_type(task.goal)} task has no {slot}")
    template = goals.template_of(task)
    if template is None and slot == "action":
        raise NoValidPerturbation("the game's sentence is not one of the templates, so its verb is unknown")
    found = False
    for value in sorted(in_random_order(_values(slot, game.room), rng), key=RARE_TARGETS.__contains__):
        goal = task.goal.with_slot(slot, value)
        if goal != task.goal and is_feasible(game.room, game.dialect, goal):
            found = True
            yield goals.worded(goal, template) if template else task.with_slot(slot, value)
    if not found:
        raise NoValidPerturbation(f"no other {slot} gives a task that is open and can be done in this room")


def impossible(task: Task, room: Room, rng: Generator) -> Iterator[Task]:
    """Name furniture that the room lacks. The first observation lists all of it, but no object or lamp."""
    present = {*room.receptacle_types(), *room.things.values()}
    absent = [name for name, alike in _STAND_INS.items() if present.isdisjoint({name, *alike})]
    for name in in_random_order(absent, rng):
        yield task.with_slot("object" if task.goal.form == goals.LOOK else "target", name)


def completions(goal: Goal, lost: Collection[str], game: Game) -> Iterator[Goal]:
    options = [_values(slot, game.room) if slot in lost else [value] for slot, value in goal.slots]
    for values in product(*options):
        other = Goal(goal.form, tuple(zip(dict(goal.slots), values, strict=True)))
        if is_feasible(game.room, game.dialect, other):
            yield other


def has_alternative(goal: Goal, game: Game) -> bool:
    """Whether another value of some slot gives a task that can be done."""
    return any(other != goal for slot, _ in goal.slots for other in completions(goal, [slot], game))


def _values(slot: str, room: Room) -> list[str]:
    if slot == "object":
        return room.visible_types("pickupable")
    if slot == "lamp":
        return room.visible_types("toggleable")
    if slot == "target":
        return room.receptacle_types()
    # Putting two also puts one, so a lost count leaves nothing to ask about.
    return list(goals.STATES) if slot == "action" else ["two"]
