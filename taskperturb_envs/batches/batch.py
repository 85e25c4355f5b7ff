"""This module has the vector environment whose episodes are played in groups, as GRPO and its kin need."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray
from typing_extensions import TypedDict

from taskperturb_envs.batches.contrast import Contrast
from taskperturb_envs.batches.dealing import Dealer, start_anew, step_or_fail
from taskperturb_envs.batches.task_order import TaskOrder
from taskperturb_envs.core.errors import (
    NoValidPerturbation,
    UsageError,
    check_names,
    one_of,
    share,
    switch,
    unknown,
    whole_number,
)
from taskperturb_envs.core.seeding import derive_rng, derive_seed, in_random_order, shuffled
from taskperturb_envs.core.world import searchable
from taskperturb_envs.envs.env import OtherSide, TaskPerturbEnv
from taskperturb_envs.envs.episode import Assignment
from taskperturb_envs.envs.registration import EnvArgument, world_entry, world_name
from taskperturb_envs.envs.vector import NO_AUTORESET, Infos, Observations, stack_infos, stack_observations
from taskperturb_envs.episodes.pool import EnvPool
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.perturbations.selection import PerturbationArgument, Selection

T = TypeVar("T")
R = TypeVar("R")
Flags = NDArray[np.bool_]
_PAIRED_RATE = "A paired batch perturbs every second group, so it takes no `rate`."


class FailedSlotsWarning(UserWarning):
    """The engine of some environments failed, and their episodes are neither wins nor losses."""


class BatchState(TypedDict):
    """This says where a batch is between two resets. It is plain JSON.

    `drawn` is the place in the order of the tasks, whose fingerprint is `tasks`. `owed` is the fraction of a
    perturbed group that earlier resets could not make.
    """

    seed: int
    resets: int
    drawn: int
    owed: float
    rate: float
    tasks: int


def make_batch(
    env: EnvArgument,
    groups: int = 1,
    group_size: int = 1,
    *,
    perturbation: PerturbationArgument = None,
    rate: float | None = None,
    paired: bool = False,
    task_ids: Sequence[str] | None = None,
    seed: int | None = None,
    **env_args: Any,
) -> Batch:
    """Make a batch of `groups` times `group_size` environments, which share one copy of the data.

    Args:
        env: A world's short name, or anything else that `diagnose` takes as its env.
        groups: How many tasks a reset plays. Environment `i` is in group `i // group_size`.
        group_size: How many environments share a task, a seed and a perturbation.
        perturbation: As for `gym.make`.
        rate: The exact share of groups that are perturbed. The default is 1.
        paired: Whether each even group plays an original episode, and the next one its perturbed episode.
        task_ids: The tasks to go through. The default is the whole split.
        seed: The seed to use until `reset` is given one.
        env_args: Any other argument of `gym.make`, such as `data`, `split` or `max_episode_steps`.
    """
    groups, group_size = whole_number("groups", groups, 1), whole_number("group_size", group_size, 1)
    if paired and rate is not None:
        raise UsageError(_PAIRED_RATE)
    batch = Batch(
        EnvPool(world_name(env), {**env_args, "perturbation": perturbation}), groups, group_size, seed
    )
    batch.rate, batch.paired = 1.0 if rate is None else rate, paired
    if task_ids is not None:
        batch.task_ids = task_ids
    return batch


class Batch(gym.vector.VectorEnv):
    """This is the vector environment that `make_batch` returns.

    Observations and infos are laid out as `gym.make_vec` lays them out. An environment whose episode is over
    repeats its last observation, flags and info, with reward 0. One whose engine failed is truncated, and has
    a message in `infos["error"]`.
    """

    _seed: int
    _resets: int
    _drawn: int
    _owed: float

    def __init__(self, pool: EnvPool, groups: int, group_size: int, seed: int | None) -> None:
        # The base class's own `__init__` differs between releases of Gymnasium, and only sets these.
        self.closed, self.viewer, self.is_vector_env = False, None, True
        self._pool, self._threads, template = pool, world_entry(pool.name).threads, pool.template
        self.groups, self.group_size, self.num_envs = groups, group_size, groups * group_size
        self.metadata, self.render_mode = template.metadata | NO_AUTORESET, template.render_mode
        self.single_observation_space, self.single_action_space = (
            template.observation_space,
            template.action_space,
        )
        self.world, self._selection = template.world, template.selection
        self._rate, self._paired, self._playing = 1.0, False, False
        self._known_ids, self._order = searchable(self.world.task_ids), TaskOrder(self.world.task_ids)
        self._restart(int(np.random.default_rng().integers(2**31)) if seed is None else seed)
        self._envs, self._twin_envs = self._borrow(), list[TaskPerturbEnv]()
        self._contrasts: list[Contrast] = []
        self.rollouts: list[Rollout] = []

    @cached_property
    def observation_space(self) -> gym.Space[Any]:  # type: ignore[override]
        """Make the space on first use, since seeding its parts takes longer than making the batch."""
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> gym.Space[Any]:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    @property
    def rate(self) -> float:
        """Return the share of groups that the next resets perturb. Set it at any time."""
        return self._rate

    @rate.setter
    def rate(self, rate: float) -> None:
        self._rate = share("rate", rate)

    @property
    def paired(self) -> bool:
        """Return whether the next resets lay the groups out in pairs, whatever `rate` is."""
        return self._paired

    @paired.setter
    def paired(self, paired: bool) -> None:
        if switch("paired", paired) and self.groups % 2:
            raise UsageError(f"A paired batch needs an even number of groups, not {self.groups}.")
        if paired and self._selection.kinds == (None,):
            raise UsageError("A paired batch needs a perturbation, such as perturbation='swap'.")
        self._paired = paired

    @property
    def task_ids(self) -> Sequence[str]:
        """Return the tasks that resets go through. Setting them begins a new pass."""
        return copy.copy(self._order.task_ids)

    @task_ids.setter
    def task_ids(self, task_ids: Sequence[str]) -> None:
        check_names("task id", task_ids := self._checked_ids(task_ids))
        passes = math.ceil(self._drawn / len(self._order.task_ids))
        self._order, self._drawn = TaskOrder(task_ids), passes * len(task_ids)

    @property
    def seeds(self) -> list[int]:
        """Return each environment's seed.

        With its task id and perturbation, a lone environment plays the same episode.
        """
        self._check_playing()
        return [rollout.assignment.seed for rollout in self.rollouts]

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Observations, Infos]:
        """Start every group on its next task. A seed starts the order of the tasks anew.

        `options` can hold, for this reset alone, a `rate`, a `perturbation`, and `task_ids`, with one for
        each group, or for each pair if the batch is paired. Given tasks do not move the place in the order.
        """
        selection, rate, given = self._read_options(options or {})
        if seed is not None:
            self._restart(seed)
        self._playing, self._contrasts = False, []
        groups = self._in_groups(self._envs)
        # In a pair, the perturbed group finds the task, since it is the one that can be refused.
        leaders = [group[0] for group in (groups[1::2] if self._paired else groups)]
        owed = round(self._owed + rate * len(leaders), 9)
        wanted = len(leaders) if self._paired else 0 if selection.kinds == (None,) else math.floor(owed)
        seeds = [derive_seed(self._seed, self._resets, index) for index in range(len(leaders))]
        ranking = shuffled(range(len(leaders)), derive_rng(self._seed, self._resets, "perturbed"))
        dealer = Dealer(leaders, seeds, selection, self._each)
        if given is None:
            drawn = dealer.deal_from(self._order, self._seed, self._drawn, sorted(ranking[:wanted]))
        else:
            drawn = self._drawn
            dealer.deal_given(given, ranking, wanted)
        settled = [dealer.assignments[index] for index in range(len(leaders))]
        if self._paired:
            settled = [half for perturbed in settled for half in (perturbed.unperturbed(), perturbed)]
        starts = [
            (env, assignment) for group, assignment in zip(groups, settled, strict=True) for env in group
        ]
        self.rollouts = self._each(lambda start: start_anew(*start), starts)
        self._resets, self._drawn, self._playing = self._resets + 1, drawn, True
        self._owed = self._owed if self._paired else owed % 1
        self._swaps = selection if _only_swaps(selection) else Selection.parse("swap")
        return self._observations(), self._infos()

    def step(self, actions: Iterable[str]) -> tuple[Observations, NDArray[np.float64], Flags, Flags, Infos]:
        """Take one string for each environment. That of an environment whose episode is over is ignored."""
        self._check_playing()
        turns = list(zip(self.rollouts, self._checked_actions(actions), strict=True))
        failed = sum(rollout.error is not None for rollout in self.rollouts)
        # A step that is cut short leaves some environments a step ahead.
        self._playing = False
        self._each(lambda turn: step_or_fail(*turn), turns)
        self._playing = True
        if len(errors := [rollout.error for rollout in self.rollouts if rollout.error is not None]) > failed:
            warnings.warn(
                f"{len(errors)} of {self.num_envs} episodes failed, and are marked in infos['_error']. "
                f"Leave them out of any score or loss. {errors[0]}",
                FailedSlotsWarning,
                stacklevel=2,
            )
        return (
            self._observations(),
            np.array([rollout.reward for rollout in self.rollouts], np.float64),
            np.array([rollout.episode.terminated for rollout in self.rollouts], np.bool_),
            np.array(list(map(_is_truncated, self.rollouts)), np.bool_),
            self._infos(),
        )

    def swapped_observations(self) -> tuple[Observations, Flags]:
        """Return the latest observations as they would read under swapped tasks, and which ones are valid.

        An environment that plays a swap gets its original task. An environment that has none keeps its own
        observation.
        """
        self._check_playing()
        if not self._contrasts:
            self._twin_envs = self._twin_envs or self._borrow()
            groups = list(zip(self._in_groups(self.rollouts), self._in_groups(self._twin_envs), strict=True))
            self._contrasts = self._each(lambda group: Contrast(*group, self._swaps), groups)
        others = [other for group in self._each(Contrast.observe, self._contrasts) for other in group]
        seen = [other or rollout.observation for other, rollout in zip(others, self.rollouts, strict=True)]
        valid = np.array([other is not None for other in others])
        return stack_observations(self.single_observation_space, seen), valid

    def original_episodes(self, most: int) -> list[Assignment]:
        """Return an unperturbed episode of each task that resets can play, or of a fixed sample of `most`."""
        env, episodes = self._pool.lend(), []
        for task_id in islice(in_random_order(self._order.task_ids, derive_rng("originals")), most):
            with suppress(NoValidPerturbation, OtherSide):
                episodes.append(env.settle(derive_seed(task_id), task_id))
        self._pool.give_back(env)
        return episodes

    def state_dict(self) -> BatchState:
        """Return what decides the next resets, to store with a trainer's checkpoint. It holds no episode."""
        return {
            "seed": self._seed,
            "resets": self._resets,
            "drawn": self._drawn,
            "owed": self._owed,
            "rate": self._rate,
            "tasks": self._order.fingerprint(),
        }

    def load_state_dict(self, state: BatchState) -> None:
        """Resume from `state_dict()`. Call `reset()` next, without a seed."""
        if not isinstance(state, Mapping) or state.keys() != BatchState.__required_keys__:
            raise UsageError(f"{state!r:.200} is not what a batch's state_dict() returns.")
        if state["tasks"] != self._order.fingerprint():
            raise UsageError(
                "This state is from a batch of other tasks. Give the same data, split and task_ids."
            )
        seed, resets = whole_number("seed", state["seed"], 0), whole_number("resets", state["resets"], 0)
        drawn, owed = whole_number("drawn", state["drawn"], 0), share("owed", state["owed"]) % 1
        self.rate = state["rate"]
        self._seed, self._resets, self._drawn, self._owed = seed, resets, drawn, owed

    def call(self, name: str, *args: object, **kwargs: object) -> tuple[Any, ...]:
        """Call a method of each environment, such as "solution", or get an attribute of each."""

        def call_one(env: TaskPerturbEnv) -> object:
            found = getattr(env, name)
            return found(*args, **kwargs) if callable(found) else found

        return tuple(self._each(call_one, self._envs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return an attribute of each environment."""
        return self.call(name)

    def render(self) -> tuple[Any, ...]:
        """Return each environment's task and text, under `render_mode="ansi"`."""
        return self.call("render")

    def close_extras(self, **kwargs: object) -> None:
        self._playing = False
        self._pool.close()

    def _restart(self, seed: int) -> None:
        # Owing a half at the start rounds the first reset to the nearest number of groups.
        self._seed, self._resets, self._drawn, self._owed = whole_number("seed", seed, 0), 0, 0, 0.5

    def _borrow(self) -> list[TaskPerturbEnv]:
        return [self._pool.lend() for _ in range(self.num_envs)]

    def _in_groups(self, items: list[T]) -> list[list[T]]:
        return [items[start : start + self.group_size] for start in range(0, self.num_envs, self.group_size)]

    def _each(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if self._threads == 1:
            return list(map(work, items))
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(work, items))

    def _read_options(self, options: Mapping[str, object]) -> tuple[Selection, float, list[str] | None]:
        for key in options:
            one_of("reset option", key, ("task_ids", "perturbation", "rate"))
        selection, given = self._selection, options.get("task_ids")
        if "perturbation" in options:
            chosen = cast(PerturbationArgument, options["perturbation"])
            selection = Selection.parse(chosen, severity=selection.severity)
        if self._paired and "rate" in options:
            raise UsageError(_PAIRED_RATE)
        if given is not None:
            given, unit = self._checked_ids(given), "pair" if self._paired else "group"
            if len(given) != (count := self.groups // 2 if self._paired else self.groups):
                raise UsageError(f"Give {count} task ids, one for each {unit}, not {len(given)}.")
        return selection, share("rate", options.get("rate", self._rate)), given

    def _checked_ids(self, task_ids: object) -> list[str]:
        if isinstance(task_ids, str) or not isinstance(task_ids, Iterable) or not (listed := list(task_ids)):
            raise UsageError(f"task_ids must be a list of one or more task ids, not {task_ids!r:.80}.")
        world = self.world
        for task_id in listed:
            if not (isinstance(task_id, str) and task_id in self._known_ids):
                raise UsageError(
                    f"{unknown('task id', task_id, world.task_ids)} The split is {world.source.split!r}."
                )
        return list(map(str, listed))

    def _checked_actions(self, actions: Iterable[str]) -> list[str]:
        listed = [actions] if isinstance(actions, str) else list(actions)
        if isinstance(actions, str) or len(listed) != self.num_envs:
            raise UsageError(
                f"Give a list of {self.num_envs} actions, one for each environment, not {actions!r:.80}."
            )
        for index, (rollout, action) in enumerate(zip(self.rollouts, listed, strict=True)):
            if not (isinstance(action, str) or rollout.ended):
                raise TypeError(f"An action is a string, and environment {index} was given {action!r:.80}")
        return listed

    def _check_playing(self) -> None:
        if not self._playing:
            raise gym.error.ResetNeeded("The batch has no episodes. Call reset() first.")

    def _observations(self) -> Observations:
        return stack_observations(
            self.single_observation_space, [rollout.observation for rollout in self.rollouts]
        )

    def _infos(self) -> Infos:
        return stack_infos(
            [{**each.info, "error": each.error} if each.error else each.info for each in self.rollouts]
        )


def _is_truncated(rollout: Rollout) -> bool:
    return rollout.episode.truncated or rollout.ended not in (None, "terminated")


def _only_swaps(selection: Selection) -> bool:
    return all(kind and kind.family == "swap" for kind in selection.kinds)
