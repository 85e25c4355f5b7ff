"""This module is a drop-in for the parts of `textworld` and `textworld.gym` that play ALFWorld's games."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from taskperturb_envs.compat.alfworld_batch import EXPERT_PLAN, GAMEFILE, BatchEnv
from taskperturb_envs.compat.driver import choose_setup
from taskperturb_envs.compat.not_offered import MissingMember, NotOffered
from taskperturb_envs.core.errors import UsageError, one_of
from taskperturb_envs.perturbations.selection import PerturbationArgument

__all__ = ["EnvInfos", "Filter", "GameState", "Wrapper", "make", "register_game", "register_games", "start"]

_BASICS = (
    *("feedback", "description", "inventory", "location", "facts", "win_facts", "fail_facts", "last_action"),
    *("last_command", "game", "won", "lost", "score", "moves", "max_score", "objective", "entities"),
    *("typed_entities", "verbs", "command_templates", "admissible_commands", "possible_admissible_commands"),
    *("possible_commands", "intermediate_reward", "policy_commands"),
)
_LEFT_OUT = ("facts", "command_templates", "policy_commands")
_IN_ANY_STATE = ("feedback", "won", "lost", "score", "admissible_commands", "last_command")
_DEMANGLER, _FILTER = "AlfredDemangler", "Filter"
_FILLED_BY = {GAMEFILE: "AlfredInfos", EXPERT_PLAN: "AlfredExpert"}
registry: dict[str, dict[str, Any]] = {}


class EnvInfos(SimpleNamespace):
    """This says which keys `info` has."""

    def __init__(self, extras: Sequence[str] = (), **basics: bool) -> None:
        asked = {one_of("information", name, _BASICS): value for name, value in basics.items()}
        super().__init__(**dict.fromkeys(_BASICS, False) | asked, extras=list(extras))

    @property
    def basics(self) -> list[str]:
        return [name for name in _BASICS if getattr(self, name)]


class GameState(dict[str, Any]):
    """This is a state whose keys are attributes too, and are None where they are missing."""

    def __getattr__(self, name: str) -> Any:
        if name in _LEFT_OUT or name.startswith("_"):
            raise MissingMember.of(f"A game state's {name}")
        return self.get(name)


class Wrapper:
    """A wrapper is known by its class's name, so that a project's own copy of ALFWorld's serves as well."""

    def __init__(self, env: object = None, **settings: object) -> None:
        vars(self).update(settings)


class Filter(Wrapper):
    """With this wrapper, `start` gives texts and `info` in place of states."""


def register_games(
    gamefiles: Sequence[str],
    request_infos: Any = None,
    batch_size: int | None = None,
    auto_reset: bool = False,
    max_episode_steps: int | None = 50,
    asynchronous: bool = True,
    name: str = "",
    **kwargs: Any,
) -> str:
    """Return an id for `make`. Beside `wrappers`, this takes `perturbation` and `perturbation_seed`."""
    stem = f"tw-{name}-v" if name else "tw-v"
    env_id = next(f"{stem}{number}" for number in count() if f"{stem}{number}" not in registry)
    registry[env_id] = dict(
        gamefiles=gamefiles,
        request_infos=request_infos,
        batch_size=batch_size,
        auto_reset=auto_reset,
        max_episode_steps=max_episode_steps,
        asynchronous=asynchronous,
        **kwargs,
    )
    return env_id


def register_game(
    gamefile: str,
    request_infos: Any = None,
    batch_size: int | None = None,
    auto_reset: bool = False,
    *others: Any,
    **kwargs: Any,
) -> str:
    """Register one game. As in TextWorld, `auto_reset` has no effect here."""
    return register_games([gamefile], request_infos, batch_size, False, *others, **kwargs)


def make(id: str) -> Any:
    given = dict(registry[one_of("TextWorld environment", id, registry)])
    if not _are_alfworlds(given["gamefiles"]):
        real = _real("textworld.gym.utils")
        return real.make(real.register_games(**given))
    del given["asynchronous"]
    size = given.pop("batch_size")
    batch = _batch(batch_size=size or 1, **given)
    return batch if size else _OneGame(batch, as_states=False)


