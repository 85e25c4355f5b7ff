"""This module writes down an episode as a script or a server's client plays it, and reads it back."""

from __future__ import annotations

import json
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from typing_extensions import NotRequired, TypedDict

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.secrets import hide_secrets
from taskperturb_envs.core.views import Labels
from taskperturb_envs.episodes.records import Standing, episode_record
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.files.json_lines import json_line
from taskperturb_envs.results.episodes import EpisodeRecord

LEFT = "stopped_by_script"
"""How an episode has `ended` when its script or client went on to something else."""


class Origin(TypedDict):
    """This says where an episode was played. `arguments` make its environment again.

    `rows` has the name and family of each perturbation under which a served episode counts.
    """

    env: str
    arguments: Mapping[str, object]
    data: str
    split: str
    source: Mapping[str, object]
    rows: NotRequired[list[tuple[str, str]]]


class Opening(Origin):
    """This is a log's first line.

    `goal` is the shown `task`'s, and `refused` says why that is not perturbed.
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


class _LoggedStep(Standing):
    action: str
    text: str


class _End(TypedDict):
    ended: str
    error: str | None


class EpisodeLog:
    """This is one episode's file, which grows with each step, so that a killed process loses nothing.

    A reset that no step follows is no episode, and leaves no file. With `forks`, a copy of the log, or the
    log in a child process, goes on as another episode.
    """

    def __init__(self, folder: Path, opening: Opening, forks: bool) -> None:
        self._folder, self._opening, self._forks = folder, opening, forks
        self._lines, self._written, self._steps, self._ended = [json_line(opening)], 0, 0, False
        self._writer: tuple[int, int] | None = None

    @classmethod
    def begin(cls, folder: Path, rollout: Rollout, origin: Origin, forks: bool) -> EpisodeLog:
        assignment = rollout.assignment
        task_type, cluster = rollout.env.world.labels(assignment.task_id)
        opening: Opening = {
            "started": time.time_ns(),
            **origin,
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

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | ({"_writer": None} if self._forks else {})

    def update(self, rollout: Rollout) -> None:
        """Write down the rollout's latest step and its end, if they are new. Call this after each."""
        if self._ended:
            return
        if len(rollout.actions) > self._steps:
            self._steps, action = len(rollout.actions), hide_secrets(rollout.actions[-1])
            self._append(_LoggedStep(action=action, text=rollout.observation["text"], **rollout.standing()))
        if rollout.ended:
            self._ended = True
            if rollout.error or self._is_writing():
                self._append(_End(ended=rollout.ended, error=rollout.error))

    def add_unplayable(self, task_id: str, labels: Labels, reason: str) -> None:
        """Write down, in a file of its own, a task that this episode took the place of."""
        opening = self._opening.copy()
        opening["task_id"], opening["refused"] = task_id, reason
        opening["task_type"], opening["cluster"] = labels
        opening["original_task"] = opening["task"] = opening["text"] = ""
        EpisodeLog(self._folder, opening, forks=False)._append(_End(ended="error", error=reason))

    def _is_writing(self) -> bool:
        return self._writer == (os.getpid(), id(self)) if self._forks else self._writer is not None

    def _append(self, line: _LoggedStep | _End) -> None:
        self._lines.append(json_line(line))
        if not self._is_writing():
            self._writer, self._written = (os.getpid(), id(self)), 0
            self._path = self._folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl"
        with self._path.open("ab") as file:
            file.writelines(self._lines[self._written :])
        self._written = len(self._lines)


class Logged(NamedTuple):
    """This is an episode as it was read back. Unless it is `whole`, its process may have died in it."""

    opening: Opening
    record: EpisodeRecord | None
    error: str | None
    whole: bool


def read_episodes(folder: Path) -> Iterator[Logged]:
    for path in sorted(folder.glob("*.jsonl")):
        try:
            # What follows the last line end was cut off in writing.
            lines = list(map(json.loads, path.read_bytes().split(b"\n")[:-1]))
            if len(lines) < 2:
                continue
            opening, *steps = lines
            end: _End = steps.pop() if "ended" in steps[-1] else _End(ended=LEFT, error=None)
            actions, texts = [step["action"] for step in steps], [line["text"] for line in (opening, *steps)]
            record = (
                None
                if end["error"]
                else episode_record(opening["task"], actions, texts, steps[-1], end["ended"])
            )
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise DataError(f"{path} is damaged ({error!r}). Delete it, and run the same command.") from None
        yield Logged(opening, record, end["error"], whole=len(steps) < len(lines) - 1)
