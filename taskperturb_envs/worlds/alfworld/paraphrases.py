"""Say an ALFWorld task in other ways, with the game's words for things and no hint of how to do it."""

from __future__ import annotations

import re

from numpy.random import Generator

from taskperturb_envs.core.seeding import pick
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.games import household

# (a|b) is a choice. <a> and <in> become the article and preposition that fit, and <verb>, <adjective> and
# <done> a form of the action.
FRAMES = {
    goals.PUT: (
        "(place|set|leave) <a> {object} <in> (the|any) {target}.",
        "(find|get|fetch|pick up) <a> {object} and (put|place|leave) it <in> the {target}.",
        "(move|carry|bring|transfer) <a> {object} so that it (ends up|rests|sits) <in> the {target}.",
        "the {target} (needs|should have|must get) <a> {object} <in> it.",
        "<a> {object} (belongs|should go|has to end up) <in> the {target}. (see to it|make it so).",
        "(could|can|would) you (put|place|set) <a> {object} <in> the {target}(| for me|, please)?",
        "i (want|need|would like) <a> {object} <in> the {target}.",
        "(make sure|see to it|ensure) that there is <a> {object} <in> the {target}.",
        "(first|to begin,) (locate|find) <a> {object}. (then|after that,) (put|leave) it <in> the {target}.",
        "<in> the {target}, (put|place|leave) (one|any) {object}.",
        "(once|when) you have (found|picked up) <a> {object}, (put|set) it <in> the {target}.",
        "(your job|the task|the goal) is to (get|put) (one|any) {object} <in> the {target}.",
    ),
    goals.TREAT: (
        "<verb> <a> {object}, then (put|place|leave) it <in> the {target}.",
        "(place|set|leave) a <adjective> {object} <in> (the|any) {target}.",
        "(find|get|fetch) <a> {object}, <verb> it, and (put|set) it <in> the {target}.",
        "(put|place) <a> {object} <in> the {target}, (but|only) <verb> it first.",
        "the {target} (needs|should have|must get) a <adjective> {object} <in> it.",
        "<a> {object} (has to|should|must) be <done> and then (left|placed) <in> the {target}.",
        "(could|can|would) you <verb> <a> {object} and (put|leave) it <in> the {target}(|, please)?",
        "i (want|need|would like) a <adjective> {object} <in> the {target}.",
        "(once|after) you have <done> <a> {object}, (put|place|set) it <in> the {target}.",
        "before you (put|place) <a> {object} <in> the {target}, <verb> it.",
        "(make sure|ensure) that <a> {object} which has been <done> (ends up|is) <in> the {target}.",
        "(first|to begin,) <verb> <a> {object}. (then|after that,) (put|leave) it <in> the {target}.",
    ),
    goals.TWO: (
        "(place|set|leave) {count} {object} (items|objects) <in> the {target}.",
        "(collect|gather|fetch) {count} {object} (items|objects) and (put|leave) them <in> the {target}.",
        "the {target} (needs|should have|must get) {count} {object} (items|objects) <in> it.",
        "(put|place) <a> {object} <in> the {target}, (then|and after that) another, to make {count}.",
        "(could|can|would) you (put|place) {count} {object} (items|objects) <in> the {target}(|, please)?",
        "i (want|need|would like) {count} {object} (items|objects) <in> the {target}.",
        "(make sure|ensure) that {count} {object} (items|objects) (end up|are) <in> the {target}.",
        "<in> the {target}, (put|place|leave) {count} (items|objects) of the {object} (kind|type).",
        "one {object} is not enough: (put|leave) {count} <in> the {target}.",
        "{count} {object} (items|objects) (belong|should go) <in> the {target}. (see to it|make it so).",
    ),
    goals.LOOK: (
        "(inspect|study|view) <a> {object} (by|in) the light of the {lamp}.",
        "(use|turn on) the {lamp} to (look at|inspect|examine) <a> {object}.",
        "(find|get|pick up) <a> {object} and (look at|inspect|study) it under the {lamp}.",
        "<a> {object} (has to|should|must) be (examined|inspected|looked at) under the {lamp}.",
        "(could|can|would) you (inspect|look at) <a> {object} (under|with) the {lamp}(|, please)?",
        "i (want|need|would like) you to (examine|study) <a> {object} (under|using) the {lamp}.",
        "(under|using) the {lamp}, (take|have) a (close|good) look at <a> {object}.",
        "(once|when) you have (found|picked up) <a> {object}, (inspect|view) it with the {lamp}.",
        "the {lamp} is there (so that you can|to let you) (inspect|examine) <a> {object}. do so.",
        "(your job|the task|the goal) is to (view|study) <a> {object} (under|with) the {lamp}.",
    ),
}
_ACTION_FORMS: dict[str, dict[str, tuple[str, ...]]] = {
    "<verb>": {"clean": ("clean", "wash", "rinse"), "heat": ("heat", "warm"), "cool": ("cool", "chill")},
    "<adjective>": {
        "clean": ("clean", "washed", "rinsed"),
        "heat": ("hot", "heated", "warmed"),
        "cool": ("cool", "cold", "chilled"),
    },
    "<done>": {
        "clean": ("cleaned", "washed", "rinsed"),
        "heat": ("heated", "warmed"),
        "cool": ("cooled", "chilled"),
    },
}
_CHOICE = re.compile(r"\(([^()]*)\)")


def preposition(goal: Goal) -> str:
    return "in" if goal["target"] in household.HOLLOW else "on"


def paraphrase(goal: Goal, frame: str, rng: Generator) -> Task:
    template = _CHOICE.sub(lambda choice: pick(choice[1].split("|"), rng), frame)
    template = template.replace("<a>", "an" if goal["object"][0] in "aeiou" else "a")
    if goal.form != goals.LOOK:
        template = template.replace("<in>", preposition(goal))
    words = {}
    for marker, forms in _ACTION_FORMS.items():
        if marker in template:
            template = template.replace(marker, "{action}")
            words["action"] = pick(forms[goal["action"]], rng)
    return Task.render(goal, template, words)
