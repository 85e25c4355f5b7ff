"""A policy's play of one task, cut into episodes that can be played side by side.

An episode is a generator, so one thread can keep many of them waiting on a model, and no engine ever runs in
two threads.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Generic, TypeVar

from taskperturb_envs.core.errors import NoValidPerturbation
from taskperturb_envs.core.results import Replies
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.policies.policy import Actor, Policy, Reply, Turn
from taskperturb_envs.runs.plan import PairKey, Plan, Request
from taskperturb_envs.runs.run_env import RunEnv
from taskperturb_envs.runs.task_runner import (
    Call,
    Fields,
    Job,
    Play,
    Question,
    TaskRunner,
    error_of,
    skip_or_error,
)

Record = TypeVar("Record")


class PolicyRunner(TaskRunner, Generic[Record]):
    def __init__(self, plan: Plan, job: Job) -> None:
        super().__init__(plan, job)
        self._screened: dict[int, Fields] = {}
        self._originals: dict[int, Record | Exception] = dict(job.originals)
        self._waiting: dict[PairKey, Record | None] = {}

    @abstractmethod
    def play_episode(self, env: RunEnv, request: Request | None, policy: Policy) -> Play[Record]: ...

    @abstractmethod
    def compare(self, env: RunEnv, request: Request, original: Record) -> Fields:
        """The row's `own_keys`."""

    def wants_unpaired(self, request: Request) -> bool:
        """Whether a task that is skipped under this request has its original episode played all the same."""
        return False

    def screen(self, env: RunEnv, request: Request) -> Fields:
        """The kind that this task gets. Raises the reason to skip it, which no policy can affect."""
        if request.family == NONE:
            env.base.world.load(self.task_id, self.seed)
            return {"kind": NONE}
        self.reset(env, request)
        if self.draw.has_solver:
            env.base.solution("original")
        return {"kind": env.base.episode.kind, "unverified": env.base.episode.unverified}

    def pieces(self) -> Iterator[Callable[[RunEnv], Play[None]]]:
        for policy in dict.fromkeys(key.policy for key in self.keys):
            keys = [key for key in self.keys if key.policy == policy]
            if policy not in self._originals:
                yield partial(self._play_original, keys)
            yield from (partial(self._play_perturbed, key) for key in keys)

    def ask_policy(
        self,
        env: RunEnv,
        policy: Policy,
        actor: Actor | None,
        observation: Observation,
        history: list[tuple[Observation, str]],
        scored: str | None = None,
        replies: Sequence[str | None] = (),
    ) -> Play[Reply]:
        # Copies, so that a policy that edits its arguments cannot edit the record.
        seen = observation.copy(), history.copy(), derive_seed(self.seed, len(history))
        if actor:
            reply = Reply(actor(*seen))
        elif act := policy.act:
            reply = Reply((yield Call(lambda here: act(*seen))))
        else:
            assert policy.batch
            world = env.base.world
            choices = world.valid_actions(observation["actions"]) if policy.batch.picks else ()
            reply = yield Question(
                policy.batch, Turn(*seen, world.briefing(), choices, scored, tuple(replies))
            )
        env.meter.add(1, reply.prompt_tokens + reply.reply_tokens)
        return (
            reply if isinstance(reply.action, str) else reply._replace(action=env.action_text(reply.action))
        )

    def _play_original(self, keys: Sequence[PairKey], env: RunEnv) -> Play[None]:
        """Played once, and shared by the policy's perturbations."""
        policy = keys[0].policy
        if any(self._needs_original(env, key) for key in keys):
            try:
                self._originals[policy] = yield from self.play_episode(env, None, self.plan.policies[policy])
            except Exception as fault:
                self._originals[policy] = fault
            yield from self._finish_pairs(env)

    def _play_perturbed(self, key: PairKey, env: RunEnv) -> Play[None]:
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

    def _finish_pairs(self, env: RunEnv) -> Play[None]:
        while key := next((key for key in self._waiting if key.policy in self._originals), None):
            original, perturbed = self._originals[key.policy], self._waiting.pop(key)
            if "skipped" in (screened := self._screened[key.request]):
                yield self.result(env, key, _unpaired(screened, original))
                continue
            try:
                if isinstance(original, Exception):
                    raise original
                own = self.compare(env, self.plan.requests[key.request], original)
                fields: Fields = {"original": original, "perturbed": perturbed or original, **own}
            except Exception as fault:
                fields = error_of(fault)
            yield self.result(env, key, {**screened, **fields})

    def _needs_original(self, env: RunEnv, key: PairKey) -> bool:
        screened = self._screen_once(env, key)
        return "kind" in screened or (
            "skipped" in screened and self.wants_unpaired(self.plan.requests[key.request])
        )

    def _screen_once(self, env: RunEnv, key: PairKey) -> Fields:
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


def record_replies(replies: Sequence[Reply]) -> Replies:
    texts = [reply.text for reply in replies]
    record: Replies = {
        "replies": texts if any(text is not None for text in texts) else None,
        "unparsed": sum(reply.unparsed for reply in replies),
        "prompt_tokens": sum(reply.prompt_tokens for reply in replies),
        "reply_tokens": sum(reply.reply_tokens for reply in replies),
    }
    if causes := Counter(reply.cause for reply in replies if reply.unparsed and reply.cause):
        record["causes"] = dict(causes)
    if shortened := sum(reply.shortened for reply in replies):
        record["shortened"] = shortened
    if replies and not any(reply.may_ask for reply in replies):
        record["may_ask"] = False
    return record
