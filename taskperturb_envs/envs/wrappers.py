"""This module has wrappers for the environment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, SupportsFloat, cast

import gymnasium as gym
from numpy.random import default_rng

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.task import Task
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.gym_world import AnyEnv, TextTasks
from taskperturb_envs.perturbations.selection import DEFAULT_SEVERITY, PerturbationArgument, Selection


class PerturbTask(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Set `perturbation`, `rate` and `severity` for each reset, in place of the environment's own.

    A perturbation pinned in `reset(options=...)` still wins, and so does an outer `PerturbTask`.

    With `task_key`, it wraps any Gymnasium environment whose observation holds its task as text under that
    key, for the kinds that need no slots. `info` gains `original_task`, `shown_task`, `perturbation` and
    `unverified`. Actions, rewards and the end of an episode stay the environment's own.
    """

    def __init__(
        self,
        env: AnyEnv,
        perturbation: PerturbationArgument,
        rate: float = 1.0,
        severity: float = DEFAULT_SEVERITY,
        *,
        task_key: str | None = None,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise UsageError(
                f"PerturbTask wraps one environment, not {env}. "
                "For a vector environment, pass perturbation= to gym.make_vec."
            )
        if not (isinstance(env.unwrapped, TaskPerturbEnv) or is_perturbed(env)):
            env = ReplaceTask(env, task_key)
        gym.utils.RecordConstructorArgs.__init__(
            self, perturbation=perturbation, rate=rate, severity=severity, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        self._selection = Selection.parse(perturbation, rate, severity)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        """Reset under this wrapper's perturbation."""
        pinned = (options or {}).get("perturbation", self._selection)
        selection = Selection.parse(pinned, severity=self._selection.severity)
        return self.env.reset(seed=seed, options={**(options or {}), "perturbation": selection})


class ReplaceTask(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """This is what `PerturbTask` puts around another project's environment.

    A task that changes is perturbed anew.
    """

    def __init__(self, env: AnyEnv, task_key: str | None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, task_key=task_key)
        gym.Wrapper.__init__(self, env)
        self.text_tasks = TextTasks(env, task_key)
        self.observation_space = self.text_tasks.observation_space
        # The environment's own generator is left alone, so that a seed gives both episodes the same world.
        self._seeds = default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        options = dict(options or {})
        self._seeds = self._seeds if seed is None else derive_rng(seed, "perturbation")
        self._seed, self._task_id = int(self._seeds.integers(2**31)), str(seed)
        self._selection = Selection.parse(options.pop("perturbation", None)).at_rate(self._seed)
        self._selection.check_supported(self.text_tasks)
        self._original: Task | None = None
        return self._replace(*self.env.reset(seed=seed, options=options or None))

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Any]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation, info = self._replace(observation, info)
        return observation, reward, terminated, truncated, info

    def _replace(self, observation: Mapping[str, object], info: Mapping[str, object]) -> tuple[Any, Any]:
        if (task := self.text_tasks.read(observation)) != self._original:
            self._applied = self._selection.apply(task, self.text_tasks, self._task_id, self._seed)
            self._original = task
        shown, kind, _, unverified = self._applied
        added = {
            "original_task": task.text,
            "shown_task": shown.text,
            "perturbation": kind,
            "unverified": unverified,
        }
        return self.text_tasks.show(observation, shown.text), {**info, **added}


def is_perturbed(env: AnyEnv) -> bool:
    """Return whether `PerturbTask` has wrapped another project's environment."""
    return isinstance(env, ReplaceTask) or (isinstance(env, gym.Wrapper) and is_perturbed(env.env))


class StopAtTruncation(gym.Wrapper[Observation, str, Observation, str], gym.utils.RecordConstructorArgs):
    """Refuse a step past the limit. Gymnasium's `TimeLimit` would let an agent play on, and win.

    A task type's own limit overrules that wrapper's, whether it is lower or higher.
    """

    def __init__(self, env: gym.Env[Observation, str]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._base = cast(TaskPerturbEnv, env.unwrapped)

    def step(self, action: str) -> tuple[Observation, SupportsFloat, bool, bool, Any]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        episode = self._base.episode
        if episode.assignment.step_limit is None:
            episode.truncated = truncated
        return observation, reward, terminated, episode.truncated, info
