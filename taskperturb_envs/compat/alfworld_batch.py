"""Play a batch of ALFWorld's games in TextWorld's shapes, for the drop-ins of both."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium.error import ResetNeeded
from numpy.random import RandomState

from taskperturb_envs.compat.driver import NO_EPISODE, Driver, world_arguments
from taskperturb_envs.compat.not_offered import MissingMember
from taskperturb_envs.compat.shown_names import shown_folder
from taskperturb_envs.core.asking import ASK
from taskperturb_envs.core.errors import DataError, UsageError, whole_number
from taskperturb_envs.core.views import data_label
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.results.episodes import Info
from taskperturb_envs.runs.script.setup import Setup
from taskperturb_envs.worlds.alfworld.games.files import task_id_of

GAMEFILE, EXPERT_PLAN, _WALKTHROUGH = "extra.gamefile", "extra.expert_plan", "extra.walkthrough"
_FIRST_SEED = 1234

Infos = dict[str, list[Any]]
InfoKeys = Mapping[str, bool]
"""The keys of `info`, and whether each is filled. TextWorld leaves one None if its wrapper is missing."""


class BatchEnv:
    """This is what `init_env` returns: TextWorld's batch of games, played in this process."""

    def __init__(
        self,
        gamefiles: Sequence[str],
        batch_size: int,
        step_limit: int | None,
        keys: InfoKeys,
        setup: Setup,
        auto_reset: bool = False,
    ) -> None:
        self.gamefiles, self.batch_size = gamefiles, whole_number("batch_size", batch_size, 1)
        self._players = [_GamePlayer(setup, step_limit, keys, auto_reset) for _ in range(batch_size)]
        self.seed(_FIRST_SEED)

    @property
    def evaluations(self) -> list[Info]:
        """Return each game's `info`, with both tasks and the outcome. Keep it from the agent."""
        return [player.driver.rollout.info for player in self._players]

    def seed(self, seed: int | None = None) -> list[int | None]:
        self._rng, self._order = RandomState(seed), list(self.gamefiles)
        self._taken = len(self._order)
        return [seed]

    def skip(self, nb_games: int = 1) -> None:
        for _ in range(nb_games):
            self._take_game()

    def reset(self) -> tuple[tuple[str, ...], Infos]:
        for player in self._players:
            self._start(player)
        return self._openings()

    def reset_states(self, game_files: Sequence[str] | None = None) -> tuple[tuple[str, ...], Infos]:
        """Begin the games in play again, or one of `game_files` in each place, as IPR's TextWorld does."""
        paths = [player.path for player in self._players] if game_files is None else game_files
        if not all(paths):
            raise ResetNeeded(NO_EPISODE)
        if isinstance(paths, str) or len(paths) != self.batch_size:
            raise UsageError(f"reset_states takes a list of {self.batch_size} games, not {paths!r:.80}.")
        for player, path in zip(self._players, paths, strict=True):
            player.reset(path)
        return self._openings()

    def _openings(self) -> tuple[tuple[str, ...], Infos]:
        results = [player.result for player in self._players if player.result]
        self.obs = tuple(result.text for result in results)
        return self.obs, _by_key(results)

    def step(
        self, commands: Sequence[str]
    ) -> tuple[tuple[str, ...], tuple[float, ...], tuple[bool, ...], Infos]:
        if not isinstance(commands, list | tuple) or len(commands) != self.batch_size:
            raise UsageError(f"step takes a list of {self.batch_size} commands, not {commands!r:.80}.")
        try:
            results = list(map(_GamePlayer.step, self._players, commands))
        except Exception as fault:
            # A fault in one game keeps the script from seeing the steps of the others.
            for player in self._players if all(isinstance(each, str) for each in commands) else ():
                player.driver.note_fault(fault)
            raise
        self.obs, scores, dones, _ = zip(*results, strict=True)
        return self.obs, scores, dones, _by_key(results)

    def close(self) -> None:
        for player in self._players:
            player.driver.close()
            player.result = None

    def __getattr__(self, name: str) -> Any:
        member = f"The batch environment's {name}"
        for player in vars(self).get("_players", ()):
            player.driver.note_missing(member)
        raise MissingMember.of(member)

    def _take_game(self) -> str:
        if self._taken == len(self._order):
            self._rng.shuffle(self._order)
            self._taken = 0
        self._taken += 1
        return self._order[self._taken - 1]

    def _start(self, player: _GamePlayer) -> None:
        """Start the next game that can be played, so that one that cannot does not end a long run."""
        faults: dict[str, DataError] = {}
        while not faults or faults.keys() != set(self._order):
            path = self._take_game()
            try:
                player.reset(path)
            except DataError as fault:
                faults[path] = fault
            else:
                for passed, reason in faults.items():
                    player.driver.note_unplayable(task_id_of(Path(passed)), str(reason))
                return
        raise next(iter(faults.values()))


