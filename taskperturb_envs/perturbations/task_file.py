"""This module reads perturbed tasks from a user's CSV or JSON Lines file."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from numpy.random import Generator

from taskperturb_envs.core.errors import DataError, NoValidPerturbation, unknown
from taskperturb_envs.core.limits import LARGEST_TASK_FILE, LONGEST_TASK
from taskperturb_envs.core.seeding import in_random_order
from taskperturb_envs.core.task import Task
from taskperturb_envs.core.world import World, searchable
from taskperturb_envs.files.records import read_records
from taskperturb_envs.files.text import on_line
from taskperturb_envs.perturbations.free_text import READINGS, as_vouched

_COLUMNS, _OPTIONAL = ("task_id", "family", "text"), ("kind", "vouched", "change")
_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json")
_FLAGS = dict.fromkeys(("true", "yes", "y", "x", "1"), True) | dict.fromkeys(
    ("false", "no", "n", "0", ""), False
)


class TaskRow(NamedTuple):
    text: str
    vouched: bool
    change: str
    line: int
    task_id: str
    family: str
    kind: str


@dataclass(frozen=True)
class TaskFile:
    """These are the rows of one kind in a file, by task id.

    Rows that name no kind have their family as one.
    """

    name: str
    family: str
    path: str
    rows: Mapping[str, tuple[TaskRow, ...]] = field(repr=False)

    @cached_property
    def fingerprint(self) -> str:
        """Return a fingerprint of what the rows say, however the file was saved or sorted."""
        said = sorted(
            (row.task_id, row.text, *[row.change] * row.vouched)
            for texts in self.rows.values()
            for row in texts
        )
        return hashlib.sha256(json.dumps([self.family, said]).encode()).hexdigest()

    def variants(self) -> list[TaskFile]:
        """Return each task's first text, then the second of those that have one, and so on."""
        return [
            replace(
                self, rows={task_id: (texts[n],) for task_id, texts in self.rows.items() if n < len(texts)}
            )
            for n in range(max(map(len, self.rows.values())))
        ]

    def check_ids(self, world: World) -> None:
        known = searchable(world.task_ids)
        if strange := [task_id for task_id in self.rows if task_id not in known]:
            raise on_line(
                self.path,
                self.rows[strange[0]][0].line,
                f"names no task of split {world.source.split!r} of data {world.source.data!r} "
                f"({len(strange)} of {len(self.rows)} {self.family} rows do not). "
                f"{unknown('task id', strange[0][:200], world.task_ids)} "
                "Give the env, data and split that the file was written for.",
            )

    def apply(self, task_id: str, task: Task, world: World, rng: Generator) -> Task:
        """Return one of the task's valid texts, drawn uniformly."""
        reason = f"the file has no {self.family} row for this task"
        for row in in_random_order(self.rows.get(task_id, ()), rng):
            try:
                if row.vouched:
                    return as_vouched(task, row.text, self.family, row.change, world)
                return READINGS[self.family](task, row.text, world)
            except NoValidPerturbation as refusal:
                reason = f"line {row.line}: {refusal}"
        raise NoValidPerturbation(reason)


def is_file_name(argument: str) -> bool:
    return any(map(_is_path, _splits(argument)))


def read_task_file(argument: str) -> list[TaskFile]:
    """Return the kinds of `PATH`, `PATH:KIND` or `PATH:FAMILY`, each named as it can be asked for again."""
    path = next(filter(_is_path, _splits(argument)), argument)
    wanted = argument[len(path) + 1 :]
    kinds: dict[str, dict[str, list[TaskRow]]] = {}
    families = {}
    for row in _read_rows(path, _version(Path(path).expanduser())):
        families[row.kind] = row.family
        if wanted in ("", row.kind, row.family):
            kinds.setdefault(row.kind, {}).setdefault(row.task_id, []).append(row)
    if not kinds:
        raise DataError(f"{path} has no {wanted} row. It has: {', '.join(families)}.")
    alone = len(kinds) == 1 and not kinds.keys() - READINGS
    return [
        TaskFile(argument if alone else f"{path}:{kind}", families[kind], path, rows)
        for kind in sorted(kinds)
        for rows in [{task_id: tuple(sorted(texts)) for task_id, texts in kinds[kind].items()}]
    ]


def _splits(argument: str) -> list[str]:
    """Return what stands before each colon, and then the whole."""
    return [*(argument[:end] for end, mark in enumerate(argument) if mark == ":"), argument]


def _is_path(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES) or os.path.isfile(path)  # noqa: PTH113 (it never raises)


def _version(path: Path) -> object:
    """Return a value that changes with the file, so that one pinned at each reset is read once."""
    try:
        status = path.stat()
    except OSError:
        return None
    return path.absolute(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=4)
def _read_rows(path: str, version: object) -> tuple[TaskRow, ...]:
    rows: dict[tuple[str, ...], TaskRow] = {}
    first_of_kind: dict[str, TaskRow] = {}
    for line, cells in read_records(Path(path).expanduser(), _COLUMNS, LARGEST_TASK_FILE, _OPTIONAL):
        row = _row(path, line, cells)
        if (first := first_of_kind.setdefault(row.kind, row)).family != row.family:
            raise on_line(
                path, line, f"has the kind {row.kind!r:.80}, which is a {first.family} on line {first.line}. "
                "Give each kind one family."
            )  # fmt: skip
        earlier = rows.setdefault((row.task_id, row.kind, *[row.text] * bool(cells["kind"])), row)
        if earlier is not row and not cells["kind"]:
            raise on_line(
                path,
                line,
                f"repeats the task id {row.task_id!r:.200} of line {earlier.line}. For several texts of "
                "one task and family, add a `kind` column.",
            )
    if not rows:
        raise DataError(f"{path} has no rows. Each needs: {', '.join(_COLUMNS)}.")
    return tuple(rows.values())


def _row(path: str, line: int, cells: Mapping[str, str]) -> TaskRow:
    family, text, vouched = cells["family"].lower().rstrip("."), cells["text"], cells["vouched"].lower()
    if empty := [column for column in _COLUMNS if not cells[column]]:
        raise on_line(path, line, f"has an empty {empty[0]}. Fill it in, or delete the row.")
    if family not in READINGS:
        raise on_line(path, line, f"has the family {family!r:.40}. Choose from: {', '.join(READINGS)}.")
    if len(text) > LONGEST_TASK:
        raise on_line(path, line, f"has a text of {len(text):,} characters. The limit is {LONGEST_TASK:,}.")
    if vouched not in _FLAGS:
        raise on_line(path, line, f"has {vouched!r:.40} as its vouched. Write true or false.")
    return TaskRow(
        text, _FLAGS[vouched], cells["change"], line, cells["task_id"], family, cells["kind"] or family
    )
