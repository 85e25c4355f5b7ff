"""Write served episodes down as a script's are, in a folder for each task."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.envs.registration import WORLDS
from taskperturb_envs.episodes.log import EpisodeLog, Origin
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.runs.served import EPISODES
from taskperturb_envs.serving.rollout import ServedRollout

_LOG = logging.getLogger("taskperturb_envs")


class Recorder:
    """A recorder logs served episodes. If it cannot write, it stops, play goes on, and `fault` says why."""

    def __init__(self, folder: Path, env: str) -> None:
        self.folder, self._env = folder, env
        self.fault: str | None = None

    def begin(self, rollout: ServedRollout, requests: Mapping[str, Request]) -> None:
        """Begin an episode's log. `requests` has the one under which each possible kind is reported."""
        assignment, env, kind = rollout.assignment, rollout.env, rollout.episode.kind
        counted = requests.values() if assignment.refused else [] if kind == NONE else [requests[kind]]
        rows = [*dict.fromkeys((request.name, request.family) for request in counted)]
        # The manifest has the arguments and the source, which can hold thousands of listed tasks.
        origin = Origin(
            env=self._env, arguments={}, source={}, data=env.world.source.data, split=env.split, rows=rows
        )
        # Episodes pair within a folder, and a user's world may lay a task out anew for each seed.
        key = ascii(
            (assignment.task_id, assignment.original.text, None if self._env in WORLDS else assignment.seed)
        )
        folder = self.folder / EPISODES / hashlib.blake2b(key.encode(), digest_size=10).hexdigest()
        if not self.fault:
            with self._writing():
                folder.mkdir(parents=True, exist_ok=True)
                rollout.log = EpisodeLog.begin(folder, rollout, origin, forks=False)

    def update(self, rollout: ServedRollout) -> None:
        if rollout.log and not self.fault:
            with self._writing():
                rollout.log.update(rollout)
        if rollout.ended:
            rollout.log = None

    def check(self) -> None:
        if self.fault:
            raise DataError(self.fault)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.fault = f"Recording ended early, as {self.folder} could not be written to: {error.strerror}."
            _LOG.error("%s The server goes on.", self.fault)
