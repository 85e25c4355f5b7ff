"""Play an episode in a JVM that is joined on first use and shared with other environments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError

from taskperturb_envs.core.errors import EngineError
from taskperturb_envs.worlds.scienceworld.recipes import GoalRecipe
from taskperturb_envs.worlds.scienceworld.simulation import pool
from taskperturb_envs.worlds.scienceworld.simulation.jvm import thrown
from taskperturb_envs.worlds.scienceworld.simulation.simulator import Simulation, Simulator


class JvmEngine:
    """This plays one episode. A copy or a forked child replays the actions in a game of its own."""

    def __init__(self, simplifications: str) -> None:
        self._simplifications = simplifications
        self._host: pool.Host | None = None
        self._simulator: Simulator | None = None
        self._game: Simulation | None = None
        self._original: GoalRecipe | None = None
        self._goals: Sequence[GoalRecipe] = ()
        self._actions: list[str] = []

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_host": None, "_simulator": None, "_game": None}

    @property
    def pid(self) -> int | None:
        """Return the JVM's process id, while one runs."""
        return (
            None if self._simulator is None or self._simulator.jvm.closed else self._simulator.jvm.process.pid
        )

    def close(self) -> None:
        """Give up the game. The JVM ends with its last environment."""
        if self._host:
            pool.leave(self._host, self)
        self._host = self._simulator = self._game = None

    def choose(self, original: GoalRecipe) -> None:
        """End the episode, and turn to a variation. A world in which nothing was done serves again."""
        if self._host and self._simulator:
            with self._host.lock:
                if not self._simulator.answers():
                    self._simulator = self._game = None
        if original != self._original or self._actions:
            self._game = None
        self._original, self._goals, self._actions = original, (), []

    def begin(self, goals: Sequence[GoalRecipe], shown: str) -> str:
        assert self._original is not None
        self.choose(self._original)
        with self.game() as game:
            self._goals = goals
            return game.begin(goals, shown)

    def step(self, action: str, shown: str) -> str:
        with self.game() as game:
            text = game.step(action, shown)
            self._actions.append(action)
            return text

    @contextmanager
    def game(self) -> Iterator[Simulation]:
        """Lend the game in play."""
        assert self._original is not None
        with self._running() as simulator:
            if self._game is None:
                self._game = Simulation(simulator, self._original, self._simplifications)
                if self._goals:
                    self._game.begin(self._goals, "")
                for action in self._actions:
                    self._game.step(action, "")
            self._game.take_turn()
            yield self._game

    @contextmanager
    def game_aside(self, recipe: GoalRecipe | None = None) -> Iterator[Simulation]:
        """Lend a new game, by default of the same variation, which leaves the one in play as it is."""
        recipe = recipe or self._original
        assert recipe is not None
        with self._running() as simulator:
            yield Simulation(simulator, recipe, self._simplifications)

    @contextmanager
    def _running(self) -> Iterator[Simulator]:
        """Lend the JVM. Whatever cuts a use short, even Ctrl-C, ends the game, whose state is unknown."""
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
