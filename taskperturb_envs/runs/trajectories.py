"""A demonstrated trajectory, and what each of its steps means once the task is replaced."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from taskperturb_envs.conversations.harnesses import harness_of
from taskperturb_envs.conversations.replaying import Replay
from taskperturb_envs.core.asking import ASK, is_among, is_thought
from taskperturb_envs.core.errors import DataError, NoSolution
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.task import Goal
from taskperturb_envs.core.words import named_slots
from taskperturb_envs.core.world import World
from taskperturb_envs.runs.run_env import RunEnv
from taskperturb_envs.runs.task_runner import TaskRunner
from taskperturb_envs.runs.wins import Recording

Steps = list[tuple[Observation, str]]


class StepLabel(NamedTuple):
    """`right` and `perturbed_right` are what the demonstrator could choose under each task."""

    action: str
    right: Sequence[str]
    perturbed_right: Sequence[str]
    decisive: bool
    diverged: bool


class Trajectory(NamedTuple):
    """A win of one task. `observations` ends with the one after the last action."""

    actions: Sequence[str]
    observations: Sequence[Observation]
    right: Sequence[Sequence[str]]
    privileged: bool
    conversation: Replay | None = None


def play_trajectory(runner: TaskRunner, env: RunEnv, win: int = 0) -> Trajectory:
    """The demonstrator's win of the runner's task, or else one of the plan's recorded ones."""
    if (recorded := runner.plan.recorded) is None:
        return demonstrate(env, runner.reset(env, None))
    wins = recorded.get((env.name, runner.task_id))
    return _replay_recording(
        env, runner.reset(env, None), wins[win] if wins else None, runner.draw.has_solver
    )


def restate(runner: TaskRunner, env: RunEnv, win: int = 0) -> None:
    """Have the world word the runner's task as a recorded conversation does."""
    wins = (runner.plan.recorded or {}).get((env.name, runner.task_id))
    if wins and (found := wins[win].conversation):
        harness_of(env.name).restate(env.base.world, runner.task_id, found.stated)


def demonstrate(env: RunEnv, observation: Observation) -> Trajectory:
    """The demonstrator's play of the episode that has just begun. Raises `NoSolution` if it fails."""
    world, goal = env.base.world, env.base.episode.counting_task.goal
    history: Steps = []
    right = []
    while choices := world.demonstrate(goal, observation, history):
        right.append(choices)
        history.append((observation, choices[0]))
        observation, _, terminated, truncated, info = env.env.step(choices[0])
        if info["outcome"] == "shown":
            observations, actions = zip(*history, strict=True)
            privileged = any(
                world.needs_privilege(goal, seen, history[:number], action)
                for number, (seen, action) in enumerate(history)
            )
            return Trajectory(actions, (*observations, observation), right, privileged)
        if terminated or truncated:
            break
    raise NoSolution("the demonstrator does not win this task within the step limit")


def _replay_recording(
    env: RunEnv, observation: Observation, recording: Recording | None, solved: bool
) -> Trajectory:
    """In a world that is not `solved`, the recording is all that is known of the right actions."""
    if recording is None:
        raise NoSolution("the recorded run has no successful episode of this task")
    world, goal = env.base.world, env.base.episode.original_task.goal
    history: Steps = []
    right = []
    for action in recording.actions:
        right.append(world.demonstrate(goal, observation, without_thoughts(history)) if solved else [action])
        history.append((observation, action))
        observation, _, terminated, truncated, _ = env.env.step(action)
        if terminated or truncated:
            break
    observations = [*(seen for seen, _ in history), observation]
    if recording.conversation and env.base.episode.outcome == "shown":
        return Trajectory(recording.actions, observations, right, False, recording.conversation)
    # The first release sent a thought to the world, and stored the world's refusal after it.
    steps = zip(("", *recording.actions), observations[:-1], recording.observations[:-1], strict=False)
    same = len(observations) == len(recording.observations) and all(
        is_thought(action) or seen["text"] == text for action, seen, text in steps
    )
    if not same or env.base.episode.outcome != "shown":
        raise DataError(
            "The recorded episode does not replay. "
            "Give the seed, data and environment arguments of the run that recorded it."
        )
    return Trajectory(recording.actions, observations, right, recording.privileged)


def without_thoughts(history: Steps) -> Steps:
    """What the world saw of a history, which is all that a demonstrator can follow."""
    return [step for step in history if not is_thought(step[1])]


def replay(
    env: RunEnv, observation: Observation, actions: Sequence[str]
) -> Iterator[tuple[Observation, Steps, str]]:
    """Each step of the episode that has just begun, while the environment waits before it.

    The environment writes the observations anew, so they hold the task that it shows.
    """
    history: Steps = []
    for action in actions:
        yield observation, history, action
        history.append((observation, action))
        observation, _, terminated, truncated, _ = env.env.step(action)
        if terminated or truncated:
            return


def label_steps(
    env: RunEnv, observation: Observation, trajectory: Trajectory
) -> Iterator[tuple[Observation, StepLabel]]:
    """Each step of the trajectory in the perturbed episode that has just begun."""
    episode, steps = env.base.episode, replay(env, observation, trajectory.actions)
    return _label(
        env, trajectory, steps, episode.original_task.goal, episode.counting_task.goal, episode.must_ask
    )


def label_under_original(env: RunEnv, trajectory: Trajectory) -> Iterator[tuple[Observation, StepLabel]]:
    """Each step of a win of the swapped task, as it reads under the original one."""
    world, episode = env.base.world, env.base.episode
    text, swapped = episode.original_task.text, episode.shown_task.goal

    def steps() -> Iterator[tuple[Observation, Steps, str]]:
        # Not through the environment, which would end the episode once the original goal is lost.
        view, history = world.start([swapped], text), Steps()
        for action in trajectory.actions:
            observation: Observation = {"task": text, "text": view.text, "actions": view.actions}
            yield observation, history, action
            history.append((observation, action))
            view = world.step(action, text)

    return _label(env, trajectory, steps(), swapped, episode.original_task.goal, must_ask=False)


def changed_names(world: World, old: Goal, new: Goal) -> dict[str, Sequence[str]]:
    """The names of what the `old` goal asks for and the `new` one does not, by slot."""
    if new == old:
        return {}
    kept = dict(set(old.slots) & set(new.slots))
    return {slot: names for slot, names in world.names(old).items() if slot not in kept}


def _label(
    env: RunEnv,
    trajectory: Trajectory,
    steps: Iterator[tuple[Observation, Steps, str]],
    old: Goal,
    new: Goal,
    must_ask: bool,
) -> Iterator[tuple[Observation, StepLabel]]:
    world = env.base.world
    same, changed = new == old, changed_names(world, old, new)
    diverged = False
    for right, (seen, history, action) in zip(trajectory.right, steps, strict=False):
        if must_ask:
            perturbed_right: Sequence[str] = [ASK]
        else:
            perturbed_right = right if same else world.demonstrate(new, seen, without_thoughts(history))
        # A recorded agent also takes steps that serve neither task, and those tell nothing of either.
        decisive = action in right and not is_among(action, perturbed_right)
        if trajectory.conversation and action.startswith("search[") and not decisive:
            # A user's search is in their own words, and serves the original task if it names it.
            decisive = (
                must_ask or old.lead in changed or bool(named_slots(action, changed, world.vocabulary()))
            )
        yield seen, StepLabel(action, right, perturbed_right, decisive, diverged)
        diverged = diverged or decisive
        if changed and not diverged and action not in seen["actions"]:
            diverged = bool(named_slots(action, changed, world.vocabulary()))
