"""This module defines what a run needs of a policy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.core.views import Briefing
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.episodes.records import Reply
from taskperturb_envs.policies.agent import AgentEnv
from taskperturb_envs.results.episodes import Settings

Actor = Callable[[Observation, History, int], str]
"""(observation, history, seed) -> action."""


class Turn(NamedTuple):
    """A turn is what a policy is asked at one step.

    `choices` is set for one that picks, and `scored` by a probe.

    `replies` are the policy's own words at each step of the `history`, where there are any. A turn is
    `sampled` if it is one of a probe's several draws at one step.
    """

    observation: Observation
    history: History
    seed: int
    briefing: Briefing
    choices: Sequence[str] = ()
    scored: str | None = None
    replies: Sequence[str | None] = ()
    sampled: bool = False


class BatchPolicy(Protocol):
    """A batch policy serves many episodes at once. It pickles, so that workers can have a copy."""

    concurrency: int
    """How many episodes it serves at once, unless the user says."""
    threaded: bool = False
    """Whether each turn is asked alone, in a thread of its own, or all together in one call."""
    picks: bool = False
    wants_gpu: bool = False

    def answer(self, turns: Sequence[Turn]) -> Sequence[Reply]: ...

    def check(self, scoring: bool) -> Mapping[str, object]:
        """Fail now on what would fail every turn. Return what a manifest should note."""
        return {}

    def close(self) -> None:
        """Release what `answer` loaded. The agent can be used again."""
        return None


@dataclass(frozen=True)
class Policy:
    """A policy chooses the actions of a run's episodes.

    It has a `batch`, an `agent` that owns its loop, a user's `act`, or else `actor_for`, which is called
    after each reset.

    Only a `privileged` policy looks at the solution. `settings` is whatever else decides its actions.
    `spec` is the text that named it, `code` is a fingerprint of the file that defines a user's policy,
    and `version` one of the policy. `functions` are all the user's own that it calls.

    `labels` are the `method` and `step` that the user gave it, and `origin` is what a folder that `train`
    wrote says of itself.
    """

    name: str
    actor_for: Callable[[TaskPerturbEnv], Actor] | None = None
    batch: BatchPolicy | None = None
    agent: Callable[[AgentEnv], object] | None = None
    act: Callable[[Observation, History, int], object] | None = None
    spec: str | None = None
    privileged: bool = False
    settings: Settings = field(default_factory=dict)
    code: str | None = None
    functions: Sequence[object] = ()
    version: str | None = None
    labels: Settings = field(default_factory=dict)
    origin: Settings = field(default_factory=dict)

    @property
    def reads_prompts(self) -> bool:
        return bool(self.settings or self.agent)
