"""This module has the command `play`, in which a person plays one episode in the terminal."""

from __future__ import annotations

import textwrap
from contextlib import suppress

from taskperturb_envs.core.errors import UsageError, whole_number
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.envs.arguments import DataArgument, join_arguments
from taskperturb_envs.envs.registration import EnvArgument, make
from taskperturb_envs.envs.task_lists import StepLimitsArgument, TasksArgument
from taskperturb_envs.perturbations.holdout import HoldoutArgument
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.results.episodes import Info, Settings
from taskperturb_envs.runs.trained_tasks import read_worlds

_HINT = "Type an action, ask[your question] to ask, /actions to list the actions, or /quit."
_OUTCOMES = {
    "shown": "you did the task that you were shown",
    "original": "you did the original task, not the one that you were shown",
    "asked": "you asked",
    "neither": "no task was done",
}


def play(
    env: EnvArgument | None = None,
    *,
    perturbation: PerturbationArgument = None,
    task_id: str | None = None,
    data: DataArgument = None,
    split: str | None = None,
    tasks: TasksArgument = None,
    step_limits: StepLimitsArgument = None,
    holdout: HoldoutArgument = None,
    side: str | None = None,
    seed: int = 0,
    env_args: Settings | None = None,
) -> Info:
    """Play one episode by typing its actions, and return its last `info`.

    The other arguments are those of `diagnose`.

    Args:
        task_id: The task to play. Without it, the `seed` draws one.
        seed: Fixes the task and its perturbation.
    """
    shared = join_arguments(
        env_args, holdout=holdout, side=side, perturbation=perturbation, tasks=tasks, step_limits=step_limits
    )
    (name, settings), *others = read_worlds(env, data, split, shared).items()
    if others:
        raise UsageError("An episode is in one world. Give --env once.")
    with make(name, settings) as made:
        observation, info = made.reset(seed=whole_number("seed", seed, 0), options={"task_id": task_id})
        # A task id can spell out the original task, so it waits until the end.
        print(f"{name}, data {info['data']}, split {info['split']}\n{_HINT}\n\n{observation['text']}")
        if observation["task"] not in observation["text"]:
            print(f"\nTask: {observation['task']}")
        with suppress(ImportError):
            import readline  # noqa: F401  (gives `input` history and line editing)
        steps, terminated, truncated = 0, False, False
        while not (terminated or truncated) and (action := _prompt(observation)) is not None:
            observation, _, terminated, truncated, info = made.step(action)
            steps += 1
            print(observation["text"])
    print(_verdict(info, steps, out_of_steps=truncated and not terminated))
    return info


def _prompt(observation: Observation) -> str | None:
    """Ask the player for the next action, or None to stop."""
    while True:
        try:
            line = input("\n> ").strip()
        except EOFError:
            return None
        if line == "/quit":
            return None
        if line == "/actions":
            print(textwrap.indent("\n".join(observation["actions"]), "  "))
        elif not line or line.startswith("/"):
            print(_HINT)
        else:
            return line


def _verdict(info: Info, steps: int, out_of_steps: bool) -> str:
    return (
        f"\nOutcome: {info['outcome']} ({_OUTCOMES[info['outcome']]})\n"
        f"Steps: {steps}{' (the limit)' if out_of_steps else ''}\n"
        f"Perturbation: {info['perturbation']}{' (unverified)' * info['unverified']}\n"
        f"Shown task: {info['shown_task']} ({info['shown_status']})\n"
        f"Original task: {info['original_task']} ({info['original_status']})\n"
        f"Task id: {info['task_id']}"
    )
