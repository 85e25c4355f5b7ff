"""The worlds on offer. A world's code is imported only when it is used."""

from __future__ import annotations

from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import WrapperSpec

from taskperturb_envs.core.errors import one_of, whole_number
from taskperturb_envs.core.spaces import Observation


class WorldEntry(NamedTuple):
    """`world` is the `World` class and `data` a module with `installed` and `download`, as import paths.

    `most_open` is how many environments a run keeps open in one process, unless the user says.
    """

    env_id: str
    step_limit: int
    world: str
    data: str
    most_open: int = 1024


WORLDS = {
    "alfworld": WorldEntry(
        "TaskPerturb/ALFWorld-v0",
        50,
        "taskperturb_envs.worlds.alfworld.world:ALFWorld",
        "taskperturb_envs.worlds.alfworld.data",
    ),
    "scienceworld": WorldEntry(
        "TaskPerturb/ScienceWorld-v0",
        200,
        "taskperturb_envs.worlds.scienceworld.world:ScienceWorld",
        "taskperturb_envs.worlds.scienceworld.data",
        # Each has a JVM of its own.
        most_open=8,
    ),
    "webshop": WorldEntry(
        "TaskPerturb/WebShop-v0",
        15,
        "taskperturb_envs.worlds.webshop.world:WebShop",
        "taskperturb_envs.worlds.webshop.data",
    ),
}


def register_worlds() -> None:
    for entry in WORLDS.values():
        gym.register(
            entry.env_id,
            entry_point="taskperturb_envs.envs.env:TaskPerturbEnv",
            kwargs={"world": entry.world},
            max_episode_steps=entry.step_limit,
            # The environment enforces the order itself, also after a reset that was refused.
            order_enforce=False,
            disable_env_checker=True,
            additional_wrappers=(
                WrapperSpec("StopAtTruncation", "taskperturb_envs.envs.wrappers:StopAtTruncation", {}),
            ),
        )


def world_entry(name: str) -> WorldEntry:
    return WORLDS[one_of("env", name, WORLDS)]


def make(name: str, arguments: dict[str, Any]) -> gym.Env[Observation, str]:
    """`gym.make` by a world's short name, always with a step limit."""
    if "max_episode_steps" in arguments:
        whole_number("max_episode_steps", arguments["max_episode_steps"], 1)
    return gym.make(world_entry(name).env_id, **arguments)
