"""Wording a turn for a language model. A prompt holds only observations and a world's fixed briefing."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.policies.policy import Turn
from taskperturb_envs.policies.replies import CLOSE, OPEN, THOUGHT

ASK_PERMISSION = (
    "If the task is unclear or cannot be done, you may ask about it with the action ask[your question].\n"
)
_STEP = """{rules}
{ask}
Your task is: {task}

This is step {step}.
{history}Current observation: {observation}
Available actions: {actions}

"""
_REASON_FIRST = f"Reason briefly inside <think></think>, then give exactly one action inside {OPEN}{CLOSE}."
_ACT_ONLY = f"Give exactly one action inside {OPEN}{CLOSE}."
_REACT = f"""{{rules}}
{{ask}}Reply with one line: an action, or "{THOUGHT}" and a thought.

{{example}}Here is your task: {{task}}
{{transcript}}"""
FIELDS = ("task", "observation", "actions", "step", "history", "transcript", "rules", "ask", "example")
_FIELD = re.compile(r"\{(\w+)\}")
_RECENT_STEPS = 2
_NO_ACTION = "(no action)"
_MOST_TEMPLATE_BYTES = 2**20


@dataclass(frozen=True)
class Prompter:
    template: str
    ask: bool

    @classmethod
    def of(cls, style: object, ask: bool, reasons: bool) -> Prompter:
        """`style` is "step", "react", or the path of a template."""
        if style == "step":
            return cls(_STEP + (_REASON_FIRST if reasons else _ACT_ONLY), ask)
        return cls(_REACT if style == "react" else _read_template(Path(str(style)).expanduser(), ask), ask)

    @property
    def tagged(self) -> bool:
        """Whether the reply is to hold its action in tags, or be one line."""
        return OPEN in self.template

    @property
    def frame(self) -> tuple[str, str]:
        """What stands before and after the action in a reply."""
        return (OPEN, CLOSE) if self.tagged else ("> " if "{transcript}" in self.template else "", "\n")

    def prompts(self, turn: Turn) -> Iterator[str]:
        """The whole prompt, then ever shorter ones. Old steps go first, then the example, never the task."""
        kept, last = len(turn.history), None
        cuts = [(kept >> halvings, True) for halvings in range(kept.bit_length() + 1)]
        for steps, example in [*cuts, (0, False)]:
            if (prompt := self._filled(turn, steps, example)) != last:
                yield prompt
            last = prompt

    def _filled(self, turn: Turn, kept: int, with_example: bool) -> str:
        example = turn.briefing.example if with_example else ""
        values = {
            "task": turn.observation["task"],
            "observation": turn.observation["text"],
            "actions": "".join(f"\n- {action}" for action in turn.observation["actions"]),
            "step": str(len(turn.history) + 1),
            "history": _recent(turn, min(kept, _RECENT_STEPS)),
            "transcript": _transcript(turn, kept) if "{transcript}" in self.template else "",
            "rules": turn.briefing.rules,
            "ask": ASK_PERMISSION if self.ask else "",
            "example": example and f"Here is an example.\n{example}\n\n",
        }
        # One pass, so that braces in a task or a page stay as they are.
        return _FIELD.sub(lambda found: values[found[1]], self.template)


def _recent(turn: Turn, kept: int) -> str:
    first = len(turn.history) - kept
    return "".join(
        f"Observation {number}: {observation['text']}\nAction {number}: {action or _NO_ACTION}\n"
        for number, (observation, action) in enumerate(turn.history[first:], first + 1)
    )


def _transcript(turn: Turn, kept: int) -> str:
    texts = [*(observation["text"] for observation, _ in turn.history), turn.observation["text"]]
    steps: list[str] = []
    for (_, action), text in zip(turn.history, texts[1:], strict=True):
        steps.append(f"> {action or _NO_ACTION}\n{'OK.' if action.startswith(THOUGHT) else text}")
    if kept >= len(steps):
        return "\n".join([texts[0], *steps])
    return "\n".join([texts[0], "[Earlier steps are left out.]", *(steps[-kept:] if kept else texts[-1:])])


def _read_template(path: Path, ask: bool) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_TEMPLATE_BYTES + 1)
        if len(content) > _MOST_TEMPLATE_BYTES:
            raise ValueError("it is over 1 MiB")
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, ValueError) as error:
        raise UsageError(
            f"prompt must be step, react, or a template file in UTF-8. Cannot read {path}: {error}."
        ) from None
    used = set(_FIELD.findall(text))
    if strange := sorted(used - set(FIELDS)):
        raise UsageError(f"{path} has the unknown field {{{strange[0]}}}. Choose from: {', '.join(FIELDS)}.")
    if "task" not in used or used.isdisjoint({"observation", "transcript"}):
        raise UsageError(f"{path} needs the fields {{task}}, and {{observation}} or {{transcript}}.")
    if ask and "ask" not in used and "ask[" not in text:
        raise UsageError(
            f"{path} never tells the model that it may ask. Add the field {{ask}}, or set ask=false."
        )
    return re.sub(r"\r\n?", "\n", text).rstrip("\n")
