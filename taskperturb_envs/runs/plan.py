"""This module checks a run's worlds, tasks, perturbations and policies before anything is stored."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple

from numpy.random import Generator

from taskperturb_envs.core.errors import (
    NoValidPerturbation,
    UsageError,
    as_list,
    check_names,
    share,
    whole_number,
)
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.core.views import data_label
from taskperturb_envs.core.world import World
from taskperturb_envs.datasets.conversations.replaying import Replay
from taskperturb_envs.envs.env import TaskPerturbEnv, check_ids_differ, takes_argument
from taskperturb_envs.envs.registration import WorldEntry, make, step_limit_in, world_entry
from taskperturb_envs.perturbations.holdout import Holdout
from taskperturb_envs.perturbations.requests import Request, requests_of
from taskperturb_envs.perturbations.task_file import TaskFile
from taskperturb_envs.policies.policy import Policy
from taskperturb_envs.results.episodes import RunRow, Settings, WorldRecord

DEFAULT_PERTURBATIONS = ("swap", "corrupt", "reword")
DEFAULT_EPISODES = 100
Worlds = Mapping[str, Settings]
"""The arguments of `gym.make`, by a world's short name. `split` may be a list."""


@dataclass(frozen=True)
class Draw:
    """A draw is one split of one world under one seed, with its arguments, its tasks and its record."""

    name: str
    arguments: Settings
    task_ids: Sequence[str]
    record: WorldRecord
    entry: WorldEntry
    has_solver: bool
    seed: int

    @classmethod
    def of(
        cls,
        name: str,
        arguments: Settings,
        episodes: int | str,
        seed: int,
        briefed: bool = False,
        requests: Sequence[Request] = (),
    ) -> Draw | None:
        """Draw a world's tasks, or return None if a holdout leaves the whole world out."""
        most = None if episodes == "all" else whole_number("episodes ('all', or a count)", episodes, 1)
        if "perturbation" in arguments or share("rate", arguments.get("rate", 1)) != 1:
            raise UsageError(
                "A run plays every task both with and without its perturbation, so it takes no `rate` "
                "or `perturbation` among the environment's arguments. Use --perturbation."
            )
        with closing(make(name, arguments)) as env:
            world = env.world
            if env.holdout and not env.holdout.admits_domain(world.name):
                return None
            # A smaller draw is the start of a larger one, so runs of different sizes share their tasks.
            task_ids = list(
                islice(filter(env.admits, _candidates(world, derive_rng(seed, name), requests)), most)
            )
            if not task_ids:
                raise UsageError(f"No {name} task is in split {env.split}. Change the holdout or the split.")
            check_ids_differ(world, task_ids)
            record = world_record(name, arguments, env, len(task_ids))
            for task_id in task_ids if briefed else ():
                # A task that cannot be played is counted where the run comes to it.
                with suppress(NoValidPerturbation):
                    world.load(task_id, seed)
                    record["briefing"] = world.briefing()._asdict()
                    break
            return cls(name, arguments, task_ids, record, world_entry(name), world.has_solver, seed)


def world_record(name: str, arguments: Settings, env: TaskPerturbEnv, tasks_drawn: int) -> WorldRecord:
    """Return what a manifest says of the world that these arguments made."""
    entry, others = world_entry(name), dict(arguments)
    given: dict[str, str] = {key: others.pop(key) for key in ("data", "split") if key in others}
    if isinstance(data := given.get("data"), str | os.PathLike) and Path(data).expanduser().exists():
        given["data"] = data_label(data)
    record: WorldRecord = {
        "env": name,
        "id": entry.env_id,
        "data": env.world.source.data,
        "split": env.split,
        "given": given,
        "source": dict(env.world.source.details),
        "arguments": others,
        "max_episode_steps": step_limit_in(name, arguments),
        "tasks_in_split": len(env.world.task_ids),
        "tasks_drawn": tasks_drawn,
    }
    if entry.code:
        record["code"] = entry.code
    return record


def draw_tasks(
    worlds: Worlds, episodes: int | str | None, seed: int, requests: Sequence[Request], briefed: bool = False
) -> list[Draw]:
    """Return a draw for each world and split.

    With no `episodes`, it has all listed tasks, or else a sample.
    """
    draws: list[Draw] = []
    for name, arguments in worlds.items():
        splits = _each("split", arguments["split"], True) if "split" in arguments else ()
        for with_split in [{**arguments, "split": split} for split in splits] or [{**arguments}]:
            count = _usual_episodes({name: arguments}) if episodes is None else episodes
            draws += filter(None, [Draw.of(name, with_split, count, seed, briefed, requests)])
    if not draws:
        holdout = Holdout.parse(arguments["holdout"], arguments.get("side"))
        raise UsageError(f"None of the worlds given is on the {holdout}. Add one with --env.")
    check_names("split", (f"{draw.record['split']} of {draw.name}" for draw in draws))
    return draws


def _candidates(world: World, rng: Generator, requests: Sequence[Request]) -> Iterable[str]:
    """Return a world's tasks in the order in which they are drawn.

    A run of nothing but task files draws among their tasks, which may be a few of a large split.
    """
    files = [request.argument for request in requests if isinstance(request.argument, TaskFile)]
    for file in files:
        file.check_ids(world)
    if not files or len(files) < len(requests):
        return world.sample(rng)
    written = {task_id for file in files for task_id in file.rows}
    return islice(filter(written.__contains__, world.sample(rng)), len(written))


