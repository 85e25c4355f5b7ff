"""Start one Java process, talk to it, and end it."""

from __future__ import annotations

import os
import re
import socket
import subprocess
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from py4j.java_gateway import (
    GatewayClient,
    GatewayParameters,
    JavaClass,
    JavaGateway,
    JavaObject,
    find_jar_path,
)
from py4j.protocol import (
    GATEWAY_SERVER_OBJECT_ID,
    Py4JJavaError,
    escape_new_line,
    get_command_part,
    get_return_value,
)

from taskperturb_envs.core.errors import EngineError
from taskperturb_envs.worlds.scienceworld.simulation.installation import INSTALL_JAVA

START_SECONDS = 120
REPLY_SECONDS = 30
# The simulator keeps objects in hash sets. With one hash for all, their order depends on the episode alone.
SAME_HASHES = ("-XX:+UnlockExperimentalVMOptions", "-XX:hashCode=2")
_OPTIONS = (
    *SAME_HASHES,
    # The heap grows with the games in it, and the limit is for a JVM that is full.
    *("-Xms192m", "-Xmx768m"),
    # A load makes 12 MB that is garbage after the next. This keeps it out of the old generation.
    *("-Xmn128m", "-XX:SurvivorRatio=4", "-XX:TargetSurvivorRatio=90"),
    "-XX:+UseSerialGC",
    # The simulator would catch the error, and score it against the agent.
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:+DisplayVMOutputToStderr",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    # Numbers and case in observations follow the locale.
    "-Duser.language=en",
    "-Duser.country=US",
    "-Dfile.encoding=UTF-8",
)
# The server listens on loopback, wants a token, and exits when its standard input closes.
_SERVER = ("py4j.GatewayServer", "--die-on-broken-pipe", "--enable-auth", "0")
_RETURNED_OBJECT = re.compile(r"[xy][rlahtg](o\d+)")
_MOST_FREED_AT_ONCE = 500
_RUNNING: weakref.WeakSet[Jvm] = weakref.WeakSet()

Call = tuple[Any, ...]
"""A Java object, the name of its method, and the arguments."""


