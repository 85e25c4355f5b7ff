"""This module lists the forms of exports: our two-prompt one, TRL's, and whole conversations."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

from typing_extensions import get_type_hints

from taskperturb_envs.core.asking import ASK
from taskperturb_envs.datasets import chats
from taskperturb_envs.datasets.chats import RowStyle
from taskperturb_envs.datasets.conversations.messages import as_written
from taskperturb_envs.datasets.examples import MULTI_TURN_KEYS, StepExample
from taskperturb_envs.datasets.writers import Columns, Record
from taskperturb_envs.policies.models.prompting.conversation import as_messages, plain_text
from taskperturb_envs.results.examples import ExampleRow, Message

TWO_PROMPT = "two-prompt"
_TWO_PROMPTS = get_type_hints(ExampleRow)
_ORIGIN = ("format_version", "env", "task_id", "step", "kind", "privileged", "unverified")


def _two_prompts(style: RowStyle) -> Columns:
    multi_turn = style.multi_turn
    absent = () if multi_turn or style.restates else MULTI_TURN_KEYS
    columns = {name: kind for name, kind in _TWO_PROMPTS.items() if name not in absent}
    return columns | dict.fromkeys(("prompt", "perturbed_prompt"), list[Message] if multi_turn else str)


class Form(NamedTuple):
    """This is one way to write examples as rows, in a file whose name begins with `stem`."""

    stem: str
    columns: Callable[[RowStyle], Columns]
    rows: Callable[[Iterable[StepExample], RowStyle], Iterator[Record]]
    about: str


def _trl_form(
    stem: str,
    replies: tuple[str, ...],
    lessons: Callable[[Iterable[StepExample]], Iterator[_Target]],
    about: str,
) -> dict[str, Form]:
    def rows(examples: Iterable[StepExample], style: RowStyle, chat: bool) -> Iterator[Record]:
        tools = chats.tools_of(style.shape) if chat else {}
        has_fields = "reasoning" in style.shape or "arguments" in style.shape
        for row, perturbed, actions in lessons(examples):
            prompt = row["perturbed_prompt"] if perturbed else row["prompt"]
            # Two replies that are compared differ in their actions alone.
            start = row.get("perturbed_action_start", row["reply_start"]) if perturbed else row["reply_start"]
            record: dict[str, object] = {key: row.get(key) for key in _ORIGIN}
            record["kind"] = row["kind"] if perturbed != row["swapped"] else "none"
            record["prompt"] = as_messages(prompt) if chat else plain_text(prompt)
            for name, action in zip(replies, actions, strict=True):
                reply = Message(role="assistant", content=start + action + row["reply_end"])
                record[name] = [reply] if chat else reply["content"]
                if chat and has_fields:
                    *record["prompt"], last = as_written([*as_messages(prompt), reply], style.shape)
                    record[name] = [last]
            yield record | tools

    def columns(style: RowStyle, chat: bool) -> Columns:
        texts = dict.fromkeys(("prompt", *replies), [chats.message_type(style.shape)] if chat else str)
        tools = chats.tools_column(style.shape) if chat else {}
        return {**{key: _TWO_PROMPTS[key] for key in _ORIGIN}, **texts, **tools}

    def form(suffix: str, chat: bool, note: str) -> Form:
        name = (stem + suffix).replace("-", "_")
        return Form(name, partial(columns, chat=chat), partial(rows, chat=chat), f"{about}, {note}")

    return {
        stem: form("", False, "as text, for a model without a chat template"),
        f"{stem}-chat": form("-chat", True, "as messages, for a model with a chat template"),
    }


class _Target(NamedTuple):
    """This is the right action under one of a row's prompts, and then any wrong one."""

    row: ExampleRow
    perturbed: bool
    actions: tuple[str, ...]


def _completions(examples: Iterable[StepExample]) -> Iterator[_Target]:
    for _, of_task in groupby(examples, lambda example: (example.row["env"], example.row["task_id"])):
        taught = set()
        for row, *_ in of_task:
            if row["swapped"]:
                yield _Target(row, False, (row["action"],))
                continue
            # Each perturbation of a task repeats its original steps.
            if (step := (row.get("conversation"), row["step"])) not in taught:
                taught.add(step)
                yield _Target(row, False, (row["action"],))
            if row["perturbed_action"] is not None and row["kind"] != "none":
                yield _Target(row, True, (row["perturbed_action"],))


def _preferences(examples: Iterable[StepExample]) -> Iterator[_Target]:
    for row, serves_both, *_ in examples:
        action, other = row["action"], row["perturbed_action"]
        if row["family"] == "reword":
            yield _Target(row, True, (action, ASK))
        elif row["decisive"] and other is not None:
            yield _Target(row, True, (other, action))
            if not serves_both:
                yield _Target(row, False, (action, other))


FORMS = {
    TWO_PROMPT: Form(
        "examples",
        _two_prompts,
        lambda examples, _: (example.row for example in examples),
        "one history under both tasks, for `taskperturb train`",
    ),
    **_trl_form("prompt-completion", ("completion",), _completions, "for TRL's `SFTTrainer`"),
    **_trl_form("preference", ("chosen", "rejected"), _preferences, "for TRL's `DPOTrainer`"),
    "sharegpt": Form(
        "sharegpt",
        chats.sharegpt_columns,
        chats.sharegpt_rows,
        "whole conversations, for a trainer that reads ShareGPT",
    ),
    "messages": Form(
        "messages", chats.messages_columns, chats.messages_rows, "whole conversations, for verl and TRL"
    ),
    "alpaca": Form(
        "alpaca",
        chats.alpaca_columns,
        chats.alpaca_rows,
        "prompts and replies, for a trainer that reads Alpaca",
    ),
}
