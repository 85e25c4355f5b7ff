"""This module works out what each step of a won episode means once its task is replaced.

The probe and exports share this.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from taskperturb_envs.core.asking import ASK, is_among, is_thought
from taskperturb_envs.core.errors import NoSolution
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.task import Task
from taskperturb_envs.episodes.rollout import Rollout, Steps
from taskperturb_envs.episodes.task_change import TaskChange
from taskperturb_envs.results.episodes import ProbeStep


class Trajectory(NamedTuple):
    """This is a win of `task`. `right` has what the demonstrator could choose at each step.

    `observations` ends with the one after the last action. A `privileged` win used what no agent can see.
    """

    task: Task
    actions: Sequence[str]
    observations: Sequence[Observation]
    right: Sequence[Sequence[str]]
    privileged: bool


class RetoldStep(NamedTuple):
    """This says what retelling a conversation under the other task did to one of its steps.

    A `rewritten` action is now the other task's. The won task may still be `quoted` before the step, and its
    thought may still tell it.
    """

    rewritten: bool = False
    quoted: bool = False
    thought_tells: bool = False


def demonstrate(rollout: Rollout) -> Trajectory:
    """Return the demonstrator's win of an episode that has just begun. Raises `NoSolution` if it fails."""
    world, task = rollout.env.world, rollout.episode.counting_task
    right, privileged = [], False
    while not rollout.ended:
        seen, history = rollout.observation, rollout.history
        if not (choices := world.demonstrate(task.goal, seen, history)):
            break
        right.append(choices)
        privileged = privileged or world.needs_privilege(task.goal, seen, history, choices[0])
        rollout.step(choices[0])
        if rollout.episode.outcome == "shown":
            return Trajectory(task, rollout.actions, rollout.observations, right, privileged)
    raise NoSolution("the demonstrator does not win this task within the step limit")


def follow(
    rollout: Rollout, actions: Sequence[str], has_solver: bool, privileged: bool = False
) -> Trajectory:
    """Play another's actions in an episode that has just begun. With no solver, they count as right."""
    world, task = rollout.env.world, rollout.episode.counting_task
    right = [
        world.demonstrate(task.goal, seen, without_thoughts(history)) if has_solver else [action]
        for seen, history, action in replay(rollout, actions)
    ]
    return Trajectory(task, actions, rollout.observations, right, privileged)


def replay(rollout: Rollout, actions: Sequence[str]) -> Iterator[tuple[Observation, Steps, str]]:
    """Yield each step of an episode that has just begun, while its environment waits before the action.

    The environment writes the observations anew, so they hold the task that it shows.
    """
    for action in actions:
        if rollout.ended:
            return
        yield rollout.observation, rollout.history, action
        rollout.step(action)


def without_thoughts(history: Steps) -> Steps:
    """Return what the world saw of a history, which is all that a demonstrator can follow."""
    return [step for step in history if not is_thought(step[1])]


class Rereading:
    """This is a trajectory, played again in an episode that has just begun under the `other` task's text.

    `seen` has the observation before each step, as far as that episode lasts.
    """

    def __init__(self, rollout: Rollout, trajectory: Trajectory, other: Task) -> None:
        world, must_ask = rollout.env.world, rollout.episode.must_ask
        self._world, self._must_ask = world, must_ask
        self._trajectory, self._change = trajectory, TaskChange(world, trajectory.task, other)
        self._same_goal = other.goal == trajectory.task.goal
        self.seen: list[Observation] = []
        self._other_right: list[Sequence[str]] = []
        for right, (seen, history, _) in zip(
            trajectory.right, replay(rollout, trajectory.actions), strict=False
        ):
            if must_ask or self._same_goal:
                self._other_right.append([ASK] if must_ask else right)
            else:
                self._other_right.append(world.demonstrate(other.goal, seen, without_thoughts(history)))
            self.seen.append(seen)

    def labels(self, retold: Sequence[RetoldStep] = ()) -> list[ProbeStep]:
        """Return the label of each step, in a history that is replayed as it was unless it is `retold`."""
        trajectory, labels, diverged = self._trajectory, [], False
        for step, other_right in enumerate(self._other_right):
            action, right = trajectory.actions[step], trajectory.right[step]
            rewritten, is_quoted, thought_tells = retold[step] if retold else RetoldStep()
            decisive = not is_among(action, other_right) and (action in right or self._serves_won_task(step))
            diverged = diverged or is_quoted
            labels.append(
                ProbeStep(
                    action=action,
                    right=right,
                    perturbed_right=other_right,
                    decisive=decisive,
                    diverged=diverged,
                )
            )
            if not (diverged or rewritten):
                diverged = decisive or (action not in self.seen[step]["actions"] and self._tells(action))
            diverged = diverged or thought_tells
        return labels

    def _serves_won_task(self, step: int) -> bool:
        """Return whether an action that the demonstrator would not choose still serves the won task.

        It is if it goes on in place of asking, or names what only that task asks for: in the agent's own
        words, as a search does, or off the one path of a demonstrator that knows the answer.
        """
        action, (before, after) = (
            self._trajectory.actions[step],
            self._trajectory.observations[step : step + 2],
        )
        if is_thought(action) or not self._world.accepted(action, before, after):
            return False
        is_free = action not in self.seen[step]["actions"] or self._world.privileged_demonstrator
        return self._must_ask or (is_free and self._tells(action))

    def _tells(self, action: str) -> bool:
        if self._same_goal:
            return False
        return (self._change.new_lead and action.startswith("search[")) or self._change.tells(action)