class Jvm:
    """This JVM ends on `close()`, when it is collected, and when this process ends in any way.

    py4j's proxies are used, but not its connection, which has no time limit, sends a failed command twice,
    and frees Java objects from the garbage collector, even in a forked child.
    """

    def __init__(self, java: str, jar: Path) -> None:
        self.patience: float = START_SECONDS
        self.fault: str | None = None
        """Why the process was lost, if it died or hung."""
        self.held: list[str] = []
        """Where the ids of returned Java objects are noted. Each game puts its own list here for its turn."""
        self._unwanted: deque[str] = deque()
        self._streams = ExitStack()
        self._log = self._streams.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        self._socket = self._streams.enter_context(socket.socket())
        self.process = subprocess.Popen(
            # The py4j inside the simulator's jar is too old to ask for a token.
            [java, *_OPTIONS, "-cp", os.pathsep.join([find_jar_path(), str(jar)]), *_SERVER],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # The simulator reads its table of object types from there.
            cwd=jar.parent,
            # Ctrl-C in a terminal or notebook is for Python alone.
            start_new_session=True,
        )
        self._streams.enter_context(self.process)
        self._finalizer = weakref.finalize(self, _stop, self.process, self._streams)
        _RUNNING.add(self)
        try:
            self._connect()
        except BaseException:
            self.close()
            raise
        self.patience = REPLY_SECONDS

    @property
    def closed(self) -> bool:
        return not self._finalizer.alive

    def close(self) -> None:
        self._finalizer()

    def java_class(self, name: str) -> Any:
        return JavaClass(name, self._client)

    def singleton(self, name: str) -> Any:
        """Return a Scala `object`."""
        return getattr(self.java_class(f"{name}$"), "MODULE$")

    def array(self, class_name: str, items: list[Any]) -> Any:
        array = self._gateway.new_array(self.java_class(class_name), len(items))
        for index, item in enumerate(items):
            array[index] = item
        return array

    def release(self, held: list[str], keep: int = 0) -> None:
        """Free all but the first `keep` of these Java objects with the next command. Any thread may ask."""
        self._unwanted.extend(held[keep:])
        del held[keep:]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Free on exit the Java objects that are returned inside."""
        held, keep = self.held, len(self.held)
        try:
            yield
        finally:
            self.release(held, keep)

    @contextmanager
    def patient(self, seconds: float) -> Iterator[None]:
        usual, self.patience = self.patience, seconds
        try:
            yield
        finally:
            self.patience = usual

    def call_all(self, *calls: Call) -> list[Any]:
        """Make calls in one round trip. All are made, even after one that throws."""
        commands = [
            f"c\n{target._target_id}\n{method}\n{''.join(map(get_command_part, arguments))}e\n"
            for target, method, *arguments in calls
        ]
        return [get_return_value(reply, self._client) for reply in self.exchange(commands)]

    def exchange(self, commands: Sequence[str]) -> list[str]:
        # Java answers each, and would block on more answers than the socket holds.
        freed = min(len(self._unwanted), _MOST_FREED_AT_ONCE)
        sent = [*(f"m\nd\n{self._unwanted.popleft()}\ne\n" for _ in range(freed)), *commands]
        try:
            self._socket.settimeout(self.patience)
            self._socket.sendall("".join(sent).encode("utf-8", "replace"))
            received = b""
            while received.count(b"\n") < len(sent):
                if not (more := self._socket.recv(2**16)):
                    raise ConnectionResetError
                received += more
        except TimeoutError:
            raise self._failure(f"gave no answer within {self.patience:g} seconds") from None
        except OSError:
            raise self._failure("died") from None
        except BaseException:
            # The answer to this command would be taken for the next one's.
            self.close()
            raise
        replies = [line[1:] for line in received.decode().split("\n")[freed:-1]]
        self.held += [returned[1] for returned in map(_RETURNED_OBJECT.fullmatch, replies) if returned]
        return replies

    def _connect(self) -> None:
        assert self.process.stdout is not None
        watchdog = threading.Timer(START_SECONDS, self.process.kill)
        watchdog.start()
        printed = b""
        try:
            # Java's own warnings come before the port.
            while (line := self.process.stdout.readline()) and not line.strip().isdigit():
                printed += line
            token = self.process.stdout.readline().decode().strip()
        finally:
            watchdog.cancel()
        if not token or self._socket.connect_ex(("127.0.0.1", int(line))):
            raise EngineError(
                f"Java did not start ScienceWorld: {self._last_words(printed) or 'it printed nothing'}. "
                f"Check JAVA_HOME and JAVA_TOOL_OPTIONS. {INSTALL_JAVA}"
            )
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.exchange([f"A\n{escape_new_line(token)}\n"])
        self._client = _Client(self)
        self._gateway = JavaGateway(gateway_parameters=GatewayParameters(enable_memory_management=False))
        self._gateway.set_gateway_client(self._client)
        # Java would hold back the second of two answers for some 40 ms, until the first is acknowledged.
        for connection in self._java_sockets():
            connection.setTcpNoDelay(True)
        system = self.java_class("java.lang.System")
        # The simulator prints as it runs, and would fill the pipe.
        system.out.close()
        if len({system.identityHashCode(self.java_class("java.lang.Object")()) for _ in range(2)}) > 1:
            raise EngineError(
                f"This Java ignores {SAME_HASHES[-1]}, so episodes would not repeat. "
                f"Use a HotSpot runtime such as OpenJDK. {INSTALL_JAVA}"
            )

    def _java_sockets(self) -> list[Any]:
        server = JavaObject(GATEWAY_SERVER_OBJECT_ID, self._client)
        connections = server.getClass().getDeclaredField("connections")
        connections.setAccessible(True)
        return [connection.getSocket() for connection in connections.get(server).toArray()]

    def _failure(self, what: str) -> EngineError:
        said = "" if self.closed else self._last_words()
        self.fault = (
            f"ScienceWorld's JVM {what}{f' ({said})' if said else ''}. "
            "The episode is lost, and the next reset() starts a new JVM."
        )
        self.close()
        return EngineError(self.fault)

    def _last_words(self, printed: bytes = b"") -> str:
        self._log.seek(0)
        return " ".join((printed + self._log.read()).decode(errors="replace").split())[-500:]

    def _disown(self) -> None:
        """In a forked child, let go of the parent's JVM, which an open pipe would keep alive."""
        if self._finalizer.detach():
            self.process.returncode = 0
            self._streams.close()


class _Client(GatewayClient):  # type: ignore[misc]
    def __init__(self, jvm: Jvm) -> None:
        super().__init__(gateway_parameters=GatewayParameters())
        # py4j's proxies form cycles, which must not keep the process alive.
        self._jvm = weakref.proxy(jvm)

    def send_command(self, command: str, retry: bool = True, binary: bool = False) -> str:
        return str(self._jvm.exchange([command])[0])


def thrown(error: Py4JJavaError) -> str:
    """Return the Java exception, in one line."""
    return str(error.java_exception.toString())


def _stop(process: subprocess.Popen[bytes], streams: ExitStack) -> None:
    process.kill()
    streams.close()


def _disown_all() -> None:
    for jvm in list(_RUNNING):
        jvm._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
