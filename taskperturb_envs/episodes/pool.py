"""This module keeps many environments at once, which share one copy of their world's data."""

from __future__ import annotations

import copy
from collections import deque
from contextlib import suppress

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.registration import make
from taskperturb_envs.results.episodes import Settings


class EnvPool:
    """It lends copies of `template`, which is never played. Any thread may borrow and give back."""

    def __init__(self, name: str, arguments: Settings) -> None:
        self.name, self.arguments = name, arguments
        self.template = make(name, arguments)
        self._made = [self.template]
        self._spare: deque[TaskPerturbEnv] = deque()

    def lend(self) -> TaskPerturbEnv:
        with suppress(IndexError):
            return self._spare.pop()
        try:
            env = copy.deepcopy(self.template, {id(shared): shared for shared in self.template.constants()})
        except (UsageError, TypeError):
            # An engine that holds a process or a connection cannot be copied.
            env = make(self.name, self.arguments)
        self._made.append(env)
        return env

    def give_back(self, env: TaskPerturbEnv) -> None:
        self._spare.append(env)

    def close(self) -> None:
        for env in self._made:
            env.close()
