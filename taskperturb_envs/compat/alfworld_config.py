"""Read the keys of upstream's ALFWorld config, for the drop-in and for verl-agent's builder."""

from __future__ import annotations

import os
import re
from typing import Any

from taskperturb_envs.compat.not_offered import NotOffered
from taskperturb_envs.core.errors import one_of
from taskperturb_envs.worlds.alfworld.games.files import official_folder

TASK_TYPES = {
    1: "pick_and_place_simple",
    2: "look_at_obj_in_light",
    3: "pick_clean_then_place_in_recep",
    4: "pick_heat_then_place_in_recep",
    5: "pick_cool_then_place_in_recep",
    6: "pick_two_obj_and_place",
}
TRAIN, SEEN, UNSEEN = "train", "eval_in_distribution", "eval_out_of_distribution"
_PATH_KEYS = {TRAIN: "data_path", SEEN: "eval_id_data_path", UNSEEN: "eval_ood_data_path"}
_LIMIT_SECTIONS = {"dagger": "dagger", "dqn": "rl"}
_DATA_VARIABLE = re.compile(r"\$(?:ALFWORLD_DATA\b|\{ALFWORLD_DATA\})")


def games_folder(config: Any, dataset: str) -> str:
    return expanded(config["dataset"][_PATH_KEYS[one_of("train_eval", dataset, _PATH_KEYS)]])


def most_games(config: Any, dataset: str) -> int | None:
    most = int(config["dataset"]["num_train_games" if dataset == TRAIN else "num_eval_games"])
    return most if most > 0 else None


def step_limit(config: Any) -> Any:
    method = one_of("training_method", config["general"]["training_method"], _LIMIT_SECTIONS)
    return config[_LIMIT_SECTIONS[method]]["training"]["max_nb_steps_per_episode"]


def refuse_randomization(config: Any, dataset: str) -> None:
    if dataset == TRAIN and config["env"].get("domain_randomization"):
        raise NotOffered.of("domain_randomization", "Set it to False.")


def expanded(path: object) -> str:
    """Expand a path's variables. Configs count on upstream's import to give `ALFWORLD_DATA` a default."""
    return os.path.expandvars(_DATA_VARIABLE.sub(lambda _: str(official_folder()), str(path)))
