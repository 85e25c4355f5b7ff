"""Wrappers for the environment."""

from __future__ import annotations

from typing import Any, SupportsFloat

import gymnasium as gym

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.envs.env import ENDED, SELECTION_OPTION, TaskPerturbEnv
from taskperturb_envs.perturbations.selection import DEFAULT_SEVERITY, PerturbationArgument, Selection


class PerturbTask(gym.Wrapper[Observation, str, Observation, str], gym.utils.RecordConstructorArgs):
    """Set `perturbation`, `rate` and `severity` for each reset, in place of the environment's own.

    A perturbation pinned in `reset(options=...)` still wins, and so does an outer `PerturbTask`.
    """

    def __init__(
        self,
        env: gym.Env[Observation, str],
        perturbation: PerturbationArgument,
        rate: float = 1.0,
        severity: float = DEFAULT_SEVERITY,
    ) -> None:
        if not isinstance(env.unwrapped, TaskPerturbEnv):
            raise UsageError(
                f"PerturbTask wraps one environment from gym.make('TaskPerturb/...'), not {env}. "
                "For a vector environment, pass perturbation= to gym.make_vec."
            )
        gym.utils.RecordConstructorArgs.__init__(
            self, perturbation=perturbation, rate=rate, severity=severity, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        self._selection = Selection.parse(perturbation, rate, severity)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        return self.env.reset(seed=seed, options={SELECTION_OPTION: self._selection, **(options or {})})


class StopAtTruncation(gym.Wrapper[Observation, str, Observation, str], gym.utils.RecordConstructorArgs):
    """Refuse a step past the limit. Gymnasium's `TimeLimit` would let an agent play on, and win."""

    def __init__(self, env: gym.Env[Observation, str]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._truncated = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        result = self.env.reset(seed=seed, options=options)
        self._truncated = False
        return result

    def step(self, action: str) -> tuple[Observation, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._truncated:
            raise gym.error.ResetNeeded(ENDED)
        result = self.env.step(action)
        self._truncated = result[3]
        return result
