"""This module runs one pass of a script with the drop-ins in place, and reads what came of each attempt."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from taskperturb_envs.core.errors import TaskPerturbError, UsageError
from taskperturb_envs.core.fingerprints import file_sha256
from taskperturb_envs.core.signals import termination_as_interrupt
from taskperturb_envs.episodes.log import Logged, read_episodes
from taskperturb_envs.episodes.pairing import Played, group_by_task
from taskperturb_envs.runs.script.setup import MADE, PASS_VARIABLE, SETUP_VARIABLE, Setup
from taskperturb_envs.runs.script.tasks import check_some_played

_STARTUP = Path(__file__).parents[2] / "compat" / "startup"
_FINISHED = "finished"
_GRACE_SECONDS = 1, 10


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
    def code(self) -> str:
        """Return the fingerprints of the Python files that the command named, when this pass finished."""
        return (self.folder / _FINISHED).read_text(encoding="ascii")

    def played(self) -> Played:
        """Return each task's episodes in the last attempt that played it, as a script may restart."""
        tasks: dict[tuple[str, str], list[Logged]] = {}
        attempts = self._attempts()
        for attempt in attempts:
            episodes = list(read_episodes(attempt))
            if not (self.finished and attempt == attempts[-1]):
                episodes = [episode for episode in episodes if episode.whole]
            tasks |= group_by_task(episodes)
        return tasks

    def run(self, command: Sequence[str], setup: Setup) -> None:
        earlier = self._attempts()
        attempt = self.folder / str(int(earlier[-1].name) + 1 if earlier else 1)
        attempt.mkdir(parents=True)
        files = [Path(word) for word in command if word.endswith(".py") and os.path.isfile(word)]  # noqa: PTH113
        code = " ".join(map(file_sha256, files))
        with tempfile.TemporaryDirectory() as spare:
            replace(setup, folder=attempt).save(path := Path(spare, "setup"))
            search = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
            status = _call(
                command, {"PYTHONPATH": search, SETUP_VARIABLE: str(path), PASS_VARIABLE: self.name}
            )
        if status:
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            raise ScriptFailed(f"The script {how} in the {self.name} pass.")
        if not (any(attempt.glob("*.jsonl")) or self.played()):
            raise ScriptFailed(f"In the {self.name} pass, the script {_why_idle(attempt)}")
        if setup.tasks:
            check_some_played(self.played(), setup.tasks)
        (self.folder / _FINISHED).write_text(code, encoding="ascii")

    def _attempts(self) -> list[Path]:
        numbered = (path for path in self.folder.glob("*") if path.name.isdecimal())
        return sorted(numbered, key=lambda path: int(path.name))


def _why_idle(attempt: Path) -> str:
    if (attempt / MADE).exists():
        return (
            "made an environment and took no step in it. If it skips tasks whose results it has stored, "
            f"turn that off, or name its output after ${PASS_VARIABLE}."
        )
    return (
        "never made an environment. It must use AlfredTWEnv, WebAgentTextEnv or ScienceWorldEnv, in a Python "
        "that keeps PYTHONPATH (no -E, -I or -S). A server that was already running is not reached."
    )


def _call(command: Sequence[str], variables: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, env=os.environ | variables)
    except OSError as error:
        raise UsageError(
            f"Cannot run {command[0]!r}: {error.strerror}. Give a whole command, as in: -- python agent.py"
        ) from None
    with process, termination_as_interrupt():
        try:
            return process.wait()
        except KeyboardInterrupt:
            # A terminal's Ctrl-C has reached the script too. Any other signal has not.
            for seconds, stop in zip(_GRACE_SECONDS, (process.terminate, process.kill), strict=True):
                with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                    process.wait(seconds)
                stop()
            raise