class _GameReport(NamedTuple):
    text: str
    score: float
    done: bool
    info: dict[str, object]


class _GamePlayer:
    """A player plays the games of one place in the batch."""

    def __init__(self, setup: Setup, step_limit: int | None, keys: InfoKeys, auto_reset: bool) -> None:
        self.driver, self._step_limit = Driver("alfworld", setup), step_limit
        self._keys, self._auto_reset, self.path = keys, auto_reset, ""
        self.result: _GameReport | None = None

    def reset(self, path: str) -> None:
        driver, file = self.driver, Path(data_label(Path(path)))
        self.result, self.path, self._moves = None, path, 0
        if driver.setup.selection and not file.is_file():
            # A script may hand back the path that it was shown, which keeps only the trial's own folder.
            trial = Path(file.parent.name, file.name)
            others = (folder / trial for folder in file.parent.parent.parent.glob("*"))
            file = next(filter(Path.is_file, others), file)
        if not file.is_file():
            raise DataError(f"There is no game file {file}.")
        driver.open(world_arguments("alfworld", driver.setup, data=str(file)))
        rollout = driver.reset(task_id_of(file), self._step_limit, str(file.parent.parent.parent.parent))
        with driver.watching():
            self._walkthrough = _walkthrough(rollout, file) if _WALKTHROUGH in self._keys else None
            self.result = self._report(
                rollout, {GAMEFILE: _shown_path(rollout, path, file), EXPERT_PLAN: ["look"]}
            )

    def step(self, command: str) -> _GameReport:
        if self.result is None:
            raise ResetNeeded(NO_EPISODE)
        if not self.result.done:
            offered, rollout = self.driver.rollout.observation["actions"], self.driver.step(command)
            self._moves += command.strip() in offered
            known = {"last_command": command.strip(), "score": int(rollout.episode.shown.status == "met")}
            self.result = self._report(
                rollout, {**known, EXPERT_PLAN: self._keys.get(EXPERT_PLAN) and _plan(rollout)}
            )
        elif self._auto_reset:
            self.reset(self.path)
            return self.result._replace(score=0.0)
        return self.result

    def _report(self, rollout: Rollout, known: Mapping[str, object]) -> _GameReport:
        won, text = rollout.episode.shown.status == "met", rollout.observation["text"]
        state = {
            "won": won,
            "lost": False,
            "feedback": text,
            "moves": self._moves,
            _WALKTHROUGH: self._walkthrough,
            "admissible_commands": list(rollout.observation["actions"]),
            **known,
        }
        info = {key: state.get(key) if filled else None for key, filled in self._keys.items()}
        return _GameReport(text, int(won), bool(rollout.ended), info)


def _walkthrough(rollout: Rollout, file: Path) -> list[str]:
    """Return the solution that the game's file holds, unless that is of another task than the shown one."""
    if rollout.episode.must_ask:
        return [ASK]
    stored = rollout.episode.family != "swap" and json.loads(file.read_bytes()).get("walkthrough")
    return list(stored or rollout.env.world.solve(rollout.episode.counting_task.goal))


def _shown_path(rollout: Rollout, path: str, file: Path) -> str:
    """Return the game's path as the shown task would have it, since agents choose their examples by it."""
    if (folder := shown_folder(rollout)) is None:
        return path
    return str(file.parent.parent.parent / folder / file.parent.name / file.name)


def _plan(rollout: Rollout) -> list[str]:
    if rollout.episode.must_ask:
        return [ASK]
    goal = rollout.episode.counting_task.goal
    return [*rollout.env.world.demonstrate(goal, rollout.observation, rollout.history)[:1]] or ["look"]


def _by_key(results: Sequence[_GameReport]) -> Infos:
    return {key: [result.info[key] for result in results] for key in results[0].info}
