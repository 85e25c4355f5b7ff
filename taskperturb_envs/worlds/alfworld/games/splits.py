"""ALFWorld's splits share sentences by design, so a task is told apart by its room and its goal together."""

from __future__ import annotations

import logging
import os
from functools import cache, cached_property
from pathlib import Path

from taskperturb_envs.core.errors import as_list
from taskperturb_envs.core.splits import Splits, Stated
from taskperturb_envs.core.views import Source
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.games.builtin import ROOMS
from taskperturb_envs.worlds.alfworld.games.files import FOLDERS, ROOT, official_folder, subfolders

_LOG = logging.getLogger("taskperturb_envs")


def splits_of(source: Source) -> Splits:
    return _BuiltinSplits() if source.data == "builtin" else _FolderSplits(source)


class _BuiltinSplits(Splits):
    """The generated splits have no room in common."""

    def is_train(self, task_id: str) -> bool:
        return int(task_id.partition("/")[0].rpartition("-")[2]) in ROOMS["train"]

    def is_evaluated(self, task: Stated) -> bool:
        return int(task.facets.environment) not in ROOMS["train"]


class _FolderSplits(Splits):
    """Each task's folder is named after its goal and room, so no game has to be read.

    Every folder `valid*` or `test*` beside `train` counts, as AgentGym's test games are in `valid_train`.
    So do those of the official download, for train games that were copied elsewhere.
    """

    def __init__(self, source: Source) -> None:
        folders = list(map(Path, as_list(source.details["folders"])))
        self._train = next((folder for folder in folders if folder.name == FOLDERS["train"]), None)
        self._only_train = folders == [self._train]

    def __deepcopy__(self, memo: dict[int, object]) -> _FolderSplits:
        return self

    @property
    def unchecked(self) -> str | None:
        # The unseen games have no room of the train split, so they alone would rule nothing out.
        if self._train is None or any(folder.name == FOLDERS["valid"] for folder in self._others):
            return None
        return (
            f"there is no folder {FOLDERS['valid']} beside the train games. "
            "Put it there, or run `taskperturb data --env alfworld --download`"
        )

    def is_train(self, task_id: str) -> bool:
        return self._only_train or (self._train is not None and os.path.lexists(f"{self._train}/{task_id}"))

    def is_evaluated(self, task: Stated) -> bool:
        return (task.facets.environment, task.facets.combination) in self._evaluated

    @cached_property
    def _others(self) -> list[Path]:
        assert self._train is not None
        roots = filter(
            Path.is_dir, {self._train.parent, self._train.resolve().parent, official_folder() / ROOT}
        )
        return [
            each for root in roots for each in subfolders(root) if each.name.startswith(("valid", "test"))
        ]

    @cached_property
    def _evaluated(self) -> frozenset[tuple[str, str]]:
        if self.unchecked:
            _warn_once(f"Swaps of {self._train} may give a validation task's goal, since {self.unchecked}.")
        names = (task.name.lower().split("-") for folder in self._others for task in subfolders(folder))
        return frozenset(
            (parts[4], str(goals.make_goal(parts[0], parts[1], parts[3])))
            for parts in names
            if len(parts) == 5 and parts[0] in goals.TASK_TYPES
        )


@cache
def _warn_once(message: str) -> None:
    """Log a warning only once, since the drop-in makes a world for each game."""
    _LOG.warning("%s", message)
