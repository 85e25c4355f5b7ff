"""This module cuts a policy's play of one task into episodes that can be played side by side.

An episode is a generator, so one thread can keep many of them waiting on a model, and no engine ever runs in
two threads.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Generic, TypeVar

from taskperturb_envs.core.errors import NoValidPerturbation
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.episode import Assignment
from taskperturb_envs.envs.gym_world import GymWorld
from taskperturb_envs.episodes.pairing import Fields
from taskperturb_envs.episodes.records import Reply
from taskperturb_envs.episodes.rollout import Rollout, Steps
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.policies.policy import Actor, Policy, Turn
from taskperturb_envs.runs.execution.task_runner import (
    Call,
    Job,
    Meter,
    Play,
    Question,
    TaskRunner,
    error_of,
    skip_or_error,
)
from taskperturb_envs.runs.plan import PairKey, Plan

Record = TypeVar("Record")


class NotAnAction(TypeError):
    """A policy gave something else where an action was due."""


class PolicyRunner(TaskRunner, Generic[Record]):
    def __init__(self, plan: Plan, job: Job, meter: Meter) -> None:
        super().__init__(plan, job, meter)
        self._settled: dict[object, Assignment] = {}
        self._screened: dict[int, Fields] = {}
        self._originals: dict[int, Record | Exception] = dict(job.originals)
        self._waiting: dict[PairKey, Record | None] = {}

    @abstractmethod
    def play_episode(self, env: TaskPerturbEnv, request: Request | None, policy: Policy) -> Play[Record]: ...

    @abstractmethod
    def compare(self, env: TaskPerturbEnv, request: Request, original: Record) -> Fields:
        """Return the row's `further_keys`, which compare the original episode with the changed task."""

    def settle(self, env: TaskPerturbEnv, request: Request | None) -> Assignment:
        """Return the task's episode under a request, which is worked out once and serves every policy."""
        if (key := request and (request.name, request.variant)) not in self._settled:
            self._settled[key] = super().settle(env, request)
        return self._settled[key]

    def wants_unpaired(self, request: Request) -> bool:
        """Return whether a task that this request skips has its original episode played all the same."""
        return False

    def screen(self, env: TaskPerturbEnv, request: Request) -> Fields:
        """Return the kind of perturbation that this task gets.

        Raises the reason to skip it, which no policy can affect.
        """
        episode = Rollout(env, self.settle(env, request)).episode
        if self.draw.has_solver and request.family != NONE:
            env.solution("original")
        return {"kind": episode.kind, "unverified": episode.unverified}

    def pieces(self) -> Iterator[Callable[[TaskPerturbEnv], Play[None]]]:
        for policy in dict.fromkeys(key.policy for key in self.keys):
            keys = [key for key in self.keys if key.policy == policy]
            if policy not in self._originals:
                yield partial(self._play_original, keys)
            yield from (partial(self._play_perturbed, key) for key in keys)

    def ask_policy(
        self,
        env: TaskPerturbEnv,
        policy: Policy,
        actor: Actor | None,
        observation: Observation,
        history: Steps,
        scored: str | None = None,
        replies: Sequence[str | None] = (),
        sample: str | None = None,
    ) -> Play[Reply]:
        """Return the policy's reply. A `sample` names one of several draws at the same step."""
        seed = derive_seed(self.seed, len(history), *[sample] if sample else ())
        # Copies, so that a policy that edits its arguments cannot edit the record.
        seen = observation.copy(), history.copy(), seed
        if actor:
            reply = Reply(actor(*seen))
        elif act := policy.act:
            reply = Reply((yield Call(lambda here: act(*seen))))
        else:
            assert policy.batch
            world = env.world
            choices = world.valid_actions(observation["actions"]) if policy.batch.picks else ()
            reply = yield Question(
                policy.batch,
                Turn(*seen, world.briefing(), choices, scored, tuple(replies), sample is not None),
            )
        self.meter.add(1, reply.prompt_tokens + reply.reply_tokens)
        return (
            reply if isinstance(reply.action, str) else reply._replace(action=action_text(env, reply.action))
        )

    def _play_original(self, keys: Sequence[PairKey], env: TaskPerturbEnv) -> Play[None]:
        """Play the original episode, which all of the policy's perturbations share."""
        policy = keys[0].policy
        if any(self._needs_original(env, key) for key in keys):
            try:
                self._originals[policy] = yield from self.play_episode(env, None, self.plan.policies[policy])
            except Exception as fault:
                self._originals[policy] = fault
            yield from self._finish_pairs(env)

    def _play_perturbed(self, key: PairKey, env: TaskPerturbEnv) -> Play[None]:
        request, screened = self.plan.requests[key.request], self._screen_once(env, key)
        if not self._needs_original(env, key):
            yield self.result(env, key, screened)
            return
        alone = request.family == NONE or "skipped" in screened
        if alone or isinstance(self._originals.get(key.policy), Exception):
            # The original episode decides the row alone.
            self._waiting[key] = None
        else:
            try:
                self._waiting[key] = yield from self.play_episode(
                    env, request, self.plan.policies[key.policy]
                )
            except Exception as fault:
                yield self.result(env, key, {**screened, **error_of(fault)})
        yield from self._finish_pairs(env)

    def _finish_pairs(self, env: TaskPerturbEnv) -> Play[None]:
        while key := next((key for key in self._waiting if key.policy in self._originals), None):
            original, perturbed = self._originals[key.policy], self._waiting.pop(key)
            if "skipped" in (screened := self._screened[key.request]):
                yield self.result(env, key, _unpaired(screened, original))
                continue
            try:
                if isinstance(original, Exception):
                    raise original
                compared = self.compare(env, self.plan.requests[key.request], original)
                fields: Fields = {"original": original, "perturbed": perturbed or original, **compared}
            except Exception as fault:
                fields = error_of(fault)
            yield self.result(env, key, {**screened, **fields})

    def _needs_original(self, env: TaskPerturbEnv, key: PairKey) -> bool:
        screened = self._screen_once(env, key)
        return "kind" in screened or (
            "skipped" in screened and self.wants_unpaired(self.plan.requests[key.request])
        )

    def _screen_once(self, env: TaskPerturbEnv, key: PairKey) -> Fields:
        if key.request not in self._screened:
            try:
                self._screened[key.request] = self.screen(env, self.plan.requests[key.request])
            except Exception as fault:
                self._screened[key.request] = skip_or_error(fault)
        return self._screened[key.request]


def _unpaired(skip: Fields, original: object) -> Fields:
    if isinstance(original, NoValidPerturbation):
        # The task cannot be played at all.
        return skip
    return error_of(original) if isinstance(original, Exception) else {**skip, "unpaired_original": original}


def action_text(env: TaskPerturbEnv, action: object) -> str:
    """Return an action as text. Only another project's environment has actions of other types."""
    if isinstance(action, str):
        return action
    if action is None or not isinstance(env.world, GymWorld):
        raise NotAnAction(f"A policy returns its action as a string, not {action!r:.80}")
    return env.world.action_text(action)
