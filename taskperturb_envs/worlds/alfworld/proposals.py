"""Propose candidates for the perturbations that need to know the room."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import product

from numpy.random import Generator

from taskperturb_envs.core.errors import NoValidPerturbation
from taskperturb_envs.core.seeding import in_random_order
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.engine.game import Game
from taskperturb_envs.worlds.alfworld.engine.room import Room
from taskperturb_envs.worlds.alfworld.planner import is_feasible

# A swap that the benchmark would seldom ask for gives itself away, so draws follow the benchmark's habits.
_BASINS = ("sinkbasin", "bathtubbasin")
_TARGET_WEIGHTS = {
    **dict.fromkeys(("countertop", "fridge", "garbagecan", "microwave"), 1 / 5),
    **dict.fromkeys(("cabinet", "drawer", "shelf", "toilet"), 1 / 3),
}
"""Rough weights for the targets that ALFRED's training tasks often could name, and do not. Others weigh 1."""
_ACTION_WEIGHTS = {"clean": 1 / 3}
"""The same, for objects that can be treated in several ways."""
_SELDOM = "bowl bread butterknife cellphone cloth cup fork knife laptop plate pot soapbar spoon teddybear"
_OFTEN = (
    "alarmclock box candle cd glassbottle kettle ladle lettuce newspaper peppershaker remotecontrol "
    "saltshaker spraybottle tissuebox toiletpaper vase watch winebottle"
)
_OBJECT_WEIGHTS = dict.fromkeys(_SELDOM.split(), 1 / 2) | dict.fromkeys(_OFTEN.split(), 2)
"""What those tasks ask for less or more often than a uniform draw would. Built-in tasks draw uniformly."""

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
    for value in _drawn_values(task.goal, slot, game, rng):
        goal = task.goal.with_slot(slot, value)
        if is_feasible(game.room, game.dialect, goal):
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
    """Tell whether another value of some slot gives a task that can be done."""
    return any(other != goal for slot, _ in goal.slots for other in completions(goal, [slot], game))


def weight(action: str | None, target: str) -> float:
    """Return how readily the benchmark asks for this, among the tasks that a room allows.

    No validation game puts a thing in a basin, or back in the appliance that treated it.
    """
    if target in _BASINS or (action and target == goals.APPLIANCES[action]):
        return 0
    return _TARGET_WEIGHTS.get(target, 1) * _ACTION_WEIGHTS.get(action or "", 1)


def _drawn_values(goal: Goal, slot: str, game: Game, rng: Generator) -> Iterable[str]:
    """Draw the slot's other values by weight, without replacement. Those of no weight come last."""
    values = [value for value in _values(slot, game.room) if value != goal[slot]]
    if slot == "action":
        weights = [weight(value, goal["target"]) for value in values]
    elif slot == "target":
        weights = [weight(goals.action_of(goal), value) for value in values]
    elif game.script:
        weights = [_OBJECT_WEIGHTS.get(value, 1) for value in values]
    else:
        return in_random_order(values, rng)
    waits = rng.standard_exponential(len(values)).tolist()
    race = ((not w, wait / (w or 1), value) for w, wait, value in zip(weights, waits, values, strict=True))
    return (value for *_, value in sorted(race))


def _values(slot: str, room: Room) -> list[str]:
    if slot == "object":
        return room.visible_types("pickupable")
    if slot == "lamp":
        return room.visible_types("toggleable")
    if slot == "target":
        return room.receptacle_types()
    # Putting two also puts one, so a lost count leaves nothing to ask about.
    return list(goals.STATES) if slot == "action" else ["two"]
