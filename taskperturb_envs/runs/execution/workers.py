"""A worker runs a `Scheduler` in this process, in a child process, or as a Ray actor."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from taskperturb_envs.core.errors import MissingExtra, TaskPerturbError, UsageError
from taskperturb_envs.core.importing import PREFIX
from taskperturb_envs.envs.registration import add_entry
from taskperturb_envs.envs.sides import KNOWN_WORLDS
from taskperturb_envs.policies.loading import load_policy
from taskperturb_envs.policies.policy import Policy
from taskperturb_envs.runs.execution.scheduler import Scheduler
from taskperturb_envs.runs.execution.task_runner import Job, Result

EXECUTORS = ("local", "ray")
_SLICE_SECONDS = 0.2
"""How long a remote worker gathers finished pairs before it hands them over."""
_PATIENCE_SECONDS = 2.0
"""How long it plays with no finished pair before it tells of its steps."""


class WorkerDied(Exception):
    """The worker's process is gone."""


class Handover(NamedTuple):
    """This is what a worker gives back after one turn.

    `steps` and `tokens` are those that the main process's meter has not seen.
    """

    results: list[Result]
    steps: int = 0
    tokens: int = 0


class Worker(Protocol):
    def advance(self, jobs: Sequence[Job]) -> Future[Handover]: ...

    def collect(self, future: Future[Handover]) -> Handover:
        """Return a turn's results, or raise `WorkerDied` or what the scheduler raised."""
        return future.result()

    def close(self) -> None: ...


@contextmanager
def start_workers(scheduler: Scheduler, executor: str, workers: int) -> Iterator[Callable[[int], Worker]]:
    """Yield a function that starts a worker by its index, with a copy of a scheduler that has not played."""
    if executor == "ray":
        with _ray_cluster() as ray:
            gpus = (
                any(p.batch and p.batch.wants_gpu for p in scheduler.plan.policies)
                and "GPU" in ray.cluster_resources()
            )
            pickled = _pickle(scheduler)
            yield lambda index: _RayWorker(ray, pickled, int(gpus))
    elif workers > 1:
        yield partial(_ChildWorker, _pickle(scheduler), workers)
    else:
        yield lambda index: _OwnWorker(scheduler)


class _OwnWorker(Worker):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def advance(self, jobs: Sequence[Job]) -> Future[Handover]:
        future: Future[Handover] = Future()
        future.set_result(Handover(self._scheduler.advance(jobs, 0)))
        return future

    def close(self) -> None:
        self._scheduler.close()


class _Remote:
    """This holds a scheduler in another process."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self._scheduler: Scheduler | None = None

    def advance(self, jobs: Sequence[Job]) -> Handover:
        # Not in `__init__`, where an error would pass for the worker's death.
        self._scheduler = self._scheduler or _unpickle(self._pickled)
        meter = self._scheduler.meter
        meter.steps = meter.tokens = 0
        return Handover(
            self._scheduler.advance(jobs, _SLICE_SECONDS, _PATIENCE_SECONDS), meter.steps, meter.tokens
        )


_REMOTE: list[_Remote] = []


class _ChildWorker(Worker):
    """This worker is a child process.

    Unlike `multiprocessing`, loky does not run the user's script again in the child.
    """

    def __init__(self, pickled: bytes, workers: int, index: int) -> None:
        import loky

        self._latest: Future[Handover] = Future()
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, loky.cpu_count() // workers))
        self._pool = loky.ProcessPoolExecutor(
            1,
            initializer=_set_up,
            initargs=(pickled, os.getpid()),
            # A local model chooses its GPU by the last two.
            env={
                "OMP_NUM_THREADS": threads,
                "TASKPERTURB_WORKER": str(index),
                "TASKPERTURB_WORKERS": str(workers),
            },
        )

    def advance(self, jobs: Sequence[Job]) -> Future[Handover]:
        self._latest = Future()
        try:
            self._latest = self._pool.submit(_advance, jobs)
        except BrokenExecutor as death:
            self._latest.set_exception(death)
        return self._latest

    def collect(self, future: Future[Handover]) -> Handover:
        try:
            return future.result()
        except BrokenExecutor as death:
            raise WorkerDied from death

    def close(self) -> None:
        # An idle worker exits by itself, so that a policy's own files are flushed.
        self._pool.shutdown(kill_workers=not self._latest.done())


def _set_up(pickled: bytes, parent: int) -> None:
    """Make this child process a worker, which ends when its parent does."""

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    # Ctrl-C reaches the whole process group, and is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=leave_with_parent, daemon=True).start()
    _REMOTE.append(_Remote(pickled))


def _advance(jobs: Sequence[Job]) -> Handover:
    return _REMOTE[0].advance(jobs)


class _RayWorker(Worker):
    def __init__(self, ray: Any, pickled: bytes, gpus: int) -> None:
        self._ray = ray
        self._actor = ray.remote(num_cpus=1, num_gpus=gpus)(_Remote).remote(pickled)

    def advance(self, jobs: Sequence[Job]) -> Future[Handover]:
        future: Future[Handover] = self._actor.advance.remote(jobs).future()
        return future

    def collect(self, future: Future[Handover]) -> Handover:
        errors = self._ray.exceptions
        try:
            return future.result()
        except errors.RayTaskError as error:
            raise (error.cause if isinstance(error.cause, TaskPerturbError) else error) from None
        except errors.RayError as death:
            raise WorkerDied from death

    def close(self) -> None:
        self._ray.kill(self._actor)


@contextmanager
def _ray_cluster() -> Iterator[Any]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise MissingExtra.needed_by("--executor ray", "ray", error) from error
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address=os.environ.get("RAY_ADDRESS") or "auto")
    except ConnectionError as error:
        raise UsageError(
            f"Found no Ray cluster ({error}) Start one with `ray start --head`, or set RAY_ADDRESS."
        ) from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _is_imported(policy: Policy) -> bool:
    return str(policy.spec).startswith(PREFIX)


def _pickle(scheduler: Scheduler) -> bytes:
    """Return the scheduler's run as bytes for a worker.

    A `py:` policy travels by name, since what it loads on import may not pickle.
    """
    import cloudpickle

    plan = scheduler.plan
    policies = [Policy(p.name, spec=p.spec) if _is_imported(p) else p for p in plan.policies]
    try:
        return bytes(
            cloudpickle.dumps(
                (scheduler.runner, replace(plan, policies=policies), scheduler.concurrency, KNOWN_WORLDS)
            )
        )
    except Exception as error:
        raise UsageError(
            f"A policy, perturbation or world cannot be sent to workers ({error}). "
            "Name it as py:module:object."
        ) from error


def _unpickle(pickled: bytes) -> Scheduler:
    import cloudpickle

    try:
        runner, plan, concurrency, names = cloudpickle.loads(pickled)
    except ImportError as error:
        raise UsageError(f"A worker cannot load the run ({error}). Install that on every machine.") from None
    for draw in plan.draws:
        add_entry(draw.name, draw.entry)
    KNOWN_WORLDS.update(names)
    policies = [
        replace(load_policy(str(p.spec), {}), name=p.name) if _is_imported(p) else p for p in plan.policies
    ]
    return Scheduler(runner, replace(plan, policies=policies), concurrency)
