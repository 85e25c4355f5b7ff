"""Read ScienceWorld's task descriptions into goals, and word goals again."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from string import Formatter

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.task import Goal, Mention, Part, Task, extended

_FOCUS_AND_CHANGE = (
    "First, focus on the substance. Then, take actions that will cause it to change its state of matter."
)
_FOCUS_AND_POWER = "First, focus on the {component}. Then, create an electrical circuit that powers it on."
_FOCUS_AND_MEASURE = (
    "which is located around the {room}. First, focus on the thermometer. Next, focus on the {substance}. "
)
# {slot:part} is a mention that says a part of the slot's value, or something that follows from it.
TEMPLATES = {
    "boil": "Your task is to {action} {substance}. For compounds without a {action:boiling} point, "
    "{action:combusting} the substance is also acceptable. " + _FOCUS_AND_CHANGE,
    "melt or freeze": "Your task is to {action} {substance}. " + _FOCUS_AND_CHANGE,
    "change state": "Your task is to change the state of matter of {substance}. " + _FOCUS_AND_CHANGE,
    "temperature": "Your task is to measure the temperature of {substance}, "
    + _FOCUS_AND_MEASURE
    + "If the {substance} temperature is above {threshold} degrees celsius, "
    "place it in the {boxes:first} box. "
    "If the {substance} temperature is below {threshold} degrees celsius, "
    "place it in the {boxes:second} box. The boxes are located around the {box_room}.",
    "melting point": "Your task is to measure the melting point of {substance}, "
    + _FOCUS_AND_MEASURE
    + "If the melting point of {substance} is above {threshold} degrees celsius, "
    "focus on the {boxes:first} box. "
    "If the melting point of {substance} is below {threshold} degrees celsius, "
    "focus on the {boxes:second} box. The boxes are located around the {box_room}.",
    "power": "Your task is to turn on the {component}. " + _FOCUS_AND_POWER,
    "power from a source": "Your task is to turn on the {component} by powering it using a {source} power "
    "source. " + _FOCUS_AND_POWER,
    "conductivity": "Your task is to determine if {substance} is electrically conductive. "
    "The {substance} is located around the {room}. First, focus on the {substance}. "
    "If it is electrically conductive, place it in the {boxes:first} box. "
    "If it is electrically nonconductive, place it in the {boxes:second} box.",
    "find": "Your task is to find a(n) {thing}. First, focus on the thing. "
    "Then, move it to the {box} box in the {room}.",
    "grow a plant": "Your task is to grow a {crop} from seed. Seeds can be found in the {room}. "
    "First, focus on a seed. "
    "Then, make changes to the environment that grow the plant until it reaches the {stage} life stage.",
    "grow a fruit": "Your task is to grow a {crop}. This will require growing several plants, and them being "
    "crosspollinated to produce {crop:fruit}.  Seeds can be found in the {room}. "
    "To complete the task, focus on the grown {crop}.",
    "mix": "Your task is to use chemistry to create the substance '{substance}'. A recipe and some of the "
    "ingredients might be found near the {room}. When you are done, focus on the {substance}.",
    "secondary paint": "Your task is to use chemistry to create {color} paint. "
    "When you are done, focus on the {color} paint.",
    # Upstream's last sentence names the intermediate paint, though its goal wants the final one.
    "tertiary paint": "Your task is to use chemistry to create {color} paint. When you are part-way done, "
    "focus on the intermediate (secondary color) paint you created.  "
    "When you are completely done, focus on the {color:secondary} paint.",
    "life span": "Your task is to find the animal with the {superlative} life span.  "
    "The animals are in the '{room}' location.  Focus on the animal with the {superlative} life span.",
    "life spans": "Your task is to find the animal with the {order:first} life span, then the {order:second} "
    "life span. First, focus on the animal with the {order:first} life span.  Then, focus on the animal with "
    "the {order:second} life span. The animals are in the '{room}' location.",
    "animal stages": "Your task is to focus on the {count} life stages of the {animal}, "
    "starting from earliest to latest.",
    "plant stages": "Your task is to focus on the life stages of the {plant} plant, "
    "starting from {order:first} to {order:second}. The plants are located {room}.",
    "planes": "Your task is to determine which of the two inclined planes ({planes}) has the {superlative} "
    "{measure}. After completing your experiment, focus on the inclined plane with the {superlative} "
    "{measure}.",
    "genetics": "Your task is to determine whether {trait} is a dominant or recessive trait in the {species} "
    "plant. If the trait is dominant, focus on the {boxes:first} box. "
    "If the trait is recessive, focus on the {boxes:second} box.",
}
# The slot whose value decides the template.
_LEADS = {
    "boil": "action",
    "melt or freeze": "action",
    "grow a plant": "crop",
    "grow a fruit": "crop",
}
# A look at the house gives these back, so they get no span, and no perturbation sets out to change them.
_HINTS = ("room", "box_room", "box", "planes", "species")
_PATTERNS = {"action": "boil|melt|freeze", "superlative": r"\w+"}
_AND = " then "
FRUITS = ("apple", "avocado", "banana", "cherry", "lemon", "orange", "peach")
SECONDARY_COLORS = ("green", "orange", "violet")
_PARTS: dict[str, Callable[[str], str]] = {
    "": lambda value: value,
    "first": lambda value: halves(value)[0],
    "second": lambda value: halves(value)[1],
    "boiling": lambda action: "boiling",
    "combusting": lambda action: "combusting",
    "fruit": lambda crop: "fruit" if crop in FRUITS else "one",
    "secondary": lambda color: next((part for part in color.split("-") if part in SECONDARY_COLORS), color),
}


def pair(first: str, second: str) -> str:
    """Make one value for two words that imply each other, such as the two answer boxes."""
    return first + _AND + second


def halves(value: str) -> tuple[str, str]:
    first, _, second = value.partition(_AND)
    return first, second


def read(description: str) -> Task:
    for form in TEMPLATES:
        if found := _pattern(form).fullmatch(description):
            slots = {}
            for group, value in found.groupdict().items():
                slot, _, part = group.partition("__")
                if part in ("", "first"):
                    slots[slot] = pair(value, found[f"{slot}__second"]) if part else value
            task = worded(Goal(form, tuple(slots.items()), _LEADS.get(form)))
            if task.text == description:
                return task
    raise DataError(f"This is not one of ScienceWorld's descriptions: {description!r}")


def worded(goal: Goal, template: str | None = None) -> Task:
    """Put the goal in upstream's words, or in another template's."""
    parts: list[Part] = []
    for literal, slot, part, _ in Formatter().parse(template or TEMPLATES[goal.form]):
        parts.append(literal)
        if slot:
            word = _PARTS[part or ""](goal[slot])
            parts.append(word if slot in _HINTS else Mention(slot, word))
    return extended(Task(goal, ""), parts)


def names(goal: Goal) -> dict[str, list[str]]:
    task = worded(goal)
    found = {slot: list(dict.fromkeys(task.mentions(slot))) or [value] for slot, value in goal.slots}
    if "animal" in found:
        # "tortoise" is as good as "giant tortoise".
        found["animal"] += goal["animal"].split()
    return found


@cache
def _pattern(form: str) -> re.Pattern[str]:
    pattern, seen = "", set()
    for literal, slot, part, _ in Formatter().parse(TEMPLATES[form]):
        pattern += re.escape(literal)
        if slot:
            group = f"{slot}__{part}"
            # A full stop inside a value is a decimal point.
            value = _PATTERNS[slot] if slot in _PATTERNS and not part else r"(?:[^.]|\.\d)+?"
            pattern += f"(?P={group})" if group in seen else f"(?P<{group}>{value})"
            seen.add(group)
    return re.compile(pattern)
