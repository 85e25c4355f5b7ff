"""This module turns a file's messages into plain text, and back.

A reasoning field and tool calls become the text that most chat templates make of them, so everything else
in the package handles one string for each message.
"""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

from taskperturb_envs.policies.models.parsing.tool_calls import REASONING_KEYS, call_text
from taskperturb_envs.policies.models.prompting.conversation import is_text
from taskperturb_envs.results.examples import FileShape, Message

_CALLER = "function_call"
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "observation"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "agent", _CALLER), "assistant"),
    **dict.fromkeys(("tool", "function", "function_response", "ipython"), "tool"),
}
_READ_KEYS = {"from", "role", "value", "content", "loss", "weight", "tool_calls", "tool_call_id", _CALLER}
_REASONING = re.compile(r"<think>\n(.*?)\n</think>\n\n", re.DOTALL)
_CALL = re.compile(r'\n?<tool_call>\n\{"name": "([^"\n]*)", "arguments": (.*?)\}\n</tool_call>', re.DOTALL)
_ANY_CALL = re.compile(r"\n?<tool_call>(.*?)</tool_call>", re.DOTALL)


class Unusable(Exception):
    """A row cannot be read. The message finishes a sentence about it."""


@dataclass
class Extras:
    """This is what a conversation's rows hold beside its text. No export has the `dropped` keys."""

    shape: FileShape = field(default_factory=FileShape)
    call_ids: list[str] = field(default_factory=list)
    dropped: set[str] = field(default_factory=set)


def add_shape(shape: FileShape, other: FileShape) -> None:
    """Give a shape whatever only the `other` has."""
    if isinstance(known := shape.get("arguments"), dict) and isinstance(new := other.get("arguments"), dict):
        shape["arguments"] = new | known
    shape.update(other | shape)


def as_text(turn: Mapping[str, Any], extras: Extras, with_reasoning: bool = True) -> Message:
    """Return a message of any usual shape as text, and add all else that it holds to the `extras`."""
    speaker = unicodedata.normalize("NFKC", str(turn.get("from") or turn.get("role"))).lower().strip(" .")
    if speaker not in _ROLES:
        raise Unusable("has a message whose `from` or `role` is not system, user, tool or assistant")
    role, content = _ROLES[speaker], turn.get("content") if turn.get("value") is None else turn["value"]
    key = next((key for key in REASONING_KEYS if role == "assistant" and turn.get(key)), None)
    reasoning, calls = turn[key] if key else "", turn.get("tool_calls") or turn.get(_CALLER) or []
    calls = listed(calls)
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        calls += [part for part in content if part.get("type") == "tool_use"]
        role = "tool" if any(part.get("type") == "tool_result" for part in content) else role
        reasoning = reasoning or "".join(str(part.get("thinking") or "") for part in content)
        content = _text_of(content)
    if speaker == _CALLER and isinstance(content, str):
        content, calls = _sharegpt_calls(content)
    content = "" if content is None and (calls or reasoning) else content
    if not (is_text(content) and is_text(reasoning)):
        raise Unusable("has a message whose `value`, `content` or reasoning is not text")
    text = "\n".join(filter(None, [content, *(_call_text(call, extras) for call in calls)]))
    if reasoning and with_reasoning:
        extras.shape["reasoning"] = key or REASONING_KEYS[0]
        text = f"<think>\n{reasoning}\n</think>\n\n{text}"
    extras.dropped.update(name for name in turn.keys() - _READ_KEYS - {key} if is_given(turn[name]))
    return Message(role="tool" if speaker == "observation" and extras.call_ids else role, content=text)


def is_given(value: object) -> bool:
    """Return whether a value is not empty. A table fills in the keys that a row lacks."""
    return value not in (None, "", [], {})


