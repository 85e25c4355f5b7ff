"""A conversation is what a model is sent: the text of one message from the user, or several messages."""

from __future__ import annotations

import re
from collections.abc import Callable

from taskperturb_envs.policies.models.parsing.reasoning import block_closing, ends_reasoning, open_block
from taskperturb_envs.results.examples import Message

Conversation = str | list[Message]
Render = Callable[[list[Message], bool], str]
"""A chat template: from messages, and whether to add the prompt for a reply, to the model's text."""

_QUESTION, _ANSWER = "Which way?", "Due north"


def as_messages(conversation: Conversation) -> list[Message]:
    return [{"role": "user", "content": conversation}] if isinstance(conversation, str) else conversation


def length(conversation: Conversation) -> int:
    if isinstance(conversation, str):
        return len(conversation)
    return sum(len(message["content"]) for message in conversation)


def instructions(conversation: Conversation) -> str:
    """Return all of a prompt that the model did not write itself."""
    return "\n".join(m["content"] for m in as_messages(conversation) if m["role"] != "assistant")


def is_conversation(value: object) -> bool:
    """Return whether the value is text, or messages of which the last is not the model's."""
    if not isinstance(value, list):
        return is_text(value)
    whole = all(isinstance(m, dict) and is_text(m.get("role")) and is_text(m.get("content")) for m in value)
    return bool(value) and whole and value[-1]["role"] != "assistant"


def is_text(value: object) -> bool:
    """Return whether the value is text that a tokenizer takes. JSON can spell half a surrogate pair."""
    return isinstance(value, str) and (value.isascii() or value.encode(errors="ignore").decode() == value)


def plain_text(conversation: Conversation) -> str:
    """Join the messages into lines, for a model that has no chat template."""
    return "".join(f"{message['content']}\n" for message in as_messages(conversation))


def shows_messages(render: Render) -> bool:
    return _QUESTION in render(as_messages(_QUESTION), True)


def answer_header(render: Render) -> str:
    """Return what a template writes between its prompt for a reply and an answer without reasoning."""
    question = as_messages(_QUESTION)
    asked = render(question, True).partition(_QUESTION)[2]
    whole = render([*question, {"role": "assistant", "content": _ANSWER}], False)
    before, answer, _ = whole.partition(_QUESTION)[2].partition(_ANSWER)
    header = before[len(asked) :] if answer and before.startswith(asked) else ""
    # A space alone belongs to the answer's first token.
    return header if header.strip() else ""


def handover_marks(render: Render) -> str:
    """Return what ends the user's turn and begins the model's, unless a plain prompt could hold it too."""
    marks = re.split("</?think>", render(as_messages(_QUESTION), True).partition(_QUESTION)[2])[0].strip()
    return marks if re.search(r"<\S+>|\[\S+\]", marks) else ""


def answer_opening(text: str, header: str, lead: str = "") -> str:
    """Return what must follow a model's `text`, up to the end of `lead`, for its answer to come next.

    A `lead` that has reasoning of its own goes on in any block that the text has opened.
    """
    if not ends_reasoning(lead):
        return header + block_closing(text + header) + lead
    if (mark := open_block(text)) and lead.lstrip().startswith(mark):
        rest = lead.lstrip().removeprefix(mark)
        return rest if text.endswith(mark) else rest.lstrip()
    return lead
