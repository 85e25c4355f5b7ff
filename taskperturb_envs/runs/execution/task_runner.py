"""This module has what every kind of run needs to play one task's rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from taskperturb_envs.core.errors import NoSolution, NoValidPerturbation, TaskPerturbError
from taskperturb_envs.core.secrets import hide_secrets
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.episode import Assignment
from taskperturb_envs.episodes.pairing import Fields, RowName
from taskperturb_envs.files.json_lines import json_line
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.policies.policy import BatchPolicy, Turn
from taskperturb_envs.runs.plan import PairKey, Plan

T = TypeVar("T")


@dataclass
class Meter:
    """A meter counts a policy's steps and tokens as they happen, for the progress bar."""

    steps: int = 0
    tokens: int = 0
    on_change: Callable[[Meter], None] | None = None

    def add(self, steps: int, tokens: int) -> None:
        self.steps, self.tokens = self.steps + steps, self.tokens + tokens
        if self.on_change:
            self.on_change(self)


class Job(NamedTuple):
    """A job is the missing pairs of one task.

    `originals` are the original episodes that are stored, by policy.
    """

    keys: Sequence[PairKey]
    originals: Mapping[int, Any]


class Question(NamedTuple):
    policy: BatchPolicy
    turn: Turn


Here = Callable[[Callable[[], Any]], Any]
"""Runs a function on the thread that steps the environments, and returns or raises what it does."""


class Call(NamedTuple):
    """A call runs a user's code, which may take long, or return something to await."""

    function: Callable[[Here], object]


class Result(NamedTuple):
    """A result is a finished pair, as the line to store."""

    key: PairKey
    line: bytes
    error: object
    played: bool


Play = Generator[Question | Call | Result, Any, T]
"""Yields a `Question` or a `Call` and is sent the answer, or yields a finished row."""


class TaskRunner(ABC):
    further_keys: tuple[str, ...]
    """The keys that this kind of run adds to a row. They are null in one that was not played."""

    def __init__(self, plan: Plan, job: Job, meter: Meter) -> None:
        self.plan, self.keys, self.meter = plan, job.keys, meter
        self.draw = plan.draws[job.keys[0].world]
        self.task_id = self.draw.task_ids[job.keys[0].task]
        self.seed = derive_seed(self.draw.seed, self.task_id)

    @abstractmethod
    def pieces(self) -> Iterator[Callable[[TaskPerturbEnv], Play[None]]]:
        """Yield what can be played side by side. Together the pieces yield a row for each key."""

    def settle(self, env: TaskPerturbEnv, request: Request | None) -> Assignment:
        """Return the task's episode under a request, or else its original one.

        In a run, a thought takes a turn.
        """
        return env.settle(self.seed, self.task_id, request and request.argument, thoughts=True)

    def result(self, env: TaskPerturbEnv, key: PairKey, fields: Fields) -> Result:
        policy, request, draw = self.plan.policy_of(key), self.plan.requests[key.request], self.draw
        labels = env.world.labels(self.task_id)
        player = self.plan.players[key.policy], bool(policy and policy.privileged)
        name = RowName(draw.record, *player, request, self.task_id, labels, draw.seed)
        row = name.row(self.further_keys, fields)
        return Result(key, json_line(row), row["error"], row["original"] is not None)


def skip_or_error(fault: Exception) -> Fields:
    """Return why a task that no policy has touched yet is not played."""
    if isinstance(fault, NoSolution):
        return {"skipped": f"No solution: {fault}"}
    return {"skipped": str(fault)} if isinstance(fault, NoValidPerturbation) else error_of(fault)


def error_of(fault: Exception) -> Fields:
    said = str(fault) if isinstance(fault, TaskPerturbError) else f"{type(fault).__name__}: {fault}"
    return {"error": hide_secrets(said)}
