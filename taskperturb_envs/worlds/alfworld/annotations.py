"""Tell which of ALFRED's annotations state a game's goal.

The annotators described a video, so many omit the heating or mistake the pepper for the salt. An agent
that followed those would fail through no fault of its own. The test here errs toward refusing.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache

from taskperturb_envs.core.task import Goal
from taskperturb_envs.core.words import words
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.games import household
from taskperturb_envs.worlds.alfworld.names import ACTION_NAMES, COUNT_NAMES, household_names, names_of

# Where the object is from, or what the target is near, up to the next part of the instruction.
_ASIDE = re.compile(
    r"\b(?:from|out of|off of|off the|next to|near|by|beside|behind|above|below|under|underneath|beneath"
    r"|(?:to the |on the )?(?:left|right) of|in front of|across from)\b"
    r".*?(?=,|\b(?:and|then|to|into|onto)\b|$)"
)
_PLACING = re.compile(r"\b(?:put|place|move|drop|set|throw|leave|bring|return|relocate|transfer|store)\b")
_LOOKING = re.compile(r"\b(?:look|examin|inspect|view|read|check|observ|stud|turn|switch)")


def states_goal(text: str, goal: Goal, names: Mapping[str, Sequence[str]]) -> bool:
    text = text.lower()
    look = goal.form == goals.LOOK
    phrases = _phrases().findall(" ".join(words(text if look else _ASIDE.sub("", text))))
    said = set(phrases)
    if not all(said.intersection(options) for options in names.values()):
        return False
    actions = {action for action, options in ACTION_NAMES.items() if said.intersection(options)}
    if actions - {goals.action_of(goal)} or (goal.form != goals.TWO and said.intersection(COUNT_NAMES)):
        return False
    things = [phrase for phrase in phrases if phrase in _names_of(frozenset(household.ITEMS))]
    if any(phrase not in names_of(goal["object"]) for phrase in things):
        return False
    if look:
        return bool(_LOOKING.search(text)) and not _PLACING.search(text)
    places = [phrase for phrase in phrases if phrase in _names_of(household.RECEPTACLES)]
    return bool(_PLACING.search(text)) and bool(places) and places[-1] in names["target"]


@cache
def _names_of(types: frozenset[str]) -> frozenset[str]:
    return frozenset(name for type_ in types for name in names_of(type_))


@cache
def _phrases() -> re.Pattern[str]:
    """Match every known name. The longest wins, so that "toilet paper" does not name the toilet."""
    return re.compile(rf"\b(?:{'|'.join(sorted(household_names(), key=len, reverse=True))})\b")
