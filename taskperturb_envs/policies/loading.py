"""From a policy's name, or a user's function, to a `Policy`."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from taskperturb_envs.core.errors import UsageError, unknown
from taskperturb_envs.core.importing import PREFIX, load_object
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.policies.policy import History, Policy
from taskperturb_envs.policies.reference import REFERENCE

PolicyArgument = str | Callable[..., str]


def load_policy(policy: PolicyArgument) -> Policy:
    if not isinstance(policy, str):
        return _from_function(getattr(policy, "__name__", type(policy).__name__), policy)
    if policy.startswith(PREFIX):
        return _from_function(policy, load_object(policy))
    if policy not in REFERENCE:
        raise unknown("policy", policy, [*REFERENCE, "py:module:function"])
    return REFERENCE[policy]


def _from_function(name: str, function: Callable[..., str]) -> Policy:
    if isinstance(function, type) or not callable(function):
        raise UsageError(
            f"Policy {name!r} must be a function (observation, history) -> action, not {function!r}."
        )
    seeded = _accepts(function, seed=0)
    if not (seeded or _accepts(function)):
        raise UsageError(
            f"Policy {name!r} must take (observation, history), and may take a keyword `seed`. "
            f"It takes {inspect.signature(function)}."
        )

    def act(observation: Observation, history: History, seed: int) -> str:
        return function(observation, history, seed=seed) if seeded else function(observation, history)

    return Policy(name, lambda env: act)


def _accepts(function: Callable[..., str], **keywords: int) -> bool:
    try:
        inspect.signature(function).bind("observation", "history", **keywords)
    except TypeError:
        return False
    return True
