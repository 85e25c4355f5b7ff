"""This module joins examples into whole conversations, in which each reply stands once.

Most trainers learn every reply of a conversation, whatever its `loss` or `weight`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from taskperturb_envs.datasets.conversations.messages import as_sharegpt, as_written
from taskperturb_envs.datasets.examples import StepExample
from taskperturb_envs.datasets.writers import Columns, Record, TypeOf
from taskperturb_envs.policies.models.prompting.conversation import as_messages, length, plain_text
from taskperturb_envs.policies.models.prompting.prompts import Prompter
from taskperturb_envs.results.episodes import Manifest
from taskperturb_envs.results.examples import FileShape, Message

_LABELS = {"id": str, "env": str, "task_id": str, "conversation": int, "kind": str, "task": str}
_ALPACA = ["instruction", "output"]


class RowStyle(NamedTuple):
    """This is what all the rows of an export share. `has_history` is whether prompts hold earlier turns."""

    multi_turn: bool
    has_history: bool
    shape: FileShape
    most_chars: int | None
    restates: bool = False

    @classmethod
    def of(cls, manifest: Manifest, multi_turn: bool) -> RowStyle:
        prompt = manifest["prompt"]
        layout = prompt.get("layout")
        # A recorded agent's history may hold actions that the world rejected.
        usual = FileShape(weights=multi_turn and manifest["trajectories"] != "demonstrator")
        shape, stepwise = (layout.get("shape", usual), layout.get("stepwise")) if layout else (usual, False)
        restates = Prompter(prompt["template"], prompt["ask"]).restates
        return cls(multi_turn, multi_turn and not stepwise, shape, prompt.get("max_prompt_chars"), restates)


class _Chat(NamedTuple):
    """This is one exported conversation, whose replies at the `taught` places are to be learned."""

    messages: list[Message]
    taught: set[int]
    call_ids: Sequence[str]


def _chats(examples: Iterable[StepExample], style: RowStyle) -> Iterator[tuple[dict[str, object], _Chat]]:
    """Yield each episode whose every reply is right, after its labels."""
    for (env, task_id), group in groupby(examples, lambda each: (each.row["env"], each.row["task_id"])):
        episodes: dict[tuple[int, str, str], list[_Chat]] = {}
        latest: dict[tuple[int, str, str], int] = {}
        for example in group:
            row = example.row
            sides = [(row["kind"] if row["swapped"] else "none", False)]
            reworded = row["family"] == "reword" and not row["diverged"]
            if reworded or (
                row["family"] == "corrupt" and not row["step"] and "ask[" in plain_text(row["prompt"])
            ):
                sides.append((row["kind"], True))
            for kind, perturbed in sides:
                key = row.get("conversation", 0), kind, row["perturbed_task" if perturbed else "task"]
                if latest.get(key, -1) < row["step"]:
                    latest[key] = row["step"]
                    _add_turn(episodes.setdefault(key, []), example, perturbed, style)
        chats = ((key, chat) for key, found in episodes.items() for chat in found)
        for place, ((number, kind, task), chat) in enumerate(chats):
            names = {"id": f"{env}/{task_id}/{place}", "env": env, "task_id": task_id}
            yield {**names, "conversation": number, "kind": kind, "task": task}, chat


def _add_turn(chats: list[_Chat], example: StepExample, perturbed: bool, style: RowStyle) -> None:
    """Add an example's turn to the latest conversation, or begin another.

    Each turn keeps the message that it answered, though later prompts drop its list of actions.
    """
    row = example.row
    prompt = as_messages(row["perturbed_prompt"] if perturbed else row["prompt"])
    start = row.get("perturbed_action_start", row["reply_start"]) if perturbed else row["reply_start"]
    reply = start + ((row["perturbed_action"] or "") if perturbed else row["action"]) + row["reply_end"]
    done = chats[-1].messages if chats else []
    goes_on = 0 < len(done) < len(prompt) and not example.shortened and done[0]["role"] == prompt[0]["role"]
    if goes_on and style.most_chars:
        is_whole = prompt[len(done) - 1]["content"].strip() == done[-1]["content"].strip()
        goes_on = is_whole and length(done + prompt[len(done) :]) <= style.most_chars
    if goes_on:
        done += prompt[len(done) :]
    else:
        messages = _as_one_turn(prompt) if chats and style.has_history else list(prompt)
        chats.append(_Chat(messages, set(), example.call_ids))
    chats[-1].taught.add(len(chats[-1].messages))
    chats[-1].messages.append(Message(role="assistant", content=reply))


def _as_one_turn(prompt: Sequence[Message]) -> list[Message]:
    """Return the prompt with its earlier replies as part of the user's message."""
    text = "\n".join(message["content"] for message in prompt if message["role"] != "system")
    return [
        *(message for message in prompt if message["role"] == "system"),
        Message(role="user", content=text),
    ]


