"""Apply a Hugging Face tokenizer's chat template."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.policies.models.prompting.conversation import (
    Conversation,
    answer_header,
    answer_opening,
    as_messages,
    handover_marks,
    plain_text,
    shows_messages,
)
from taskperturb_envs.results.examples import Message

_TODAY = datetime(2024, 7, 26)
"""For templates that print the date, so that a run is the same on any day. It is Llama 3's own default."""
# Transformers hands a template no function of ours, so a macro takes the place of its clock.
_FILTERS = "".join(f" | replace('%{code}', '{_TODAY.strftime('%' + code)}')" for code in "YymdBbAaHMSIp")
_CLOCK = "{% macro strftime_now(format) %}{{ format | replace('%-', '%')" + _FILTERS + " }}{% endmacro %}\n"


def template_settings(given: object) -> dict[str, object]:
    """Return `chat_template_kwargs` as a dictionary, or raise unless it is a JSON object of names."""
    try:
        if given is None or isinstance(given, Mapping):
            settings = dict(json.loads(json.dumps(dict(given or {}), allow_nan=False)))
            if all(name.isidentifier() for name in settings):
                return settings
    except (TypeError, ValueError):
        pass
    raise UsageError(
        f'chat_template_kwargs must be a JSON object, such as {{"enable_thinking": false}}, not {given!r}.'
    )


def set_template_defaults(tokenizer: Any, settings: Mapping[str, object] | None) -> None:
    """Write the settings into the template, so that they hold wherever the tokenizer is used or saved."""
    for name, value in (settings or {}).items():
        template = "" if tokenizer.chat_template is None else tokenizer.get_chat_template()
        if not re.search(rf"\b{name}\b", template):
            raise UsageError(
                f"{tokenizer.name_or_path} has no chat template that reads {name!r}. "
                "Check the spelling, or leave it out of chat_template_kwargs."
            )
        if isinstance(value, str) and value.lower() in ("true", "false"):
            raise UsageError(f"A template takes the text {value!r} for true. Give {name} without quotes.")
        default = (
            f"{{% if {name} is undefined or {name} is none %}}{{% set {name} = {value!r} %}}{{% endif %}}"
        )
        tokenizer.chat_template = f"{default}\n{template}"


def model_text(tokenizer: Any, prompt: Conversation) -> str:
    """Return all the text that a model reads before its reply.

    A prompt that already has the chat template is left as it is.
    """
    if tokenizer.chat_template is None:
        return plain_text(prompt)
    in_parts, _, handover = _layout(tokenizer, tokenizer.get_chat_template())
    if handover and isinstance(prompt, str) and handover in prompt:
        return prompt
    messages = as_messages(prompt)
    if any(message["role"] == "tool" for message in messages) and not _shows_tool_results(
        tokenizer, tokenizer.get_chat_template()
    ):
        messages = [{**each, "role": "user"} if each["role"] == "tool" else each for each in messages]
    return _render(tokenizer, in_parts, messages, True)


@lru_cache(maxsize=4)
def _shows_tool_results(tokenizer: Any, template: str) -> bool:
    """Return whether a chat template shows a tool's message.

    Many templates refuse a tool's message, or drop it, when the call before it is written as text.
    """
    turns = (("user", "Go."), ("assistant", "A call."), ("tool", "Its result."))
    messages = [Message(role=role, content=content) for role, content in turns]
    try:
        return "Its result." in _render(tokenizer, _layout(tokenizer, template)[0], messages, True)
    except UsageError:
        return False


def reply_opening(tokenizer: Any, text: str, lead: str) -> str:
    """Return what a model writes after its `text` to go straight to an answer, `lead` included."""
    header = "" if tokenizer.chat_template is None else _layout(tokenizer, tokenizer.get_chat_template())[1]
    return answer_opening(text, header, lead)


@lru_cache(maxsize=4)
def _layout(tokenizer: Any, template: str) -> tuple[bool, str, str]:
    """Return whether a template takes content only in parts, its answer's header, and its handover marks."""
    fault = "It leaves out the user's message."
    for in_parts in (False, True):
        render = partial(_render, tokenizer, in_parts)
        try:
            if shows_messages(render):
                return in_parts, answer_header(render), handover_marks(render)
        except UsageError as error:
            fault = str(error.__cause__)
    raise UsageError(f"Cannot use the chat template of {tokenizer.name_or_path}: {fault}")


def _render(tokenizer: Any, in_parts: bool, messages: list[Message], for_reply: bool) -> str:
    parts = ({**message, "content": [{"type": "text", "text": message["content"]}]} for message in messages)
    try:
        return str(
            tokenizer.apply_chat_template(
                list(parts) if in_parts else messages,
                tokenize=False,
                add_generation_prompt=for_reply,
                chat_template=_CLOCK + tokenizer.get_chat_template(),
            )
        )
    except Exception as error:
        raise UsageError(f"The model's chat template refuses the messages: {error}") from error
