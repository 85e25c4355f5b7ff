"""This module turns whatever names a world into an environment that the checks can play."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple, cast

import gymnasium as gym

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.world import World
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.registration import EnvArgument, world_entry
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.testing.strategies import base_of
from taskperturb_envs.validation.playthrough import Env
from taskperturb_envs.validation.second_process import opener_of


class CheckedEnv(NamedTuple):
    """This is an environment under test.

    `opener` makes the same environment, without its wrappers, in another process.
    """

    env: Env
    opener: Callable[[], TaskPerturbEnv]


@contextmanager
def open_env(env: EnvArgument, keywords: Settings) -> Iterator[CheckedEnv]:
    """Open the environment to check.

    One of our environments that the user made is played through its wrappers, and left open.
    """
    # Validity always uses the world's own step limit.
    keywords = {
        key: value for key, value in keywords.items() if key not in ("max_episode_steps", "step_limits")
    }
    if isinstance(env, type) and issubclass(env, World):
        opener = partial(TaskPerturbEnv, env, **keywords)
        with closing(opener()) as base:
            yield CheckedEnv(base, opener)
    elif isinstance(env, gym.Env) and "task_key" not in keywords:
        base = base_of(env)
        if keywords:
            raise UsageError(f"The environment is made already, so pass {', '.join(keywords)} to gym.make.")
        if env.spec and (env.spec.max_episode_steps or base.world.step_limit) < base.world.step_limit:
            raise UsageError(
                f"Validity is judged within the world's own {base.world.step_limit} steps. "
                "Make the environment without max_episode_steps."
            )
        yield CheckedEnv(env, opener_of(base))
    else:
        # An id may also be the user's own registration of one of our environments.
        by_id = isinstance(env, str) and env in gym.registry and "task_key" not in keywords
        with gym.make(str(env) if by_id else world_entry(cast(EnvArgument, env)).env_id, **keywords) as made:
            yield CheckedEnv(made, opener_of(base_of(made)))
