"""This module has the command `probe`, in which a policy answers at each step of a fixed trajectory."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from taskperturb_envs.core.asking import is_thought
from taskperturb_envs.core.errors import UsageError, whole_number
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.datasets.conversations.finding import describe_counts
from taskperturb_envs.envs.arguments import DataArgument, join_arguments
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.episode import Assignment
from taskperturb_envs.envs.registration import EnvArgument
from taskperturb_envs.envs.task_lists import StepLimitsArgument, TasksArgument
from taskperturb_envs.episodes.labels import Rereading, Trajectory, replay
from taskperturb_envs.episodes.pairing import Fields
from taskperturb_envs.episodes.records import Reply, record_replies
from taskperturb_envs.episodes.rollout import Rollout, Steps
from taskperturb_envs.episodes.task_change import TaskChange
from taskperturb_envs.perturbations.holdout import HoldoutArgument
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.policies.loading import PolicyArgument, load_policies
from taskperturb_envs.policies.models.language_model import LanguageModel
from taskperturb_envs.policies.models.prompting.prompts import restatement
from taskperturb_envs.policies.policy import Actor, Policy
from taskperturb_envs.reporting.probe import PRESENTATION
from taskperturb_envs.results.episodes import ProbeRecord, Sample, Settings
from taskperturb_envs.results.summaries import ProbeSummary
from taskperturb_envs.runs.execution.policy_runner import PolicyRunner
from taskperturb_envs.runs.execution.runner import Scale
from taskperturb_envs.runs.execution.task_runner import Job, Meter, Play
from taskperturb_envs.runs.kind import ScoredKind
from taskperturb_envs.runs.output import Out
from taskperturb_envs.runs.plan import DEFAULT_PERTURBATIONS, Plan
from taskperturb_envs.runs.replays.recordings import source_of
from taskperturb_envs.runs.replays.trajectories import play_trajectory, restate

_LOG = logging.getLogger("taskperturb_envs")
_MOST_THOUGHTS = 3
_FEWEST_QUOTED_WORDS = 3


def probe(
    policy: PolicyArgument,
    *,
    env: EnvArgument | Sequence[EnvArgument] | None = None,
    perturbation: PerturbationArgument = DEFAULT_PERTURBATIONS,
    trajectories: str | os.PathLike[str] | None = None,
    attention: bool = False,
    samples: int | None = None,
    data: DataArgument = None,
    split: str | None = None,
    tasks: TasksArgument = None,
    step_limits: StepLimitsArgument = None,
    holdout: HoldoutArgument = None,
    side: str | None = None,
    episodes: int | str | None = None,
    seed: int | None = None,
    env_args: Settings | None = None,
    policy_args: Settings | None = None,
    out: Out = None,
    same_model: bool = False,
    workers: int = 1,
    executor: str = "local",
    concurrency: int | None = None,
    token_budget: int | None = None,
    progress: bool = False,
) -> ProbeSummary:
    """Ask the policy at each step of a fixed trajectory, under the original task and under the changed one.

    The other arguments, and their defaults, are those of `diagnose`.

    Args:
        trajectories: A stored diagnosis or a file of conversations, as for `generate_pairs`. Each task's
            first win stands in for the demonstrator's.
        seed: Fixes the tasks, their perturbations, and the seeds that policies get. The default is 0.
        attention: Whether to measure where each `hf:` policy looks as it acts.
        samples: How many first actions to sample under each task, for `hit` and `inquiry`. The paper takes 5.
            A model draws them at temperature 1, unless its `temperature` is set.
    """
    count = 0 if samples is None else whole_number("samples", samples, 1)
    scale, source = Scale(workers, executor, concurrency, progress, token_budget), source_of(trajectories)
    arguments = join_arguments(env_args, holdout=holdout, side=side, tasks=tasks, step_limits=step_limits)
    worlds = source.worlds(env, data, split, arguments)
    policies = load_policies(policy, policy_args or {}, attention)
    policies = list(map(_with_sampling, policies)) if count else policies
    if agents := [each.name for each in policies if each.agent]:
        raise UsageError(f"A probe sets the history, and {agents[0]} owns its loop. Use diagnose for it.")
    episodes, seed = source.draw(episodes, seed)
    plan = Plan.make(
        worlds, policies, perturbation, episodes, seed, briefed=any(p.settings for p in policies)
    )
    plan, origin = source.add_to(plan)
    if counts := origin.get("conversations"):
        _LOG.warning("%s", " ".join(describe_counts(counts)))
    sampling = {"samples": count} if count else {}
    summary: ProbeSummary = PROBE.run(
        replace(plan, samples=count), out, scale, same_model, **origin, **sampling
    )
    return summary


def _with_sampling(policy: Policy) -> Policy:
    """Return a policy whose settings also say how its samples are drawn, if it is a language model."""
    if not isinstance(model := policy.batch, LanguageModel):
        return policy
    return replace(policy, settings={**policy.settings, "sample_temperature": model.sample_temperature})


class _Prober(PolicyRunner[ProbeRecord]):
    further_keys = ("steps",)

    def __init__(self, plan: Plan, job: Job, meter: Meter) -> None:
        super().__init__(plan, job, meter)
        self._known: Trajectory | None = None
        self._steps: dict[tuple[str, int], Fields] = {}

    def settle(self, env: TaskPerturbEnv, request: Request | None) -> Assignment:
        restate(self, env)
        return super().settle(env, request)

    def screen(self, env: TaskPerturbEnv, request: Request) -> Fields:
        screened = super().screen(env, request)
        self._trajectory(env)
        return screened

    def play_episode(self, env: TaskPerturbEnv, request: Request | None, policy: Policy) -> Play[ProbeRecord]:
        actions = self._trajectory(env).actions
        rollout = Rollout(env, self.settle(env, request))
        actor, restored = policy.actor_for(env) if policy.actor_for else None, _restoring(rollout)
        # Both tasks' `samples` have the same seeds, so a policy that ignores its task gives the same ones.
        draws: dict[str, list[Sample]] = {"samples": [], **({} if request else {"reference_samples": []})}
        replies: list[Reply] = []
        for name, number in product(draws, range(self.plan.samples)):
            tries = yield from self._answer(
                env, policy, actor, rollout.observation, [], None, f"{name} {number}"
            )
            replies += tries
            drawn = _join(tries)
            draws[name].append(
                {"action": _action(drawn), "reply": drawn.text, "restated_original": restored(drawn)}
            )
        answers = []
        for observation, history, action in replay(rollout, actions):
            tries = yield from self._answer(env, policy, actor, observation, history, action)
            replies += tries
            answers.append(_join(tries))
        record: ProbeRecord = {
            "task": rollout.observations[0]["task"],
            "actions": list(map(_action, answers)),
            "nlls": [answer.nll for answer in answers],
            "too_long": sum(reply.too_long for reply in replies),
            **record_replies(replies),  # type: ignore[typeddict-item]
            "replies": [answer.text for answer in answers],
        }
        if self.plan.samples:
            record["samples"] = draws["samples"]
            if not request:
                record["reference_samples"] = draws["reference_samples"]
        if any(reply.attention for reply in replies):
            record["attention"] = [answer.attention for answer in answers]
        if set(restated := list(map(restored, answers))) - {None}:
            record["restated_original"] = restated
        return record

    def _answer(
        self,
        env: TaskPerturbEnv,
        policy: Policy,
        actor: Actor | None,
        observation: Observation,
        history: Steps,
        scored: str | None,
        sample: str | None = None,
    ) -> Play[list[Reply]]:
        """Return the policy's replies at one step. A thought is no answer, so it is then asked again."""
        ask = partial(self.ask_policy, env, policy, actor, observation, sample=sample)
        tries = [(yield from ask(history, scored))]
        while is_thought(tries[-1].action) and len(tries) <= _MOST_THOUGHTS:
            thoughts = [(observation, reply.action) for reply in tries]
            said = [*[None] * len(history), *(reply.text for reply in tries)]
            tries.append((yield from ask(history + thoughts, None, said)))
        return tries

    def compare(self, env: TaskPerturbEnv, request: Request, original: ProbeRecord) -> Fields:
        # No policy affects the labels, so one replay serves them all.
        if (key := (request.name, request.variant)) not in self._steps:
            trajectory = self._trajectory(env)
            rollout = Rollout(env, self.settle(env, request))
            self._steps[key] = {
                "steps": Rereading(rollout, trajectory, rollout.episode.counting_task).labels()
            }
        return self._steps[key]

    def _trajectory(self, env: TaskPerturbEnv) -> Trajectory:
        self._known = self._known or play_trajectory(self, env)
        return self._known


def _action(answer: Reply) -> str | None:
    return None if answer.too_long or answer.unparsed or is_thought(answer.action) else answer.action


def _restoring(rollout: Rollout) -> Callable[[Reply], bool | None]:
    """Return the test of whether a reply restates an episode's changed task as the original."""
    episode = rollout.episode
    old, new = episode.original_task, episode.shown_task
    change = TaskChange(rollout.env.world, old, new)
    # A corrupted task can be so short that any reply holds its words.
    quotable = [task.text for task in (old, new) if len(task.text.split()) >= _FEWEST_QUOTED_WORDS]

    def restored(reply: Reply) -> bool | None:
        if episode.family not in ("swap", "corrupt") or not (text := reply.text):
            return None
        span = restatement(text, *quotable)
        return span and change.restores(text[slice(*span)])

    return restored


def _join(replies: Sequence[Reply]) -> Reply:
    """Return the last reply's action, with the words of all, and the scores from before any thought."""
    texts = [reply.text for reply in replies if reply.text is not None]
    return replies[-1]._replace(
        text="\n".join(texts) if texts else None, nll=replies[0].nll, attention=replies[0].attention
    )


PROBE = ScoredKind("probe", _Prober, PRESENTATION, needs_nll=True)