def sharegpt_columns(style: RowStyle) -> Columns:
    turn = {"from": str, "value": str, "loss": bool}
    return {**_LABELS, "conversations": [turn], **({"tools": str} if "tools" in style.shape else {})}


def sharegpt_rows(examples: Iterable[StepExample], style: RowStyle) -> Iterator[Record]:
    tools = {"tools": style.shape["tools"]} if "tools" in style.shape else {}
    for labels, chat in _chats(examples, style):
        turns = []
        for place, message in enumerate(chat.messages):
            speaker, text = as_sharegpt(message, style.shape)
            loss = place in chat.taught if message["role"] == "assistant" else None
            turns.append({"from": speaker, "value": text, "loss": loss})
        yield {**labels, "conversations": turns, **tools}


def message_type(shape: FileShape) -> Mapping[str, object]:
    """Return the type of each key that a message of this file may have."""
    keys: dict[str, object] = {"role": str, "content": str}
    if "reasoning" in shape:
        keys[shape["reasoning"]] = str
    if "arguments" in shape:
        function = {"name": str, "arguments": TypeOf(shape["arguments"])}
        keys |= {"tool_calls": [{"id": str, "type": str, "function": function}], "tool_call_id": str}
    return keys


def tools_of(shape: FileShape) -> dict[str, object]:
    """Return the column `tools` as chat templates take it, if the file has one."""
    return {"tools": json.loads(shape["tools"])} if "tools" in shape else {}


def tools_column(shape: FileShape) -> Columns:
    return {name: TypeOf(value) for name, value in tools_of(shape).items()}


def messages_columns(style: RowStyle) -> Columns:
    message = {**message_type(style.shape), **({"weight": int} if style.shape.get("weights") else {})}
    return {**_LABELS, "messages": [message], **tools_column(style.shape)}


def messages_rows(examples: Iterable[StepExample], style: RowStyle) -> Iterator[Record]:
    tools = tools_of(style.shape)
    for labels, chat in _chats(examples, style):
        messages = list(as_written(chat.messages, style.shape, chat.call_ids))
        for place, message in enumerate(messages if style.shape.get("weights") else ()):
            if message["role"] == "assistant":
                message["weight"] = int(place in chat.taught)
        yield {**labels, "messages": messages, **tools}


def alpaca_columns(style: RowStyle) -> Columns:
    prompt, reply = style.shape.get("step_keys", _ALPACA)
    texts = [prompt, *["input"] * (prompt == _ALPACA[0]), reply, "system"]
    return {**_LABELS, **dict.fromkeys(texts, str), **({"history": [[str]]} if style.has_history else {})}


def alpaca_rows(examples: Iterable[StepExample], style: RowStyle) -> Iterator[Record]:
    (prompt, reply), columns = style.shape.get("step_keys", _ALPACA), alpaca_columns(style)
    for labels, chat in _chats(examples, style):
        system = "\n".join(message["content"] for message in chat.messages if message["role"] == "system")
        spoken = (message for message in chat.messages if message["role"] != "system")
        sides = groupby(spoken, lambda message: message["role"] == "assistant")
        texts = ["\n".join(message["content"] for message in side) for _, side in sides]
        texts = [""] * (len(texts) % 2) + texts
        *history, last = (texts[place : place + 2] for place in range(0, len(texts), 2))
        row = {**labels, "input": "", prompt: last[0], reply: last[1], "system": system, "history": history}
        yield {name: row[name] for name in columns}
