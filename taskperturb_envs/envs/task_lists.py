"""This module reads lists of tasks and tables of step limits, as people and other projects write them."""

from __future__ import annotations

import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import DataError, UsageError, as_list, whole_number
from taskperturb_envs.core.limits import LARGEST_TASK_LIST
from taskperturb_envs.core.views import Listed
from taskperturb_envs.envs.list_entries import NAMING_KEYS, READ_KEYS, WHOLE, as_name, is_pair, read_entry
from taskperturb_envs.files.json_lines import json_rows
from taskperturb_envs.files.records import column_key, read_records
from taskperturb_envs.files.text import read_text

FilePath = str | os.PathLike[str]
TasksArgument = FilePath | Iterable[object] | Mapping[str, object] | None
StepLimitsArgument = FilePath | Mapping[str, object] | Iterable[object] | None

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt", ".csv", ".tsv")
_FENCE = re.compile(r"^```.*", re.MULTILINE)
_JSON_START = re.compile(r"^[^\S\n]*[\[{]", re.MULTILINE)
_SEPARATOR = re.compile(r"[,;\t|]")
_MOST_TITLE_LINES, _LONGEST_HEADER = 100, 10_000
_LIST_KEYS = ("tasks", "taskids", "games", "gamefiles", "goals", "items", "data")
_AROUND = " \t\xa0\0\"',;"


def read_tasks(tasks: object) -> list[Listed]:
    """Return the entries of a file, of several files, or of a Python list, in their order."""
    entries: list[Listed] = []
    for item in as_items(tasks):
        entries += _read_list(Path(item).expanduser()) if is_file_name(item) else _entries(item, "tasks")
    if not entries:
        raise UsageError("tasks is empty. Leave it out to play the whole split.")
    return entries


def as_items(given: object) -> list[Any]:
    """Return the items of any iterable but a text or a mapping, or else the one value in a list."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]


def read_step_limits(limits: object) -> dict[str, int]:
    """Return the limits in a JSON file, a mapping, a text "TYPE=N", or a list of those."""
    table: dict[str, int] = {}
    for item in as_list(limits):
        for task_type, limit in _limits(item):
            limit = step_limit(f"The step limit of {task_type!r:.80}", limit)
            if table.setdefault(str(task_type), limit) != limit:
                raise UsageError(f"{task_type!r:.80} has two step limits, {table[task_type]} and {limit}.")
    if not table:
        raise UsageError("step_limits is empty. Leave it out, or give a limit for some task type.")
    return table


def step_limit(what: str, limit: object) -> int:
    """Return a checked step limit. Spreadsheets and config files write 12 as `12.0` or `"12"`."""
    whole = WHOLE.fullmatch(str(limit).strip())
    return whole_number(what, int(whole[1]) if whole else limit, 1)


def is_file_name(item: object) -> bool:
    """Return whether an item names a file to read.

    A game's own file is an entry of a list, and so is a number, whatever the current folder holds.
    """
    if not isinstance(item, str | os.PathLike) or str(item).endswith(".tw-pddl") or str(item).isdecimal():
        return False
    return str(item).lower().endswith(_SUFFIXES) or os.path.isfile(os.path.expanduser(item))  # noqa: PTH111, PTH113


def _read_list(path: Path) -> list[Listed]:
    text = _FENCE.sub("", read_text(path, LARGEST_TASK_LIST))
    if start := _JSON_START.search(text):
        entries = [
            entry for value in _json_values(path, text, start.start()) for entry in _entries_in(value, path)
        ]
    elif columns := _columns(text):
        records = read_records(path, columns, LARGEST_TASK_LIST)
        entries = [entry for record in records for entry in _entries(record.cells, path)]
    else:
        lines = (line.strip(_AROUND) for line in text.splitlines())
        entries = [Listed(as_name(line)) for line in lines if line and not line.startswith("#")]
    if not entries:
        raise DataError(f"{path} names no task. Write one task id on each line.")
    return entries


def _columns(text: str) -> list[str]:
    """Return the columns to read of a table. A plain list has none."""
    lines = islice(filter(str.strip, text.splitlines()), _MOST_TITLE_LINES)
    rows = (map(column_key, _SEPARATOR.split(line[:_LONGEST_HEADER])) for line in lines)
    headers = (sorted(READ_KEYS.intersection(row)) for row in rows)
    return max((header for header in headers if NAMING_KEYS.intersection(header)), key=len, default=[])


def _json_values(path: Path, text: str, start: int) -> Iterator[Any]:
    """Yield one value, or one after another as in JSON Lines."""
    if before := [line for line in text[:start].splitlines() if line.strip() and line.strip()[0] != "#"]:
        raise DataError(
            f"{path} has {before[0]!r:.80} before its JSON. Delete that line, or begin it with #."
        )
    rows = json_rows(
        path,
        [text[start:]],
        text.count("\n", 0, start) + 1,
        keep_arrays=True,
        object_pairs_hook=partial(_object, path),
    )
    return (value for _, value in rows)


def _object(path: Path, pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Build a JSON object, and refuse a repeated key.

    `json` would keep the last of two equal keys, and drop the tasks or the limit under the first.
    """
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise DataError(f"{path} has the key {key!r:.80} twice in one object. Give it once.")
        found[key] = value
    return found


def _entries_in(value: object, path: Path) -> Iterator[Listed]:
    for item in value if isinstance(value, list) and not is_pair(value) else [value]:
        yield from _entries(item, path)


def _entries(item: object, origin: object) -> Iterator[Listed]:
    lists = {}
    if isinstance(item, Mapping):
        lists = {key: value for key, value in item.items() if isinstance(value, list)}
        # AgentBench lists its games by type, and others put one list beside a name or a count.
        if len(lists) < len(item):
            lists = {key: value for key, value in lists.items() if column_key(str(key)) in _LIST_KEYS}
    for entry in chain.from_iterable(lists.values()) if lists else [item]:
        yield read_entry(entry, origin)


def _limits(item: object) -> Iterable[tuple[Any, object]]:
    if isinstance(item, Mapping):
        return item.items()
    if is_file_name(item):
        path = Path(str(item)).expanduser()
        text = _FENCE.sub("", read_text(path, LARGEST_TASK_LIST))
        start = _JSON_START.search(text)
        tables = list(_json_values(path, text, start.start())) if start else []
        if tables and all(isinstance(table, dict) for table in tables):
            return [pair for table in tables for pair in table.items()]
        raise DataError(f'{path} must hold a JSON object of task types and limits, such as {{"boil": 100}}.')
    task_type, _, limit = str(item).rpartition("=")
    if isinstance(item, str) and task_type and WHOLE.fullmatch(limit.strip()):
        return [(task_type.strip(), limit)]
    raise UsageError(
        "step_limits takes a JSON file, TYPE=N, or a mapping of task types to limits, "
        f"not {reprlib.repr(item)}. For one limit on every task, give max_episode_steps."
    )
