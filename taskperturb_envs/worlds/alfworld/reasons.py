"""Say why ALFWorld's demonstrator takes a step, in words from its task and its observations alone."""

from __future__ import annotations

from taskperturb_envs.core.reasons import counted
from taskperturb_envs.core.task import Goal
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.games import household
from taskperturb_envs.worlds.alfworld.memory import NAMES, RoomMemory, type_of

_DONE = {"clean": "cleaned", "heat": "heated", "cool": "cooled"}


def reason(goal: Goal, memory: RoomMemory, action: str) -> str:
    """Say what the task needs, what is in hand, and how the action leads on from there."""
    verb, names = action.partition(" ")[0], NAMES.findall(action)
    # The last name in a command is the place or the lamp that it is about.
    place = names[-1] if names else ""
    return f"{_aim(goal)} {_step(goal, memory, verb, place, names[0]) if names else f'Next comes {action}.'}"


def _aim(goal: Goal) -> str:
    if goal.form == goals.LOOK:
        return f"I need to look at {_a(goal['object'])} under the {goal['lamp']}."
    if goal.form == goals.TWO:
        return f"I need to bring two of the {goal['object']} to one {goal['target']}."
    state = f"{goals.ADJECTIVES[goal['action']]} " if goal.form == goals.TREAT else ""
    return f"I need to bring {_a(state + goal['object'])} to {_a(goal['target'])}."


def _step(goal: Goal, memory: RoomMemory, verb: str, place: str, thing: str) -> str:
    held, wanted = memory.held, goal["object"]
    if held is None:
        return _fetching(goal, memory, verb, place, thing)
    if type_of(held) != wanted:
        then = (
            f"I leave it at {place}" if verb in ("put", "move") else f"I {_approach(verb, place)} to leave it"
        )
        return f"I hold {held}, which is no {wanted}, so {then}."
    if goal.form == goals.LOOK:
        if verb == "use":
            return f"I hold {held} and {place} is here, so I turn it on."
        if lamps := [lamp for lamp, stand in memory.sightings(goal["lamp"]) if stand == place]:
            return f"I hold {held}, and I saw {lamps[0]} at {place}, so I {_approach(verb, place)}."
        usual = type_of(place) in household.LAMP_STANDS
        return f"I hold {held}. {_searching(goal['lamp'], usual, memory, verb, place)}"
    treatment = goals.action_of(goal)
    if treatment and (treatment, held) not in memory.treated:
        then = f"I {treatment} it with {place}" if verb == treatment else f"I {_approach(verb, place)}"
        return f"I hold {held} and have not {_DONE[treatment]} it yet, so {then}."
    holding = f"I hold {held}" + (f", which I have {_DONE[treatment]}" if treatment else "")
    if goal.form == goals.TWO and (there := [t for t, at in memory.sightings(wanted) if at == place]):
        holding += f", and {there[0]} is at {place} already"
    if verb in ("put", "move"):
        return f"{holding}. {place.capitalize()} is within reach, so I put it there."
    return f"{holding}. It belongs at {place}, so I {_approach(verb, place)}."


def _fetching(goal: Goal, memory: RoomMemory, verb: str, place: str, thing: str) -> str:
    wanted, sightings = goal["object"], memory.sightings(goal["object"])
    placed = [pair for pair in sightings if goal.form == goals.TWO and type_of(pair[1]) == goal["target"]]
    so_far = "My hands are empty"
    if placed:
        so_far = f"{placed[0][0].capitalize()} is at {placed[0][1]}, and I need a second"
    if verb == "take":
        return f"{so_far}. I see {thing} at {place}, so I take it."
    if found := [other for other, at in sightings if at == place]:
        searched = f"I have looked in {counted(len(memory.seen), 'place')}"
        return f"{so_far}. {searched}, and I saw {found[0]} at {place}, so I {_approach(verb, place)}."
    usual = wanted in household.ITEMS and type_of(place) in household.ITEMS[wanted].usual
    return f"{so_far}. {_searching(f'other {wanted}' if placed else wanted, usual, memory, verb, place)}"


def _searching(sought: str, usual: bool, memory: RoomMemory, verb: str, place: str) -> str:
    searched = "I have looked nowhere yet"
    if memory.seen:
        searched = f"I have seen no {sought} in {counted(len(memory.seen), 'place')}"
    if verb == "open":
        return f"{searched}, and {place} is closed, so I open it to look inside."
    why = f"{_a(type_of(place))} is a usual place for one" if usual else f"I have yet to see {place}"
    return f"{searched}, and {why}, so I {_approach(verb, place)}."


def _approach(verb: str, place: str) -> str:
    return f"{'go to' if verb == 'go' else verb} {place}"


def _a(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"