def _usual_episodes(worlds: Worlds) -> int | str:
    listed = (
        arguments.get("tasks") is not None and not takes_argument(world_entry(name).world, "tasks")
        for name, arguments in worlds.items()
    )
    return "all" if all(listed) else DEFAULT_EPISODES


def _each(what: str, given: object, repeats: bool) -> list[object]:
    values = list(given) if isinstance(given, range) else as_list(given)
    if not values or (len(values) > 1 and not repeats):
        raise UsageError(f"Give {'at least ' * repeats}one {what}, not {values}.")
    if twice := [value for value in values if values.count(value) > 1]:
        raise UsageError(f"The {what} {twice[0]!r} is given twice. Give it once.")
    return values


class Recording(NamedTuple):
    """This is a win of a task that someone else played. A `conversation` keeps its own observations."""

    actions: Sequence[str]
    observations: Sequence[str]
    privileged: bool
    conversation: Replay | None = None


class PairKey(NamedTuple):
    """This names one pair of a run, by positions in its `Plan`."""

    world: int
    task: int
    policy: int
    request: int


@dataclass(frozen=True)
class Plan:
    """A plan holds all that a run will play, and numbers its rows.

    `seed` is the first, which drew the tasks. `recorded` are wins that others played, by env and task. A run
    that has no policy says in its rows that they were `played_by` someone else. A probe draws so many
    `samples` at the first step.
    """

    draws: Sequence[Draw]
    policies: Sequence[Policy]
    requests: Sequence[Request]
    seed: int
    episodes: int | str
    played_by: str = ""
    recorded: Mapping[tuple[str, str], Sequence[Recording]] | None = None
    samples: int = 0

    @classmethod
    def make(
        cls,
        worlds: Worlds,
        players: Sequence[Policy] | str,
        perturbation: object,
        episodes: int | str | None,
        seed: int | Sequence[int],
        briefed: bool = False,
        repeats: bool = False,
    ) -> Plan:
        """Return the plan of a run, or raise whatever would fail every pair.

        `briefed` records what a prompt says of each world, and `repeats` allows several splits and seeds.
        """
        seeds = [whole_number("seed", each, 0) for each in _each("seed", seed, repeats)]
        for arguments in worlds.values():
            _each("split", arguments.get("split", ""), repeats)
        requests = requests_of(perturbation)
        drawn = draw_tasks(worlds, episodes, seeds[0], requests, briefed)
        draws = [replace(draw, seed=each) for draw in drawn for each in seeds]
        policies, played_by = ((), players) if isinstance(players, str) else (players, "")
        episodes = _usual_episodes(worlds) if episodes is None else episodes
        return cls(draws, policies, requests, seeds[0], episodes, played_by)

    def __len__(self) -> int:
        return self._size

    @cached_property
    def players(self) -> list[str]:
        """Return what the rows hold as their `policy`."""
        return [policy.name for policy in self.policies] or [self.played_by]

    def policy_of(self, key: PairKey) -> Policy | None:
        return self.policies[key.policy] if self.policies else None

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys((self.seed, *(draw.seed for draw in self.draws))))

    @property
    def records(self) -> list[WorldRecord]:
        """Return a record for each world and split, whatever the seeds."""
        return [draw.record for draw in self.draws if draw.seed == self.seed]

    @property
    def capacity(self) -> int:
        return self._starts[-1]

    @property
    def users_code(self) -> list[object]:
        """Return each function and object of the user's that the run calls."""
        perturbations = (request.argument for request in self.requests if callable(request.argument))
        return [*(function for policy in self.policies for function in policy.functions), *perturbations]

    def keys(self, world: int, task: int, policies: Iterable[int]) -> Iterator[PairKey]:
        task_id = self.draws[world].task_ids[task]
        requests = [index for index, request in enumerate(self.requests) if request.covers(task_id)]
        return (PairKey(world, task, policy, request) for policy in policies for request in requests)

    def number(self, key: PairKey) -> int:
        """Return a pair's number, by which the stored rows are ordered."""
        world, task, policy, request = key
        return self._starts[world] + (task * len(self.players) + policy) * len(self.requests) + request

    def number_of(self, row: RunRow) -> int:
        column = self._columns[row["policy"], row["perturbation"], row["variant"]]
        return self.number(PairKey(*self._tasks[self.draw_of(row), row["task_id"]], *column))

    def draw_of(self, row: RunRow) -> int:
        """Return the place of a row's draw in `draws`."""
        return self._draws[row["env"], row["split"], row["run_seed"]]

    @cached_property
    def _size(self) -> int:
        covered = (
            r.covers(task_id) for draw in self.draws for task_id in draw.task_ids for r in self.requests
        )
        return sum(covered) * len(self.players)

    @cached_property
    def _starts(self) -> list[int]:
        per_task = len(self.players) * len(self.requests)
        return list(accumulate((len(draw.task_ids) * per_task for draw in self.draws), initial=0))

    @cached_property
    def _draws(self) -> dict[tuple[str, str, int], int]:
        return {(d.name, d.record["split"], d.seed): w for w, d in enumerate(self.draws)}

    @cached_property
    def _tasks(self) -> dict[tuple[int, str], tuple[int, int]]:
        return {(w, id_): (w, t) for w, d in enumerate(self.draws) for t, id_ in enumerate(d.task_ids)}

    @cached_property
    def _columns(self) -> dict[tuple[str, str, int], tuple[int, int]]:
        return {
            (player, request.name, request.variant): (p, r)
            for p, player in enumerate(self.players)
            for r, request in enumerate(self.requests)
        }
