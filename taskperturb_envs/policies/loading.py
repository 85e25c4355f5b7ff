"""Turn a policy's name, or a user's function, into a `Policy`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Number
from pathlib import PurePath
from typing import Any

from taskperturb_envs.core.errors import UsageError, as_list, check_names, one_of, unknown, whole_number
from taskperturb_envs.core.fingerprints import fingerprint, source_sha256
from taskperturb_envs.core.importing import PREFIX, load_object
from taskperturb_envs.core.secrets import hide_secrets
from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.episodes.records import Reply
from taskperturb_envs.policies.agent import is_agent, unmarked
from taskperturb_envs.policies.models.language_model import LanguageModel, known_arguments
from taskperturb_envs.policies.models.prompting.user_functions import accepts
from taskperturb_envs.policies.policy import BatchPolicy, Policy, Turn
from taskperturb_envs.policies.reference import REFERENCE
from taskperturb_envs.policies.trained import matching_models, origin_of
from taskperturb_envs.results.episodes import Settings

OnePolicy = str | Callable[..., object]
PolicyArgument = OnePolicy | Sequence[OnePolicy] | Mapping[str, OnePolicy | tuple[OnePolicy, Settings]]
POLICY_FORMS = (*REFERENCE, "py:module:function", "hf:MODEL", "openai:MODEL")
_NAMED = re.compile(r"([^:=]+)=(.*)", re.DOTALL)
_LONGEST_ARGUMENT = 40
_LABELS = ("method", "step")
_NOT_OF_THE_POLICY = ("attention", "device", "opening_check")


def load_policies(policies: PolicyArgument, arguments: Settings, attention: bool = False) -> list[Policy]:
    """Load the policies that a user names, with their arguments.

    Each model gets those of the `arguments` that it knows, and then its own, which are `NAME.KEY`.

    One that no model knows is an error. Any policy takes `method` and `step`, and `hf:PATTERN` stands for
    every model's folder that its `*` matches.
    """
    named = list(_name_each(policies))
    check_names("policy", (name for name, _, _ in named))
    by_policy, shared = {name: settings for name, _, settings in named}, {}
    # A pattern's settings come first, and then those of each model that it matches.
    models = [(*model, given) for name, spec, given in named for model in _models(name, spec)]
    check_names("policy", (name for name, _, _ in models))
    by_policy = {name: {} for name, _, _ in models} | by_policy
    for key, value in arguments.items():
        name, _, setting = key.rpartition(".")
        if name:
            by_policy[one_of("policy in a policy argument:", name, by_policy)][setting] = value
        else:
            shared[key] = value
    if attention:
        if not any("attention" in known_arguments(spec) for _, spec, _ in named):
            raise UsageError("Only a model in this process shows its attention. Add --policy hf:MODEL.")
        shared["attention"] = True
    _check_arguments(shared, [spec for _, spec, _ in named])
    loaded = []
    for name, spec, of_pattern in models:
        _check_arguments(settings := of_pattern | by_policy[name], [spec])
        known = {key: value for key, value in shared.items() if key in (*known_arguments(spec), *_LABELS)}
        labels = _take_labels(known := known | settings)
        policy = load_policy(spec, known)
        origin = origin_of(spec, {k: v for k, v in known.items() if k not in _NOT_OF_THE_POLICY})
        loaded.append(replace(policy, name=name, labels=labels, origin=origin))
    return loaded


def _models(name: str, spec: OnePolicy) -> list[tuple[str, OnePolicy]]:
    if (matches := matching_models(spec)) is None:
        return [(name, spec)]
    return [(model if name == spec else f"{name}/{end}", model) for end, model in matches.items()]


def _take_labels(arguments: dict[str, object]) -> Settings:
    """Remove `method` and `step` from a policy's arguments, and return them."""
    labels = {key: arguments.pop(key) for key in _LABELS if key in arguments}
    if "step" in labels:
        labels["step"] = whole_number("step", labels["step"], 0)
    if "method" in labels:
        # The command line reads a name such as 0.3 as a number.
        if not (isinstance(method := labels["method"], str | Number) and str(method).strip()):
            raise UsageError(f"method must be a name, such as method=plain, not {method!r}.")
        labels["method"] = str(method)
    return labels


