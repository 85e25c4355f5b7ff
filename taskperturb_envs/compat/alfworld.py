"""This module is a drop-in for `alfworld.agents.environment`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium.error import ResetNeeded
from numpy.random import RandomState

from taskperturb_envs.compat import alfworld_config
from taskperturb_envs.compat.alfworld_config import TASK_TYPES, TRAIN
from taskperturb_envs.compat.driver import NO_EPISODE, Driver, choose_setup, world_arguments
from taskperturb_envs.compat.not_offered import MissingMember, NotOffered, absent_class
from taskperturb_envs.compat.shown_names import shown_folder
from taskperturb_envs.core.asking import ASK
from taskperturb_envs.core.errors import DataError, UsageError, whole_number
from taskperturb_envs.core.views import data_label
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.results.episodes import Info
from taskperturb_envs.runs.script.setup import Setup
from taskperturb_envs.worlds.alfworld.games.files import GAME, task_id_of, walked_games

__all__ = ["TASK_TYPES", "AlfredTWEnv", "BatchEnv", "get_environment"]

_FIRST_SEED = 1234

AlfredThorEnv, AlfredHybrid = absent_class("AlfredThorEnv"), absent_class("AlfredHybrid")
AlfredDemangler, AlfredInfos = absent_class("AlfredDemangler"), absent_class("AlfredInfos")
AlfredExpert = absent_class("AlfredExpert")

Infos = dict[str, list[Any]]


def get_environment(env_type: str) -> type[AlfredTWEnv]:
    """Return the class of that name. Only the text environment is offered."""
    if env_type != "AlfredTWEnv":
        raise NotOffered.of(f"The environment {env_type!r}", "Use 'AlfredTWEnv'.")
    return AlfredTWEnv


class AlfredTWEnv:
    """This class lists a split's games as upstream does. `init_env` plays whatever `game_files` then holds.

    `perturbation` is as for `gym.make`, and `perturbation_seed` fixes the form that each game gets.
    """

    # Some subclasses never call `__init__`.
    perturbation: PerturbationArgument = None
    perturbation_seed = 0

    def __init__(
        self,
        config: Any,
        train_eval: str = "train",
        *,
        perturbation: PerturbationArgument = None,
        perturbation_seed: int = 0,
    ) -> None:
        self.config, self.train_eval = config, train_eval
        self.perturbation, self.perturbation_seed = perturbation, perturbation_seed
        choose_setup(perturbation, perturbation_seed)
        self.collect_game_files()

    def collect_game_files(self, verbose: bool = False) -> None:
        folder = alfworld_config.games_folder(self.config, self.train_eval)
        types = [TASK_TYPES[number] for number in self.config["env"]["task_types"] if number in TASK_TYPES]
        most = alfworld_config.most_games(self.config, self.train_eval)
        setup = choose_setup(self.perturbation, self.perturbation_seed)
        if listed := [task_id for name, task_id in setup.tasks if name == "alfworld"]:
            self.game_files = _listed_games(folder, listed)
        else:
            self.game_files = list(walked_games(folder, types))[:most]
        self.num_games = len(self.game_files)

    def get_game_logic(self) -> None:
        """Each game file has its own rules, so a logic file that was not downloaded is left out."""
        logic = self.config["logic"]
        paths = {
            "pddl_domain": Path(alfworld_config.expanded(logic["domain"])),
            "grammar": Path(alfworld_config.expanded(logic["grammar"])),
        }
        self.game_logic = {
            key: path.read_text(encoding="utf-8") for key, path in paths.items() if path.exists()
        }

    def init_env(self, batch_size: int) -> BatchEnv:
        alfworld_config.refuse_randomization(self.config, self.train_eval)
        limit = alfworld_config.step_limit(self.config)
        if not self.game_files:
            folder = alfworld_config.games_folder(self.config, self.train_eval)
            raise DataError(
                f"game_files is empty. The config looks in {folder} for solvable games of its task_types, "
                "each with a traj_data.json. Set ALFWORLD_DATA, or run "
                "`taskperturb data --env alfworld --download`."
            )
        setup = choose_setup(self.perturbation, self.perturbation_seed)
        expert = self.train_eval == TRAIN and self.config["general"]["training_method"] == "dagger"
        return BatchEnv(self.game_files, batch_size, limit, expert, setup)

    def __getattr__(self, name: str) -> Any:
        raise MissingMember.of(f"{type(self).__name__}.{name}")


def _listed_games(folder: str, task_ids: Sequence[str]) -> list[str]:
    """Find games in the config's split or one beside it. The diagnosis names those that are in none."""
    splits = [Path(folder), *sorted(Path(folder).absolute().parent.glob("*"))]
    found = (next(filter(os.path.isfile, (split / id_ / GAME for split in splits)), None) for id_ in task_ids)
    return [str(path) for path in found if path]


class BatchEnv:
    """This is what `init_env` returns: TextWorld's batch of games, played in this process."""

    def __init__(
        self, gamefiles: Sequence[str], batch_size: int, step_limit: int | None, expert: bool, setup: Setup
    ) -> None:
        self.gamefiles, self.batch_size = gamefiles, whole_number("batch_size", batch_size, 1)
        self._players = [_GamePlayer(setup, step_limit, expert) for _ in range(batch_size)]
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
        results = [player.result for player in self._players if player.result]
        self.obs = tuple(result.text for result in results)
        return self.obs, _by_key(results)

    def step(
        self, commands: Sequence[str]
    ) -> tuple[tuple[str, ...], tuple[int, ...], tuple[bool, ...], Infos]:
        if not isinstance(commands, list | tuple) or len(commands) != self.batch_size:
            raise UsageError(f"step takes a list of {self.batch_size} commands, not {commands!r:.80}.")
        with ExitStack() as stack:
            # A fault in one game keeps the script from seeing the steps of the others.
            for player in self._players if all(isinstance(each, str) for each in commands) else ():
                stack.enter_context(player.driver.watching())
            results = list(map(_GamePlayer.step, self._players, commands))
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
    score: int
    done: bool
    info: dict[str, object]


class _GamePlayer:
    """A player plays the games of one place in the batch."""

    def __init__(self, setup: Setup, step_limit: int | None, expert: bool) -> None:
        self.driver, self._step_limit, self._expert = Driver("alfworld", setup), step_limit, expert
        self.result: _GameReport | None = None

    def reset(self, path: str) -> None:
        driver, file = self.driver, Path(data_label(Path(path)))
        self.result = None
        if not file.is_file():
            raise DataError(f"There is no game file {file}.")
        driver.open(world_arguments("alfworld", driver.setup, data=str(file)))
        rollout = driver.reset(task_id_of(file), self._step_limit, str(file.parent.parent.parent.parent))
        with driver.watching():
            self.result = self._report(rollout, _shown_path(rollout, path, file), ["look"])

    def step(self, command: str) -> _GameReport:
        if self.result is None:
            raise ResetNeeded(NO_EPISODE)
        if not self.result.done:
            rollout = self.driver.step(command)
            self.result = self._report(rollout, None, _plan(rollout) if self._expert else [])
        return self.result

    def _report(self, rollout: Rollout, path: str | None, plan: list[str]) -> _GameReport:
        won = rollout.episode.shown.status == "met"
        info = {
            "won": won,
            "admissible_commands": list(rollout.observation["actions"]),
            "extra.gamefile": path,
        }
        if self._expert:
            info["extra.expert_plan"] = plan
        return _GameReport(rollout.observation["text"], int(won), bool(rollout.ended), info)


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
