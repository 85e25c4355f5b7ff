"""The one action that every world shares."""

from __future__ import annotations

ASK = "ask[What is my task?]"


def is_ask(action: str) -> bool:
    action = action.strip()
    return action.startswith("ask[") and action.endswith("]")
