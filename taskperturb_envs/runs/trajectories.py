"""A demonstrated trajectory, and what each of its steps means once the task is replaced."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from taskperturb_envs.core.asking import ASK, is_ask
from taskperturb_envs.core.errors import NoSolution
from taskperturb_envs.core.reading import named_slots
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.runs.stage import Stage

Steps = list[tuple[Observation, str]]


class StepLabel(NamedTuple):
    """`right` and `perturbed_right` are what the demonstrator could choose under each task."""

    action: str
    right: Sequence[str]
    perturbed_right: Sequence[str]
    decisive: bool
    diverged: bool


def demonstrated(stage: Stage, observation: Observation) -> list[str]:
    """The demonstrator's actions in the episode that has just begun. Raises `NoSolution` if they fail."""
    history: Steps = []
    goal = stage.base.episode.original_task.goal
    while choices := stage.base.world.demonstrate(goal, observation, history):
        history.append((observation, choices[0]))
        observation, _, terminated, truncated, info = stage.env.step(choices[0])
        if info["outcome"] == "shown":
            return [action for _, action in history]
        if terminated or truncated:
            break
    raise NoSolution("the demonstrator does not win this task within the step limit")


def replayed(
    stage: Stage, observation: Observation, actions: Sequence[str]
) -> Iterator[tuple[Observation, Steps, str]]:
    """Each step of the episode that has just begun, while the environment waits before it.

    The environment writes the observations anew, so they hold the task that it shows.
    """
    history: Steps = []
    for action in actions:
        yield observation, history, action
        history.append((observation, action))
        observation, _, terminated, truncated, _ = stage.env.step(action)
        if terminated or truncated:
            return


def labelled(stage: Stage, observation: Observation, actions: Sequence[str]) -> Iterator[StepLabel]:
    """Label the original task's `actions` in the perturbed episode that has just begun."""
    world, episode = stage.base.world, stage.base.episode
    old, new = episode.original_task.goal, episode.counting_task.goal
    kept = dict(set(old.slots) & set(new.slots))
    changed = {slot: names for slot, names in world.names(old).items() if slot not in kept}
    diverged = False
    for seen, history, action in replayed(stage, observation, actions):
        right = world.demonstrate(old, seen, history)
        perturbed_right = [ASK] if episode.must_ask else world.demonstrate(new, seen, history)
        # A recorded agent also takes steps that serve neither task, and those tell nothing of either.
        decisive = action in right and not is_among(action, perturbed_right)
        yield StepLabel(action, right, perturbed_right, decisive, diverged)
        own_words = action not in seen["actions"]
        diverged |= decisive or (own_words and bool(named_slots(action, changed, world.vocabulary())))


def is_among(action: str, choices: Sequence[str]) -> bool:
    return (ASK if is_ask(action) else action.strip()) in choices
