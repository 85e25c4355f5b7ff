"""This module decides which stored examples a model may learn from, and which tasks it is then trained on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.splits import is_evaluation_split
from taskperturb_envs.datasets.export import stored_summary
from taskperturb_envs.datasets.overlap import OverlapAudit
from taskperturb_envs.datasets.stored import Demonstration
from taskperturb_envs.perturbations.holdout import refuse_across
from taskperturb_envs.results.episodes import UncheckedRow
from taskperturb_envs.runs.trained_tasks import TrainedTasks
from taskperturb_envs.storage.run_folder import RunFolder
from taskperturb_envs.training.example_file import ExampleFile
from taskperturb_envs.training.recipe import Recipe

OUTSIDE, LEAKING = "outside_train", "leaking"
_SIDE = re.compile(r"\((\w+) side of ")


class Screen:
    """A screen leaves out rows from outside the train split, and rows with a validation or test goal.

    A file that stands apart from its folder is judged by its `split` column alone.
    """

    def __init__(self, source: ExampleFile, recipe: Recipe) -> None:
        self._source, self._recipe, self._folder = source, recipe, source.path.parent

    def fault(self, row: UncheckedRow) -> str | None:
        """Return the name under which a row is counted if it is left out."""
        if side := _SIDE.search(str(row.get("split"))):
            refuse_across({"side": side[1]})
        if not self._recipe.screened:
            return None
        split, task = split_of(row), (str(row.get("env")), str(row.get("task_id")))
        if self._recipe.split not in ("all", split) and (
            is_evaluation_split(split) or (split == "all" and task in self._outside)
        ):
            return OUTSIDE
        return (
            LEAKING if (*task, str(row.get("task")), str(row.get("perturbed_task"))) in self._leaks else None
        )

    def admitted(self) -> Iterator[UncheckedRow]:
        """Yield the rows that are trained on and name their task."""
        named = (row for _, row in self._source.rows() if row.get("env") and row.get("task_id") is not None)
        return (row for row in named if not self.fault(row))

    def trained_tasks(self) -> dict[str, TrainedTasks]:
        """Return what `trained_tasks.json` holds, by world."""
        task_ids: dict[str, set[str]] = {}
        for row in self.admitted():
            task_ids.setdefault(str(row["env"]), set()).add(str(row["task_id"]))
        return {
            env: {"arguments": self.worlds.get(env, {}), "task_ids": sorted(ids)}
            for env, ids in task_ids.items()
        }

    @cached_property
    def worlds(self) -> dict[str, dict[str, Any]]:
        """Return the arguments of each world that the examples came from, if `pairs` wrote them."""
        if not self._source.from_pairs:
            return {}
        return {
            record["env"]: record["arguments"]
            | record["given"]
            # WebShop's numbers name other tasks in each set of goals.
            | ({"goals": record["source"]["goals"]} if record["env"] == "webshop" else {})
            for record in RunFolder(self._folder).manifest["worlds"]
        }

    @cached_property
    def _outside(self) -> set[tuple[str, str]]:
        return {
            (pair["env"], pair["task_id"])
            for audit, pair in self._audited()
            if audit.is_train(pair["env"], pair["task_id"]) is False
        }

    @cached_property
    def _leaks(self) -> set[tuple[str, ...]]:
        # An export that has been audited holds none.
        if not self.worlds or "overlap" in (stored_summary(self._folder) or ()):
            return set()
        return {
            (pair["env"], pair["task_id"], original["task"], perturbed["task"])
            for audit, pair in self._audited()
            if (original := pair["original"]) and (perturbed := pair["perturbed"]) and not audit.admits(pair)
        }

    def _audited(self) -> Iterator[tuple[OverlapAudit, Demonstration]]:
        if not self.worlds:
            return
        run = RunFolder(self._folder)
        try:
            audit = OverlapAudit(run.manifest["worlds"])
        except DataError as error:
            raise DataError(
                f"{self._source.path} must be checked for validation and test tasks, which takes the data "
                f"that it was made from. {error}"
            ) from None
        with closing(audit):
            yield from ((audit, pair) for pair in run.rows())


def split_of(row: UncheckedRow) -> str:
    """Return a row's split, without the part of its label that describes any holdout or list."""
    return str(row.get("split") or "").partition(" (")[0]
