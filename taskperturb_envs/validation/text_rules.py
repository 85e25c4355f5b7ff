"""This module judges the rules on slots, by the text that was shown and the goal that is checked.

A perturbation's own spans are never believed, and nothing here calls `perturbations.validity`. A text that
its writer has vouched for is judged by its goal alone.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice

from taskperturb_envs.core.errors import NoSolution
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.words import named_slots, words
from taskperturb_envs.core.world import World
from taskperturb_envs.perturbations.corrupt import MASK
from taskperturb_envs.validation.findings import Broken


def check_goal_changes(original: Task, shown: Task) -> None:
    if shown.goal == original.goal:
        raise Broken("goal-changes", f"{shown.text!r} is shown, and the goal is still {original.goal}")


def _swap(original: Task, shown: Task, world: World) -> None:
    old, new = original.slots, shown.slots
    changed = {slot for slot in {*old, *new} if old.get(slot) != new.get(slot)}
    new_template = original.goal.lead in changed
    if not new_template:
        exchanged = len(changed) == 2 and Counter(old.values()) == Counter(new.values())
        if shown.goal.form != original.goal.form or old.keys() != new.keys():
            raise Broken("one-slot", f"{original.goal} became {shown.goal}, which has another form")
        if len(changed) > 1 and not exchanged:
            raise Broken("one-slot", f"{original.goal} became {shown.goal}")
    _check_names_goal(original, shown, world)
    if new_template or shown.vouched or not original.spans:
        return
    said = _letters(shown.text)
    if not _is_filled(said, original, dict.fromkeys(changed)):
        raise Broken("same-template", f"{original.text!r} became {shown.text!r}")
    names = world.names(shown.goal)
    if not _is_filled(said, original, {slot: names.get(slot) for slot in changed}):
        raise Broken("text-names-goal", f"a mention in {shown.text!r} does not fit {shown.goal}")


def _corrupt(original: Task, shown: Task, world: World) -> None:
    if shown.goal == original.goal and (shown.vouched or not original.goal.slots):
        if words(shown.text) == words(original.text):
            raise Broken("information-gone", f"{shown.text!r} has the original's words")
        return
    lost = _lost(original, shown.text, world)
    if not (lost or shown.vouched):
        raise Broken("information-gone", f"{shown.text!r} still names every slot of {original.goal}")
    if shown.goal != original.goal:
        _check_names_goal(original, shown, world)
        meant = list(islice(world.completions(shown.goal, ()), 1))
    else:
        meant = _spelled_out(original, shown.text, lost, world)
        meant = meant or list(islice(world.completions(original.goal, lost), 2))
    if len(meant) == 1:
        raise Broken("unanswerable", f"{shown.text!r} can only mean {meant[0]}, which can be done")


def _conflict(original: Task, shown: Task, world: World) -> None:
    _reword(original, shown, world)
    added = [
        rival
        for rival in world.rivals(original.goal)
        for slot, _ in set(rival.slots) - set(original.goal.slots)
        if any(_count(name, shown.text) > _count(name, original.text) for name in world.names(rival)[slot])
    ]
    if not added:
        raise Broken("unanswerable", f"{shown.text!r} adds no value that excludes one of {original.goal}")
    try:
        solution = world.solve(original.goal)
    except NoSolution:
        return
    won, *others = world.rehearse(solution, [original.goal, *added])
    # A value can be part of another, as "large" is of "x-large", so only one of those found need be meant.
    if won is not None and set(others) == {won}:
        raise Broken("unanswerable", f"solving {original.goal} does all that {shown.text!r} asks")


def _count(name: str, text: str) -> int:
    sought, said = words(name), words(text)
    return sum(said[start : start + len(sought)] == sought for start in range(len(said)))


def _reword(original: Task, shown: Task, world: World) -> None:
    if shown.goal != original.goal:
        raise Broken("same-goal", f"{original.goal} became {shown.goal}")
    if not shown.vouched and (lost := _lost(original, shown.text, world)):
        raise Broken("slots-recoverable", f"{shown.text!r} lacks the {min(lost)} of {original.goal}")


TEXT_RULES: dict[str, Callable[[Task, Task, World], None]] = {
    "swap": _swap,
    "corrupt": _corrupt,
    "reword": _reword,
    "corrupt.conflict": _conflict,
}
"""Each family's rule, and that of the one kind which has another."""


def _check_names_goal(original: Task, shown: Task, world: World) -> None:
    """Check that the shown text names its goal.

    A slot that the original text leaves out, as people do, may stay out while its value stays.
    """
    kept = {slot for slot, _ in set(original.goal.slots) & set(shown.goal.slots)}
    due = set() if shown.vouched else set(world.names(shown.goal)) - kept
    if missing := due - _named(shown.text, shown.goal, original, world):
        raise Broken("text-names-goal", f"{shown.text!r} does not name the {min(missing)} of {shown.goal}")
    if shown.text == original.text:
        raise Broken("text-names-goal", f"the goal became {shown.goal}, and the text is still {shown.text!r}")


def _spelled_out(original: Task, text: str, lost: Collection[str], world: World) -> list[Goal]:
    """Return a feasible goal whose values stand where the lost ones stood. Only a new name can make one."""
    added = set(words(text.replace(MASK, " "))) - set(words(original.text))
    if added.isdisjoint(world.vocabulary()):
        return []
    goals = world.completions(original.goal, lost)
    return list(islice((goal for goal in goals if set(lost) <= _named(text, goal, original, world)), 1))


def _lost(original: Task, text: str, world: World) -> set[str]:
    before, after = (_named(each, original.goal, original, world) for each in (original.text, text))
    return before - after


def _named(text: str, goal: Goal, original: Task, world: World) -> set[str]:
    return named_slots(text, world.names(goal), {*world.vocabulary(), *words(original.text)})


def _is_filled(said: str, original: Task, fillers: Mapping[str, Sequence[str] | None]) -> bool:
    """Return whether `said` is the original with one of its fillers in each mention of a slot.

    None is any text.
    """
    parts: list[Sequence[str] | None] = []
    place = 0
    for span in original.spans:
        if span.slot in fillers:
            parts += [[original.text[place : span.start]], fillers[span.slot]]
            place = span.end
    ends = {0}
    for part in (*parts, [original.text[place:]]):
        if part is None:
            ends = set(range(min(ends), len(said) + 1)) if ends else ends
        else:
            options = [_letters(option) for option in part]
            ends = {end + len(option) for end in ends for option in options if said.startswith(option, end)}
    return len(said) in ends


def _letters(text: str) -> str:
    return "".join(words(text))
