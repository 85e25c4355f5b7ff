"""This module runs one pass of a script with the drop-ins in place, and reads what came of each attempt."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from taskperturb_envs.core.errors import DataError, TaskPerturbError, UsageError
from taskperturb_envs.core.signals import termination_as_interrupt
from taskperturb_envs.episodes.log import Logged, read_episodes
from taskperturb_envs.episodes.pairing import Played, group_by_task
from taskperturb_envs.files.text import write_json
from taskperturb_envs.runs.script.delivery import Holdings
from taskperturb_envs.runs.script.inputs import RECORD, Opened
from taskperturb_envs.runs.script.naming import program_files
from taskperturb_envs.runs.script.opened import RECORD_VARIABLE, FileRecorder
from taskperturb_envs.runs.script.setup import MADE, PASS_VARIABLE, SETUP_VARIABLE, Setup
from taskperturb_envs.runs.script.site import running_site
from taskperturb_envs.runs.script.tasks import check_some_played
from taskperturb_envs.storage.migrations import unwatched_script_files

_STARTUP = Path(__file__).parents[2] / "compat" / "startup"
_FINISHED, _HOLDINGS = "finished", "holdings.json"
_GRACE_SECONDS = 1
ORIGINAL = "original"
_LIKELY_CAUSE = (
    " If it runs on its own, it probably looks the task up in a table. A perturbation changes the task's "
    "text, the folder's name in ALFWorld's `extra.gamefile`, and ScienceWorld's `taskName`."
)


class ScriptFailed(TaskPerturbError, RuntimeError):
    """A diagnosed script exited with an error, or played nothing."""


@dataclass(frozen=True)
class Pass:
    """A pass runs a script under one perturbation, or under none.

    Its `folder` has a numbered folder of episodes for each attempt.
    """

    name: str
    folder: Path

    @classmethod
    def under(cls, out: Path, number: int, name: str) -> Pass:
        plain = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII)[-40:].strip("-.")
        return cls(name, out.absolute() / "passes" / f"{number}-{plain}")

    @property
    def finished(self) -> bool:
        return (self.folder / _FINISHED).exists()

    @property
    def holdings(self) -> Holdings:
        """Return the tasks that the script's files held when this pass finished."""
        path = self.folder / _HOLDINGS
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (ValueError, TypeError, RecursionError):
            raise DataError(f"{path} is damaged. Delete its folder, and run the same command.") from None

    def finish(self, holdings: Holdings) -> None:
        write_json(self.folder / _HOLDINGS, holdings)
        (self.folder / _FINISHED).touch()

    def opened(self) -> list[Opened]:
        return list(map(Opened.read, self._attempts()))

    def unwatched(self, command: Sequence[str]) -> dict[str, str]:
        """Return the versions of the script's files, if the pass has no record of what it opened."""
        mark = (self.folder / _FINISHED).read_text(encoding="ascii") if self.finished else ""
        return unwatched_script_files(mark, command)

    def played(self, ended_well: bool = False) -> Played:
        """Return each task's episodes in the last attempt that played it, as a script may restart.

        An episode that was left open counts only once the pass is finished, or its script has `ended_well`.
        """
        tasks: dict[tuple[str, str], list[Logged]] = {}
        attempts = self._attempts()
        for attempt in attempts:
            episodes = list(read_episodes(attempt))
            if not ((ended_well or self.finished) and attempt == attempts[-1]):
                episodes = [episode for episode in episodes if episode.whole]
            tasks |= group_by_task(episodes)
        return tasks

    def run(self, command: Sequence[str], setup: Setup) -> None:
        """Make an attempt, which raises unless the pass may now be finished."""
        earlier = self._attempts()
        attempt = self.folder / str(int(earlier[-1].name) + 1 if earlier else 1)
        attempt.mkdir(parents=True)
        recorder = FileRecorder.begin(attempt / RECORD)
        for file in program_files(command):
            recorder.note(file.absolute())
        with tempfile.TemporaryDirectory() as spare:
            (setup := replace(setup, folder=attempt)).save(path := Path(spare, "setup"))
            search = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
            variables = {"PYTHONPATH": search, SETUP_VARIABLE: str(path), PASS_VARIABLE: self.name}
            try:
                with running_site(setup, Path(spare)) as note_finished:
                    if not (status := _call(command, variables | {RECORD_VARIABLE: str(attempt / RECORD)})):
                        note_finished()
            finally:
                for name in Opened.read(attempt).updated():
                    recorder.note(Path(name), os.O_WRONLY)
        if status:
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            cause = _LIKELY_CAUSE * (status > 0 and self.name != ORIGINAL and (attempt / MADE).exists())
            raise ScriptFailed(f"The script {how} in the {self.name} pass.{cause}")
        if not (any(attempt.glob("*.jsonl")) or self.played()):
            raise ScriptFailed(f"In the {self.name} pass, the script {_why_idle(attempt, setup)}")
        if setup.tasks:
            check_some_played(self.played(ended_well=True), setup.tasks)

    def _attempts(self) -> list[Path]:
        numbered = (path for path in self.folder.glob("*") if path.name.isdecimal())
        return sorted(numbered, key=lambda path: int(path.name))


def _why_idle(attempt: Path, setup: Setup) -> str:
    if setup.site:
        return f"went past no start page of the site. Its address must be http://127.0.0.1:{setup.site[0]}."
    if (attempt / MADE).exists():
        return (
            "made an environment and took no step in it. If it skips tasks whose results it has stored, "
            f"turn that off, or name its output after ${PASS_VARIABLE}."
        )
    return (
        "never made an environment. It must use AlfredTWEnv, TextWorld, WebAgentTextEnv or ScienceWorldEnv, "
        "in a Python that keeps PYTHONPATH (no -E, -I or -S). A server that was already running is not "
        "reached. For a client of WebShop's site, give --site-port."
    )


def _call(command: Sequence[str], variables: dict[str, str]) -> int:
    """Run a command and return its status. Nothing that it started outlives the call, or this process."""
    process = None
    try:
        with termination_as_interrupt(), _watchdog(f"{SETUP_VARIABLE}={variables[SETUP_VARIABLE]}"):
            process = _start(command, variables)
            try:
                return process.wait()
            except KeyboardInterrupt:
                # A terminal's Ctrl-C has reached the script too, which may be saving its work.
                with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                    process.wait(_GRACE_SECONDS)
                raise
    finally:
        if process:
            process.kill()
            process.wait()


def _start(command: Sequence[str], variables: dict[str, str]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, env=os.environ | variables)
    except OSError as error:
        raise UsageError(
            f"Cannot run {Path(command[0]).name!r}: {error.strerror}. Give a whole command, as in: "
            "-- python agent.py"
        ) from None


@contextmanager
def _watchdog(mark: str) -> Iterator[None]:
    if os.name != "posix":
        yield
        return
    program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("watchdog.py"))]
    # In a session of its own, it survives a signal to this process's whole group.
    with subprocess.Popen(program, bufsize=0, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        assert watchdog.stdin
        watchdog.stdin.write(os.fsencode(mark))
        try:
            yield
        finally:
            # On an interrupt, leaving the block would not wait.
            watchdog.communicate()
