"""This module has the actions that never reach a world: asking about the task, and thinking."""

from __future__ import annotations

from collections.abc import Sequence

ASK = "ask[What is my task?]"
ENDED_BY_ASKING = "You ask about the task. The episode is over."


def is_thought(action: str) -> bool:
    """Return whether an action is a thought as ReAct writes one: `think: ...`, or on WebShop `think[...]`."""
    return action.lstrip()[:6].lower() in ("think:", "think[")


def is_ask(action: str) -> bool:
    action = action.strip()
    return action.startswith("ask[") and action.endswith("]")


def is_among(action: str, choices: Sequence[str]) -> bool:
    """Return whether an action is one of the choices. Every question counts as the same action."""
    return (ASK if is_ask(action) else action.strip()) in choices