def listed(value: object) -> list[Any]:
    """Return a value as a list. Tables often keep a list as JSON, and a single call stands without a list."""
    with suppress(ValueError, RecursionError):
        value = json.loads(value) if isinstance(value, str) else value
    return list(value) if isinstance(value, list) else [value]


def _text_of(parts: object) -> str | None:
    if not isinstance(parts, list):
        return parts if isinstance(parts, str) else None
    texts = [
        _text_of(part.get("content") if part.get("type") == "tool_result" else part.get("text"))
        if isinstance(part, dict)
        else None
        for part in parts
        if not (isinstance(part, dict) and part.get("type") in ("tool_use", "thinking"))
    ]
    return None if None in texts else "".join(filter(None, texts))


def _sharegpt_calls(value: str) -> tuple[str, list[Any]]:
    if tagged := _ANY_CALL.findall(value):
        return _ANY_CALL.sub("", value), [call for text in tagged for call in listed(text)]
    thought, end, calls = value.rpartition("</think>")
    return thought + end, listed(calls)


def _call_text(call: Any, extras: Extras) -> str:
    function = (call.get("function") or call) if isinstance(call, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise Unusable("has a tool call without a `name`")
    arguments = function.get("arguments") or function.get("input") or {}
    extras.call_ids.append(str(call.get("id") or f"call_{len(extras.call_ids)}"))
    if isinstance(arguments, dict):
        arguments = {key: value for key, value in arguments.items() if value is not None}
        add_shape(extras.shape, {"arguments": arguments})
        arguments = json.dumps(arguments, ensure_ascii=False, default=str)
    extras.shape.setdefault("arguments", "")
    if not is_text(text := call_text(function["name"], str(arguments))):
        raise Unusable("has a tool call that is not text")
    return text


def as_written(
    messages: Sequence[Message], shape: FileShape, call_ids: Sequence[str] = ()
) -> Iterator[dict[str, object]]:
    """Yield the messages in OpenAI's format, with the reasoning field and the tool calls of their file."""
    ids, unanswered = chain(call_ids, (f"call_{n}" for n in count(len(call_ids)))), list[str]()
    for message in messages:
        written: dict[str, object] = {**message}
        if message["role"] == "tool" and unanswered:
            written["tool_call_id"] = unanswered.pop(0)
        if message["role"] == "assistant":
            text = message["content"]
            if "reasoning" in shape and (reasoning := _REASONING.match(text)):
                written[shape["reasoning"]] = reasoning[1]
                written["content"] = text = text[reasoning.end() :]
            if "arguments" in shape and (calls := _CALL.findall(text)):
                unanswered = [next(ids) for _ in calls]
                # Chat templates add to the content, so it must not be null.
                written["content"] = _CALL.sub("", text)
                written["tool_calls"] = [
                    {"id": id_, "type": "function", "function": _function(name, arguments, shape)}
                    for id_, (name, arguments) in zip(unanswered, calls, strict=True)
                ]
        yield written


def _function(name: str, arguments: str, shape: FileShape) -> dict[str, object]:
    if isinstance(shape["arguments"], dict):
        with suppress(ValueError):
            return {"name": name, "arguments": json.loads(arguments)}
    return {"name": name, "arguments": arguments}


def as_sharegpt(message: Message, shape: FileShape) -> tuple[str, str]:
    """Return a message's `from` and `value`, with a tool call as LLaMA-Factory reads it."""
    role, text = message["role"], message["content"]
    if role == "assistant" and "arguments" in shape and (calls := _CALL.findall(text)):
        text = ", ".join(f'{{"name": "{name}", "arguments": {arguments}}}' for name, arguments in calls)
        text, said = f"[{text}]" if calls[1:] else text, _CALL.sub("", message["content"])
        line_end = "" if said.endswith("\n") else "\n"
        return _CALLER, f"{said}{line_end}<tool_call>\n{text}\n</tool_call>" if said else text
    return {"user": "human", "assistant": "gpt", "tool": "observation"}.get(role, role), text
