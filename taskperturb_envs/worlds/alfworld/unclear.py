"""Word an ALFWorld task as a careless person might: in keywords, vaguely, or with a contradiction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from numpy.random import Generator

from taskperturb_envs.core.errors import NoValidPerturbation
from taskperturb_envs.core.seeding import in_random_order, shuffled
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.worlds.alfworld import goals, paraphrases, proposals
from taskperturb_envs.worlds.alfworld.engine.game import Game

_KEYWORDS = {
    goals.PUT: "put {object} {target}",
    goals.TREAT: "{action} {object} {target}",
    goals.TWO: "put {count} {object} {target}",
    goals.LOOK: "examine {object} {lamp}",
}
# "Where it belongs" is left out, as common sense could answer it.
_SOMEWHERE = "(in the usual place|over there|in that other spot)"
_SOMETHING = "(something|that thing|the usual item)"
# These are frames as in `paraphrases`. A count or a lamp has no other value, so there is nothing to ask.
_VAGUE = {
    goals.PUT: (f"put {_SOMETHING} <in> the {{target}}.", f"put <a> {{object}} {_SOMEWHERE}."),
    goals.TREAT: (
        f"{{action}} {_SOMETHING} and put it <in> the {{target}}.",
        f"{{action}} <a> {{object}} and put it {_SOMEWHERE}.",
        "(prepare <a> {object}|get <a> {object} ready) in the usual way and put it <in> the {target}.",
    ),
    goals.TWO: (
        "put {count} (things|of those things|of the usual items) <in> the {target}.",
        f"put {{count}} {{object}} items {_SOMEWHERE}.",
    ),
    goals.LOOK: (f"(look at|examine) {_SOMETHING} under the {{lamp}}.",),
}
_TWO_STATES = "put <a> {object} that is both {action} <in> the {target}."
_TWO_PLACES = {
    goals.PUT: "put one {object} both {target} at the same time.",
    goals.TREAT: "{action} one {object} and put it both {target} at the same time.",
    goals.TWO: "put the same {count} {object} items both {target} at the same time.",
}
_TEMPERATURES = {"heat": "hot", "cool": "cold"}
# One of the first may stand in or on one of the second, and what it holds is then in both places.
_FITTED = {"drawer", "shelf", "microwave", "coffeemachine", "toaster", "sinkbasin", "stoveburner", "safe"}
_FURNITURE = {
    *("countertop", "desk", "dresser", "sidetable", "diningtable", "coffeetable", "tvstand"),
    *("cabinet", "shelf", "fridge", "cart"),
}


def terse(goal: Goal) -> list[Task]:
    return [Task.render(goal, _KEYWORDS[goal.form])]


def vague(goal: Goal, rng: Generator) -> Iterator[Task]:
    return (paraphrases.paraphrase(goal, frame, rng) for frame in in_random_order(_VAGUE[goal.form], rng))


def rivals(goal: Goal, game: Game) -> Iterator[Goal]:
    """Yield the feasible goals with the opposite temperature, or with a target apart from this one."""
    action = goals.action_of(goal)
    for other in proposals.completions(goal, ["action"], game) if action else ():
        if {action, other["action"]} == _TEMPERATURES.keys():
            yield other
    for other in proposals.completions(goal, ["target"], game) if goal.form != goals.LOOK else ():
        one, two = goal["target"], other["target"]
        nested = (one in _FITTED and two in _FURNITURE) or (two in _FITTED and one in _FURNITURE)
        if one != two and not nested and proposals.weight(action, two):
            yield other


def conflicts(goal: Goal, others: Iterable[Goal], rng: Generator) -> Iterator[Task]:
    """Yield the goal with each rival's value beside its own, in either order. Temperatures come first."""
    drawn = sorted(shuffled(others, rng), key=lambda other: other["target"] != goal["target"])
    if not drawn:
        raise NoValidPerturbation("no other temperature or target of this room excludes the task's")
    for other in drawn:
        pair = shuffled([goal, other], rng)
        if other["target"] == goal["target"]:
            slot, frame, values = "action", _TWO_STATES, [_TEMPERATURES[each["action"]] for each in pair]
        else:
            slot, frame = "target", _TWO_PLACES[goal.form]
            values = [f"{paraphrases.preposition(each)} the {each['target']}" for each in pair]
        yield paraphrases.paraphrase(goal, frame, rng).with_mentions(slot, " and ".join(values))
