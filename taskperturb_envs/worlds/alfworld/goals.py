"""Define ALFWorld's six task types as goals, with the two sentences that the games use for each."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from taskperturb_envs.core.task import Goal, Span, Task

PUT, TREAT, TWO, LOOK = "put", "treat", "two", "look"
SLICED, CLOSED = "sliced", "closed"
"""What a few games ask for beyond their goal: that the object is sliced, and every receptacle closed."""
ADJECTIVES = {"clean": "clean", "heat": "hot", "cool": "cool"}
TRAITS = {"clean": "cleanable", "heat": "heatable", "cool": "coolable"}
STATES = {"clean": "isclean", "heat": "ishot", "cool": "iscool"}
APPLIANCES = {"clean": "sinkbasin", "heat": "microwave", "cool": "fridge"}

TEMPLATES = {
    PUT: ("put a {object} in {target}.", "put some {object} on {target}."),
    TREAT: ("put a {action} {object} in {target}.", "{action} some {object} and put it in {target}."),
    TWO: ("put {count} {object} in {target}.", "find {count} {object} and put them in {target}."),
    LOOK: ("look at {object} under the {lamp}.", "examine the {object} with the {lamp}."),
}
TASK_TYPES = {
    "pick_and_place_simple": (PUT, None),
    "pick_clean_then_place_in_recep": (TREAT, "clean"),
    "pick_heat_then_place_in_recep": (TREAT, "heat"),
    "pick_cool_then_place_in_recep": (TREAT, "cool"),
    "pick_two_obj_and_place": (TWO, None),
    "look_at_obj_in_light": (LOOK, None),
}
_TYPE_NAMES = {kind: name for name, kind in TASK_TYPES.items()}


def make_goal(task_type: str, thing: str, place: str) -> Goal:
    """Make the goal of a task type. `place` is the receptacle, or the lamp of a look task."""
    form, action = TASK_TYPES[task_type]
    if form == LOOK:
        return Goal.of(LOOK, object=thing, lamp=place)
    if form == TWO:
        return Goal.of(TWO, count="two", object=thing, target=place)
    if action:
        return Goal.of(TREAT, action=action, object=thing, target=place)
    return Goal.of(PUT, object=thing, target=place)


def action_of(goal: Goal) -> str | None:
    return goal["action"] if goal.form == TREAT else None


def task_type(goal: Goal) -> str:
    return _TYPE_NAMES[goal.form, action_of(goal)]


@lru_cache(maxsize=16)
def worded(goal: Goal, template: str) -> Task:
    adjective = "a {action}" in template
    return Task.render(goal, template, {"action": ADJECTIVES[goal["action"]]} if adjective else None)


def template_of(task: Task) -> str | None:
    return next((t for t in TEMPLATES[task.goal.form] if worded(task.goal, t).text == task.text), None)


def located(goal: Goal, sentence: str, names: Mapping[str, Sequence[str]]) -> Task:
    """Find the slots in a game's sentence, which can be a person's words in place of a template."""
    if template := template_of(Task(goal, sentence)):
        return worded(goal, template)
    slots = {name: slot for slot in names for name in names[slot]}
    pattern = "|".join(map(re.escape, sorted(slots, key=len, reverse=True)))
    found = re.finditer(rf"\b(?:{pattern})\b", sentence, re.IGNORECASE | re.ASCII)
    return Task(goal, sentence, tuple(Span(slots[match[0].lower()], *match.span()) for match in found))
