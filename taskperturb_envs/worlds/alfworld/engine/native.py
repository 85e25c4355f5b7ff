"""Play ALFWorld by `Rules`. A task is rehearsed and replayed many times, so each step is worked out once."""

from __future__ import annotations

from collections.abc import Sequence

from taskperturb_envs.core.task import Goal
from taskperturb_envs.core.views import MET, OPEN, View
from taskperturb_envs.worlds.alfworld.engine.game import Game
from taskperturb_envs.worlds.alfworld.engine.rules import Moves, Rules
from taskperturb_envs.worlds.alfworld.engine.state import Check, State
from taskperturb_envs.worlds.alfworld.goals import LOOK

_MOST_STEPS_KEPT = 256

_Menu = tuple[Moves, tuple[str, ...]]
_Step = tuple[str, State, _Menu]


class _Known:
    """This holds what has been worked out about one game."""

    def __init__(self, game: Game) -> None:
        self.game, self.rules = game, Rules(game)
        self.first_menu = self.rules.menu(self.rules.first)
        self.checks: dict[Goal, Check] = {}
        self.steps: dict[tuple[State, str], _Step] = {}
        self._menus: dict[tuple[object, ...], _Menu] = {}

    def new_step(self, state: State, menu: _Menu, command: str) -> _Step:
        if (effect := self.rules.effect(state, menu[0], command)) is None:
            return "Nothing happens.", state, menu
        if len(self.steps) >= _MOST_STEPS_KEPT:
            self.steps, self._menus = {}, {}
        text, after = effect
        key = self.rules.surroundings(after)
        menu = self._menus.get(key) or self._menus.setdefault(key, self.rules.menu(after))
        step = self.steps[state, command] = text, after, menu
        return step


class NativeEngine:
    """An engine made with a `twin` shares what that one knows of a game, but not its episode."""

    def __init__(self, twin: NativeEngine | None = None) -> None:
        self._latest: list[_Known] = twin._latest if twin else []

    def start(self, game: Game, goals: Sequence[Goal], shown: str) -> View:
        if not (self._latest and self._latest[0].game is game):
            self._latest[:] = [_Known(game)]
        known = self._known = self._latest[0]
        self._state, self._menu = known.rules.first, known.first_menu
        self._checks, self._always_check = [], bool(game.extras)
        for goal in goals:
            check = known.checks.get(goal) or known.checks.setdefault(goal, Check.of(goal, game.room))
            self._checks.append(check)
            self._always_check |= goal.form == LOOK
        self._check()
        return View(known.rules.welcome + shown, self._menu[1], self._progress)

    def step(self, action: str, shown: str) -> View:
        before, command = self._state, action.strip()
        step = self._known.steps.get((before, command)) or self._known.new_step(before, self._menu, command)
        text, state, self._menu = step
        self._state = state
        if self._always_check or state.contents is not before.contents or state.marks is not before.marks:
            self._check()
        return View(text, self._menu[1], self._progress)

    def close(self) -> None:
        """There is nothing to release."""

    def _check(self) -> None:
        state, extras = self._state, self._known.game.extras
        self._progress = tuple(
            [
                MET if (check.met_with(extras, state) if extras else check.met(state)) else OPEN
                for check in self._checks
            ]
        )