def _name_each(policies: PolicyArgument) -> Iterator[tuple[str, OnePolicy, dict[str, object]]]:
    if isinstance(policies, Mapping):
        for name, given in policies.items():
            spec, settings = given if isinstance(given, tuple) and len(given) == 2 else (given, {})
            if not (isinstance(name, str) and name.strip() and isinstance(settings, Mapping)):
                raise UsageError(
                    f"Map each name to a policy, or to (policy, settings), not {name!r} to {given!r}."
                )
            yield name, spec, dict(settings)
        return
    for spec in as_list(policies):
        found = _NAMED.fullmatch(spec) if isinstance(spec, str) else None
        yield (
            (found[1], found[2], {})
            if found
            else (spec if isinstance(spec, str) else _name_of(spec), spec, {})
        )


def _check_arguments(arguments: Settings, policies: Sequence[OnePolicy]) -> None:
    known = dict.fromkeys(key for policy in policies for key in known_arguments(policy))
    for key in arguments:
        if not known and key not in _LABELS:
            raise UsageError(
                f"Only hf: and openai: policies take arguments, such as {key!r}. Others take method and step."
            )
        one_of("policy argument", key, [*known, *_LABELS])


def load_policy(policy: OnePolicy, arguments: Settings) -> Policy:
    if not isinstance(policy, str):
        return _from_function(_name_of(policy), policy)
    if policy.startswith(PREFIX):
        return replace(_from_function(policy, load_object(policy)), spec=policy)
    if known_arguments(policy):
        model = LanguageModel(policy, arguments)
        return Policy(
            policy,
            batch=model,
            settings=model.settings,
            spec=policy,
            functions=list(filter(callable, arguments.values())),
        )
    if policy not in REFERENCE:
        raise unknown("policy", policy, POLICY_FORMS)
    return replace(REFERENCE[policy], spec=policy)


def _name_of(function: object) -> str:
    """Return a function's name.

    A partial shows those of its arguments that are short and cannot change, as in `act(depth=2)`.
    """
    function = unmarked(function)
    if not isinstance(function, partial) or hasattr(function, "__name__"):
        return getattr(function, "__name__", type(function).__name__)
    given = [*(("", value) for value in function.args), *((f"{k}=", v) for k, v in function.keywords.items())]
    return f"{_name_of(function.func)}({', '.join(key + _brief(value) for key, value in given)})"


def _brief(value: object) -> str:
    if not isinstance(value, str | Number | PurePath | tuple | None):
        return _name_of(value)
    return (
        text
        if len(text := hide_secrets(repr(value))) <= _LONGEST_ARGUMENT and " at 0x" not in text
        else fingerprint(value)[:8]
    )


@dataclass(eq=False)
class _Batched(BatchPolicy):
    batch: Callable[..., Sequence[str]]
    concurrency: int = 16

    def answer(self, turns: Sequence[Turn]) -> list[Reply]:
        observations, histories = [t.observation for t in turns], [t.history for t in turns]
        actions = self.batch(observations, histories, [turn.seed for turn in turns])
        if isinstance(actions, str) or len(actions := list(actions)) != len(turns):
            raise UsageError(f"batch must return a list of {len(turns)} actions, not {actions!r:.80}.")
        return [Reply(action) for action in actions]


def _from_function(name: str, function: Any) -> Policy:
    if isinstance(function, type) or not (callable(function) or callable(getattr(function, "batch", None))):
        raise UsageError(
            f"Policy {name!r} must be a function (observation, history) -> action, not {function!r}."
        )
    policy = Policy(
        name, code=source_sha256(unmarked(function)), functions=[function], version=fingerprint(function)
    )
    if is_agent(function):
        if not accepts(function, "env"):
            raise UsageError(f"Agent {name!r} must take (env). It takes {inspect.signature(function)}.")
        return replace(policy, agent=function)
    if callable(batch := getattr(function, "batch", None)):
        return replace(policy, batch=_Batched(batch), code=source_sha256(batch))
    seeded = accepts(function, "observation", "history", seed=0)
    if not (seeded or accepts(function, "observation", "history")):
        raise UsageError(
            f"Policy {name!r} must take (observation, history), and may take a keyword `seed`. It takes "
            f"{inspect.signature(function)}. If it owns its loop, mark it with @taskperturb_envs.agent."
        )

    def act(observation: Observation, history: History, seed: int) -> object:
        return function(observation, history, seed=seed) if seeded else function(observation, history)

    return replace(policy, act=act)
