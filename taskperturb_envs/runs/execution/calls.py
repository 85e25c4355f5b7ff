"""This module runs users' functions and agents beside the one thread that steps the environments."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from taskperturb_envs.core.signals import RUN_STOPPED
from taskperturb_envs.runs.execution.task_runner import Call

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")
_LOOPS: list[AbstractEventLoop] = []
_STARTING = threading.Lock()


class RunStopped(BaseException):
    """This ends an agent whose run has ended. No `except Exception` of the agent's catches it."""


class Threads:
    """This pool of threads grows as needed.

    Unlike an executor's, its threads do not hold up Ctrl-C, being daemons.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle: list[None] = []
        self._count, self._stopped = 0, threading.Event()

    def run(self, work: Callable[[], None]) -> None:
        """Run the work in an idle thread or a new one. Only the stepping thread calls this."""
        self._queue.put(work)
        if self._idle:
            self._idle.pop()
        else:
            self._count += 1
            threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        self._stopped.set()
        for _ in range(self._count):
            self._queue.put(None)

    def _serve(self) -> None:
        RUN_STOPPED.set(self._stopped)
        while work := self._queue.get():
            work()
            del work
            self._idle.append(None)


class Inbox(Generic[T]):
    """An inbox holds work for the stepping thread, which any thread may add."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], T | None]] = SimpleQueue()
        self._waiting: set[Future[Any]] = set()
        self._tasks: set[Future[None]] = set()
        self._lock, self._closed = threading.Lock(), False
        self._owner = threading.get_ident()
        self.threads = Threads()
        self.put, self.empty = self._queue.put, self._queue.empty

    def run_next(self, timeout: float | None) -> T | None:
        """Run the next piece of work and return its result, or None if there is none in time."""
        self._owner = threading.get_ident()
        try:
            work = self._queue.get(timeout=timeout)
        except Empty:
            return None
        return work()

    def start(self, call: Call, finish: Callable[[object], T | None], threaded: bool) -> None:
        """Start a call of a user's code.

        `finish` later gets the call's result or its exception, on the stepping thread.
        """
        if threaded:
            self.threads.run(partial(self._run, call, finish))
        else:
            self._run(call, finish)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for future in self._waiting:
                if not future.done():
                    future.set_exception(RunStopped())
        for task in self._tasks.copy():
            task.cancel()
        self.threads.close()

    def _run(self, call: Call, finish: Callable[[object], T | None]) -> None:
        try:
            result = call.function(self._run_here)
        except BaseException as fault:
            result = fault
        if inspect.isawaitable(result):
            import asyncio

            # The loop holds its tasks weakly, and one that waits on a stream would be collected.
            task = asyncio.run_coroutine_threadsafe(self._await(result, finish), _event_loop())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        else:
            self.put(partial(finish, result))

    async def _await(self, awaitable: Awaitable[object], finish: Callable[[object], T | None]) -> None:
        try:
            result = await awaitable
        except BaseException as fault:
            result = fault
        self.put(partial(finish, result))

    def _run_here(self, function: Callable[[], Any]) -> Any:
        if threading.get_ident() == self._owner:
            return function()
        future: Future[Any] = Future()

        def work() -> None:
            try:
                future.set_result(function())
            except Exception as fault:
                future.set_exception(fault)

        with self._lock:
            if self._closed:
                raise RunStopped
            self._waiting.add(future)
        self.put(work)
        try:
            return future.result()
        finally:
            with self._lock:
                self._waiting.discard(future)


def _event_loop() -> AbstractEventLoop:
    """Return the process's one event loop, since an `async` client belongs to the loop that first used it."""
    import asyncio

    with _STARTING:
        if not _LOOPS:
            _LOOPS.append(asyncio.new_event_loop())
            threading.Thread(target=_LOOPS[0].run_forever, daemon=True).start()
    return _LOOPS[0]
