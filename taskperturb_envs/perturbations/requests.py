"""This module has the perturbations that a user asked for, each of which has its own rows in a run."""

from __future__ import annotations

from typing import NamedTuple

from taskperturb_envs.core.errors import UsageError, as_list, check_names
from taskperturb_envs.core.fingerprints import fingerprint
from taskperturb_envs.perturbations.kinds import NONE, Checked
from taskperturb_envs.perturbations.selection import OnePerturbation, Selection
from taskperturb_envs.perturbations.task_file import TaskFile


class Request(NamedTuple):
    """This is a perturbation as the user asked for it.

    `version` is the fingerprint of a user's object or file. `win` counts a task's recorded wins from 0, and
    `only` then has the tasks with so many.
    """

    name: str
    family: str
    argument: OnePerturbation
    version: str | None = None
    variant: int = 0
    win: int = 0
    only: frozenset[str] | None = None

    @classmethod
    def each(cls, argument: OnePerturbation) -> list[Request]:
        """Return one request, or one for each kind and variant of a task file, with its rows."""
        if isinstance(argument, list | tuple):
            raise UsageError(f"Each row of a diagnosis has one perturbation, so do not nest {argument!r}.")
        selection = Selection.parse(argument)
        if selection.files:
            return [
                cls(file.name, file.family, rows, file.fingerprint, variant)
                for file in selection.files
                for variant, rows in enumerate(file.variants())
            ]
        if (first := selection.kinds[0]) is None:
            return [cls(NONE, NONE, None)]
        version = fingerprint(first.perturb) if isinstance(first, Checked) else None
        return [cls(argument if isinstance(argument, str) else first.name, first.family, argument, version)]

    def covers(self, task_id: str) -> bool:
        """Return whether a task has a row under this request.

        A task that a file lacks is skipped once, and not again for each further text of other tasks.
        """
        if self.only is not None:
            return task_id in self.only
        return not (self.variant and isinstance(self.argument, TaskFile)) or task_id in self.argument.rows


def requests_of(perturbation: object) -> list[Request]:
    """Return the requests for one perturbation or a list, whose names must differ."""
    requests = [request for item in as_list(perturbation) for request in Request.each(item)]
    check_names("perturbation", (request.name for request in requests if not request.variant))
    return requests
