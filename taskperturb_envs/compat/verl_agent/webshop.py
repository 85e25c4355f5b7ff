"""Build WebShop environments for verl-agent."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from taskperturb_envs.batches.batch import make_batch
from taskperturb_envs.compat.verl_agent.envs import NO_STEP_LIMIT, Envs, RolloutInfo, read_builder_arguments
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.worlds.webshop.catalogue.files import attributes_file
from taskperturb_envs.worlds.webshop.shop.pages import available_actions


class WebshopEnvs(Envs):
    def _describe(self, rollout: Rollout) -> RolloutInfo:
        return {
            "available_actions": available_actions(rollout.observation["actions"]),
            "task_score": rollout.info["shown_score"],
        }


def build_webshop_envs(
    seed: int = 0, env_num: int = 1, group_n: int = 1, *rest: object, **keywords: object
) -> WebshopEnvs:
    """Build a batch of WebShop episodes.

    After `group_n` come `resources_per_worker`, which older forks lack, `is_train` and `env_kwargs`. Training
    is on WebShop's own train split, and validation on its test split. Any argument of `make_batch` can be set
    too.
    """
    is_train, settings = read_builder_arguments(rest, ("is_train", "env_kwargs"), keywords)
    if settings.pop("num_products", None) is not None:
        raise UsageError("num_products is not offered. Leave it None, and choose a catalogue with file_path.")
    products, attributes = settings.pop("file_path", None), settings.pop("attr_path", None)
    if products and attributes:
        usual = attributes_file(Path(str(products)))
        if Path(str(attributes)) != usual:
            raise UsageError(f"The attributes of {products} are read from {usual}. Move {attributes} there.")
    arguments: Any = {
        "data": products or "official",
        "split": "train" if is_train else "test",
        "goals": "human" if settings.pop("human_goals", False) else "synthetic",
        "page_format": settings.pop("observation_mode", "text"),
        "max_episode_steps": NO_STEP_LIMIT,
    }
    return WebshopEnvs(make_batch("webshop", env_num, group_n, seed=seed, **arguments | settings), is_train)
