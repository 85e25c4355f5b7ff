"""Find the other goals that a variation's world allows."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from taskperturb_envs.core.task import Goal
from taskperturb_envs.worlds.scienceworld.catalog import VARIATIONS
from taskperturb_envs.worlds.scienceworld.descriptions import halves, pair, read
from taskperturb_envs.worlds.scienceworld.recipes import GoalRecipe, VariationSetup

# Those of upstream's substances that every kitchen has.
_SUBSTANCES = ("water", "orange juice", "soap")
_COMPONENTS = ("red light bulb", "green light bulb", "blue light bulb", "electric motor", "electric buzzer")
_BOX_SETTINGS = {
    "temperature": ("boxAbove", "boxBelow"),
    "melting point": ("boxAbove", "boxBelow"),
    "conductivity": ("conductive", "nonconductive"),
    "genetics": ("answerBoxDom", "answerBoxRec"),
}
_OPPOSITES = {"most": "least", "least": "most", "steepest": "shallowest", "shallowest": "steepest"}
# Tasks with the same settings. A plant or an animal is a living thing, so those are never paired.
_SIBLINGS = {
    "boil": ("action", "melt", "freeze"),
    "melt": ("action", "boil", "freeze"),
    "freeze": ("action", "boil", "melt"),
    "find-living-thing": ("object", "find-non-living-thing"),
    "find-non-living-thing": ("object", "find-living-thing", "find-plant", "find-animal"),
    "find-plant": ("object", "find-animal", "find-non-living-thing"),
    "find-animal": ("object", "find-plant", "find-non-living-thing"),
    "grow-plant": ("object", "grow-fruit"),
    "grow-fruit": ("object", "grow-plant"),
    "lifespan-longest-lived": ("attribute", "lifespan-shortest-lived"),
    "lifespan-shortest-lived": ("attribute", "lifespan-longest-lived"),
}
# How the names of the tasks begin that have each kind which most types lack.
_TASKS_WITH = {
    "swap.action": ("boil", "melt", "freeze"),
    "corrupt.conflict": ("boil", "melt", "freeze", "find", "lifespan", "inclined"),
    "swap.attribute": ("lifespan", "inclined", "identify-life-stages-2"),
    "swap.target": ("use-thermometer", "measure", "test", "mendelian"),
    "swap.object": (
        *("boil", "melt", "freeze", "change", "power", "find", "grow"),
        *("chemistry-mix-paint", "identify-life-stages-1"),
    ),
}
_PAINT_LAYOUTS = 6
"""Variations in a row that ask for the same paint."""
_GREENHOUSE_LAYOUTS = 15
"""Variations in a row that ask about one form of a trait. Its other form has the next or the last row."""
# Values that make a task which can be done, though no swap checks it.
_ALSO_DOABLE: dict[str, dict[str, tuple[str, ...]]] = {
    "temperature": {"substance": _SUBSTANCES, "threshold": ("0.0", "50.0")},
    "melting point": {"substance": _SUBSTANCES, "threshold": ("0.0", "50.0")},
    "conductivity": {"substance": _SUBSTANCES},
    "power from a source": {"source": ("renewable", "nonrenewable")},
    "grow a plant": {"stage": ("seedling", "adult")},
    "mix": {"substance": ("salt water", "soapy water")},
}


class Swap(NamedTuple):
    kind: str
    recipe: GoalRecipe


class Alternatives(NamedTuple):
    """These are a variation's goals. `doable` has the original, the `swaps`, and others one could mean."""

    swaps: dict[Goal, Swap]
    doable: tuple[Goal, ...]


def may_take(task: str, kind: str) -> bool:
    return kind not in _TASKS_WITH or task.startswith(_TASKS_WITH[kind])


def kin(task: str) -> tuple[str, ...]:
    """Return the task types that a recipe for this one's world can name."""
    return (task, *_SIBLINGS.get(task, ())[1:])


def absent_kinds(tasks: Collection[str]) -> list[str]:
    return [kind for kind in _TASKS_WITH if not any(may_take(task, kind) for task in tasks)]


def alternatives(goal: Goal, original: GoalRecipe, setup: VariationSetup) -> Alternatives:
    swaps = dict(_reversals(goal, original, setup))
    for swap in _rewordings(goal, original, setup):
        # Upstream words these goals itself, so text and goal cannot differ.
        other = read(setup.describe(swap.recipe)).goal
        if goal.form != "animal stages" or other["animal"] in setup.objects:
            swaps.setdefault(other, swap)
    swaps.pop(goal, None)
    doable = [goal, *swaps]
    if goal.form == "animal stages":
        swaps = {other: swap for other, swap in swaps.items() if other["count"] == goal["count"]}
    for slot, values in _ALSO_DOABLE.get(goal.form, {}).items():
        doable += [goal.with_slot(slot, value) for value in values]
    if goal.form == "genetics":
        row, layout = divmod(original.variation, _GREENHOUSE_LAYOUTS)
        doable.append(
            read(setup.describe(GoalRecipe(original.task, (row ^ 1) * _GREENHOUSE_LAYOUTS + layout))).goal
        )
    return Alternatives(swaps, tuple(dict.fromkeys(doable)))


def _rewordings(goal: Goal, original: GoalRecipe, setup: VariationSetup) -> Iterator[Swap]:
    if original.task in _SIBLINGS:
        kind, *siblings = _SIBLINGS[original.task]
        yield from (Swap(kind, GoalRecipe(sibling, original.variation)) for sibling in siblings)
    if goal.form in ("boil", "melt or freeze", "change state"):
        # Ice is water, and takes its name on melting.
        others = [name for name in _SUBSTANCES if (goal["substance"], name) != ("ice", "water")]
        yield from (Swap("object", original.having(objectName=name)) for name in others)
    elif goal.form in ("power", "power from a source"):
        yield from (Swap("object", original.having(componentToPower=name)) for name in _COMPONENTS)
    elif goal.form in _BOX_SETTINGS:
        first, second = _BOX_SETTINGS[goal.form]
        yield Swap("target", original.having(**{first: setup.values[second], second: setup.values[first]}))
    elif goal.form in ("secondary paint", "tertiary paint"):
        same_layout = range(original.variation % _PAINT_LAYOUTS, VARIATIONS[original.task], _PAINT_LAYOUTS)
        yield from (Swap("object", GoalRecipe(original.task, variation)) for variation in same_layout)
    elif goal.form == "animal stages":
        yield from (
            Swap("object", GoalRecipe(original.task, variation))
            for variation in range(VARIATIONS[original.task])
        )


def _reversals(goal: Goal, original: GoalRecipe, setup: VariationSetup) -> Iterator[tuple[Goal, Swap]]:
    """Yield the swaps that upstream cannot word: it has no such order, or would list the planes anew."""
    if goal.form == "planes":
        opposite = _OPPOSITES[goal["superlative"]]
        yield goal.with_slot("superlative", opposite), Swap("attribute", original.having(mode=opposite))
    elif goal.form in ("life spans", "plant stages"):
        stages = sorted(key for key in setup.values if key.startswith("stage"))
        keys = stages or ["long", "short"]
        values = dict(zip(keys, (setup.values[key] for key in reversed(keys)), strict=True))
        first, second = halves(goal["order"])
        yield goal.with_slot("order", pair(second, first)), Swap("attribute", original.having(**values))
