"""One task's share of a run, cut into halves that can be played side by side.

A half is a generator. It yields a `Question` and is sent the reply, or yields a finished row. So one
thread can keep many episodes waiting on a model, and no engine ever runs in two threads.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from taskperturb_envs.core.errors import NoSolution, NoValidPerturbation, TaskPerturbError
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.policies.policy import Actor, Agent, Policy, Reply, Turn
from taskperturb_envs.runs.plan import Plan, Request, Slot
from taskperturb_envs.runs.stage import Stage

T = TypeVar("T")
Half = dict[str, Any]
Row = dict[str, Any]


class Job(NamedTuple):
    """Pairs of one task. `originals` are the unperturbed halves that are stored already, by policy."""

    slots: Sequence[Slot]
    originals: Mapping[int, Half]


class Question(NamedTuple):
    agent: Agent
    turn: Turn


Play = Generator[Question | tuple[Slot, Row], Any, T]


class Work(ABC):
    def __init__(self, plan: Plan, job: Job) -> None:
        self.plan, self._slots = plan, job.slots
        self.draw = plan.draws[job.slots[0].world]
        self.task_id = self.draw.task_ids[job.slots[0].task]
        self.seed = derive_seed(plan.seed, self.task_id)
        self._screened: dict[int, dict[str, str]] = {}
        self._originals: dict[int, Half | Exception] = dict(job.originals)
        self._waiting: dict[Slot, Half | None] = {}

    @abstractmethod
    def half(self, stage: Stage, request: Request | None, policy: Policy) -> Play[Half]: ...

    @abstractmethod
    def compare(self, stage: Stage, request: Request, original: Half | None) -> Row:
        """The row's own fields, which are null if there is no `original`."""

    def screen(self, stage: Stage, request: Request) -> str:
        """The kind that this task gets. Raises the reason to skip it, which no policy can affect."""
        if request.family == NONE:
            return NONE
        _, info = self.reset(stage, request)
        stage.base.solution("original")
        return str(info["perturbation"])

    def pieces(self) -> Iterator[Callable[[Stage], Play[None]]]:
        for policy in dict.fromkeys(slot.policy for slot in self._slots):
            slots = [slot for slot in self._slots if slot.policy == policy]
            if policy not in self._originals:
                yield partial(self._play_original, slots)
            yield from (partial(self._play_perturbed, slot) for slot in slots)

    def reset(self, stage: Stage, request: Request | None) -> tuple[Observation, dict[str, Any]]:
        options = {"task_id": self.task_id, "perturbation": request and request.argument}
        return stage.env.reset(seed=self.seed, options=options)

    def reply(
        self,
        stage: Stage,
        actor: Actor | Agent,
        observation: Observation,
        history: list[tuple[Observation, str]],
        scored: str | None = None,
    ) -> Play[Reply]:
        # Copies, so that a policy that edits its arguments cannot edit the record.
        seen = observation.copy(), history.copy(), derive_seed(self.seed, len(history))
        if callable(actor):
            reply = Reply(actor(*seen))
        else:
            world = stage.base.world
            choices = world.valid_actions(observation["actions"]) if actor.picks else ()
            reply = yield Question(actor, Turn(*seen, world.briefing(), choices, scored))
        if not isinstance(reply.action, str):
            raise TypeError(f"A policy returns its action as a string, not {reply.action!r:.80}")
        return reply

    def failed(self, stage: Stage, slot: Slot, fault: Exception) -> Row:
        return self._row(stage, slot) | {"error": _described(fault)}

    def _play_original(self, slots: Sequence[Slot], stage: Stage) -> Play[None]:
        """Played once, and shared by the policy's perturbations."""
        policy = slots[0].policy
        if any("kind" in self._screening(stage, slot) for slot in slots):
            try:
                self._originals[policy] = yield from self.half(stage, None, self.plan.policies[policy])
            except Exception as fault:
                self._originals[policy] = fault
            yield from self._finished(stage)

    def _play_perturbed(self, slot: Slot, stage: Stage) -> Play[None]:
        request, screening = self.plan.requests[slot.request], self._screening(stage, slot)
        if "kind" not in screening:
            yield slot, self._row(stage, slot)
            return
        if request.family == NONE or isinstance(self._originals.get(slot.policy), Exception):
            # The unperturbed half decides the row alone.
            self._waiting[slot] = None
        else:
            try:
                self._waiting[slot] = yield from self.half(stage, request, self.plan.policies[slot.policy])
            except Exception as fault:
                yield slot, self.failed(stage, slot, fault)
        yield from self._finished(stage)

    def _finished(self, stage: Stage) -> Play[None]:
        while slot := next((slot for slot in self._waiting if slot.policy in self._originals), None):
            original, perturbed = self._originals[slot.policy], self._waiting.pop(slot)
            try:
                if isinstance(original, Exception):
                    raise original
                halves = {"original": original, "perturbed": perturbed or original}
                row = self._row(stage, slot) | halves
                row |= self.compare(stage, self.plan.requests[slot.request], original)
            except Exception as fault:
                row = self.failed(stage, slot, fault)
            yield slot, row

    def _screening(self, stage: Stage, slot: Slot) -> dict[str, str]:
        if slot.request not in self._screened:
            try:
                result = {"kind": self.screen(stage, self.plan.requests[slot.request])}
            except NoSolution as refusal:
                result = {"skipped": f"No solution: {refusal}"}
            except NoValidPerturbation as refusal:
                result = {"skipped": str(refusal)}
            except Exception as fault:
                result = {"error": _described(fault)}
            self._screened[slot.request] = result
        return self._screened[slot.request]

    def _row(self, stage: Stage, slot: Slot) -> Row:
        policy, request = self.plan.policies[slot.policy], self.plan.requests[slot.request]
        return {
            "env": stage.name,
            "data": self.draw.record["data"],
            "split": self.draw.record["split"],
            "policy": policy.name,
            "privileged": policy.privileged,
            "perturbation": request.name,
            "family": request.family,
            "kind": None,
            "task_id": self.task_id,
            **stage.base.world.labels(self.task_id)._asdict(),
            "seed": self.seed,
            **dict.fromkeys(("skipped", "error", "original", "perturbed")),
            **self.compare(stage, request, None),
            **self._screened.get(slot.request, {}),
        }


def actor_of(policy: Policy, stage: Stage) -> Actor | Agent:
    """Call this after the reset."""
    actor = policy.actor_for(stage.base) if policy.actor_for else policy.agent
    assert actor is not None
    return actor


def tally(replies: Sequence[Reply]) -> Half:
    """What a half records of a model's replies."""
    texts = [reply.text for reply in replies]
    return {
        "replies": texts if any(text is not None for text in texts) else None,
        "unparsed": sum(reply.unparsed for reply in replies),
        "prompt_tokens": sum(reply.prompt_tokens for reply in replies),
        "reply_tokens": sum(reply.reply_tokens for reply in replies),
    }


def _described(fault: Exception) -> str:
    return str(fault) if isinstance(fault, TaskPerturbError) else f"{type(fault).__name__}: {fault}"
