"""Tell a model's reasoning from its answer, by the marks that the model families use."""

from __future__ import annotations

import re

_BLOCKS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning")},
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
}
# In channels, the answer's header ends the reasoning. A server may have dropped the special tokens of both.
_START = re.compile(
    "|".join(map(re.escape, _BLOCKS))
    + r"|<\|channel\|>(?:analysis|commentary)|<\|content_thinking\|>|\bto=self|\A\s*(?-i:analysis(?![ :]))",
    re.IGNORECASE,
)
_END = re.compile(
    "|".join(map(re.escape, _BLOCKS.values()))
    + r"|<\|channel\|>final(?:.{0,40}?<\|message\|>)?|<\|content_text\|>|assistantfinal|\bto=user",
    re.IGNORECASE,
)
_SPECIAL_TOKEN = re.compile(r"<\|start\|>assistant|<\|\w+\|>|<turn\|>|<end_of_turn>")


def without_reasoning(reply: str) -> str:
    *ended, rest = _END.split(reply)
    # Some chat templates open the block themselves, so the reply holds only its end.
    kept = [piece[: found.start()] for piece in ended if (found := _START.search(piece))]
    # A block that never ends was cut off, and whatever it holds is not yet a decision.
    return _SPECIAL_TOKEN.sub("", "".join([*kept, _START.split(rest, maxsplit=1)[0]]))


def has_reasoning(text: str) -> bool:
    return bool(_START.search(text) or _END.search(text))


def ends_reasoning(text: str) -> bool:
    return bool(_END.search(text))


def open_block(text: str) -> str:
    """Return the mark of the reasoning block that the text ends by opening, or nothing."""
    end = text.rstrip()
    return next((mark for mark in _BLOCKS if end.endswith(mark)), "")


def block_closing(text: str) -> str:
    """Return the text that closes, empty, the reasoning block that `text` ends by opening."""
    if not (mark := open_block(text)):
        return ""
    return f"\n{_BLOCKS[mark]}\n\n" if text.endswith("\n") else _BLOCKS[mark]
