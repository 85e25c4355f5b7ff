"""This module stops a run's threads with it, and cleans up on a scheduler's SIGTERM as on Ctrl-C."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

RUN_STOPPED: ContextVar[threading.Event] = ContextVar("run_stopped")
"""In each thread of a run, this is set once the run has stopped."""


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)
