"""Word a ScienceWorld task as a careless person might: in keywords, vaguely, or with a contradiction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, repeat

from numpy.random import Generator

from taskperturb_envs.core.errors import NoValidPerturbation
from taskperturb_envs.core.seeding import shuffled
from taskperturb_envs.core.task import Edit, Goal, Task
from taskperturb_envs.worlds.scienceworld.descriptions import worded

_MEASURE = "{substance} {room}, focus thermometer, focus {substance}, above {threshold} celsius "
# They keep what to focus on, and in which order, since a wrong focus loses the task.
_KEYWORDS = {
    "boil": "{action} or combust {substance}, focus first",
    "melt or freeze": "{action} {substance}, focus first",
    "change state": "change state matter {substance}, focus first",
    "temperature": f"measure temperature {_MEASURE}"
    "place {boxes:first} box, below place {boxes:second} box, boxes {box_room}",
    "melting point": f"measure melting point {_MEASURE}"
    "focus {boxes:first} box, below focus {boxes:second} box, boxes {box_room}",
    "power": "focus {component}, power circuit",
    "power from a source": "focus {component}, power circuit {source} source",
    "conductivity": "focus {substance} {room}, electrically conductive place {boxes:first} box, "
    "nonconductive place {boxes:second} box",
    "find": "find {thing}, focus, move {box} box {room}",
    "grow a plant": "seeds {room}, focus seed, grow {crop} {stage} stage",
    "grow a fruit": "seeds {room}, grow several plants, crosspollinate, focus grown {crop}",
    "mix": "chemistry create {substance}, recipe ingredients {room}, focus {substance}",
    "secondary paint": "chemistry create {color} paint, focus {color} paint",
    "tertiary paint": "chemistry create {color} paint, part-way focus intermediate secondary paint, "
    "done focus {color:secondary} paint",
    "life span": "focus animal {superlative} life span, animals {room}",
    "life spans": "focus animal {order:first} life span, then {order:second}, animals {room}",
    "animal stages": "focus {count} life stages {animal}, earliest first",
    "plant stages": "focus life stages {plant} plant, {order:first} first, {order:second} last, {room}",
    "planes": "inclined planes {planes}, focus plane {superlative} {measure}",
    "genetics": "trait {trait} {species} plant, dominant focus {boxes:first} box, "
    "recessive focus {boxes:second} box",
}
# Each has a slot, and then the words for each of its mentions. The last serve for any further one.
# Mixtures and crops are left out, as the recipe or the seeds could tell what is meant.
_VAGUE = {
    **dict.fromkeys(("boil", "melt or freeze", "change state"), ("substance", "the usual stuff")),
    "temperature": ("substance", "a certain item", "item", "item's"),
    "melting point": ("substance", "a certain item", "item", "the item"),
    "conductivity": ("substance", "a certain item", "item"),
    **dict.fromkeys(("power", "power from a source"), ("component", "usual component", "component")),
    "find": ("thing", "item of a certain kind"),
    **dict.fromkeys(("secondary paint", "tertiary paint"), ("color", "a certain shade of", "finished")),
    **dict.fromkeys(("life span", "planes"), ("superlative", "desired")),
    "animal stages": ("animal", "usual animal"),
    "plant stages": ("order", "one end", "the other"),
    "genetics": ("trait", "a certain feature"),
}
_AT_ONCE = (
    "Your task is to {action} {substance} at the same time. First, focus on the substance. "
    "Then, take actions that will cause it to change its state of matter."
)
# Each has a slot, the words between its two values, and a template that asks both of one thing.
_CONFLICTS = {
    **dict.fromkeys(("boil", "melt or freeze"), ("action", " and ", _AT_ONCE)),
    "find": (
        "thing",
        " and a(n) ",
        "Your task is to find one thing that is both a(n) {thing}. First, focus on the thing. "
        "Then, move it to the {box} box in the {room}.",
    ),
    "life span": (
        "superlative",
        " and the ",
        "Your task is to find the one animal that has both the {superlative} life span.  "
        "The animals are in the '{room}' location.  Focus on that animal.",
    ),
    "planes": (
        "superlative",
        " and the ",
        "Your task is to determine which one of the two inclined planes ({planes}) has both the "
        "{superlative} {measure}. After completing your experiment, focus on that inclined plane.",
    ),
}


def terse(goal: Goal) -> list[Task]:
    return [worded(goal, _KEYWORDS[goal.form])]


def vague(task: Task) -> list[Task]:
    if task.goal.form not in _VAGUE:
        raise NoValidPerturbation("no vague phrase both suits this type of task and leaves it open")
    slot, *phrases = _VAGUE[task.goal.form]
    spans = (span for span in task.spans if span.slot == slot)
    said = zip(spans, chain(phrases, repeat(phrases[-1])), strict=False)
    return [task.edited(Edit(span.start, span.end, phrase) for span, phrase in said)]


def rivals(goal: Goal, swaps: Iterable[Goal]) -> list[Goal]:
    """Return the swaps that ask for the opposite. What boils may melt on the way, so those two are none."""
    if goal.form not in _CONFLICTS:
        return []
    slot = _CONFLICTS[goal.form][0]
    opposed = (other for other in swaps if other[slot] != goal[slot])
    return [other for other in opposed if {other[slot], goal[slot]} != {"boil", "melt"}]


def conflicts(goal: Goal, others: Iterable[Goal], rng: Generator) -> Iterator[Task]:
    if not (drawn := shuffled(others, rng)):
        raise NoValidPerturbation("this type of task has no two values that exclude each other")
    slot, between, template = _CONFLICTS[goal.form]
    for other in drawn:
        yield worded(goal, template).with_mentions(
            slot, between.join(shuffled([goal[slot], other[slot]], rng))
        )
