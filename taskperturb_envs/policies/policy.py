"""What the runner needs of a policy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.envs.env import TaskPerturbEnv

History = Sequence[tuple[Observation, str]]
Actor = Callable[[Observation, History, int], str]
"""(observation, history, seed) -> action."""


@dataclass(frozen=True)
class Policy:
    """`actor_for` is called after each reset. Only a `privileged` policy looks at the environment it gets."""

    name: str
    actor_for: Callable[[TaskPerturbEnv], Actor]
    privileged: bool = False
