"""Play with the real `alfworld` and TextWorld packages as the engine."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from taskperturb_envs.core.errors import DataError, MissingExtra, UsageError
from taskperturb_envs.core.task import Goal
from taskperturb_envs.core.views import MET, OPEN, View
from taskperturb_envs.worlds.alfworld.engine import pddl
from taskperturb_envs.worlds.alfworld.engine.dialects import SENTENCE_MARK, split_grammar
from taskperturb_envs.worlds.alfworld.engine.game import Game, Script
from taskperturb_envs.worlds.alfworld.games.layouts import problem_of


class _Interpreter:
    """This is one TextWorld environment, which keeps its game loaded: loading is half the cost of a start."""

    def __init__(self) -> None:
        try:
            import fast_downward  # noqa: F401
            from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
            from textworld import EnvInfos
            from textworld.envs import PddlEnv
        except ImportError as error:
            raise MissingExtra.needed_by("engine='upstream'", "alfworld", error) from error
        self.env = AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))
        self._loaded: Script | None = None

    def start(self, script: Script) -> Any:
        # Loading a game overwrites `sys.argv`.
        argv = sys.argv
        try:
            if script != self._loaded:
                self._loaded = None
                domain, grammar, problem = script
                self.env.load({"pddl_domain": domain, "grammar": grammar, "pddl_problem": problem})
                self._loaded = script
            return self.env.reset()
        finally:
            sys.argv = argv


# Each interpreter loads its own copy of the planner's library, and unloading one crashes the next.
_SPARE: list[_Interpreter] = []


class UpstreamEngine:
    """TextWorld checks one goal, so each goal gets a game of its own, and they step together."""

    def __init__(self) -> None:
        self._interpreters = [_interpreter()]
        self._playing: list[_Interpreter] = []

    def start(self, game: Game, goals: Sequence[Goal], shown: str) -> View:
        self._interpreters += [_interpreter() for _ in goals[len(self._interpreters) :]]
        self._playing = self._interpreters[: len(goals)]
        states = []
        for interpreter, goal in zip(self._playing, goals, strict=True):
            try:
                states.append(interpreter.start(_script(game, goal)))
            # The translator exits on bad PDDL, and raises KeyError('val1') on a goal that cannot be met.
            except (Exception, SystemExit) as error:
                raise DataError(
                    f"TextWorld cannot load {game.origin} ({type(error).__name__}: {error}). "
                    "The file is malformed, or its goal cannot be met."
                ) from error
        return _view(states, shown)

    def step(self, action: str, shown: str) -> View:
        return _view([interpreter.env.step(action)[0] for interpreter in self._playing], shown)

    def close(self) -> None:
        _SPARE.extend(reversed(self._interpreters))
        self._interpreters, self._playing = [], []

    def __reduce__(self) -> NoReturn:
        raise UsageError("TextWorld's state is in a C++ library and cannot be copied. Use engine='native'.")


def _interpreter() -> _Interpreter:
    return _SPARE.pop() if _SPARE else _Interpreter()


def _script(game: Game, goal: Goal) -> Script:
    if script := game.script:
        return script if goal == game.goal else script._replace(problem=pddl.with_goal(script.problem, goal))
    from alfworld.info import ALFRED_PDDL_PATH, ALFRED_TWL2_PATH

    domain, grammar = (
        Path(path).read_text(encoding="utf-8") for path in (ALFRED_PDDL_PATH, ALFRED_TWL2_PATH)
    )
    return Script(domain, split_grammar(grammar)[0], pddl.write_problem(problem_of(game.room), goal))


def _view(states: Sequence[Any], shown: str) -> View:
    return View(
        states[0].feedback.replace(SENTENCE_MARK, shown),
        tuple(states[0].admissible_commands),
        tuple(MET if state.won else OPEN for state in states),
    )
