"""This module marks an agent that owns its loop, and defines the environment that such an agent gets."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Protocol, TypeVar, cast

import gymnasium as gym
from typing_extensions import TypedDict

from taskperturb_envs.core.errors import UsageError, whole_number
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.views import Briefing

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
_MARK = "_owns_its_loop"


def agent(function: F) -> F:
    """Mark a function `(env) -> None`, plain or `async`, as an agent that plays an episode by itself.

    `diagnose` calls it once for each episode of a pair, with an `AgentEnv`. It may reset and try again, and
    its last attempt is scored. Returning early is its failure. Raising is an error, which is not scored.
    """
    if not callable(function) or isinstance(function, type):
        raise UsageError(f"agent marks a function that takes an environment, not {function!r}.")

    @wraps(function)
    def marked(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    setattr(marked, _MARK, function)
    return cast(F, marked)


def unmarked(function: object) -> object:
    """Return the function that `agent` wrapped, or the function itself if it is not marked."""
    return getattr(function, _MARK, function)


def is_agent(function: object) -> bool:
    return hasattr(function, _MARK) or (isinstance(function, partial) and is_agent(function.func))


class AgentInfo(TypedDict):
    """This is all the `info` that an agent gets.

    `attempt` counts from 1, and `won` is about the shown task.
    """

    key: str
    attempt: int
    won: bool


class Attempts(Protocol):
    """A run implements this to serve the resets, steps and reports of an agent's episode."""

    def reset(self) -> tuple[Observation, AgentInfo]: ...

    def step(self, action: object) -> tuple[Observation, float, bool, bool, AgentInfo]: ...

    def report(self, reply: str | None, prompt_tokens: int, reply_tokens: int) -> None: ...


class AgentEnv(gym.Env[Observation, str]):
    """This Gymnasium environment is pinned to one task, and holds nothing that gives the original away.

    Attributes:
        key: An opaque name for this episode, to file memories under. It stays over resets and resumed runs,
            and differs between the episodes of a pair. First observations repeat between games.
        seed: For sampling. It is equal in both episodes of a pair, and also seeds `np_random`.
        step_limit: The most steps of one attempt.
        briefing: The world's `rules`, and an `example` that is the same for every task.
    """

    def __init__(
        self,
        send: Callable[[Callable[[Attempts], Any]], Any],
        spaces: tuple[gym.Space[Any], gym.Space[Any]],
        key: str,
        seed: int,
        step_limit: int,
        briefing: Briefing,
    ) -> None:
        self._send, (self.observation_space, self.action_space) = send, spaces
        self.key, self.seed, self.step_limit, self.briefing = key, seed, step_limit, briefing
        super().reset(seed=seed)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Observation, AgentInfo]:  # type: ignore[override]
        """Begin another attempt at the same task. A `seed` changes `np_random`, and not the task."""
        if options:
            raise UsageError("An agent's environment is pinned to its task, so reset() takes no options.")
        super().reset(seed=seed)
        return self._call(lambda attempts: attempts.reset())

    def step(self, action: str) -> tuple[Observation, float, bool, bool, AgentInfo]:  # type: ignore[override]
        """Play an action, which may be any string.

        `ask[...]` asks, and `think: ...` takes a turn and changes nothing.
        """
        return self._call(lambda attempts: attempts.step(action))

    def report(self, reply: str | None = None, *, prompt_tokens: int = 0, reply_tokens: int = 0) -> None:
        """Store a model's words with the next action, and count its tokens."""
        if not isinstance(reply, str | None):
            raise UsageError(f"A reply is a string, not {reply!r:.80}.")
        tokens = (
            whole_number("prompt_tokens", prompt_tokens, 0),
            whole_number("reply_tokens", reply_tokens, 0),
        )
        self._call(lambda attempts: attempts.report(reply, *tokens))

    def _call(self, request: Callable[[Attempts], T]) -> T:
        return cast(T, self._send(request))
