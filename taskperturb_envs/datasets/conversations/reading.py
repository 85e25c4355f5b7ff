"""This module reads a file of conversations, or of single steps, as JSON, JSON Lines or Parquet."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.secrets import without_secrets
from taskperturb_envs.datasets.conversations.joining import Conversation, joined
from taskperturb_envs.datasets.conversations.messages import Extras, Unusable, as_text, is_given, listed
from taskperturb_envs.files.json_lines import json_rows
from taskperturb_envs.files.parquet import parquet_rows
from taskperturb_envs.files.text import read_text

_MOST_BYTES = 2**30
_LISTS = ("conversations", "messages", "conversation")
_PROMPTS = ("instruction", "prompt", "query", "question", "input")
_REPLIES = ("output", "response", "completion", "answer")
_IDS = ("game_file", "gamefile", "task_id", "item_id", "id")
_EPISODES = ("episode_id", "trajectory_id", "traj_id", "traj_uid", "episode", *_IDS[:3])
_STEPS = ("step", "step_id", "step_idx", "step_index", "turn")
_DEEPEST = 3


def read_conversations(path: Path, plain: bool = False) -> list[Conversation]:
    """Return a file's conversations, with any keys hidden. In a Parquet file, a line is a row.

    A `plain` reading joins no rows and leaves out reasoning. A stored run may need it.
    """
    found = []
    for line, row in _rows(path):
        try:
            found.append(
                _conversation(line, without_secrets(row) if isinstance(row, dict) else {}, not plain)
            )
        except Unusable as fault:
            found.append(Conversation(0, line, Extras(), fault=str(fault)))
    if all(conversation.fault for conversation in found):
        cause = f"The one on line {found[0].line} {found[0].fault}." if found else "It is empty."
        raise DataError(
            f"{path} holds no conversation that can be read. {cause} Give ShareGPT or `messages` "
            "conversations, rows of one step each, or the folder of a diagnosis."
        )
    return [each._replace(number=n) for n, each in enumerate(found if plain else joined(found), 1)]


def holds_conversations(path: Path) -> bool:
    """Return whether a file's first row is a conversation or a step, and so no entry of a list of tasks."""
    with suppress(DataError, Unusable):
        for line, row in islice(_rows(path), 1):
            return isinstance(row, dict) and bool(_conversation(line, row, with_reasoning=True))
    return False


def _rows(path: Path) -> Iterator[tuple[int, Any]]:
    if path.suffix.lower() == ".parquet":
        return parquet_rows(path)
    return json_rows(path, [read_text(path, _MOST_BYTES)])


def _conversation(line: int, row: Mapping[str, Any], with_reasoning: bool) -> Conversation:
    extras = Extras()
    holder, keys, turns = _listed_turns(row, extras, _DEEPEST) or _step_turns(row, extras)
    if holder.get("system"):
        turns = [{"role": "system", "content": holder["system"]}, *turns]
    if tools := [tool for tool in listed(holder.get("tools")) if isinstance(tool, dict)]:
        extras.shape["tools"] = json.dumps(tools, default=str)
        keys.append("tools")
    extras.dropped.update(key for key in holder.keys() - {*keys, "system"} if is_given(holder[key]))
    steps = (str(row[key]).removesuffix(".0") for key in _STEPS if key in row)
    return Conversation(
        0,
        line,
        extras,
        [str(row[key]) for key in _IDS if isinstance(row.get(key), str | int)],
        [as_text(turn, extras, with_reasoning) for turn in turns],
        frozenset(
            place for place, turn in enumerate(turns) if False in (turn.get("loss"), turn.get("weight"))
        ),
        episode=next((str(row[key]) for key in _EPISODES if is_given(row.get(key))), None),
        step=next((int(step) for step in steps if re.fullmatch("[0-9]{1,9}", step)), None),
    )


_Turns = tuple[Mapping[str, Any], list[str], list[dict[str, Any]]]
"""This is the object that holds the messages, its keys that were read, and the messages."""


def _listed_turns(row: Mapping[str, Any], extras: Extras, depth: int) -> _Turns | None:
    """Find a row's list of messages, down to `depth` levels.

    A harness's log keeps the messages within its result.
    """
    for key in _LISTS:
        if turns := _messages(row.get(key)):
            return row, [key], turns
    for key, value in row.items() if depth else ():
        if isinstance(value, dict) and (found := _listed_turns(value, extras, depth - 1)):
            extras.dropped.update(other for other in row.keys() - {key} if is_given(row[other]))
            return found
    return None


def _messages(value: object) -> list[dict[str, Any]]:
    is_list = isinstance(value, list) or (isinstance(value, str) and re.match(r'\[\s*\{\s*"', value))
    turns = listed(value) if is_list else []
    return turns if all(isinstance(turn, dict) for turn in turns) else []


def _step_turns(row: Mapping[str, Any], extras: Extras) -> _Turns:
    prompt, reply = (next((key for key in keys if row.get(key)), None) for keys in (_PROMPTS, _REPLIES))
    if not (prompt and reply):
        raise Unusable(
            "has no list of messages under `conversations` or `messages`, and no step under `instruction` "
            "and `output` or `prompt` and `response`"
        )
    keys, asked, earlier = [prompt, reply], row[prompt], []
    if isinstance(asked, str):
        extras.shape["step_keys"] = [prompt, reply]
    if prompt == "instruction" and isinstance(row.get("input"), str) and row["input"]:
        keys, asked = [*keys, "input"], f"{asked}\n{row['input']}"
    history = row.get("history")
    if isinstance(history, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        keys.append("history")
        earlier = [
            {"role": role, "content": text}
            for pair in history
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]
    thoughts = {key: row[key] for key in ("reasoning_content", "reasoning") if row.get(key)}
    turns = [
        *earlier,
        *(_messages(asked) or [{"role": "user", "content": asked}]),
        *(_messages(row[reply]) or [{"role": "assistant", "content": row[reply], **thoughts}]),
    ]
    return row, [*keys, *thoughts], turns
