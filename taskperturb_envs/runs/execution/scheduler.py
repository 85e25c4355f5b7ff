"""This module plays jobs in one process, with as many episodes in play as a policy can serve."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import NamedTuple

from taskperturb_envs.core.errors import DataError, Unplayable
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.episodes.pool import EnvPool
from taskperturb_envs.episodes.records import Reply
from taskperturb_envs.policies.policy import BatchPolicy, Policy, Turn
from taskperturb_envs.runs.execution.calls import Inbox
from taskperturb_envs.runs.execution.task_runner import Call, Job, Meter, Play, Result, TaskRunner
from taskperturb_envs.runs.plan import PairKey, Plan


class _Lane(NamedTuple):
    env: TaskPerturbEnv
    play: Play[None]
    threaded: bool


class _Setting(NamedTuple):
    """This is what must be the same for pieces to be played side by side."""

    world: int
    batch: BatchPolicy | None


class Scheduler:
    def __init__(self, runner: type[TaskRunner], plan: Plan, concurrency: int | None) -> None:
        self.runner, self.plan, self.concurrency = runner, plan, concurrency
        self._backlog: deque[tuple[PairKey, Callable[[TaskPerturbEnv], Play[None]]]] = deque()
        self._setting: _Setting | None = None
        self._pool: EnvPool | None = None
        self._busy = 0
        self._inbox: Inbox[Result] = Inbox()
        self.meter = Meter()
        self._gathered: list[tuple[_Lane, Turn]] = []

    def plays_alone(self, policy: Policy) -> bool:
        """Return whether many of a policy's episodes wait at once.

        A user's code is called from threads only on request.
        """
        return bool(policy.batch or ((policy.act or policy.agent) and (self.concurrency or 1) > 1))

    def lanes(self, key: PairKey) -> int:
        """Return how many episodes of this pair's world and policy are kept in play."""
        policy = self.plan.policy_of(key)
        if not (policy and self.plays_alone(policy)):
            return 1
        return self.concurrency or (policy.batch.concurrency if policy.batch else 1)

    def advance(self, jobs: Sequence[Job], seconds: float, patience: float | None = None) -> list[Result]:
        """Take the jobs, and play until some pair is finished and `seconds` are over, or nothing is left.

        After `patience` seconds it returns even with no pair.
        """
        for job in jobs:
            self._backlog.extend(
                (job.keys[0], piece) for piece in self.runner(self.plan, job, self.meter).pieces()
            )
        results: list[Result] = []
        began = monotonic()
        while True:
            self._admit()
            if not self._busy:
                return results
            if self._gathered and self._inbox.empty():
                if results:
                    return results
                self._answer_gathered()
            allowed = seconds if results else patience
            if result := self._inbox.run_next(
                None if allowed is None else max(0, began + allowed - monotonic())
            ):
                results.append(result)
            if (allowed := seconds if results else patience) is not None and monotonic() >= began + allowed:
                return results

    def close(self) -> None:
        self._inbox.close()
        self._change_to(None)

    def _admit(self) -> None:
        while self._backlog:
            key, piece = self._backlog[0]
            policy = self.plan.policy_of(key)
            setting = _Setting(key.world, policy.batch if policy else None)
            if not self._busy and setting != self._setting:
                self._change_to(setting)
            if setting != self._setting or self._busy >= self.lanes(key):
                return
            self._pool = self._pool or self._open(key.world)
            env = self._pool.lend()
            self._busy += 1
            self._backlog.popleft()
            self._inbox.put(partial(self._resume, _Lane(env, piece(env), self.lanes(key) > 1), None))

    def _change_to(self, setting: _Setting | None) -> None:
        """Close what the new setting does not need, so that one world and one model are held at a time."""
        old, self._setting = self._setting, setting
        if old and old.batch and not (setting and setting.batch is old.batch):
            old.batch.close()
        if self._pool and not (old and setting and setting.world == old.world):
            self._pool.close()
            self._pool = None

    def _open(self, world: int) -> EnvPool:
        draw = self.plan.draws[world]
        pool = EnvPool(draw.name, draw.arguments)
        if dict(pool.template.world.source.details) != draw.record["source"]:
            pool.close()
            raise DataError(
                f"A worker found other {draw.name} data than the run began with. "
                "Give every machine the same files at the same path, and leave them unchanged."
            )
        return pool

    def _resume(self, lane: _Lane, answer: object) -> Result | None:
        if isinstance(answer, KeyboardInterrupt | Unplayable):
            raise answer
        if isinstance(answer, BaseException) and not isinstance(answer, Exception):
            answer = RuntimeError(f"the policy raised {answer!r}")
        try:
            event = lane.play.throw(answer) if isinstance(answer, Exception) else lane.play.send(answer)
        except StopIteration:
            assert self._pool
            self._pool.give_back(lane.env)
            self._busy -= 1
            return None
        if isinstance(event, Result):
            self._inbox.put(partial(self._resume, lane, None))
            return event
        if isinstance(event, Call):
            self._inbox.start(event, partial(self._resume, lane), lane.threaded)
            return None
        if event.policy.threaded:
            self._inbox.threads.run(partial(self._answer, event.policy, [(lane, event.turn)]))
        else:
            self._gathered.append((lane, event.turn))
        return None

    def _answer_gathered(self) -> None:
        assert self._setting and self._setting.batch
        gathered, self._gathered = self._gathered, []
        self._answer(self._setting.batch, gathered)

    def _answer(self, batch: BatchPolicy, asked: Sequence[tuple[_Lane, Turn]]) -> None:
        """Have a model answer these turns.

        A batch that fails is halved, so one bad episode, or a lack of memory, does not fail the others.
        """
        try:
            replies: Sequence[Reply | BaseException] = batch.answer([turn for _, turn in asked])
        except (Exception, SystemExit) as fault:
            # The traceback would keep the failed batch's tensors alive.
            replies = [fault.with_traceback(None)] if len(asked) == 1 else []
        if not replies:
            self._answer(batch, asked[: len(asked) // 2])
            self._answer(batch, asked[len(asked) // 2 :])
            return
        for (lane, _), reply in zip(asked, replies, strict=True):
            self._inbox.put(partial(self._resume, lane, reply))
