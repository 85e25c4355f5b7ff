"""Keep the open sessions. Clients may never close theirs, so all but the latest wait on disk."""

from __future__ import annotations

import hashlib
import pickle
import secrets
import sqlite3
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import islice, takewhile
from time import monotonic
from typing import NamedTuple

from taskperturb_envs.core.errors import TaskPerturbError, UsageError
from taskperturb_envs.serving.engines import Session

_IDS = 2**53
"""Any JSON reader keeps such a number whole."""


class Limits(NamedTuple):
    max_sessions: int
    max_loaded: int
    idle_seconds: float


class Full(TaskPerturbError):
    """The server has all the sessions that it may."""


class NoSession(UsageError):
    """An id is not that of an open session."""


class Sessions:
    """This holds the open sessions, and only the event loop calls it.

    `unload` takes the environment of a session that leaves memory.
    """

    def __init__(self, limits: Limits, unload: Callable[[Session], None]) -> None:
        self._limits, self._unload = limits, unload
        self._loaded: OrderedDict[int, Session] = OrderedDict()
        # With no name, the database is a private temporary file, which no way of ending leaves behind.
        self._shelf = sqlite3.connect("", isolation_level=None)
        self._shelf.execute("PRAGMA journal_mode = MEMORY")
        self._shelf.execute("CREATE TABLE shelf (id INTEGER PRIMARY KEY, used REAL, rollout BLOB)")
        self._shelf.execute("CREATE INDEX oldest ON shelf (used)")
        self._shelved = 0

    def __len__(self) -> int:
        self._expire()
        return len(self._loaded) + self._shelved

    def ids(self) -> list[int]:
        self._expire()
        return [*(id_ for (id_,) in self._shelf.execute("SELECT id FROM shelf")), *self._loaded]

    def named(self, name: str) -> int:
        """Return the id of the session that a client knows by a name, and open it if need be."""
        id_ = int(hashlib.sha256(name.encode()).hexdigest(), 16) % _IDS
        try:
            return self._find(id_).id
        except NoSession:
            return self.create(id_=id_)

    def create(self, counted: bool = False, id_: int | None = None) -> int:
        """Open a session. It is `counted` already if a library has held its connection to the limit."""
        if len(self) >= self._limits.max_sessions and not counted:
            raise Full(
                f"The server has its limit of {self._limits.max_sessions:,} sessions. Close some, wait until "
                f"they have been idle for {self._limits.idle_seconds:g} seconds, or raise --max-sessions."
            )
        self._make_room()
        # Counted ids would lead a client of an earlier server into somebody else's session.
        id_ = secrets.randbelow(_IDS) if id_ is None else id_
        self._loaded[id_] = Session(id_, monotonic())
        return id_

    @asynccontextmanager
    async def use(self, id_: int) -> AsyncIterator[Session]:
        """Hold a session for one request, so that its requests take turns."""
        session = self._find(id_)
        session.requests += 1
        try:
            async with session.lock:
                if id_ not in self._loaded:
                    raise self._unknown(id_)
                yield session
        finally:
            session.requests -= 1
            if id_ in self._loaded:
                session.used = monotonic()
                self._loaded.move_to_end(id_)

    def remove(self, id_: int) -> None:
        self._unload(self._loaded.pop(id_))

    def close(self) -> None:
        self._shelf.close()

    def _find(self, id_: int) -> Session:
        session = self._loaded.get(id_)
        if session and (session.requests or session.used >= self._oldest_allowed()):
            return session
        self._expire()
        query = "SELECT rollout FROM shelf WHERE id = ?"
        if not (row := 0 <= id_ < _IDS and self._shelf.execute(query, [id_]).fetchone()):
            raise self._unknown(id_)
        self._make_room()
        self._shelved -= self._shelf.execute("DELETE FROM shelf WHERE id = ?", [id_]).rowcount
        return self._loaded.setdefault(id_, Session(id_, monotonic(), pickle.loads(row[0])))

    def _make_room(self) -> None:
        waiting = (item for item in self._loaded.items() if not item[1].requests)
        for id_, session in list(islice(waiting, max(len(self._loaded) + 1 - self._limits.max_loaded, 0))):
            self._unload(session)
            row = id_, session.used, pickle.dumps(session.rollout)
            self._shelved += self._shelf.execute("INSERT INTO shelf VALUES (?, ?, ?)", row).rowcount
            del self._loaded[id_]

    def _expire(self) -> None:
        oldest = self._oldest_allowed()
        for id_, session in list(takewhile(lambda item: item[1].used < oldest, self._loaded.items())):
            if not session.requests:
                self.remove(id_)
        self._shelved -= self._shelf.execute("DELETE FROM shelf WHERE used < ?", [oldest]).rowcount

    def _oldest_allowed(self) -> float:
        return monotonic() - self._limits.idle_seconds

    def _unknown(self, id_: int) -> NoSession:
        return NoSession(
            f"The id {id_} is not valid. Its session was closed, was idle for over "
            f"{self._limits.idle_seconds:g} seconds, or is another server's. Create a new one."
        )
