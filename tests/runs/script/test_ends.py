"""Nothing that a script started outlives its diagnosis."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pty = pytest.importorskip("pty")

DIAGNOSE = """
import fcntl, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY)
signal.signal(signal.SIGINT, signal.default_int_handler)
from taskperturb_envs import diagnose_script
diagnose_script([sys.executable, "agent.py"], out="run")
"""
AGENT = """
import signal, subprocess, time
signal.signal(signal.SIGHUP, signal.SIG_IGN)
subprocess.run("sleep 100 &", shell=True, start_new_session=True)
subprocess.Popen("env -i /bin/sleep 100; true", shell=True, start_new_session=True)
try:
    print(input(), flush=True)
    time.sleep(100)
except KeyboardInterrupt:
    print("saved")
"""


@pytest.mark.parametrize("how", ["SIGTERM", "SIGKILL", "Ctrl-C"])
def test_a_script_reads_the_terminal_and_ends_with_all_of_its_children(how):
    Path("agent.py").write_text(AGENT)
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-c", DIAGNOSE]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, start_new_session=True) as process:
        os.write(keyboard, b"typed\n")
        assert process.stdout.readline() == b"typed\n"
        if how == "Ctrl-C":
            os.write(keyboard, b"\x03")
        else:
            process.send_signal(getattr(signal, how))
        # The pipe closes only once every process that inherited it has ended.
        assert process.communicate(timeout=30)[0] == b"saved\n" * (how == "Ctrl-C")
    os.close(keyboard)
    os.close(terminal)


def test_a_process_that_ignores_sigterm_is_killed(monkeypatch):
    from taskperturb_envs.runs.script import watchdog

    monkeypatch.setattr(watchdog, "_GRACE_SECONDS", 1)
    mark = {"MARK": str(Path.cwd())}
    command = ["/bin/sh", "-c", "trap '' TERM; echo; exec /bin/sleep 100"]
    with subprocess.Popen(command, env=mark, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        watchdog._end_all(f"MARK={mark['MARK']}".encode(), set())
        assert process.wait(30) == -signal.SIGKILL
