"""The episode in play, in a JVM that it joins on first use and shares with other environments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError

from taskperturb_envs.core.errors import EngineError
from taskperturb_envs.worlds.scienceworld.recipes import Recipe
from taskperturb_envs.worlds.scienceworld.simulation import pool
from taskperturb_envs.worlds.scienceworld.simulation.jvm import thrown
from taskperturb_envs.worlds.scienceworld.simulation.simulator import Game, Simulator


class Engine:
    """Episodes repeat, so a copy or a forked child replays the actions so far in a game of its own."""

    def __init__(self, simplifications: str) -> None:
        self._simplifications = simplifications
        self._host: pool.Host | None = None
        self._simulator: Simulator | None = None
        self._game: Game | None = None
        self._own: Recipe | None = None
        self._goals: Sequence[Recipe] = ()
        self._actions: list[str] = []

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_host": None, "_simulator": None, "_game": None}

    @property
    def pid(self) -> int | None:
        """The JVM's process id, while one runs."""
        return (
            None if self._simulator is None or self._simulator.jvm.closed else self._simulator.jvm.process.pid
        )

    def close(self) -> None:
        """Give up the game. The JVM ends with its last environment."""
        if self._host:
            pool.leave(self._host, self)
        self._host = self._simulator = self._game = None

    def choose(self, own: Recipe) -> None:
        """End the episode, and turn to a variation. A world in which nothing was done serves again."""
        if self._host and self._simulator:
            with self._host.lock:
                if not self._simulator.answers():
                    self._simulator = self._game = None
        if own != self._own or self._actions:
            self._game = None
        self._own, self._goals, self._actions = own, (), []

    def begin(self, goals: Sequence[Recipe], shown: str) -> str:
        assert self._own is not None
        self.choose(self._own)
        with self.game() as game:
            self._goals = goals
            return game.begin(goals, shown)

    def step(self, action: str, shown: str) -> str:
        with self.game() as game:
            text = game.step(action, shown)
            self._actions.append(action)
            return text

    @contextmanager
    def game(self) -> Iterator[Game]:
        """The game in play."""
        assert self._own is not None
        with self._running() as simulator:
            if self._game is None:
                self._game = Game(simulator, self._own, self._simplifications)
                if self._goals:
                    self._game.begin(self._goals, "")
                for action in self._actions:
                    self._game.step(action, "")
            self._game.take_turn()
            yield self._game

    @contextmanager
    def game_aside(self, recipe: Recipe | None = None) -> Iterator[Game]:
        """A new game, by default of the same variation, which leaves the one in play as it is."""
        recipe = recipe or self._own
        assert recipe is not None
        with self._running() as simulator:
            yield Game(simulator, recipe, self._simplifications)

    @contextmanager
    def _running(self) -> Iterator[Simulator]:
        """Whatever cuts a use short, Ctrl-C included, leaves the game in an unknown state, and so ends it."""
        if self._host is None or not pool.holds(self._host):
            self._host = pool.join(self)
        with self._host.lock:
            try:
                if self._simulator is None or self._simulator.jvm.closed:
                    lost, self._simulator, self._game = self._simulator, None, None
                    if lost and lost.jvm.fault:
                        raise EngineError(lost.jvm.fault)
                    self._simulator = self._host.simulator()
                yield self._simulator
            except BaseException as error:
                self._game = None
                if isinstance(error, Py4JJavaError):
                    raise EngineError(
                        f"ScienceWorld's simulator failed with {thrown(error)}. The episode is lost."
                    ) from None
                if self._simulator and self._simulator.jvm.closed:
                    # This error is the news of it.
                    self._simulator = None
                raise
