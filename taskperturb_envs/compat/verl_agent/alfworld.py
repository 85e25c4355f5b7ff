"""Build ALFWorld environments for verl-agent."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from taskperturb_envs.batches.batch import make_batch
from taskperturb_envs.compat import alfworld_config
from taskperturb_envs.compat.alfworld_config import SEEN, TASK_TYPES, TRAIN, UNSEEN
from taskperturb_envs.compat.verl_agent.envs import SECTION, Envs, RolloutInfo, read_builder_arguments
from taskperturb_envs.core.errors import DataError, UsageError, as_list, one_of
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.files.text import read_text
from taskperturb_envs.worlds.alfworld.games.files import GAME
from taskperturb_envs.worlds.alfworld.world import ALFWorld

_LARGEST_CONFIG = 2**20
_SPLITS = {TRAIN: "train", SEEN: "valid", UNSEEN: "test"}


class AlfworldEnvs(Envs):
    """ALFWorld's manager also expects images after the texts, and there are none."""

    def reset(self) -> tuple[list[str], None, list[RolloutInfo]]:  # type: ignore[override]
        self._paths: dict[Rollout, str] = {}
        texts, infos = super().reset()
        return texts, None, infos

    def step(  # type: ignore[override]
        self, actions: Sequence[str]
    ) -> tuple[list[str], None, list[float], list[bool], list[RolloutInfo]]:
        texts, rewards, dones, infos = super().step(actions)
        return texts, None, rewards, dones, infos

    @property
    def get_admissible_commands(self) -> list[list[str]]:
        return [list(rollout.observation["actions"]) for rollout in self.batch.rollouts]

    def _describe(self, rollout: Rollout) -> RolloutInfo:
        if rollout not in self._paths:
            self._paths[rollout] = _game_path(rollout)
        return {
            "admissible_commands": list(rollout.observation["actions"]),
            "extra.gamefile": self._paths[rollout],
            "observation_text": rollout.observation["text"],
        }


def _game_path(rollout: Rollout) -> str:
    """Return the game's path, which under a swap names the shown task: the manager reads the type from it."""
    world, (name, _, trial) = cast(ALFWorld, rollout.env.world), rollout.assignment.task_id.partition("/")
    if rollout.episode.family == "swap":
        name = world.folder_name(rollout.episode.shown_task, "swap")
    (folder, *_) = as_list(world.source.details.get("folders", world.source.data))
    return f"{folder}/{name}/{trial}/{GAME}"


def build_alfworld_envs(
    alf_config_path: str | os.PathLike[str],
    seed: int,
    env_num: int,
    group_n: int,
    *rest: object,
    **keywords: object,
) -> AlfworldEnvs:
    """Build a batch of ALFWorld games from upstream's config.

    After `group_n` come `resources_per_worker`, `is_train` and `env_kwargs`, or an older fork's arguments.
    Those are `is_train`, and then `eval_mode` or `unseen`. Any argument of `make_batch` can be set too.
    """
    config = _read_config(Path(alf_config_path))
    older = ("is_train", "unseen" if rest[1:] and isinstance(rest[1], bool) else "eval_mode")
    is_train, settings = read_builder_arguments(rest, older, keywords, config.get(SECTION))
    dataset = settings.pop("eval_dataset", UNSEEN if settings.pop("unseen", False) else SEEN)
    dataset = one_of("eval_dataset", settings.pop("eval_mode", dataset), (SEEN, UNSEEN))
    dataset = TRAIN if is_train else dataset
    try:
        if (kind := config["env"]["type"]) != "AlfredTWEnv":
            raise UsageError(f"env.type is {kind!r}, and only the text game 'AlfredTWEnv' is offered.")
        alfworld_config.refuse_randomization(config, dataset)
        arguments: Any = {"max_episode_steps": alfworld_config.step_limit(config)}
        if "data" in settings:
            arguments["split"] = _SPLITS[dataset]
        else:
            arguments["data"] = alfworld_config.games_folder(config, dataset)
        types = {TASK_TYPES[number] for number in config["env"]["task_types"]}
        most = alfworld_config.most_games(config, dataset)
    except (KeyError, TypeError) as error:
        raise DataError(
            f"{alf_config_path} is not an ALFWorld config ({type(error).__name__}: {error})."
        ) from None
    batch = make_batch("alfworld", env_num, group_n, seed=seed, **arguments | settings)
    world = batch.world
    kept = [task_id for task_id in batch.task_ids if world.labels(task_id).task_type in types]
    if not kept:
        raise DataError(f"{world.source.data} has no game of the task_types in {alf_config_path}.")
    batch.task_ids = kept[:most]
    return AlfworldEnvs(batch, is_train)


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
