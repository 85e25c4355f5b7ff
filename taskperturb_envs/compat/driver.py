"""Perturb, play and log the episodes of the drop-ins."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dis import opname
from functools import cache
from pathlib import Path

from gymnasium.error import ResetNeeded

from taskperturb_envs.compat.not_offered import MissingMember
from taskperturb_envs.core.asking import is_ask
from taskperturb_envs.core.errors import DataError, NoSolution, UsageError, whole_number
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.envs.env import TaskPerturbEnv, known_arguments
from taskperturb_envs.envs.registration import WORLDS, make
from taskperturb_envs.episodes.log import LEFT, EpisodeLog, Origin, describe_fault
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

    def __init__(self, name: str, setup: Setup, may_ask: bool = True, **facts: str) -> None:
        """The `facts` are recorded beside those of the world's source."""
        self._name, self.setup, self._may_ask, self._facts = name, setup, may_ask, facts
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

    def reset(
        self, task_id: str, step_limit: int | None = None, data: str | None = None, split: str | None = None
    ) -> Rollout:
        """Begin an episode. `data` and `split` label the results, where the world's labels would not do."""
        self.end(LEFT)
        env, setup = self._env, self.setup
        assert env is not None
        source = env.world.source
        origin = self._origin = Origin(
            env=self._name,
            arguments=self._arguments,
            data=data or source.data,
            split=split or source.split,
            source={**source.details, **self._facts},
            may_ask=self._may_ask,
        )
        try:
            selection = setup.selection and setup.selection.for_task(task_id)
            settled = settle_regardless(
                env, derive_seed(setup.seed, task_id), task_id, selection, bool(setup.folder)
            )
            self._rollout = Rollout(env, settled._replace(step_limit=step_limit))
        except Exception as fault:
            # ALFWorld passes over a game that cannot be played, and counts it as a skip.
            if setup.folder and not (self._name == "alfworld" and isinstance(fault, DataError)):
                labels = env.world.labels(task_id)
                EpisodeLog.write_unplayed(setup.folder, origin, task_id, labels, describe_fault(fault))
            raise
        if setup.folder:
            self._log = EpisodeLog.begin(setup.folder, self._rollout, origin, forks=True)
        elif settled.refused:
            warnings.warn(f"{settled.refused}. It is played unperturbed.", UnperturbedWarning, stacklevel=3)
        return self._rollout

    def step(self, action: str) -> Rollout:
        rollout = self.rollout
        if not isinstance(action, str):
            raise TypeError(f"An action is a string, not {action!r:.80}")
        # This is `watching` written out, since a context manager is slow beside a step of ALFWorld.
        try:
            rollout.step(self.as_sent(action))
            if self._log:
                self._log.update(rollout)
        except Exception as fault:
            self.note_fault(fault)
            raise
        return rollout

    def note_fault(self, fault: Exception) -> None:
        """Make a fault the episode's error, since a script may catch it and count a failure."""
        if not isinstance(fault, ResetNeeded | NoSolution):
            self.end("error", describe_fault(fault))

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except Exception as fault:
            self.note_fault(fault)
            raise

    def note_missing(self, member: str) -> None:
        """Log what a drop-in's `__getattr__` is about to refuse, unless the script only probed for it."""
        caller = sys._getframe(2)
        # With `hasattr` or a default, the caller is in a call and not at an attribute.
        if self._log and opname[caller.f_code.co_code[caller.f_lasti]] in ("LOAD_ATTR", "LOAD_METHOD"):
            self._log.note_refusal(describe_fault(MissingMember.of(member)))

    def as_sent(self, action: str) -> str:
        """Return the action to send. With no perturbation, `ask` is nonsense, as it is upstream."""
        plain = self.setup.selection is None and is_ask(action)
        return f"?{action}" if plain else action

    def end(self, how: str, error: str | None = None) -> None:
        """Write nothing more of this episode."""
        if self._log:
            self.rollout.end(how, error)
            self._log.update(self.rollout)
        self._log = None

    def note_unplayable(self, task_id: str, reason: str) -> None:
        """Count a task that is passed over, beside the episode that took its place."""
        warnings.warn(f"{reason} The next game is played in its place.", UnperturbedWarning, stacklevel=3)
        if self.setup.folder:
            labels = self.rollout.env.world.labels(task_id)
            EpisodeLog.write_unplayed(self.setup.folder, self._origin, task_id, labels, reason, is_skip=True)

    def leave(self) -> None:
        """End the episode as left by the script, unless the script is on its way out of an exception."""
        if sys.exc_info()[0] is None:
            self.end(LEFT)

    def close(self) -> None:
        self.leave()
        if self._env:
            self._env.close()
        self._env = self._log = None
