"""This module takes a run from its plan to its stored rows."""

from __future__ import annotations

import json
import logging
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import EngineError, one_of, whole_number
from taskperturb_envs.core.fingerprints import allow_drift
from taskperturb_envs.results.episodes import Manifest
from taskperturb_envs.runs.execution.dispatch import Dispatcher
from taskperturb_envs.runs.execution.scheduler import Scheduler
from taskperturb_envs.runs.execution.spending import Spending
from taskperturb_envs.runs.execution.task_runner import Meter, Result, TaskRunner
from taskperturb_envs.runs.execution.versions import compare_perturbations, compare_policies
from taskperturb_envs.runs.execution.workers import EXECUTORS, start_workers
from taskperturb_envs.runs.plan import PairKey, Plan
from taskperturb_envs.storage.journal import Journal
from taskperturb_envs.storage.resuming import record_servers, record_versions
from taskperturb_envs.storage.run_folder import RunFolder

_LOG = logging.getLogger("taskperturb_envs")
_TRIAL_TASKS = 10
"""A run stops once this many of its first tasks have failed, if no pair has been played."""


@dataclass(frozen=True)
class Scale:
    """A scale says how a run is played.

    None of this changes its results, so it may differ when the run resumes.
    """

    workers: int
    executor: str
    concurrency: int | None
    progress: bool
    token_budget: int | None = None

    def __post_init__(self) -> None:
        one_of("executor", self.executor, EXECUTORS)
        whole_number("workers", self.workers, 1)
        if self.concurrency is not None:
            whole_number("concurrency, which the workers share,", self.concurrency, self.workers)
        if self.token_budget is not None:
            whole_number("token_budget", self.token_budget, 1)


def complete_run(
    runner: type[TaskRunner], plan: Plan, manifest: Manifest, folder: Path, scale: Scale, same_model: bool
) -> RunFolder:
    """Play what a locked folder lacks."""
    journal = Journal(folder, plan, manifest, may_grow=bool(plan.policies))
    with allow_drift(plan.users_code), closing(journal):
        stored, finished = journal.run.manifest, len(journal) == len(plan)
        record_servers(folder, stored, manifest, same_model, journal.any_played, finished)
        compare_policies(journal, plan, manifest)
        compare_perturbations(journal, plan, manifest)
        if journal:
            _LOG.warning(
                "%s has %d of %d pairs already, which are not played again.", folder, len(journal), len(plan)
            )
        if journal.grows or not finished:
            record_versions(folder, stored, manifest)
            journal.make_room()
            share = scale.concurrency and scale.concurrency // scale.workers
            _play(Scheduler(runner, plan, share), journal, scale)
    journal.sort()
    return journal.run


def _play(scheduler: Scheduler, journal: Journal, scale: Scale) -> None:
    from tqdm import tqdm

    plan, early_stop = scheduler.plan, _EarlyStop(scheduler, journal, scale.workers)
    spending = Spending(plan, scheduler.meter, (line.row for line in journal.run.lines()), scale.token_budget)
    with (
        start_workers(scheduler, scale.executor, scale.workers) as start,
        closing(Dispatcher(scheduler, journal, spending).results(start, scale.workers)) as results,
        tqdm(
            total=len(plan),
            initial=len(journal),
            unit="pair",
            mininterval=0.5,
            miniters=0,
            disable=not scale.progress,
        ) as bar,
    ):
        if scale.progress:
            scheduler.meter.on_change = partial(_show_meter, bar, spending)
        for result in results:
            journal.add(plan.number(result.key), result.line)
            if spending.is_paid(result.key):
                spending.add(json.loads(result.line))
            bar.update()
            if early_stop.is_due(result) and len(journal) < len(plan):
                raise EngineError(
                    f"Every pair so far has failed, so the run stopped early. The last error: {result.error}"
                )
    if len(journal) < len(plan):
        _LOG.warning(
            "The run stopped at its budget of %s tokens, with %s used and about %s needed in all. To go on, "
            "give the same command a larger --token-budget, or none.",
            *(f"{count or 0:,}" for count in (scale.token_budget, spending.used, spending.projected())),
        )


def _show_meter(bar: Any, spending: Spending, meter: Meter) -> None:
    if meter.steps:
        projected = spending.projected()
        tokens = f", {spending.used:,} tokens" + (f" of about {projected:,}" if projected else "")
        bar.set_postfix_str(f"{meter.steps:,} steps" + tokens * bool(spending.used), refresh=False)
        bar.update(0)


class _EarlyStop:
    """This tells when a run whose every pair fails should stop.

    Failures come back sooner than episodes that go well, so only the first tasks of the draw count.
    """

    def __init__(self, scheduler: Scheduler, journal: Journal, workers: int) -> None:
        self._scheduler, self._plan = scheduler, scheduler.plan
        self._journal, self._workers = journal, workers
        self._any_played = journal.any_played
        self._failed: set[PairKey] = set()

    def is_due(self, result: Result) -> bool:
        self._any_played |= result.played
        if self._any_played or result.error is None:
            return False
        self._failed.add(result.key._replace(request=0))
        world, _, policy, _ = result.key
        tasks = sorted(key.task for key in self._failed if (key.world, key.policy) == (world, policy))
        # One fault, such as a JVM's death, can fail all the tasks that were in play together.
        trial = _TRIAL_TASKS + (self._scheduler.lanes(result.key) - 1) * self._workers // len(
            self._plan.requests
        )
        return len(tasks) >= trial and all(
            self._plan.number(key) in self._journal
            for task in range(tasks[trial - 1] + 1)
            for key in self._plan.keys(world, task, [policy])
        )
