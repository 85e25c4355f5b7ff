"""Keep the JVMs of this process, and decide which environments share each."""

from __future__ import annotations

import os
import threading
import weakref

from loky import cpu_count

from taskperturb_envs.core.errors import whole_number
from taskperturb_envs.worlds.scienceworld.simulation.installation import find_java, find_package
from taskperturb_envs.worlds.scienceworld.simulation.simulator import Simulator

JVMS_VARIABLE = "TASKPERTURB_JVMS"
# Each JVM costs some 250 MB and its own compiling, and beyond a few, Python cannot keep them busy.
_USUAL_MOST_JVMS = 4
_CROWDED = 16
_FULL = 128


class Host:
    """A host runs one JVM at a time. Its environments keep it alive, and hold `lock` while they use it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.guests: weakref.WeakSet[object] = weakref.WeakSet()
        self.founder = threading.get_ident()
        self._simulator: Simulator | None = None

    def simulator(self) -> Simulator:
        """Return the running JVM, or else start one."""
        if self._simulator is None or not self._simulator.answers():
            self._simulator = Simulator(find_java().program, find_package().jar)
        return self._simulator

    def close(self) -> None:
        if self._simulator:
            self._simulator.jvm.close()


_hosts: weakref.WeakSet[Host] = weakref.WeakSet()
_lock = threading.RLock()


def most_jvms() -> int:
    """Return how many JVMs the environments spread over. More start only when all of these are full."""
    if not (given := os.environ.get(JVMS_VARIABLE)):
        return min(int(cpu_count()), _USUAL_MOST_JVMS)
    return whole_number(JVMS_VARIABLE, int(given) if given.isdecimal() else given, 1)


def join(guest: object) -> Host:
    """Join the emptiest host, or a new one if that is crowded or this thread could step beside it."""
    with _lock:
        host = min(_hosts, key=lambda host: len(host.guests), default=None)
        new_thread = all(other.founder != threading.get_ident() for other in _hosts)
        may_spread = len(_hosts) < most_jvms()
        if (
            host is None
            or len(host.guests) >= _FULL
            or (may_spread and (new_thread or len(host.guests) >= _CROWDED))
        ):
            _hosts.add(host := Host())
        host.guests.add(guest)
        return host


def leave(host: Host, guest: object) -> None:
    with _lock:
        host.guests.discard(guest)
        if not host.guests:
            _hosts.discard(host)
            host.close()


def holds(host: Host) -> bool:
    """Tell whether the host is this process's, which in a forked child its parent's is not."""
    return host in _hosts


def _forget_hosts() -> None:
    """Start afresh in a forked child, where a lock that another thread held is never released."""
    global _lock
    _lock = threading.RLock()
    for host in _hosts:
        host.lock = threading.RLock()
    _hosts.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_hosts)
