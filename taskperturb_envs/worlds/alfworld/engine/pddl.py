"""Read and write ALFWorld's PDDL problems.

They are flat lists of facts and one of six goals, which are read within a millisecond. A general
PDDL parser would cost more than a whole reset.
"""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache
from itertools import chain

from taskperturb_envs.core.task import Goal
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.engine.room import Problem

_COMMENT = re.compile(r";[^\n]*")
_TOKEN = re.compile(r"[()]|[^\s()]+")
_SECTION = re.compile(r"\(\s*:(objects|init|goal|metric)\b", re.IGNORECASE)
_TYPE = re.compile(r"\( (objecttype|receptacletype) (\S+) (\S+)type\b")
_EXTRAS = {
    goals.SLICED: " ( sliceable ?o ) ( issliced ?o )",
    goals.CLOSED: " ( forall ( ?re - receptacle ) ( not ( opened ?re ) ) )",
}
_ARITY = {"atlocation": 2, "objecttype": 2, "receptacletype": 2, "cancontain": 2}


def tokens(text: str) -> str:
    """Return PDDL without what its parser ignores: comments, case and spacing."""
    return " ".join(_TOKEN.findall(_COMMENT.sub("", text).lower()))


def read_problem(text: str) -> tuple[Problem, Goal, frozenset[str]]:
    """Return the problem, its goal, and what else it asks for. Raises `ValueError` with the cause."""
    parts = _SECTION.split(_COMMENT.sub("", text).lower())
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    if missing := [name for name in ("objects", "init", "goal") if name not in sections]:
        raise ValueError(f"its problem has no :{missing[0]} section")
    if text.count("(") != text.count(")") and (bare := tokens(text)).count("(") != bare.count(")"):
        raise ValueError("its problem has unbalanced brackets")
    kinds = _read_kinds(sections["objects"])
    facts = defaultdict(list)
    for opened in sections["init"].split("(")[1:]:
        inside, closed, _ = opened.partition(")")
        if closed and (fact := tuple(inside.split())):
            facts[fact[0]].append(fact[1:])
    for function in ("distance", "total-cost"):
        facts.pop(function, None)
    if undeclared := set(chain(*chain(*facts.values()))).difference(kinds):
        raise ValueError(f"its problem uses {min(undeclared)} without declaring it")
    for predicate, arity in _ARITY.items():
        if set(map(len, facts.get(predicate, ()))) - {arity}:
            raise ValueError(f"its problem has a {predicate} fact without {arity} arguments")
    if "atlocation" not in facts:
        raise ValueError("its problem does not place the agent")
    return Problem(kinds, dict(facts)), *_read_goal(sections["goal"])


def write_problem(problem: Problem, goal: Goal) -> str:
    objects = "\n".join(f"{id_} - {kind}" for id_, kind in problem.kinds.items())
    facts = "\n".join(f"({name} {' '.join(row)})" for name, rows in problem.facts.items() for row in rows)
    return (
        f"(define (problem room)\n(:domain alfred)\n(:objects\n{objects})\n(:init\n{facts})\n{_ending(goal)}"
    )


def with_goal(text: str, goal: Goal) -> str:
    """Return the same problem with another goal."""
    text = _COMMENT.sub("", text)
    start = next(found.start() for found in _SECTION.finditer(text) if found[1].lower() == "goal")
    return text[:start] + _ending(goal)


def _read_kinds(section: str) -> dict[str, str]:
    kinds: dict[str, str] = {}
    waiting: list[str] = []
    items = iter(section.partition(")")[0].split())
    for item in items:
        if item == "-":
            kind = next(items, "object")
            while waiting:
                kinds[waiting.pop()] = kind
        else:
            waiting.append(item)
    return kinds | dict.fromkeys(waiting, "object")


def _read_goal(section: str) -> tuple[Goal, frozenset[str]]:
    text = tokens(section)
    extras = frozenset(name for name, condition in _EXTRAS.items() if condition in text)
    for name in extras:
        text = text.replace(_EXTRAS[name], "")
    text = text.rstrip(") ")
    types = {variable: type_ for _, variable, type_ in _TYPE.findall(text)}
    thing, place = types.get("?o") or types.get("?o1"), types.get("?r") or types.get("?ot")
    if thing and place:
        for task_type in goals.TASK_TYPES:
            if text == _shape(task_type).format(thing=thing, place=place):
                return goals.make_goal(task_type, thing, place), extras
    raise ValueError(f"its goal is none of ALFWorld's six ({', '.join(goals.TASK_TYPES)})")


@cache
def _shape(task_type: str) -> str:
    return tokens(_condition(goals.make_goal(task_type, "{thing}", "{place}"))).rstrip(") ")


def _ending(goal: Goal) -> str:
    return f"(:goal {_condition(goal)}))"


def _condition(goal: Goal) -> str:
    """Write the goal as the game files state it, so that one definition serves reading and writing."""

    def exists(variables: str, *conditions: str) -> str:
        return f"(exists ({variables}) (and {' '.join(conditions)}))"

    def is_thing(variable: str) -> str:
        return f"(objecttype {variable} {goal['object']}type)"

    if goal.form == goals.LOOK:
        at_lit_lamp = exists(
            "?ot - object ?r - receptacle ?a - agent ?l - location",
            f"(objecttype ?ot {goal['lamp']}type) (toggleable ?ot) (istoggled ?ot)",
            "(receptacleatlocation ?r ?l) (atlocation ?a ?l) (inreceptacle ?ot ?r)",
        )
        return f"(and {at_lit_lamp} {exists('?o - object ?a - agent', is_thing('?o'), '(holds ?a ?o)')})"
    is_target = f"(receptacletype ?r {goal['target']}type)"
    if goal.form == goals.TWO:
        second = exists(
            "?o2 - object", "(not (= ?o1 ?o2))", is_thing("?o2"), is_target, "(inreceptacle ?o2 ?r)"
        )
        inside = exists("?o1 - object", is_thing("?o1"), is_target, "(inreceptacle ?o1 ?r)", second)
    elif action := goals.action_of(goal):
        able, done = f"({goals.TRAITS[action]} ?o)", f"({goals.STATES[action]} ?o)"
        inside = exists("?o - object", able, is_thing("?o"), is_target, done, "(inreceptacle ?o ?r)")
    else:
        inside = exists("?o - object", "(inreceptacle ?o ?r)", is_thing("?o"), is_target)
    return f"(and (exists (?r - receptacle) {inside}))"
