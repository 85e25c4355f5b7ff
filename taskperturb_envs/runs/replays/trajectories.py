"""This module plays the win that a probe or an export uses: the demonstrator's, or a recorded one."""

from __future__ import annotations

from taskperturb_envs.core.asking import is_thought
from taskperturb_envs.core.errors import DataError, NoSolution
from taskperturb_envs.datasets.conversations.harnesses import harness_of
from taskperturb_envs.datasets.conversations.replaying import Replay
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.episodes.labels import Trajectory, demonstrate, follow
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.runs.execution.task_runner import TaskRunner


def play_trajectory(runner: TaskRunner, env: TaskPerturbEnv, win: int = 0) -> Trajectory:
    """Play the demonstrator's win of the runner's task, or else one of the plan's recorded ones."""
    rollout = Rollout(env, runner.settle(env, None))
    if runner.plan.recorded is None:
        return demonstrate(rollout)
    if not (wins := runner.plan.recorded.get((runner.draw.name, runner.task_id))):
        raise NoSolution("the recorded run has no successful episode of this task")
    actions, texts, privileged, conversation = wins[win]
    trajectory = follow(rollout, actions, runner.draw.has_solver, privileged)
    # A thought leaves the world as it is, whatever text was stored after it.
    steps = zip(("", *actions), trajectory.observations[:-1], texts[:-1], strict=False)
    same = len(trajectory.observations) == len(texts) and all(
        is_thought(action) or seen["text"] == text for action, seen, text in steps
    )
    if not (same or conversation) or rollout.episode.outcome != "shown":
        raise DataError(
            "The recorded episode does not replay. "
            "Give the seed, data and environment arguments of the run that recorded it."
        )
    return trajectory


def restate(runner: TaskRunner, env: TaskPerturbEnv, win: int = 0) -> Replay | None:
    """Have the world word the runner's task as a recorded conversation does, and return that conversation."""
    wins = (runner.plan.recorded or {}).get((runner.draw.name, runner.task_id))
    if found := wins[win].conversation if wins else None:
        harness_of(runner.draw.name).restate(env.world, runner.task_id, found.stated)
    return found
