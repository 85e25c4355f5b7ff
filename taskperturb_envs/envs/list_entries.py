"""This module reads a task list's entry, which names its task by itself or under a usual key."""

from __future__ import annotations

import os
import re
import reprlib
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.views import Listed
from taskperturb_envs.files.records import column_key

WHOLE = re.compile(r"([0-9]{1,18})(\.0*)?")
_GAME = re.compile(r"[/\\]trial_\S+\Z")
_VARIATIONS = (
    "variationid",
    "variationidx",
    "variationindex",
    "variation",
    "varnum",
    "varidx",
    "varid",
    "var",
)
_TYPES = ("taskname", "tasktype", "task", "envname", "taskid", "name", "type")
_IDS = (
    ("gamefile", "gamefilepath", "extragamefile", "gamepath"),
    ("taskid",),
    ("sessionidx", "sessionid", "session", "goalidx", "goalindex", "goalid"),
    ("itemid",),
    ("id", "idx", "index", "taskidx", "taskindex"),
    ("game", "path", "file", "filepath"),
    ("task", "taskname", "name"),
)
"""The more a key says, the earlier it is. Those of one row say as much, and so must agree."""
_TEXTS = ("instruction", "instructiontext", "goal", "task")
NAMING_KEYS = frozenset({*_VARIATIONS, *(key for keys in _IDS for key in keys)})
READ_KEYS = frozenset({*NAMING_KEYS, *_TYPES, *_TEXTS})
_FORMS = (
    "Give a task id, a game's path, a goal's number, [\"task type\", variation], or an object with the key "
    "task_id, gamefile or session_idx, or with task_name and variation_id."
)


def read_entry(item: Any, origin: object) -> Listed:
    if isinstance(item, Listed):
        return item
    if is_pair(item):
        return Listed(f"{item[0]}/{item[1]}")
    if _is_name(item):
        return Listed(as_name(item))
    if isinstance(item, Mapping):
        fields = _fields(item)
        if len(names := _names(fields)) > 1:
            raise DataError(
                f"In {origin}, {reprlib.repr(item)} could name the task {names[0]!r:.200} or "
                f"{names[1]!r:.200}. Put the right one under the key task_id."
            )
        if names:
            number = WHOLE.fullmatch(fields.get("itemid", ""))
            text = next((fields[key] for key in _TEXTS if key in fields), "")
            return Listed(names[0], int(number[1]) if number else None, text)
    raise DataError(f"In {origin}, {reprlib.repr(item)} names no task. {_FORMS}")


def is_pair(item: object) -> bool:
    """Return whether an entry is a type and a variation, as ETO lists a ScienceWorld task."""
    match item:
        case [str() as task_type, Integral() as variation]:
            return not isinstance(variation, bool) and not task_type.isdecimal()
    return False


def as_name(item: object) -> str:
    """Return an entry as text. A spreadsheet takes the id 12 for a number, and may write 12.0."""
    name = str(item).strip()
    return whole[1] if (whole := WHOLE.fullmatch(name)) else name


def _fields(entry: Mapping[object, object]) -> dict[str, str]:
    """Return an entry's fields, with those of any object inside it, as AgentBoard's `additional_info`."""
    inner = (pair for value in entry.values() if isinstance(value, Mapping) for pair in value.items())
    return {
        column_key(str(key)): as_name(value) for key, value in (*inner, *entry.items()) if _is_name(value)
    }


def _names(fields: Mapping[str, str]) -> list[str]:
    task_id = fields.get("taskid", "")
    if "/" in task_id:
        return [task_id]
    if task_id.startswith("trial_") and "-" in fields.get("tasktype", ""):
        # AgentGym's mappings hold a game's two folders in two fields.
        return [f"{fields['tasktype']}/{task_id}"]
    if game := next((value for value in fields.values() if _GAME.search(value)), None):
        return [game]
    variation = next((fields[key] for key in _VARIATIONS if fields.get(key, "").isdecimal()), None)
    task_type = next((fields[key] for key in _TYPES if key in fields), None)
    if variation and task_type:
        return [f"{task_type}/{variation}"]
    found = (list(dict.fromkeys(fields[key] for key in keys if key in fields)) for keys in _IDS)
    return next(filter(None, found), [])


def _is_name(item: object) -> bool:
    return (
        isinstance(item, str | os.PathLike | Integral | float) and not isinstance(item, bool) and item != ""
    )
