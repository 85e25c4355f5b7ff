"""This module shares a run's jobs among workers, and hands on those of a worker that dies."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import dataclass, field

from taskperturb_envs.core.errors import EngineError
from taskperturb_envs.envs.registration import make
from taskperturb_envs.measures.summary import original_of
from taskperturb_envs.runs.execution.scheduler import Scheduler
from taskperturb_envs.runs.execution.spending import Spending
from taskperturb_envs.runs.execution.task_runner import Job, Meter, Result, error_of
from taskperturb_envs.runs.execution.workers import Handover, Worker, WorkerDied
from taskperturb_envs.runs.plan import PairKey
from taskperturb_envs.storage.journal import Journal

_MOST_DEATHS = 3


@dataclass
class _Workload:
    """This is one worker's share of a run.

    `owed` are a worker's unfinished pairs, and `pace` is how many it finished in its last turn.
    """

    worker: Worker
    index: int
    owed: set[PairKey] = field(default_factory=set)
    pace: int = 0
    started: bool = False
    alone: bool = False


class Dispatcher:
    def __init__(self, scheduler: Scheduler, journal: Journal, spending: Spending) -> None:
        self._spending = spending
        self._scheduler, self._plan, self._journal = scheduler, scheduler.plan, journal
        self._unplayed = self._missing()
        self._retries: deque[list[PairKey]] = deque()
        self._deaths: Counter[PairKey] = Counter()
        self._failed_starts = 0

    def results(self, start: Callable[[int], Worker], workers: int) -> Generator[Result, None, None]:
        """Yield each missing pair that the budget allows. The caller stores one before taking the next."""
        workloads: list[_Workload] = []
        pending: dict[Future[Handover], _Workload] = {}
        try:
            workloads.extend(_Workload(start(index), index) for index in range(workers))
            while len(self._journal) < len(self._plan):
                for workload in workloads:
                    if all(workload is not other for other in pending.values()):
                        # An actor that a full cluster cannot start must not sit on any job.
                        jobs = self._top_up(workload, workloads) if workload.started else []
                        if workload.owed or not workload.started:
                            pending[workload.worker.advance(jobs)] = workload
                if not pending:
                    return
                done = [future for future in pending if future.done()]
                for future in done or wait(pending, return_when=FIRST_COMPLETED).done:
                    yield from self._collect(pending.pop(future), future, start)
        finally:
            for workload in workloads:
                workload.worker.close()

    def _collect(
        self, workload: _Workload, future: Future[Handover], start: Callable[[int], Worker]
    ) -> Iterator[Result]:
        try:
            results, steps, tokens = workload.worker.collect(future)
        except WorkerDied as death:
            self._failed_starts += not workload.started
            if self._failed_starts > _MOST_DEATHS:
                raise EngineError(f"Workers keep dying as they start: {death.__cause__}") from None
            workload.worker.close()
            yield from self._requeue(workload)
            workload.worker, workload.owed = start(workload.index), set()
            workload.pace, workload.started = 0, False
            return
        workload.pace, workload.started, self._failed_starts = len(results), True, 0
        workload.owed.difference_update(result.key for result in results)
        self._scheduler.meter.add(steps, tokens)
        yield from results

    def _top_up(self, workload: _Workload, workloads: Sequence[_Workload]) -> list[Job]:
        """Keep each lane fed, and a fast worker busy for a whole turn."""
        jobs: list[Job] = []
        workload.alone = workload.alone and bool(workload.owed)
        while not workload.alone and (
            keys := self._retries.popleft() if self._retries else next(self._unplayed, None)
        ):
            # A pair that has seen two deaths is played alone, so that no other is blamed for the third.
            suspect = self._deaths[keys[0]] == _MOST_DEATHS - 1
            room = self._scheduler.lanes(keys[0]) + 2 * workload.pace - len(workload.owed)
            affordable = self._spending.admits(keys, sum(len(each.owed) for each in workloads))
            if room <= 0 or (suspect and workload.owed) or not affordable:
                self._retries.appendleft(keys)
                break
            workload.alone = suspect
            workload.owed.update(keys)
            jobs.append(Job(keys, self._stored_originals(keys)))
        return jobs

    def _requeue(self, workload: _Workload) -> Iterator[Result]:
        tasks: dict[tuple[int, ...], list[PairKey]] = {}
        for key in sorted(workload.owed):
            self._deaths[key] += 1
            if self._deaths[key] < _MOST_DEATHS - 1:
                tasks.setdefault(key[:3], []).append(key)
            elif self._deaths[key] < _MOST_DEATHS:
                tasks[key] = [key]
            else:
                yield self._give_up(key)
        self._retries.extendleft(reversed(tasks.values()))

    def _give_up(self, key: PairKey) -> Result:
        draw = self._plan.draws[key.world]
        fault = EngineError(f"A worker's process died on this task {_MOST_DEATHS} times. It may lack memory.")
        with closing(make(draw.name, draw.arguments)) as env:
            return self._scheduler.runner(self._plan, Job([key], {}), Meter()).result(
                env, key, error_of(fault)
            )

    def _stored_originals(self, keys: list[PairKey]) -> dict[int, object]:
        """Return the original episodes of this task that other pairs have stored, by policy."""
        others = self._plan.keys(keys[0].world, keys[0].task, sorted({key.policy for key in keys}))
        stored = {number: key for key in others if (number := self._plan.number(key)) in self._journal}
        rows = zip(stored.values(), self._journal.rows(list(stored)), strict=True)
        return {key.policy: episode for key, row in rows if (episode := original_of(row))}

    def _missing(self) -> Iterator[list[PairKey]]:
        """Yield the pairs of each job that is still to be played.

        Plain functions share a task's job, and so its loading. Each model has the machine to itself.
        """
        plan = self._plan
        alone = [index for index, policy in enumerate(plan.policies) if self._scheduler.plays_alone(policy)]
        plain = [index for index in range(len(plan.players)) if index not in alone]
        for group in (plain, *([index] for index in alone)):
            for world, draw in enumerate(plan.draws):
                for task in range(len(draw.task_ids)):
                    keys = plan.keys(world, task, group)
                    if missing := [key for key in keys if plan.number(key) not in self._journal]:
                        yield missing