def start(path: str, request_infos: Any = None, wrappers: Sequence[object] = (), **kwargs: Any) -> Any:
    """Open one game, with no step limit."""
    if not _are_alfworlds([path]):
        return _real("textworld.helpers").start(path, request_infos, list(wrappers), **kwargs)
    as_states = _FILTER not in map(_name_of, wrappers)
    always = _IN_ANY_STATE if as_states else ()
    return _OneGame(_batch([path], request_infos, 1, False, None, wrappers, always, **kwargs), as_states)


class _OneGame:
    """This is a batch of one without its lists."""

    def __init__(self, batch: BatchEnv, as_states: bool) -> None:
        self._batch, self._as_states = batch, as_states
        self.seed, self.skip, self.close = batch.seed, batch.skip, batch.close

    @property
    def evaluation(self) -> object:
        """Return our environment's `info`, with both tasks and the outcome. Keep it from the agent."""
        return self._batch.evaluations[0]

    def reset(self) -> Any:
        (text,), infos = self._batch.reset()
        info = _first(infos)
        return GameState(info, raw=text) if self._as_states else (text, info)

    def step(self, command: str) -> tuple[Any, ...]:
        (text,), (score,), (done,), infos = self._batch.step([command])
        info = _first(infos)
        return (
            (GameState(info, raw=text, done=done), score, done)
            if self._as_states
            else (text, score, done, info)
        )

    def __getattr__(self, name: str) -> Any:
        raise MissingMember.of(f"The TextWorld environment's {name}")


def _batch(
    gamefiles: Sequence[str],
    request_infos: Any,
    batch_size: int,
    auto_reset: bool,
    max_episode_steps: int | None,
    wrappers: Sequence[object] = (),
    always: Sequence[str] = (),
    perturbation: PerturbationArgument = None,
    perturbation_seed: int = 0,
) -> BatchEnv:
    names = list(map(_name_of, wrappers))
    if others := [name for name in names if name not in (_DEMANGLER, _FILTER, *_FILLED_BY.values())]:
        raise NotOffered.of(f"The wrapper {others[0]}")
    if _DEMANGLER not in names or any(getattr(wrapper, "shuffle", False) for wrapper in wrappers):
        raise NotOffered.of(
            "A game with mangled or shuffled names", "Wrap it in AlfredDemangler(shuffle=False)."
        )
    infos = request_infos or EnvInfos()
    asked = [*always, *infos.basics, *(f"extra.{name}" for name in infos.extras)]
    asked += [key for key, wrapper in _FILLED_BY.items() if always and wrapper in names]
    keys = {key: _FILLED_BY.get(key, _DEMANGLER) in names for key in asked if key not in _LEFT_OUT}
    setup = choose_setup(perturbation, perturbation_seed)
    return BatchEnv(gamefiles, batch_size, max_episode_steps or None, keys, setup, auto_reset)


def _are_alfworlds(gamefiles: Sequence[str]) -> bool:
    """Return whether games are ALFWorld's, going by their names and by the first one's domain."""
    if isinstance(gamefiles, str | os.PathLike) or not gamefiles:
        raise UsageError(f"gamefiles must be a list of one or more paths, not {gamefiles!r}.")
    first = Path(gamefiles[0])
    named_so = all(os.fspath(path).endswith(".tw-pddl") for path in gamefiles)
    return named_so and (not first.is_file() or b"alfred" in first.read_bytes())


def _real(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise NotOffered.of("A game that is not ALFWorld's", "Install textworld to play it.") from None


def _name_of(wrapper: object) -> str:
    return getattr(wrapper, "__name__", None) or type(wrapper).__name__


def _first(infos: Mapping[str, Sequence[object]]) -> dict[str, object]:
    return {key: values[0] for key, values in infos.items()}
