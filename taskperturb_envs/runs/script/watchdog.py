"""This program ends every process of a diagnosed script once its standard input closes.

The diagnosing process holds the other end of that pipe, so even SIGKILL closes it. The script stays in the
terminal's process group, for Ctrl-C and for its input. Its processes are known by the mark that they inherit
in their environment, which is all that comes through the pipe, or by their parents.
"""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_GRACE_SECONDS, _POLL_SECONDS = 5, 2


def _processes() -> Iterator[tuple[int, int, bytes]]:
    """Yield the id, the parent and the environment of each living process."""
    if sys.platform == "linux":
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                state, parent, *_ = (folder / "stat").read_bytes().rpartition(b")")[2].split()
                if state != b"Z":
                    yield int(folder.name), int(parent), (folder / "environ").read_bytes()
    else:
        listing = subprocess.run(["ps", "-AEww", "-o", "pid=,ppid=,state=,command="], stdout=subprocess.PIPE)
        for line in listing.stdout.splitlines():
            with suppress(ValueError):
                pid, parent, state, environment = line.split(None, 3)
                if not state.startswith(b"Z"):
                    yield int(pid), int(parent), environment


def _family(mark: bytes, known: set[int]) -> set[int]:
    processes = list(_processes())
    family = {pid for pid, _, environment in processes if pid in known or mark in environment}
    while children := {pid for pid, parent, _ in processes if parent in family} - family:
        family |= children
    return family


def _end_all(mark: bytes, family: set[int]) -> None:
    deadline, told = time.monotonic() + _GRACE_SECONDS, set[int]()
    while (found := _family(mark, family)) and time.monotonic() < deadline + _GRACE_SECONDS:
        late = time.monotonic() > deadline
        for pid in found if late else found - told:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL if late else signal.SIGTERM)
        family = told = found
        time.sleep(0.05)


def _watch() -> None:
    if not (mark := os.read(0, 2**16)):
        return
    family: set[int] = set()
    # A child that was given another environment can be found only while its parent lives.
    while not select.select([0], [], [], _POLL_SECONDS)[0]:
        family = _family(mark, family)
    _end_all(mark, family)


if __name__ == "__main__":
    _watch()
