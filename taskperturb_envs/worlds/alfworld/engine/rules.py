"""Work out what an ALFWorld state admits and what comes of it, equal to TextWorld byte for byte."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from taskperturb_envs.worlds.alfworld.engine.dialects import TASK_PREFIX
from taskperturb_envs.worlds.alfworld.engine.game import Game
from taskperturb_envs.worlds.alfworld.engine.room import Receptacle
from taskperturb_envs.worlds.alfworld.engine.state import State
from taskperturb_envs.worlds.alfworld.goals import APPLIANCES, STATES, TRAITS

_KNIVES = ("knife", "butterknife")
_TREATMENTS = {APPLIANCES[action]: action for action in ("heat", "cool")}
_UNDOES = {"heat": "iscool", "cool": "ishot"}
_LOOKING_AROUND = "You are in the middle of a room. Looking quickly around you, you see {}."

Effect = tuple[str, State]
"""The game's reply, and the state that follows."""
Moves = dict[str, tuple[Callable[..., Effect], tuple[Any, ...]]]


class Rules:
    def __init__(self, game: Game) -> None:
        room = self._room = game.room
        self._dialect = game.dialect
        self._treatments = dict.fromkeys(game.dialect.cleaners, "clean") | _TREATMENTS
        self._journeys = {f"go to {name}": room.receptacles[name] for name in sorted(room.receptacles)}
        self.first = State.of(room)
        if room.start in room.places:
            sight, _ = self._look(self.first)
        else:
            sight = _LOOKING_AROUND.format(_some([*room.receptacles]))
        self.welcome = f"-= Welcome to TextWorld, ALFRED! =-\n\n{sight}\n\n{TASK_PREFIX}"

    def effect(self, state: State, moves: Moves, command: str) -> Effect | None:
        """Return what an admissible command does, or else None. `moves` are those of the state's `menu`."""
        if move := moves.get(command):
            return move[0](self, state, *move[1])
        receptacle = self._journeys.get(command)
        if receptacle is None or receptacle.place == state.place:
            return None
        where = receptacle.place if self._dialect.arrives_at_place else receptacle.name
        return f"You arrive at {where}. {_sight(state, receptacle)}", state.at(receptacle.place)

    def surroundings(self, state: State) -> tuple[object, ...]:
        """Return all of a state that its `menu` depends on."""
        found: tuple[object, ...] = (state.place, state.held)
        for receptacle in self._room.places.get(state.place, ()):
            found += (state.contents[receptacle.name], receptacle.name in state.opened)
        if self._dialect.early:
            found += (bool(state.opened), *self._marked_here(state, "toggleable"))
        if state.held is not None and self._room.things[state.held] in _KNIVES:
            return (*found, *self._marked_here(state, "sliceable"))
        return found

    def menu(self, state: State) -> tuple[Moves, tuple[str, ...]]:
        """Return what each command but a journey does, and all the admissible commands in order."""
        room, held, marks, actions = self._room, state.held, self._room.marks, [*self._journeys]
        moves: Moves = {"look": (Rules._look, ()), "inventory": (Rules._inventory, ())}
        if self._dialect.help is not None:
            moves["help"] = (Rules._help, ())
        if early := self._dialect.early:
            moves |= {f"use {lamp}": (Rules._use, (lamp,)) for lamp in self._marked_here(state, "toggleable")}
        for receptacle in room.places.get(state.place, ()):
            name, type_, _, openable = receptacle
            reachable = not openable or name in state.opened
            actions.remove(f"go to {name}")
            moves[f"examine {name}"] = (Rules._describe, (receptacle,))
            if openable and reachable:
                moves[f"close {name}"] = (Rules._close, (receptacle,))
            elif openable and not (early and state.opened):
                moves[f"open {name}"] = (Rules._open, (receptacle,))
            for thing in state.contents[name]:
                if thing in marks["toggleable"] and not early:
                    moves[f"use {thing}"] = (Rules._use, (thing,))
                if held is None and reachable and thing in marks["pickupable"]:
                    moves[f"take {thing} from {name}"] = (Rules._take, (thing, name))
            if held is None:
                continue
            if reachable and (type_, room.things[held]) in room.fits:
                moves[self._dialect.put_command.format(o=held, r=name)] = (Rules._put, (held, name))
            action = self._treatments.get(type_)
            if action and held in marks[TRAITS[action]]:
                moves[f"{action} {held} with {name}"] = (Rules._treat, (action, held, name))
        if held is not None:
            moves[f"examine {held}"] = (Rules._examine, (held,))
            for thing in self._marked_here(state, "sliceable") if room.things[held] in _KNIVES else ():
                moves[f"slice {thing} with {held}"] = (Rules._slice, (thing, held))
        actions += moves
        actions.sort()
        return moves, tuple(actions)

    def _marked_here(self, state: State, mark: str) -> list[str]:
        return [thing for thing in self._room.marks[mark] if self._lies_here(state, thing)]

    def _lies_here(self, state: State, thing: str) -> bool:
        return state.lying.get((thing, state.place), (thing, state.place) in self._room.lying)

    def _open(self, state: State, receptacle: Receptacle) -> Effect:
        state = state.with_opened(state.opened | {receptacle.name})
        sight = "" if self._dialect.early else f" {_sight(state, receptacle)}"
        return f"You open the {receptacle.name}.{sight}", state

    def _close(self, state: State, receptacle: Receptacle) -> Effect:
        return f"You close the {receptacle.name}.", state.with_opened(state.opened - {receptacle.name})

    def _take(self, state: State, thing: str, source: str) -> Effect:
        rest = tuple(filter(thing.__ne__, state.contents[source]))
        return f"You pick up the {thing} from the {source}.", state.with_moved(thing, source, rest)

    def _put(self, state: State, thing: str, target: str) -> Effect:
        inside = tuple(filter({thing, *state.contents[target]}.__contains__, self._room.things))
        return self._dialect.put_reply.format(o=thing, r=target), state.with_moved(thing, target, inside)

    def _treat(self, state: State, action: str, thing: str, appliance: str) -> Effect:
        state = state.with_mark(STATES[action], thing, _UNDOES.get(action))
        return f"You {action} the {thing} using the {appliance}.", state

    def _use(self, state: State, lamp: str) -> Effect:
        return f"You turn on the {lamp}.", state.with_mark("istoggled", lamp)

    def _slice(self, state: State, thing: str, knife: str) -> Effect:
        return f"You sliced the {thing} with the {knife}.", state.with_mark("issliced", thing)

    def _help(self, state: State) -> Effect:
        return self._dialect.help or "", state

    def _inventory(self, state: State) -> Effect:
        held = state.held
        return "You are not carrying anything." if held is None else f"You are carrying: a {held}.", state

    def _describe(self, state: State, receptacle: Receptacle) -> Effect:
        return _sight(state, receptacle), state

    def _look(self, state: State) -> Effect:
        here = [receptacle.name for receptacle in self._room.places.get(state.place, ())]
        if not here:
            return _LOOKING_AROUND.format("nothing"), state
        # The game means "on the floor", but its test finds what was moved between neighbouring receptacles.
        moved = [thing for thing, source in state.removed if source in here and self._lies_here(state, thing)]
        if len(moved) > 1:
            moved.sort(key=list(self._room.things).index)
        return f"You are facing the {_listed(here)}. Next to it, you see {_some(moved)}.", state

    def _examine(self, state: State, thing: str) -> Effect:
        return self._examined(state, thing), state

    def _examined(self, state: State, thing: str) -> str:
        marks = {mark for mark, things in state.marks.items() if thing in things}
        if "isreceptacleobject" in marks:
            return f"This is a normal {thing}. In it, you see {_some(self._room.nested.get(thing, ()))}."
        sliced = "sliced " if "issliced" in marks else ""
        warmth = "hot" if "ishot" in marks else "cool" if "iscool" in marks else ""
        if "isclean" in marks:
            return f"This is a {warmth + ' and ' if warmth else ''}clean {sliced}{thing}."
        if warmth:
            return f"This is a {'cold' if warmth == 'cool' and not sliced else warmth} {sliced}{thing}."
        if {"toggleable", "istoggled"} <= marks:
            return f"This {thing} is on."
        if sliced and "sliceable" in marks:
            return f"This is a sliced {thing}."
        return f"There's nothing special about {thing}."


def _sight(state: State, receptacle: Receptacle) -> str:
    name = receptacle.name
    if not receptacle.openable:
        return f"On the {name}, you see {_some(state.contents[name])}."
    if name in state.opened:
        return f"The {name} is open. In it, you see {_some(state.contents[name])}."
    return f"The {name} is closed."


def _listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])}, and {items[-1]}" if len(items) > 1 else items[0]


def _some(names: Sequence[str]) -> str:
    return _listed([f"a {name}" for name in names]) if names else "nothing"
