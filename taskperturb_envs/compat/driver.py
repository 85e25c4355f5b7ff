"""Perturb, play and log the episodes of the drop-ins."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from gymnasium.error import ResetNeeded

from taskperturb_envs.core.asking import is_ask
from taskperturb_envs.core.errors import EngineError, UsageError, whole_number
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.envs.env import TaskPerturbEnv, known_arguments
from taskperturb_envs.envs.registration import WORLDS, make
from taskperturb_envs.episodes.log import LEFT, EpisodeLog, Origin
from taskperturb_envs.episodes.rollout import Rollout, settle_regardless
from taskperturb_envs.perturbations.selection import PerturbationArgument, Selection
from taskperturb_envs.runs.script.setup import MADE, SETUP_VARIABLE, Setup

NO_EPISODE = "There is no episode. Call reset() first."


class UnperturbedWarning(UserWarning):
    """A task has no valid form of the perturbation, or cannot be played at all."""


def choose_setup(perturbation: PerturbationArgument, seed: int) -> Setup:
    """Return the setup of the diagnosis that this process is part of, or else make the caller's."""
    if path := os.environ.get(SETUP_VARIABLE):
        if perturbation is not None:
            raise UsageError(
                "Under `taskperturb diagnose`, each pass has its own perturbation. Take `perturbation` out "
                "of the script, and give it as --perturbation."
            )
        return _diagnosis_setup(path)
    selection = None if perturbation is None else Selection.parse(perturbation)
    return Setup(selection, whole_number("perturbation_seed", seed, 0))


@cache
def _diagnosis_setup(path: str) -> Setup:
    setup = Setup.load(Path(path))
    assert setup.folder is not None
    (setup.folder / MADE).touch()
    return setup


def world_arguments(name: str, setup: Setup, **fixed: object) -> dict[str, object]:
    known = known_arguments(WORLDS[name].world) if setup.env_args else ()
    return {**{key: value for key, value in setup.env_args if key in known}, **fixed}


class Driver:
    """A driver plays one episode at a time for a drop-in, and logs each that is part of a diagnosis."""

    def __init__(self, name: str, setup: Setup) -> None:
        self._name, self.setup = name, setup
        self._env: TaskPerturbEnv | None = None
        self._arguments: Mapping[str, object] = {}
        self._rollout: Rollout | None = None
        self._log: EpisodeLog | None = None

    @property
    def rollout(self) -> Rollout:
        if self._rollout is None:
            raise ResetNeeded(NO_EPISODE)
        return self._rollout

    def open(self, arguments: Mapping[str, object], ready: TaskPerturbEnv | None = None) -> None:
        """Have an environment with these arguments. `ready` is one that was made with them."""
        if self._env is None or arguments != self._arguments:
            new = ready or make(self._name, arguments)
            self.close()
            self._env, self._arguments = new, arguments

    def reset(self, task_id: str, step_limit: int | None = None, data: str | None = None) -> Rollout:
        """Begin an episode. `data` labels the results, where the world's own label would not do."""
        self.end(LEFT)
        env, setup = self._env, self.setup
        assert env is not None
        selection = setup.selection and setup.selection.for_task(task_id)
        settled = settle_regardless(
            env, derive_seed(setup.seed, task_id), task_id, selection, bool(setup.folder)
        )
        self._rollout = Rollout(env, settled._replace(step_limit=step_limit))
        if setup.folder:
            label, split, source = env.world.source
            origin = Origin(
                env=self._name, arguments=self._arguments, data=data or label, split=split, source=source
            )
            self._log = EpisodeLog.begin(setup.folder, self._rollout, origin, forks=True)
        elif settled.refused:
            warnings.warn(f"{settled.refused}. It is played unperturbed.", UnperturbedWarning, stacklevel=3)
        return self._rollout

    def step(self, action: str) -> Rollout:
        rollout = self.rollout
        try:
            rollout.step(self.as_sent(action))
        except EngineError as fault:
            # Many scripts catch everything, and the lost episode would then pass for the agent's failure.
            rollout.end("error", str(fault))
            raise
        finally:
            if self._log:
                self._log.update(rollout)
        return rollout

    def as_sent(self, action: str) -> str:
        """Return the action to send. Unperturbed, a question is nonsense, as upstream has no `ask`.

        With no perturbation a question is nonsense, as upstream has no `ask`.
        """
        plain = self.setup.selection is None and isinstance(action, str) and is_ask(action)
        return f"?{action}" if plain else action

    def end(self, how: str) -> None:
        """Write nothing more of this episode."""
        if self._log:
            self.rollout.end(how)
            self._log.update(self.rollout)
        self._log = None

    def note_unplayable(self, task_id: str, reason: str) -> None:
        """Count a task that is passed over, beside the episode that took its place."""
        warnings.warn(f"{reason} The next game is played in its place.", UnperturbedWarning, stacklevel=3)
        if self._log:
            self._log.add_unplayable(task_id, self.rollout.env.world.labels(task_id), reason)

    def leave(self) -> None:
        """End the episode as left by the script, unless the script is on its way out of an exception."""
        if sys.exc_info()[0] is None:
            self.end(LEFT)

    def close(self) -> None:
        self.leave()
        if self._env:
            self._env.close()
        self._env = self._log = None
