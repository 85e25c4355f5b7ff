"""This module has the command `diagnose`, in which a policy plays both episodes of each pair."""

from __future__ import annotations

from collections.abc import Sequence

from taskperturb_envs.envs.arguments import DataArgument, join_arguments
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.gym_world import Success
from taskperturb_envs.envs.registration import EnvArgument
from taskperturb_envs.envs.task_lists import StepLimitsArgument, TasksArgument
from taskperturb_envs.episodes.pairing import MIRROR_KEYS, Fields, mirror
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.perturbations.holdout import HoldoutArgument
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.policies.loading import PolicyArgument, load_policies
from taskperturb_envs.policies.policy import Policy
from taskperturb_envs.reporting import diagnosis
from taskperturb_envs.results.episodes import EpisodeRecord, Settings
from taskperturb_envs.results.summaries import Summary
from taskperturb_envs.runs.execution.agents import AgentEpisode
from taskperturb_envs.runs.execution.policy_runner import PolicyRunner
from taskperturb_envs.runs.execution.runner import Scale
from taskperturb_envs.runs.execution.task_runner import Play
from taskperturb_envs.runs.kind import ScoredKind
from taskperturb_envs.runs.output import Out
from taskperturb_envs.runs.plan import DEFAULT_PERTURBATIONS, Plan
from taskperturb_envs.runs.trained_tasks import read_worlds


def diagnose(
    policy: PolicyArgument,
    *,
    env: EnvArgument | Sequence[EnvArgument] | None = None,
    perturbation: PerturbationArgument = DEFAULT_PERTURBATIONS,
    data: DataArgument = None,
    split: str | Sequence[str] | None = None,
    tasks: TasksArgument = None,
    step_limits: StepLimitsArgument = None,
    holdout: HoldoutArgument = None,
    side: str | None = None,
    task_key: str | None = None,
    success: Success | str | None = None,
    episodes: int | str | None = None,
    seed: int | Sequence[int] = 0,
    env_args: Settings | None = None,
    policy_args: Settings | None = None,
    out: Out = None,
    same_model: bool = False,
    workers: int = 1,
    executor: str = "local",
    concurrency: int | None = None,
    token_budget: int | None = None,
    progress: bool = False,
) -> Summary:
    """Play each task with and without each perturbation, and return what `summary.json` holds.

    A list of policies, worlds, perturbations or splits gives rows for each. Only Python can give these: a
    policy as a function `(observation, history) -> action` or an `agent`; a dict that names the policies,
    where a model may be `(spec, settings)`; a world's class, or another environment or a function that makes
    it; a perturbation as an object; `tasks` as a list; and `data` or `step_limits` as a mapping.

    Args:
        policy: "expert", "memorizer", "random", "always-ask", "py:module:function", "hf:MODEL" or
            "openai:MODEL". "NAME=" before one names it. "hf:RUN/step-*" is all of a run's kept steps.
        env: The world: "alfworld" (the default), "scienceworld", "webshop", "py:module:Class", or the id of
            another Gymnasium environment.
        perturbation: "none", a family ("swap", "corrupt", "reword"), a kind such as "swap.object",
            "py:module:object", or a CSV or JSON Lines file with task_id, family and text.
        data: "builtin" (the default), "official" or a folder. On the command line, ENV=PATH gives one
            world's.
        split: "train", "valid", "test" (the default), "all", or upstream's own name.
        tasks: A file of the tasks to play, in whichever split: plain, AgentGym's, AgentBench's or ETO's.
            "ENV=FILE" gives one world's. Paired data, a folder that `train` wrote, or a file of
            conversations stands for the tasks trained on.
        step_limits: A step limit for each task type: a JSON file such as ETO's max_steps.json, or "TYPE=N".
        holdout: A held-out split: "paper", "instruction", "task", "environment" or "domain=WORLD". Each
            may be followed by "=" and what to hold out.
        side: The holdout's side to play: "kept" (what is trained on), "held", or "across", which swaps kept
            tasks for held ones. With no holdout, that is across the paper's.
        task_key: The key under which another Gymnasium environment's observation holds its task.
        success: For such an environment, a function of what `step` returns that says if the task is done,
            which may be named as "py:module:function".
        episodes: The most tasks to draw from each world and split, or "all". The default is every listed
            task, or else 100.
        seed: Fixes the tasks, their perturbations, and the seeds that policies get. Of several, the first
            draws the tasks, each plays them all, and the figures are pooled.
        env_args: Any other `gym.make` arguments.
        policy_args: Settings of the language models, such as prompt=react. The key "NAME.prompt" is
            for one policy alone. Any policy takes `method` and `step`, by which it is pooled and plotted.
        out: A folder to store the run in. The same call again resumes a run that is there, and one with
            more episodes, policies, perturbations or seeds plays only what is new.
        same_model: Whether a server whose address has changed since the run began has the same model.
        workers: How many processes play.
        executor: "local", or "ray" for the running Ray cluster.
        concurrency: The most episodes that wait on a policy at once, over all workers. A function or an
            agent gets one unless this is given, and is otherwise called from that many threads.
        token_budget: The most prompt and reply tokens of the whole run. It stops there, and can be resumed.
        progress: Whether to show a progress bar.
    """
    scale = Scale(workers, executor, concurrency, progress, token_budget)
    shared = join_arguments(env_args, holdout=holdout, side=side, task_key=task_key, success=success)
    worlds = read_worlds(env, data, split, join_arguments(shared, tasks=tasks, step_limits=step_limits))
    policies = load_policies(policy, policy_args or {})
    briefed = any(policy.reads_prompts for policy in policies)
    plan = Plan.make(worlds, policies, perturbation, episodes, seed, briefed, repeats=True)
    summary: Summary = DIAGNOSE.run(plan, out, scale, same_model)
    return summary


class _Diagnoser(PolicyRunner[EpisodeRecord]):
    further_keys = MIRROR_KEYS

    def play_episode(
        self, env: TaskPerturbEnv, request: Request | None, policy: Policy
    ) -> Play[EpisodeRecord]:
        rollout = Rollout(env, self.settle(env, request))
        if policy.agent:
            # Both episodes of a pair get keys of their own, so no memory crosses from one to the other.
            names = self.draw.name, self.task_id, policy.name, request and (request.name, request.variant)
            return (yield from AgentEpisode(rollout, self.meter, *names).play(policy.agent))
        actor = policy.actor_for(env) if policy.actor_for else None
        while not rollout.ended:
            said = [reply.text for reply in rollout.replies] if policy.batch else []
            reply = yield from self.ask_policy(
                env, policy, actor, rollout.observation, rollout.history, None, said
            )
            if reply.too_long:
                rollout.end("prompt_too_long")
            else:
                rollout.step(reply.action, reply)
        return rollout.record()

    def wants_unpaired(self, request: Request) -> bool:
        """Return whether the request is a whole family.

        A benchmark's figures count unwinnable tasks too. A family skips few, and a kind may skip most.
        """
        return request.name == request.family != NONE

    def compare(self, env: TaskPerturbEnv, request: Request, original: EpisodeRecord) -> Fields:
        return mirror(env, self.settle(env, request), original) if request.family == "swap" else {}


DIAGNOSE = ScoredKind("diagnose", _Diagnoser, diagnosis.PRESENTATION)
