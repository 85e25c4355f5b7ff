"""This module makes a world with no slots or solver of any Gymnasium environment that shows a task text."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import gymnasium as gym
from gymnasium import spaces

from taskperturb_envs.core.errors import UsageError, one_of
from taskperturb_envs.core.fingerprints import fingerprint
from taskperturb_envs.core.importing import load_object
from taskperturb_envs.core.spaces import AnyText, Observation
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.views import MET, OPEN, Progress, Source, View
from taskperturb_envs.core.world import World
from taskperturb_envs.perturbations.kinds import KINDS

AnyEnv = gym.Env[Any, Any]
Success = Callable[..., bool]
"""It takes what `step` returned: observation, reward, terminated, truncated and info."""
_SEEDS = {"test": range(1000), "valid": range(1000, 2000), "train": range(2000, 12000), "all": range(12000)}
_TASKS_IN_FINGERPRINT = 3


class TextTasks(World):
    """This is what perturbations need of another project's environment.

    It reads observations, and cannot play.
    """

    has_solver = False
    unsupported: Mapping[str, str] = {
        kind: "it needs a task with slots. Write a World for that"
        for kind, propose in KINDS.items()
        if propose is None
    }

    def __init__(self, env: AnyEnv, task_key: str | None) -> None:
        space = env.observation_space
        if not isinstance(space, spaces.Dict):
            raise UsageError(f"The observations of {env} must be dictionaries with the task under one key.")
        if task_key is None:
            raise UsageError(
                f"Give task_key, the key that holds the task in {env}: {', '.join(space.spaces)}."
            )
        self.task_key = one_of("task_key", task_key, list(space.spaces))
        texts = [key for key, part in space.items() if key == task_key or isinstance(part, spaces.Text)]
        self.observation_space = spaces.Dict({**space.spaces, **{key: AnyText() for key in texts}})

    def read(self, observation: Mapping[str, object]) -> Task:
        if not isinstance(text := observation[self.task_key], str):
            raise UsageError(
                f"observation[{self.task_key!r}] is {text!r:.80}, not a text. Give another task_key."
            )
        return Task(Goal(text, ()), text)

    def show(self, observation: Mapping[str, object], shown: str) -> dict[str, object]:
        """Return the observation with `shown` as its task, also where another text quotes the original."""
        original = self.read(observation).text
        return {
            key: value.replace(original, shown) if original and isinstance(value, str) else value
            for key, value in observation.items()
        } | {self.task_key: shown}

    def load(self, task_id: str, seed: int) -> Task:
        raise NotImplementedError

    def start(self, goals: Sequence[Goal], shown: str) -> View:
        raise NotImplementedError

    def step(self, action: str, shown: str) -> View:
        raise NotImplementedError


class GymWorld(TextTasks):
    """This world plays another project's environment.

    A task's id is the seed that resets to it. `success` may be given as "py:module:function".
    """

    step_limit = 1000

    def __init__(
        self,
        make: Callable[[], AnyEnv],
        name: str,
        task_key: str | None = None,
        success: Success | str | None = None,
        split: str = "test",
    ) -> None:
        self._env, self._name = make(), name
        super().__init__(self._env, task_key)
        rule = load_object(success) if isinstance(success, str) else success
        if not callable(rule):
            raise UsageError(
                "Give success, a function of what step() returns that says whether the task is done, such as "
                "lambda observation, reward, terminated, truncated, info: reward > 0."
            )
        self._success: Success = rule
        self.task_ids = list(map(str, _SEEDS[one_of("split", split, _SEEDS)]))
        first = [self._env.reset(seed=seed)[0] for seed in range(_TASKS_IN_FINGERPRINT)]
        spec = self._env.spec
        details = {
            "env": str(self._env),
            "fingerprint": fingerprint([first, self._env.unwrapped, spec and spec.kwargs]),
        }
        self.source = Source(spec.id if spec else name, split, details)

    @property
    def name(self) -> str:
        return self._name

    def close(self) -> None:
        self._env.close()

    def load(self, task_id: str, seed: int) -> Task:
        self._seed = int(task_id)
        self._task = self.read(self._env.reset(seed=self._seed)[0])
        return self._task

    def start(self, goals: Sequence[Goal], shown: str) -> View:
        self.observation, _ = self._env.reset(seed=self._seed)
        self._progress, self.truncated = OPEN, False
        if self.read(self.observation) != self._task:
            raise UsageError(f"{self._env} gives seed {self._seed} two tasks. Draw them from its np_random.")
        return self._view(shown)

    def step(self, action: str, shown: str) -> View:
        """Take an action. An action outside the environment's space costs a step, and changes nothing."""
        if not self.truncated and (parsed := self._parse(action)) is not None:
            self.observation, _, terminated, self.truncated, _ = result = self._env.step(parsed)
            self._progress = (
                MET if self._success(*result) else Progress(0.0, "lost" if terminated else "open")
            )
        return self._view(shown)

    def joint_space(self, ours: Any) -> Any:
        """Return the space of `joint_observation`."""
        return spaces.Dict({**ours.spaces, **self.observation_space.spaces})

    def joint_observation(self, ours: Observation) -> Any:
        """Return our observation, with the wrapped environment's own keys beside it for the policy."""
        return {**ours, **self.show(self.observation, ours["task"]), "task": ours["task"]}

    def action_text(self, action: object) -> str:
        """Return one of the environment's own actions, as it is stored."""
        space = self._env.action_space
        return (
            str(int(cast(int, action)))
            if isinstance(space, spaces.Discrete)
            else json.dumps(space.to_jsonable([action]))
        )

    def _parse(self, action: str) -> object:
        space = self._env.action_space
        if isinstance(space, spaces.Text) or space.contains(action):
            return action
        try:
            parsed = (
                int(action)
                if isinstance(space, spaces.Discrete)
                else space.from_jsonable(json.loads(action))[0]
            )
            return parsed if space.contains(parsed) else None
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
            return None

    def _view(self, shown: str) -> View:
        seen, space = self.show(self.observation, shown), self._env.action_space
        text = "\n".join(f"{key}: {_as_text(value)}" for key, value in seen.items() if key != self.task_key)
        numbers = range(space.start, space.start + space.n) if isinstance(space, spaces.Discrete) else ()
        return View(text, tuple(map(str, numbers)), (self._progress,))


def _as_text(value: Any) -> str:
    """Return an observation's value as text.

    An image is known by a digest, which is enough to tell whether two episodes saw the same.
    """
    if getattr(value, "ndim", 0):
        return f"array {hashlib.sha256(value.tobytes()).hexdigest()[:8]}"
    return str(value)
