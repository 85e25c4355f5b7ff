"""Define an ALFWorld game, and what an engine does with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from taskperturb_envs.core.errors import DataError, NoValidPerturbation
from taskperturb_envs.core.task import Goal
from taskperturb_envs.core.views import View
from taskperturb_envs.worlds.alfworld.engine.dialects import Dialect
from taskperturb_envs.worlds.alfworld.engine.room import Room


class UnplayableGame(DataError, NoValidPerturbation):
    """One game of a split cannot be played. A run counts it as skipped, and a reset draws another."""


class Script(NamedTuple):
    """A script holds a game file's three texts. The grammar has `SENTENCE_MARK` in place of the task."""

    domain: str
    grammar: str
    problem: str


@dataclass(frozen=True)
class Game:
    """A game is one room with its task.

    `origin` names the game in errors. `script` is a file's texts, or None for a built-in room. `extras` are
    the conditions, out of `goals.SLICED` and `goals.CLOSED`, that go with its own goal.
    """

    origin: str
    room: Room
    goal: Goal
    sentence: str
    dialect: Dialect
    script: Script | None
    extras: frozenset[str] = frozenset()


class Engine(Protocol):
    def start(self, game: Game, goals: Sequence[Goal], shown: str) -> View: ...

    def step(self, action: str, shown: str) -> View: ...

    def close(self) -> None: ...
