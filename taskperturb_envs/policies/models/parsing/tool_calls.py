"""Write a model's tool call as text, and read the action in one."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

CALL_END = "</tool_call>"
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "thought")
# A server without a parser for its model's calls leaves them in the text, in that model's own form.
_CALL = re.compile(
    r'(?:<tool_call>|\[TOOL_CALLS\]|(?=<function=)|(?="name"\s*:\s*"[^"]*"\s*,\s*"(?:arguments|parameters)")'
    rf"|(?=\b(?:take|search|click)_action\b\W{{0,3}}[({{]))(.+?)(?:{CALL_END}|\Z)",
    re.DOTALL,
)
_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"|\A\s*(?:<function=)?(\w+)')
_QUOTED = re.compile(r'(?:"(\w+)"\s*:|(?<=[(,]) ?(\w+) ?=)\s*"((?:[^"\\]|\\.)*)"')
_IN_TAGS = re.compile(
    r"(?:<parameter=(\w+)>|<arg_key>(\w+)</arg_key>\s*<arg_value>)\s*([^<\s](?:[^<]*[^<\s])?)\s*</"
)
_VERBS = {"search": "search", "click": "click", "ask": "ask", "clarify": "ask"}


class CalledAction(NamedTuple):
    """This is the action of a tool call. A reply's text holds the tool's argument from `start` to `end`."""

    action: str
    start: int
    end: int


def call_text(name: str, arguments: str) -> str:
    """Return a call as most chat templates write it. `arguments` is JSON."""
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n{CALL_END}'


def called_action(text: str) -> CalledAction | None:
    """Return the action of a reply's first tool call that has one.

    A tool such as `click_action` or `ask_user` supplies the verb.
    """
    for call in _CALL.finditer(text):
        named = _NAME.search(call[1])
        words = re.findall("[A-Z]?[a-z]+", (named[1] or named[2] or "") if named else "")
        arguments = list(_arguments(text, *call.span(1)))
        if not arguments or words == ["think"]:
            continue
        _, chosen = min(arguments, key=lambda argument: (argument[0] != "action", argument[0] != "command"))
        verb = next((_VERBS[word] for word in map(str.lower, words) if word in _VERBS), None)
        if verb and not chosen.action.lower().startswith(f"{verb}["):
            return chosen._replace(action=f"{verb}[{chosen.action}]")
        return chosen
    return None


def _arguments(text: str, start: int, end: int) -> Iterator[tuple[str, CalledAction]]:
    """Yield each argument of a call that could be an action, after its name."""
    for found in (*_QUOTED.finditer(text, start, end), *_IN_TAGS.finditer(text, start, end)):
        try:
            value = found[3] if found.re is _IN_TAGS else json.loads(f'"{found[3]}"', strict=False)
        except ValueError:
            continue
        if (key := found[1] or found[2]) not in ("name", "id", "type", *REASONING_KEYS) and value.strip():
            yield key, CalledAction(value.strip(), *found.span(3))
