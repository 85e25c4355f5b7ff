"""This module writes down an episode as a script or a server's client plays it, and reads it back."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from typing_extensions import NotRequired, TypedDict

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.secrets import hide_secrets
from taskperturb_envs.core.views import Labels
from taskperturb_envs.episodes.copies import DROPPED, ELSEWHERE, KEPT, without_look_ahead
from taskperturb_envs.episodes.records import Standing, episode_record
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.files.json_lines import json_line, logged_rows
from taskperturb_envs.results.episodes import EpisodeRecord

LEFT = "stopped_by_script"
"""How an episode has `ended` when its script or client went on to something else."""
_ORIGINALS: WeakValueDictionary[str, EpisodeLog] = WeakValueDictionary()


class Origin(TypedDict):
    """This says where an episode was played. `arguments` make its environment again.

    `rows` has the name and family of each perturbation under which a served episode counts. It also
    names its `server` and its `session`, and says whether its task is a `train` task. A client of
    WebShop's site has no way to ask, and so `may_ask` is False.
    """

    env: str
    arguments: Mapping[str, object]
    data: str
    split: str
    source: Mapping[str, object]
    rows: NotRequired[list[tuple[str, str]]]
    server: NotRequired[str]
    session: NotRequired[str]
    train: NotRequired[bool]
    may_ask: NotRequired[bool]


class Opening(Origin):
    """This is a log's first line.

    `goal` is the shown `task`'s, and `refused` says why that is not perturbed. `lineage` names the log
    of the reset and then each copy that led to this one, which was made after `copied_at` steps.
    """

    started: int
    task_id: str
    task_type: str
    cluster: str
    seed: NotRequired[int]
    original_task: str
    kind: str
    unverified: bool
    refused: str | None
    task: str
    goal: NotRequired[Mapping[str, Any]]
    text: str
    lineage: NotRequired[list[str]]
    copied_at: NotRequired[int]


class _LoggedStep(Standing):
    action: str
    text: str
    at: int
    original_is: str


class _Refusal(TypedDict):
    refusal: str


class _End(TypedDict):
    ended: str
    error: str | None


class EpisodeLog:
    """This is one episode's file, which grows with each step, so that a killed process loses nothing.

    A reset that no step follows is no episode, and leaves no file. With `forks`, a copy of the log, or the
    log in a child process, goes on in a file of its own.
    """

    def __init__(self, folder: Path, opening: Opening, forks: bool) -> None:
        self._folder, self._opening, self._forks = folder, opening, forks
        self._lines, self._written, self._steps, self._ended = list[bytes](), 0, 0, False
        self._pid = self._first_pid = os.getpid()
        if forks:
            self._opening = {**opening, "lineage": [name := _new_name()], "copied_at": 0}
            _ORIGINALS[name] = self

    @classmethod
    def begin(cls, folder: Path, rollout: Rollout, origin: Origin, forks: bool) -> EpisodeLog:
        assignment = rollout.assignment
        task_type, cluster = rollout.env.world.labels(assignment.task_id)
        opening: Opening = {
            "started": time.time_ns(),
            **origin,  # type: ignore[typeddict-item]
            "task_id": assignment.task_id,
            "task_type": task_type,
            "cluster": cluster,
            "seed": assignment.seed,
            "original_task": assignment.original.text,
            "kind": assignment.applied.kind,
            "unverified": assignment.applied.unverified,
            "refused": assignment.refused,
            "task": rollout.observation["task"],
            "goal": asdict(assignment.applied.task.goal),
            "text": rollout.observation["text"],
        }
        return cls(folder, opening, forks)

    @classmethod
    def write_unplayed(
        cls, folder: Path, origin: Origin, task_id: str, labels: Labels, reason: str, is_skip: bool = False
    ) -> None:
        """Write down a task that could not be begun. That is an error, unless it is unplayable."""
        opening: Opening = {
            "started": time.time_ns(),
            **origin,  # type: ignore[typeddict-item]
            "task_id": task_id,
            "task_type": labels.task_type,
            "cluster": labels.cluster,
            "original_task": "",
            "kind": "none",
            "unverified": False,
            "refused": reason if is_skip else None,
            "task": "",
            "text": "",
        }
        cls(folder, opening, forks=False)._append(_End(ended="error", error=reason))

    def __getstate__(self) -> dict[str, object]:
        self._notice_fork()
        return vars(self) | {"_lines": self._lines.copy()}

    def __setstate__(self, state: Mapping[str, object]) -> None:
        vars(self).update(state)
        if self._forks:
            self._become_copy()

    def update(self, rollout: Rollout) -> None:
        """Write down the rollout's latest step and its end, if they are new. Call this after each."""
        if self._ended:
            return
        self._notice_fork()
        if len(rollout.actions) > self._steps:
            self._steps, action = len(rollout.actions), hide_secrets(rollout.actions[-1])
            text, standing = rollout.observation["text"], rollout.standing()
            now, original_is = time.time_ns(), self._original_is()
            self._append(_LoggedStep(action=action, text=text, at=now, original_is=original_is, **standing))
        if rollout.ended:
            self._ended = True
            if rollout.error or self._written:
                self._append(_End(ended=rollout.ended, error=rollout.error))

    def note_refusal(self, reason: str) -> None:
        """Write down that the script was refused something. If no step follows, that is an error."""
        if not self._ended:
            self._notice_fork()
            self._append(_Refusal(refusal=reason))

    def _original_is(self) -> str:
        if self._pid != self._first_pid:
            return ELSEWHERE
        return DROPPED if self._forks and self._opening["lineage"][0] not in _ORIGINALS else KEPT

    def _notice_fork(self) -> None:
        if self._forks and self._pid != os.getpid():
            self._become_copy()

    def _become_copy(self) -> None:
        opening = self._opening = self._opening.copy()
        opening["lineage"], opening["copied_at"] = [*opening["lineage"], _new_name()], self._steps
        if not self._steps:
            opening["started"] = time.time_ns()
        self._pid, self._written = os.getpid(), 0

    def _append(self, line: _LoggedStep | _Refusal | _End) -> None:
        self._lines.append(json_line(line))
        new = self._lines[self._written :]
        if not self._written:
            self._path = self._folder / f"{time.time_ns()}-{_new_name()}.jsonl"
            new.insert(0, json_line(self._opening))
        with self._path.open("ab") as file:
            file.writelines(new)
        self._written = len(self._lines)


