"""This module plays one episode through whatever wraps the environment, and keeps all that came back."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import gymnasium as gym
import numpy as np

from taskperturb_envs.core.asking import is_ask
from taskperturb_envs.core.errors import (
    NoSolution,
    NoValidPerturbation,
    PerturbationError,
    TaskPerturbError,
)
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.gym_world import GymWorld
from taskperturb_envs.validation.findings import Broken

Env = gym.Env[Observation, str]
Move = str | int | None
"""An action, a number that picks one of those that can be sent, or None for the solution's next."""
PRYING = ("task", "the task", "goal", "help", "look", "inventory", "search[task]")


class Frame(NamedTuple):
    """This is what a reset or a step returned."""

    observation: Observation
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Playthrough:
    """This is one episode of a check. `frames[n]` is what came back after `actions[:n]`."""

    def __init__(self, env: Env, seed: int, options: Mapping[str, object]) -> None:
        self.base = cast(TaskPerturbEnv, env.unwrapped)
        self._env = env
        self.actions: list[str] = []
        with _crashes(self.actions):
            observation, info = self._env.reset(seed=seed, options=dict(options))
        self.frames = [Frame(self._ours(observation), 0.0, False, False, info)]

    @property
    def last(self) -> Frame:
        return self.frames[-1]

    @property
    def ended(self) -> bool:
        return self.last.terminated or self.last.truncated

    def solution(self, goal: str) -> list[str]:
        with _crashes(self.actions):
            return self.base.solution(goal)

    def then(self, actions: Iterable[str]) -> Playthrough:
        """Step until the actions run out or the episode ends."""
        with _crashes(self.actions):
            for action in actions:
                if self.ended:
                    break
                self.actions.append(action)
                observation, reward, *rest = self._env.step(action)
                self.frames.append(Frame(self._ours(observation), float(reward), *rest))  # type: ignore[arg-type]
        return self

    def _ours(self, observation: Any) -> Any:
        """Return our part of an observation.

        Another project's own keys are for policies. Our `text` stands for them here.
        """
        is_wrapped = isinstance(self.base.world, GymWorld)
        return {key: observation[key] for key in Observation.__annotations__} if is_wrapped else observation

    def wander(self, moves: Iterable[Move], solution: Sequence[str]) -> Playthrough:
        """Take the moves. It stops short of an ask, after which the episodes of a pair differ by design."""
        ahead = iter(solution)
        for move in moves:
            if self.ended or (isinstance(move, str) and is_ask(move)):
                break
            if isinstance(move, int):
                with _crashes(self.actions):
                    choices = self.base.world.valid_actions(self.last.observation["actions"]) or [""]
                move = choices[move % len(choices)]
            self.then([next(ahead, self.base.world.idle_action) if move is None else move])
        return self

    def broken(self, rule: str, detail: str, step: int | None = None) -> Broken:
        return Broken(rule, detail, self.actions[:step])


@contextmanager
def _crashes(actions: Sequence[str]) -> Iterator[None]:
    """Report an exception as a broken rule.

    The package's other errors are a refusal, a wrong argument or a fault of the machinery.
    """
    try:
        yield
    except PerturbationError as error:
        raise Broken("no-crash", str(error), actions) from error
    except TaskPerturbError:
        raise
    except Exception as error:
        raise Broken("no-crash", f"it raised {type(error).__name__}: {error}", actions) from error


@contextmanager
def watch_generators() -> Iterator[None]:
    """Report any use of a global random generator as a broken rule.

    A draw from a global generator is the likely cause of whatever else is found, so it takes its place.
    """
    before = random.getstate(), np.random.get_state()  # noqa: NPY002

    def check() -> None:
        numpy_state = np.random.get_state()  # noqa: NPY002
        used = ["random"] * (random.getstate() != before[0])
        used += ["numpy.random"] * (not all(map(np.array_equal, numpy_state, before[1])))
        if used:
            random.setstate(before[0])
            np.random.set_state(before[1])  # noqa: NPY002
            advice = "Draw from a perturbation's `rng`, or from a generator made from a world's `seed`"
            raise Broken("global-generator", f"the state of `{used[0]}` changed. {advice}")

    try:
        yield
    except (Broken, NoValidPerturbation, NoSolution):
        check()
        raise
    check()
