"""Lend environments to sessions, and step them in threads."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from taskperturb_envs.core.errors import EngineError
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.registration import world_entry
from taskperturb_envs.episodes.pool import EnvPool
from taskperturb_envs.serving.rollout import ServedRollout

T = TypeVar("T")


@dataclass
class Session:
    """A session holds one client's episode.

    `env`, if it is set, has the `rollout` in play. `requests` counts those that want the `lock`.
    """

    id: int
    used: float
    rollout: ServedRollout | None = None
    env: TaskPerturbEnv | None = None
    requests: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Engines:
    """This lends the pool's environments to sessions, and steps them in threads.

    `replays` counts the episodes that were played again, after a time on the shelf or a lost engine.
    """

    def __init__(self, pool: EnvPool) -> None:
        self._pool, self.template = pool, pool.template
        self._threads = ThreadPoolExecutor(world_entry(pool.name).threads)
        self._mending, self._closed = threading.Lock(), False
        self.replays = 0

    async def run(self, session: Session, work: Callable[[TaskPerturbEnv], T]) -> T:
        """Do the work on an environment that is where the session's episode is."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._run, session, work)

    def take_back(self, session: Session) -> None:
        if session.env is not None:
            self._pool.give_back(session.env)
            if session.rollout:
                session.rollout.release()
        session.env = None

    def close(self) -> None:
        """Stop the threads. Checking a swap can take minutes, so its JVM is closed until it gives up."""
        self._closed = True
        ending = threading.Thread(target=self._threads.shutdown, kwargs={"cancel_futures": True})
        ending.start()
        working = True
        while working:
            ending.join(0.5)
            working = ending.is_alive()
            self._pool.close()

    def _run(self, session: Session, work: Callable[[TaskPerturbEnv], T]) -> T:
        # Sessions share a JVM, so its death is no fault of this one's unless it happens again.
        with suppress(EngineError):
            return self._attempt(session, work)
        # One at a time, or the action that kills a JVM would spoil the others' second try with its own.
        with self._mending:
            return self._attempt(session, work)

    def _attempt(self, session: Session, work: Callable[[TaskPerturbEnv], T]) -> T:
        if self._closed:
            raise EngineError("The server is stopping.")
        try:
            if session.env is None:
                session.env = self._pool.lend()
                if session.rollout:
                    self.replays += 1
                    session.rollout.resume(session.env)
            return work(session.env)
        except BaseException:
            self.take_back(session)
            raise
