"""Strip the Markdown, quotes and capitals from a model's action, to give the one that a world takes."""

from __future__ import annotations

import re
from collections.abc import Sequence

THOUGHT = "think:"

_LEAD = re.compile(
    r"(?:[>•-]|[*+](?=\s)|\d+[.)](?=\s)|[*_]*act(?:ion)?\s*\d*[*_]*\s*:(?:\*\*|__)?)\s*", re.IGNORECASE
)
_FENCE = re.compile(r"```(?:\w+(?=\n))?")
_WRAPPED = re.compile(r"(\*{1,3}|_{1,2}|`{1,3}|\"|')(.+)\1\.?|[“\[](.+)[”\]]\.?")
_THOUGHT = re.compile(r"[*_]*think[*_]*(?::(?:\*\*)?(.*)|\[(.*)\])", re.IGNORECASE)
_CALL = re.compile(r"[*_`]*(ask|search|click)[*_`]*\s*:?\s*\\?\[", re.IGNORECASE)
_ONLY_WEIGHED = re.compile(r"[*`,\s]*(?:\?|(?:is|was|would|could|might|seems|or|but)\b)")
_LOOSE_ASK = re.compile(r"ask\s*(?::\s*(.+)|\((.+)\)\.?|\"(.+)\"\.?)", re.IGNORECASE)
_BRACKETED = re.compile(r"(?:ask|search|click)\[.*\]")
_BLANK = re.compile(r"\.*|…|<?your (?:next )?action(?: here)?>?", re.IGNORECASE)
_MOST_LAYERS = 8


def plain_action(written: str, offered: Sequence[str]) -> str | None:
    """Return a written action as one plain line, or None if it is blank or holds several actions."""
    lines = _FENCE.sub("", written).strip().splitlines()
    if len(lines) > 1 and not (_CALL.match(lines[0]) and "]" not in "".join(lines[:-1])):
        return None
    action = " ".join(lines)
    for _ in range(_MOST_LAYERS):
        if action in offered:
            return action
        if (bare := _undress(action)) == action:
            break
        action = bare
    if thought := _THOUGHT.fullmatch(action):
        return THOUGHT + (f" {thought[2]}" if thought[1] is None else thought[1])
    if call := _CALL.match(action):
        argument, remark = _split_call(action[call.end() :])
        if _ONLY_WEIGHED.match(remark):
            return None
        action = f"{call[1].lower()}[{argument}]"
    elif ask := _LOOSE_ASK.fullmatch(action):
        action = f"ask[{ask[1] or ask[2] or ask[3]}]"
    if action in offered:
        return action
    loose = " ".join(action.lower().removesuffix(".").split())
    return next(
        (other for other in offered if other.lower() == loose), None if _BLANK.fullmatch(action) else action
    )


def is_known(action: str | None, offered: Sequence[str]) -> bool:
    """Return whether this is an action beyond doubt: an offered one, or a call in brackets."""
    return action is not None and (action in offered or bool(_BRACKETED.fullmatch(action)))


def _undress(action: str) -> str:
    # A sign is part of a number.
    if (lead := _LEAD.match(action)) and not re.match(r"-\d", action):
        return action[lead.end() :]
    if (wrapped := _WRAPPED.fullmatch(action)) and not re.fullmatch(r"\[[^a-zA-Z]*\]", action):
        return (wrapped[2] or wrapped[3]).strip()
    # Emphasis that began before the label.
    return action.removesuffix("**") if action.count("**") == 1 else action


def _split_call(rest: str) -> tuple[str, str]:
    """Return what stands before the bracket that closes the call, and what after."""
    depth = 1
    for index, character in enumerate(rest):
        depth += (character == "[") - (character == "]")
        if not depth:
            return rest[:index].removesuffix("\\").strip(), rest[index + 1 :]
    return rest.removesuffix("]").strip(), ""
