"""Write served episodes down as a script's are, in a folder for each task."""

from __future__ import annotations

import hashlib
import logging
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.registration import WORLDS
from taskperturb_envs.episodes.log import EpisodeLog, Origin
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.runs.served import EPISODES, REFUSED, SERVERS, STOPPED_MARK
from taskperturb_envs.serving.draws import GroupDraw, is_train_task
from taskperturb_envs.serving.rollout import ServedRollout
from taskperturb_envs.storage.run_folder import lock_folder

_LOG = logging.getLogger("taskperturb_envs")
_MOST_REFUSED = 250_000


class Recorder:
    """A recorder logs served episodes. If it cannot write, it stops, play goes on, and `fault` says why.

    It holds the lock on a folder of its own, and marks that when it is closed, so that `report` can tell
    whether this server is running, has stopped or has died.
    """

    def __init__(self, folder: Path, name: str, template: TaskPerturbEnv, may_ask: bool) -> None:
        self.folder, self._env, self._template, self._may_ask = folder, name, template, may_ask
        self.fault: str | None = None
        self._home, self._lock, self._refused = folder / SERVERS / uuid.uuid4().hex, ExitStack(), set[int]()
        self._lock.enter_context(lock_folder(self._home))

    def close(self) -> None:
        with self._lock, self._writing():
            if not self.fault:
                (self._home / STOPPED_MARK).touch()

    def begin(self, rollout: ServedRollout, draw: GroupDraw, session_id: int) -> None:
        assignment = rollout.assignment
        origin = self._origin(assignment.task_id, draw)
        origin["session"] = _digest(session_id)
        if not self.fault:
            with self._writing():
                folder = self._folder_of(assignment.task_id, assignment.original.text, assignment.seed)
                rollout.log = EpisodeLog.begin(folder, rollout, origin, forks=False)

    def note_failed_reset(self, draw: GroupDraw, error: str) -> None:
        if (task_id := draw.task_id) is not None and not self.fault:
            origin, labels = self._origin(task_id, draw), self._template.world.labels(task_id)
            with self._writing():
                EpisodeLog.write_unplayed(self._folder_of(task_id, "", 0), origin, task_id, labels, error)

    def note_refused(self, session_id: int) -> None:
        """Write down that a client could not go on in a session, which expired or was an earlier server's."""
        if not (self.fault or session_id in self._refused or len(self._refused) >= _MOST_REFUSED):
            self._refused.add(session_id)
            with self._writing(), (self._home / REFUSED).open("a", encoding="ascii") as file:
                print(_digest(session_id), file=file)

    def update(self, rollout: ServedRollout) -> None:
        if rollout.log and not self.fault:
            with self._writing():
                rollout.log.update(rollout)
        if rollout.ended:
            rollout.log = None

    def check(self) -> None:
        if self.fault:
            raise DataError(self.fault)

    def _origin(self, task_id: str, draw: GroupDraw) -> Origin:
        world, assignment = self._template.world, draw.assignment
        if assignment is None or assignment.refused:
            counted = [*draw.requests.values()] if draw.selection.rate else []
        else:
            counted = [] if (kind := assignment.applied.kind) == NONE else [draw.requests[kind]]
        # The manifest has the arguments and the source, which can hold thousands of listed tasks.
        return Origin(
            env=self._env,
            arguments={},
            source={},
            data=world.source.data,
            split=self._template.split,
            rows=[*dict.fromkeys((request.name, request.family) for request in counted)],
            server=self._home.name,
            train=is_train_task(world, task_id),
            may_ask=self._may_ask,
        )

    def _folder_of(self, task_id: str, text: str, seed: int) -> Path:
        # Episodes pair within a folder, and a user's world may lay a task out anew for each seed.
        folder = self.folder / EPISODES / _digest((task_id, text, None if self._env in WORLDS else seed))
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.fault = f"Recording ended early, as {self.folder} could not be written to: {error.strerror}."
            _LOG.error("%s The server goes on.", self.fault)
            # For its open episodes, this is the same as the server's death.
            self._lock.close()


def _digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=10).hexdigest()
