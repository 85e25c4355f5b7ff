"""This module is a drop-in for `alfworld.agents.environment`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from taskperturb_envs.compat import alfworld_config
from taskperturb_envs.compat.alfworld_batch import EXPERT_PLAN, GAMEFILE, BatchEnv
from taskperturb_envs.compat.alfworld_config import TASK_TYPES, TRAIN
from taskperturb_envs.compat.driver import choose_setup
from taskperturb_envs.compat.not_offered import MissingMember, NotOffered, absent_class
from taskperturb_envs.compat.textworld import Wrapper
from taskperturb_envs.core.errors import DataError
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.worlds.alfworld.games.files import GAME, walked_games

__all__ = ["TASK_TYPES", "AlfredTWEnv", "BatchEnv", "get_environment"]

AlfredThorEnv, AlfredHybrid = absent_class("AlfredThorEnv"), absent_class("AlfredHybrid")


class AlfredDemangler(Wrapper):
    """With this wrapper, TextWorld's drop-in gives things their plain names."""


class AlfredInfos(Wrapper):
    """With this wrapper, `info` has `extra.gamefile`."""


class AlfredExpertType:
    HANDCODED, PLANNER = "handcoded", "planner"


class AlfredExpert(Wrapper):
    """With this wrapper, `info` has `extra.expert_plan`, which is the explorer's next action."""

    def __init__(self, env: object = None, expert_type: str = AlfredExpertType.HANDCODED) -> None:
        self.expert_type = expert_type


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
        if not self.game_files:
            folder = alfworld_config.games_folder(self.config, self.train_eval)
            raise DataError(
                f"game_files is empty. The config looks in {folder} for solvable games of its task_types, "
                "each with a traj_data.json. Set ALFWORLD_DATA, or run "
                "`taskperturb data --env alfworld --download`."
            )
        return self._batch(batch_size, self.game_files)

    def init_game(self, batch_size: int, game_file: str) -> BatchEnv:
        """Do as `init_env` does, with one game. ADaPT adds this."""
        alfworld_config.refuse_randomization(self.config, self.train_eval)
        return self._batch(batch_size, [game_file])

    def _batch(self, batch_size: int, game_files: Sequence[str]) -> BatchEnv:
        expert = self.train_eval == TRAIN and self.config["general"]["training_method"] == "dagger"
        keys = dict.fromkeys(["won", "admissible_commands", GAMEFILE, *[EXPERT_PLAN] * expert], True)
        setup = choose_setup(self.perturbation, self.perturbation_seed)
        return BatchEnv(game_files, batch_size, alfworld_config.step_limit(self.config), keys, setup)

    def __getattr__(self, name: str) -> Any:
        raise MissingMember.of(f"{type(self).__name__}.{name}")


def _listed_games(folder: str, task_ids: Sequence[str]) -> list[str]:
    """Find games in the config's split or one beside it. The diagnosis names those that are in none."""
    splits = [Path(folder), *sorted(Path(folder).absolute().parent.glob("*"))]
    found = (next(filter(os.path.isfile, (split / id_ / GAME for split in splits)), None) for id_ in task_ids)
    return [str(path) for path in found if path]
