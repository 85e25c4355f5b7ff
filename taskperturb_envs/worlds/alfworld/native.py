"""A direct simulator of ALFWorld's one domain, equal to TextWorld byte for byte."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from taskperturb_envs.core.task import Goal
from taskperturb_envs.core.world import MET, OPEN, View
from taskperturb_envs.worlds.alfworld.dialects import TASK_PREFIX
from taskperturb_envs.worlds.alfworld.game import Game
from taskperturb_envs.worlds.alfworld.goals import APPLIANCES, LOOK, STATES, TRAITS
from taskperturb_envs.worlds.alfworld.room import Receptacle
from taskperturb_envs.worlds.alfworld.state import Check, State

_KNIVES = ("knife", "butterknife")
_TREATMENTS = {APPLIANCES[action]: action for action in ("heat", "cool")}
_UNDOES = {"heat": "iscool", "cool": "ishot"}
_LOOKING_AROUND = "You are in the middle of a room. Looking quickly around you, you see {}."
_MOST_MENUS = 256

Move = tuple[Callable[..., str], tuple[Any, ...]]
Menu = tuple[dict[str, Move], tuple[str, ...]]
"""What each command but a journey does, and all the admissible commands in order."""


class Setting:
    """What every episode of a game shares, whichever engine plays it."""

    def __init__(self, game: Game) -> None:
        self.game, receptacles = game, game.room.receptacles
        self.treatments = dict.fromkeys(game.dialect.cleaners, "clean") | _TREATMENTS
        self.journeys = {f"go to {name}": receptacles[name] for name in sorted(receptacles)}
        self.checks: dict[Goal, Check] = {}
        self.menus: dict[tuple[object, ...], Menu] = {}
        self.welcome = ""


class NativeEngine:
    """An engine made with a `twin` shares what that one has worked out about a game, but no episode."""

    def __init__(self, twin: NativeEngine | None = None) -> None:
        self._latest: list[Setting] = twin._latest if twin else []

    def start(self, game: Game, goals: Sequence[Goal], shown: str) -> View:
        if not (self._latest and self._latest[0].game is game):
            self._latest[:] = [Setting(game)]
        setting = self._setting = self._latest[0]
        room = self._room = game.room
        self._dialect, self._state = game.dialect, State(room)
        if not setting.welcome:
            inside = room.start in room.places
            sight = self._look() if inside else _LOOKING_AROUND.format(_some([*room.receptacles]))
            setting.welcome = f"-= Welcome to TextWorld, ALFRED! =-\n\n{sight}\n\n{TASK_PREFIX}"
        self._checks = [
            setting.checks.get(goal) or setting.checks.setdefault(goal, Check.of(goal, room))
            for goal in goals
        ]
        self._place_counts = LOOK in [goal.form for goal in goals]
        self._update()
        return View(setting.welcome + shown, self._actions, self._progress)

    def step(self, action: str, shown: str) -> View:
        command = action.strip()
        if move := self._moves.get(command):
            text = move[0](self, *move[1])
        elif (receptacle := self._setting.journeys.get(command)) and receptacle.place != self._state.place:
            text = self._go(receptacle)
        else:
            text = "Nothing happens."
        return View(text, self._actions, self._progress)

    def close(self) -> None:
        """There is nothing to release."""

    def _update(self, goals_too: bool = True) -> None:
        """List the admissible commands after any change of state, and check the goals that it could meet."""
        state, menus = self._state, self._setting.menus
        # All of the state that `_menu` reads.
        key: tuple[object, ...] = (state.place, state.held)
        for name, _, _, _ in self._room.places.get(state.place, ()):
            key += (state.contents[name], name in state.opened)
        if state.held is not None and self._room.things[state.held] in _KNIVES:
            key += (self._sliceable(),)
        if (menu := menus.get(key)) is None:
            if len(menus) >= _MOST_MENUS:
                menus.clear()
            menu = menus[key] = self._menu()
        self._moves, self._actions = menu
        if goals_too:
            self._progress = tuple([MET if check.met(state) else OPEN for check in self._checks])

    def _menu(self) -> Menu:
        room, state, engine = self._room, self._state, NativeEngine
        held, marks, journeys = state.held, room.marks, [*self._setting.journeys]
        moves: dict[str, Move] = {"look": (engine._look, ()), "inventory": (engine._inventory, ())}
        if self._dialect.help is not None:
            moves["help"] = (engine._help, ())
        for receptacle in room.places.get(state.place, ()):
            name, things = receptacle.name, state.contents[receptacle.name]
            reachable = not receptacle.openable or name in state.opened
            journeys.remove(f"go to {name}")
            moves[f"examine {name}"] = (engine._describe, (receptacle,))
            if receptacle.openable and reachable:
                moves[f"close {name}"] = (engine._close, (receptacle,))
            elif receptacle.openable:
                moves[f"open {name}"] = (engine._open, (receptacle,))
            for lamp in marks["toggleable"].intersection(things):
                moves[f"use {lamp}"] = (engine._use, (lamp,))
            if held is None:
                for thing in marks["pickupable"].intersection(things) if reachable else ():
                    moves[f"take {thing} from {name}"] = (engine._take, (thing, name))
                continue
            if reachable and (receptacle.type, room.things[held]) in room.fits:
                moves[self._dialect.put_command.format(o=held, r=name)] = (engine._put, (held, name))
            action = self._setting.treatments.get(receptacle.type)
            if action and held in marks[TRAITS[action]]:
                moves[f"{action} {held} with {name}"] = (engine._treat, (action, held, name))
        if held is not None:
            moves[f"examine {held}"] = (engine._examine, (held,))
            for thing in self._sliceable() if room.things[held] in _KNIVES else ():
                moves[f"slice {thing} with {held}"] = (engine._slice, (thing, held))
        return moves, tuple(sorted([*journeys, *moves]))

    def _sliceable(self) -> tuple[str, ...]:
        state = self._state
        return tuple(
            [thing for thing in self._room.marks["sliceable"] if (thing, state.place) in state.lying]
        )

    def _go(self, receptacle: Receptacle) -> str:
        self._state.place = receptacle.place
        self._update(self._place_counts)
        where = receptacle.place if self._dialect.arrives_at_place else receptacle.name
        return f"You arrive at {where}. {self._describe(receptacle)}"

    def _open(self, receptacle: Receptacle) -> str:
        self._state.opened.add(receptacle.name)
        self._update(goals_too=False)
        return f"You open the {receptacle.name}. {self._describe(receptacle)}"

    def _close(self, receptacle: Receptacle) -> str:
        self._state.opened.remove(receptacle.name)
        self._update(goals_too=False)
        return f"You close the {receptacle.name}."

    def _take(self, thing: str, source: str) -> str:
        self._state.take(thing, source)
        self._update()
        return f"You pick up the {thing} from the {source}."

    def _put(self, thing: str, target: str) -> str:
        self._state.put(thing, target, self._room.things)
        self._update()
        return self._dialect.put_reply.format(o=thing, r=target)

    def _treat(self, action: str, thing: str, appliance: str) -> str:
        marks = self._state.marks
        marks[STATES[action]] |= {thing}
        if action in _UNDOES:
            marks[_UNDOES[action]] -= {thing}
        self._update()
        return f"You {action} the {thing} using the {appliance}."

    def _use(self, lamp: str) -> str:
        self._state.marks["istoggled"] |= {lamp}
        self._update()
        return f"You turn on the {lamp}."

    def _slice(self, thing: str, knife: str) -> str:
        self._state.marks["issliced"] |= {thing}
        return f"You sliced the {thing} with the {knife}."

    def _help(self) -> str:
        return self._dialect.help or ""

    def _inventory(self) -> str:
        held = self._state.held
        return "You are not carrying anything." if held is None else f"You are carrying: a {held}."

    def _describe(self, receptacle: Receptacle) -> str:
        name = receptacle.name
        if not receptacle.openable:
            return f"On the {name}, you see {_some(self._state.contents[name])}."
        if name in self._state.opened:
            return f"The {name} is open. In it, you see {_some(self._state.contents[name])}."
        return f"The {name} is closed."

    def _look(self) -> str:
        state = self._state
        here = [receptacle.name for receptacle in self._room.places.get(state.place, ())]
        if not here:
            return _LOOKING_AROUND.format("nothing")
        # The game means "on the floor", but its test finds what was moved between neighbouring receptacles.
        moved = [
            thing for thing, source in state.removed if source in here and (thing, state.place) in state.lying
        ]
        if len(moved) > 1:
            moved.sort(key=list(self._room.things).index)
        return f"You are facing the {_listed(here)}. Next to it, you see {_some(moved)}."

    def _examine(self, thing: str) -> str:
        marks = {mark for mark, things in self._state.marks.items() if thing in things}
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


def _listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])}, and {items[-1]}" if len(items) > 1 else items[0]


def _some(names: Sequence[str]) -> str:
    if len(names) > 1:
        return f"a {', a '.join(names[:-1])}, and a {names[-1]}"
    return f"a {names[0]}" if names else "nothing"
