"""`build_alfworld_envs`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from taskperturb_envs.batches.batch import make_batch
from taskperturb_envs.compat.alfworld import TASK_TYPES
from taskperturb_envs.compat.verl_agent.envs import SECTION, Envs, RolloutInfo, read_builder_arguments
from taskperturb_envs.core.errors import DataError, UsageError, as_list, one_of
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.files.text import read_text
from taskperturb_envs.worlds.alfworld.games.files import GAME, official_folder

_LARGEST_CONFIG = 2**20
_SEEN, _UNSEEN = "eval_in_distribution", "eval_out_of_distribution"
# The key of each dataset's folder in the config, and our name for that split.
_DATASETS = {
    "train": ("data_path", "train"),
    _SEEN: ("eval_id_data_path", "valid"),
    _UNSEEN: ("eval_ood_data_path", "test"),
}


class AlfworldEnvs(Envs):
    def reset(self) -> tuple[list[str], None, list[RolloutInfo]]:
        texts, infos = self._reset()
        return texts, None, infos

    def step(
        self, actions: Sequence[str]
    ) -> tuple[list[str], None, list[float], list[bool], list[RolloutInfo]]:
        texts, rewards, dones, infos = self._step(actions)
        return texts, None, rewards, dones, infos

    @property
    def get_admissible_commands(self) -> list[list[str]]:
        return [list(rollout.observation["actions"]) for rollout in self.batch.rollouts]

    def _describe(self, rollout: Rollout) -> RolloutInfo:
        """The manager reads a task's type from its path, so under a swap that names the shown type."""
        task_id, applied, world = rollout.assignment.task_id, rollout.assignment.applied, rollout.env.world
        if applied.family == "swap":
            task_id = f"{world.facets(task_id, applied.task.goal).task_type}-{task_id.partition('-')[2]}"
        (folder, *_) = as_list(world.source.details.get("folders", world.source.data))
        return {
            "admissible_commands": list(rollout.observation["actions"]),
            "extra.gamefile": f"{folder}/{task_id}/{GAME}",
            "observation_text": rollout.observation["text"],
        }


def build_alfworld_envs(
    alf_config_path: str | os.PathLike[str],
    seed: int,
    env_num: int,
    group_n: int,
    *rest: object,
    **keywords: object,
) -> AlfworldEnvs:
    """After `group_n` come `resources_per_worker`, `is_train` and `env_kwargs`, or an older fork's arguments.

    Those are `is_train`, and then `eval_mode` or `unseen`. Any argument of `make_batch` can be set too.
    """
    config = _read_config(Path(alf_config_path))
    older = ("is_train", "unseen" if rest[1:] and isinstance(rest[1], bool) else "eval_mode")
    is_train, settings = read_builder_arguments(rest, older, keywords, config.get(SECTION))
    dataset = settings.pop("eval_dataset", _UNSEEN if settings.pop("unseen", False) else _SEEN)
    dataset = one_of("eval_dataset", settings.pop("eval_mode", dataset), (_SEEN, _UNSEEN))
    try:
        own, types, most = _read_arguments(config, "train" if is_train else dataset, "data" in settings)
    except (KeyError, TypeError) as error:
        raise DataError(
            f"{alf_config_path} is not an ALFWorld config ({type(error).__name__}: {error})."
        ) from None
    arguments: Any = own | settings
    batch = make_batch("alfworld", env_num, group_n, seed=seed, **arguments)
    world = batch.world
    kept = [task_id for task_id in batch.task_ids if world.labels(task_id).task_type in types]
    if not kept:
        raise DataError(f"{world.source.data} has no game of the task_types in {alf_config_path}.")
    batch.task_ids = kept[: most if most > 0 else None]
    return AlfworldEnvs(batch)


def _read_config(path: Path) -> Any:
    # verl-agent's stack has it, and the base install does not.
    import yaml

    try:
        config = yaml.safe_load(read_text(path, _LARGEST_CONFIG))
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"Cannot read the ALFWorld config {path}: {error}") from None
    if not isinstance(config, dict):
        raise DataError(f"{path} is not an ALFWorld config, which has the sections `dataset` and `env`.")
    return config


def _read_arguments(config: Any, dataset: str, has_data: bool) -> tuple[dict[str, object], set[str], int]:
    """The arguments of `make_batch`, the task types to play, and the most games."""
    env, (path_key, split) = config["env"], _DATASETS[dataset]
    if env["type"] != "AlfredTWEnv":
        raise UsageError(f"env.type is {env['type']!r}, and only the text game 'AlfredTWEnv' is offered.")
    if dataset == "train" and env.get("domain_randomization"):
        raise UsageError("env.domain_randomization is not offered. Set it to False.")
    section = "dagger" if config["general"]["training_method"] == "dagger" else "rl"
    arguments: dict[str, object] = {
        "max_episode_steps": config[section]["training"]["max_nb_steps_per_episode"]
    }
    if has_data:
        arguments["split"] = split
    else:
        # Importing upstream's package would have set the variable.
        folder = str(config["dataset"][path_key]).replace("$ALFWORLD_DATA", str(official_folder()))
        arguments["data"] = os.path.expandvars(folder)
    most = config["dataset"]["num_train_games" if dataset == "train" else "num_eval_games"]
    return arguments, {TASK_TYPES[number] for number in env["task_types"]}, int(most)
