"""This module has each family's validity rule.

Built-in and users' perturbations pass through the same checks. A rule takes the original task, the changed
one and the world, and raises `NoValidPerturbation`. For a text that its writer has vouched for, the parts
that go by words are skipped.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice

from taskperturb_envs.core.errors import NoSolution, NoValidPerturbation
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.words import named_slots, words
from taskperturb_envs.core.world import World
from taskperturb_envs.perturbations.corrupt import MASK


def check_swap(original: Task, new: Task, world: World) -> None:
    """Raise `NoValidPerturbation` unless `new` is a valid swap, so that a perturbation can try another."""
    changed = _changed_slots(original.goal, new.goal)
    if original.goal.lead not in changed:
        _check_one_change(original.goal, new.goal, changed)
        if new.template != original.template and not new.vouched:
            raise NoValidPerturbation("the new task is not in the original's template")
    if not new.vouched:
        _check_text_names_goal(original, new, changed, world)
    check_hides_original(original, new)
    world.check_distinct(original.goal, new.goal)
    _check_solution("new", new.goal, "original", original.goal, world)
    _check_solution("original", original.goal, "new", new.goal, world)


def check_corrupt(original: Task, new: Task, world: World) -> None:
    check_hides_original(original, new)
    if new.goal == original.goal and (new.vouched or not original.goal.slots):
        if words(new.text) == words(original.text):
            raise NoValidPerturbation("the text has the original's words")
        return
    lost = lost_slots(original, new, world)
    if not (lost or new.vouched):
        raise NoValidPerturbation("every slot can still be recovered from the text")
    if new.goal != original.goal:
        # A fluent text for another goal is unanswerable only if that goal cannot be done.
        if not new.vouched:
            _check_text_names_goal(original, new, _changed_slots(original.goal, new.goal), world)
        if any(True for _ in world.completions(new.goal, ())):
            raise NoValidPerturbation("the text names a task that can be done")
    elif _names_another_task(original, new, lost, world):
        raise NoValidPerturbation("the text names a task that can be done")
    elif len(list(islice(world.completions(original.goal, lost), 2))) == 1:
        raise NoValidPerturbation(f"without its {_listed(lost)}, the text still fits exactly one task")


def check_conflict(original: Task, new: Task, world: World) -> None:
    """Raise unless one slot names its own value and a rival's, so that no outcome is what the text asks.

    Only the built-in kind has this rule. Words alone do not tell "hot and cold" from "hot and not cold".
    """
    check_hides_original(original, new)
    check_reword(original, new, world)
    for rival in world.rivals(original.goal):
        (slot,) = _changed_slots(original.goal, rival)
        for mention in new.mentions(slot):
            one, *rest = mention.split(" and ")
            halves = one, " and ".join(rest)
            names = [{slot: world.names(goal)[slot]} for goal in (original.goal, rival)]
            if any(all(map(named_slots, order, names)) for order in (halves, halves[::-1])):
                world.check_distinct(original.goal, rival)
                return
    raise NoValidPerturbation("the text gives no slot two values that exclude each other")


def check_reword(original: Task, new: Task, world: World) -> None:
    if new.goal != original.goal:
        raise NoValidPerturbation("the goal changed")
    if not new.vouched and (lost := lost_slots(original, new, world)):
        raise NoValidPerturbation(f"the {_listed(lost)} cannot be recovered from the text")


RULES: dict[str, Callable[[Task, Task, World], None]] = {
    "swap": check_swap,
    "corrupt": check_corrupt,
    "reword": check_reword,
}


def says_only_slots(original: Task, new: Task, family: str, world: World) -> bool:
    """Return whether a user's text differs only where the rules can read it.

    Other words could say anything.
    """
    said = words(new.text)
    if said in ([], words(original.text)):
        return True
    if not new.spans or list(map(words, new.template)) != list(map(words, original.template)):
        return False
    names = world.names(new.goal)
    return family == "corrupt" or all(
        words(mention) in map(words, [*names.get(slot, ()), *original.mentions(slot)])
        for slot in {span.slot for span in new.spans}
        for mention in new.mentions(slot)
    )


def _changed_slots(old: Goal, new: Goal) -> set[str]:
    return {slot for slot, _ in set(old.slots) ^ set(new.slots)}


def _check_one_change(old: Goal, new: Goal, changed: set[str]) -> None:
    if old.form != new.form or dict(old.slots).keys() != dict(new.slots).keys():
        raise NoValidPerturbation("the new goal has another form")
    if not changed:
        raise NoValidPerturbation("the goal did not change")
    exchanged = len(changed) == 2 and {old[slot] for slot in changed} == {new[slot] for slot in changed}
    if len(changed) > 1 and not exchanged:
        raise NoValidPerturbation(f"more than one slot differs: {_listed(changed)}")


def _check_text_names_goal(original: Task, new: Task, changed: set[str], world: World) -> None:
    for slot, names in world.names(new.goal).items():
        mentions = new.mentions(slot)
        if slot not in changed and mentions == original.mentions(slot):
            continue
        if not mentions or any(words(mention) not in map(words, names) for mention in mentions):
            raise NoValidPerturbation(f"the text does not name the {slot} that is checked")


def check_hides_original(original: Task, new: Task) -> None:
    if original.text in new.text:
        raise NoValidPerturbation("the text still holds the original task")


def _check_solution(name: str, goal: Goal, other_name: str, other: Goal, world: World) -> None:
    try:
        solution = world.solve(goal)
    except NoSolution as error:
        raise NoValidPerturbation(f"the {name} task has no solution: {error}") from None
    goal_step, other_step = world.rehearse(solution, (goal, other))
    if goal_step == 0 or other_step == 0:
        raise NoValidPerturbation(f"the {name if goal_step == 0 else other_name} goal is met at the start")
    if goal_step is None or goal_step > world.step_limit:
        raise NoValidPerturbation(f"the {name} task's solution does not win within {world.step_limit} steps")
    if other_step is not None:
        raise NoValidPerturbation(f"the {name} task's solution also meets the {other_name} goal")


def _names_another_task(original: Task, new: Task, lost: set[str], world: World) -> bool:
    """Return whether feasible values stand in for the lost ones, though the goal was left as it was."""
    vocabulary, said = world.vocabulary(), words(original.text)
    if not any(word not in said and word in vocabulary for word in words(new.text.replace(MASK, " "))):
        return False
    return any(
        lost <= named_slots(new.text, world.names(goal), said, vocabulary)
        for goal in world.completions(original.goal, lost)
    )


def lost_slots(original: Task, new: Task, world: World) -> set[str]:
    """Return the slots that a reader finds in the original text and not in the new one."""
    names = world.names(original.goal)
    said = set(words(original.text))
    return named_slots(original.text, names, said) - named_slots(new.text, names, said, world.vocabulary())


def _listed(slots: set[str]) -> str:
    return " and ".join(sorted(slots))