def _new_name() -> str:
    return uuid.uuid4().hex[:16]


def describe_fault(fault: BaseException) -> str:
    return hide_secrets(f"{type(fault).__name__}: {fault}")


class Logged(NamedTuple):
    """This is an episode as it was read back. Unless it is `whole`, its process may have died in it.

    `last_step` is a time, as `started` is. `original_is` says what had then become of the log that it copies.
    """

    opening: Opening
    record: EpisodeRecord | None
    error: str | None
    whole: bool
    last_step: int = 0
    original_is: str = KEPT

    @property
    def is_left(self) -> bool:
        return self.record is not None and self.record["ended"] == LEFT

    @property
    def is_won(self) -> bool:
        return self.record is not None and self.record["shown_status"] == "met"

    @property
    def score(self) -> float:
        return self.record["shown_score"] if self.record else 0.0


def read_episodes(folder: Path) -> Iterator[Logged]:
    return without_look_ahead(filter(None, map(_read_log, sorted(folder.glob("*.jsonl")))))


def _read_log(path: Path) -> Logged | None:
    try:
        lines = logged_rows(path)
        if len(lines) < 2:
            return None
        opening, *rest = lines
        end: _End = rest.pop() if (whole := "ended" in rest[-1]) else _End(ended=LEFT, error=None)
        steps = [line for line in rest if "refusal" not in line]
        error, last = end["error"], steps[-1] if steps else {}
        if rest and end["ended"] == LEFT:
            error = rest[-1].get("refusal")
        actions, texts = [step["action"] for step in steps], [line["text"] for line in (opening, *steps)]
        record = None if error else episode_record(opening["task"], actions, texts, steps[-1], end["ended"])
        if record and not opening.get("may_ask", True):
            record["may_ask"] = False
        # A file is named after the time of its first step, which stands in where steps have none.
        last_step = last.get("at") or int(path.name.partition("-")[0])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as fault:
        raise DataError(f"{path} is damaged ({fault!r}). Delete it, and run the same command.") from None
    return Logged(opening, record, error, whole, last_step, last.get("original_is", KEPT))
