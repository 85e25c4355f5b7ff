"""Word a turn for a language model. A prompt holds only observations and a world's fixed briefing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, cycle
from pathlib import Path
from typing import NamedTuple

from taskperturb_envs.core.asking import is_thought
from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.core.views import Briefing
from taskperturb_envs.files.text import read_text
from taskperturb_envs.policies.models.parsing.actions import THOUGHT
from taskperturb_envs.policies.models.parsing.replies import CLOSE, LABEL, OPEN, own_turn
from taskperturb_envs.policies.models.prompting.conversation import Conversation
from taskperturb_envs.policies.policy import Turn
from taskperturb_envs.results.examples import Message, Section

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
TOOL = "take_action"
TOOL_PROMPT = _STEP + f"Call the tool {TOOL} with exactly one action."
"""This is `prompt=tools`, which only a server's model can answer."""
_REACT = f"""{{rules}}
{{ask}}Reply with one line: an action, or "{THOUGHT}" and a thought.

{{example}}Here is your task: {{task}}
{{transcript}}"""
_CHAT = """{rules}
{ask}%s

Your task is: {task}

{messages}
Available actions: {actions}"""
_THOUGHT_AND_ACTION = (
    f"On each turn, reply in this form:\nThought: your reasoning\n{LABEL} exactly one action"
)
_ACTION_ALONE = f"On each turn, reply in this form:\n{LABEL} exactly one action"
_THINK_THEN_ACT = (
    f"Think it through inside <thinking></thinking>, then give one of those actions inside {OPEN}{CLOSE}."
)
"""A stored template is known as the paper's by this sentence, so it must never change."""
_PAPER = f"""{{rules}}

Your task is: {{task}}

This is step {{step}}.
{{history}}Current observation: {{observation}}
Available actions: {{actions}}

{{ask}}{_THINK_THEN_ACT}"""
_INQUIRY_PERMISSION = (
    "If the task is unclear or cannot be done, you may also ask about it inside <inquiry></inquiry>.\n"
)
_RESTATING = re.compile(
    r"\b(?:my|the|your|our|this)(?: \w+)? (?:task|goal|instruction|objective)(?: here| now)?"
    r"(?::| (?:is|says|requires|asks)\b)[^\n<]*?(?:[.!?](?=\s|<|\Z)|(?=[\n<]|\Z))",
    re.IGNORECASE,
)
_ACTING = re.compile(rf"{OPEN}|\baction ?\d*[*_]*:|\b(?:search|click|ask)\[", re.IGNORECASE)
_MESSAGES = "{messages}"
_LEFT_OUT = "[Earlier steps are left out.]"
FIELDS = (
    *("task", "observation", "actions", "step"),
    *("history", "past_actions", "transcript", "messages"),
    *("rules", "ask", "example"),
)
PARTS = ("task", "observation", "history", "actions", "format")
_FORMAT = re.compile(
    r"^.*?(?:<(?:action|answer|inquiry|think\w*)>|\b(?:reply|respond|format)\b|^(?:thought|action):).*",
    re.IGNORECASE | re.MULTILINE,
)
"""A line of a template that says how to reply."""
_FIELD = re.compile(r"\{(\w+)\}")
_RECENT_STEPS = 2
NO_ACTION = "(no action)"
_MOST_TEMPLATE_BYTES = 2**20


class Prompt(NamedTuple):
    """A prompt is text whose sections mark its `PARTS`.

    `sections` are in order and do not overlap. A page that prints the task has a "task" section in it.

    `breaks` are the places in the text at which a new message begins. Unless `roles` names each one's
    speaker, the user and the model take turns.
    """

    text: str
    sections: list[Section]
    breaks: Sequence[int] = ()
    roles: Sequence[str] = ()

    @classmethod
    def of(cls, conversation: Conversation, sections: list[Section]) -> Prompt:
        if isinstance(conversation, str):
            return cls(conversation, sections)
        contents = [message["content"] for message in conversation]
        breaks = tuple(accumulate(map(len, contents[:-1])))
        return cls("".join(contents), sections, breaks, tuple(message["role"] for message in conversation))

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Return the start and end of each message in the text."""
        return list(zip((0, *self.breaks), (*self.breaks, len(self.text)), strict=True))

    @property
    def conversation(self) -> Conversation:
        return self.messages if self.breaks or self.roles else self.text

    @property
    def messages(self) -> list[Message]:
        return [
            Message(role=role, content=self.text[start:end])
            for role, (start, end) in zip(
                self.roles or cycle(("user", "assistant")), self.spans, strict=False
            )
        ]


@dataclass(frozen=True)
class Prompter:
    template: str
    ask: bool

    @classmethod
    def of(cls, style: object, ask: bool, reasons: bool) -> Prompter:
        """Return the prompter for a `style`, which is a built-in prompt's name or a template's path."""
        built_in = {
            "step": _STEP + (_REASON_FIRST if reasons else _ACT_ONLY),
            "react": _REACT,
            "paper": _PAPER,
            "chat": _CHAT % (_THOUGHT_AND_ACTION if reasons else _ACTION_ALONE),
        }
        template = built_in[style] if isinstance(style, str) and style in built_in else None
        return cls(template or _read_template(Path(str(style)).expanduser(), ask), ask)

    @property
    def multi_turn(self) -> bool:
        return _MESSAGES in self.template

    @property
    def frame(self) -> tuple[str, str]:
        """Return what stands before and after the action in a reply."""
        if OPEN in self.template:
            return OPEN, CLOSE
        if self.multi_turn and LABEL in self.template:
            return f"{LABEL} ", "\n"
        return "> " if "{transcript}" in self.template else "", "\n"

    @property
    def restates(self) -> bool:
        """Return whether a reply opens by restating its task, as under the paper's prompt."""
        return _THINK_THEN_ACT in self.template

    def reply_start(self, task: str) -> str:
        """Return what stands before the action in a reply that we write for this task."""
        return f"<thinking>My task is: {task}</thinking>\n" * self.restates + self.frame[0]

    def frame_for(self, prompt: Conversation, task: str) -> tuple[str, str]:
        return self.reply_start(task), self.frame[1]

    def as_asked(self, turn: Turn) -> Turn:
        """Return the turn with its actions spelled as the model knows them."""
        return turn

    def as_played(self, action: str, turn: Turn) -> str:
        """Return the model's action, spelled as the world takes it."""
        return action

    def prompts(self, turn: Turn) -> Iterator[Conversation]:
        return (prompt.conversation for prompt in self.sectioned(turn))

    def sectioned(self, turn: Turn) -> Iterator[Prompt]:
        """Yield the whole prompt, then ever shorter ones.

        Old steps go first, then the example, never the task.
        """
        last = None
        for steps, example in cuts(len(turn.history)):
            if (prompt := self.fill(turn, steps, example)).text != last:
                yield prompt
            last = prompt.text

    def fill(self, turn: Turn, kept: int, with_example: bool = True) -> Prompt:
        """Return the prompt with at most the latest `kept` steps."""
        observation, history = turn.observation, turn.history
        task, text = observation["task"], ""
        sections: list[Section] = []
        breaks: tuple[int, ...] = ()
        for literal, formats, field in _pieces(self.template, self.ask, turn.briefing, with_example):
            for start, end in formats:
                sections.append({"part": "format", "start": len(text) + start, "end": len(text) + end})
            text += literal
            match field:
                case "task":
                    text += mark(sections, "task", task, len(text), "")
                case "step":
                    text += str(len(history) + 1)
                case "history":
                    recent = _recent(turn, min(kept, _RECENT_STEPS))
                    text += mark(sections, "history", recent, len(text), task)
                case "observation":
                    text += mark(sections, "observation", observation["text"], len(text), task)
                case "actions":
                    listed = "\n- ".join(("", *observation["actions"]))
                    text += mark(sections, "actions", listed, len(text), "")
                case "past_actions":
                    past = [f"{action or NO_ACTION}\n" for _, action in history[len(history) - kept :]]
                    text += mark(sections, "history", "".join(past), len(text), task)
                case "transcript":
                    for part, value in _transcript(turn, kept):
                        text += mark(sections, part, value, len(text), task)
                case "messages":
                    for part, value, ends in _messages(turn, kept, self.frame):
                        text += mark(sections, part, value, len(text), task)
                        breaks += (len(text),) * ends
        return Prompt(text, sections, breaks)


def restatement(reply: str, *tasks: str) -> tuple[int, int] | None:
    """Return the start and end of the words with which a reply restates a task before it acts, or None.

    They are the first sentence that says what "the task is", or the first quotation of one of `tasks`.
    Where the two overlap they are joined, as a task may have several sentences.
    """
    said = reply[: acting.start()] if (acting := _ACTING.search(reply)) else reply
    quotations = (rf"(?<!\w){re.escape(words)}(?!\w)" for task in tasks if (words := task.strip(" .\n")))
    found = (_RESTATING.search(said), *(re.search(words, said, re.IGNORECASE) for words in quotations))
    if not (spans := sorted(match.span() for match in found if match)):
        return None
    return spans[0][0], max(end for start, end in spans if start < spans[0][1])


@lru_cache(maxsize=64)
def _pieces(
    template: str, ask: bool, briefing: Briefing, with_example: bool
) -> tuple[tuple[str, tuple[tuple[int, int], ...], str], ...]:
    """Return each field that differs from turn to turn, after the text before it and its format's spans."""
    permission = _INQUIRY_PERMISSION if _THINK_THEN_ACT in template else ASK_PERMISSION
    fixed = {
        "rules": briefing.rules,
        "ask": permission if ask else "",
        "example": f"Here is an example.\n{briefing.example}\n\n"
        if with_example and briefing.example
        else "",
    }
    split = _FIELD.split(template)
    pieces, text, formats = [], "", list[tuple[int, int]]()
    for before, field in zip(split[::2], [*split[1::2], ""], strict=True):
        # A world's rules and its example say nothing of how to reply, whatever words they use.
        said = before + fixed["ask"] * (field == "ask")
        formats += ((len(text) + line.start(), len(text) + line.end()) for line in _FORMAT.finditer(said))
        text += before + fixed.get(field, "")
        if field not in fixed:
            pieces.append((text, tuple(formats), field))
            text, formats = "", []
    return tuple(pieces)


@lru_cache(maxsize=256)
def cuts(steps: int) -> tuple[tuple[int, bool], ...]:
    """Return how many recent steps each ever shorter prompt keeps, and whether it keeps the example."""
    return *((steps >> halvings, True) for halvings in range(steps.bit_length() + 1)), (0, False)


def mark(sections: list[Section], part: str, value: str, start: int, task: str) -> str:
    """Add the sections of `value`, which stands at `start` in a prompt, to `sections`, and return `value`."""
    done = searched = 0
    if task and task in value and task.strip():
        while (found := value.find(task, searched)) >= 0:
            searched = found + len(task)
            # Between word boundaries, since a corrupted task can be as short as a letter.
            if not (value[found - 1 : found].isalnum() or value[searched : searched + 1].isalnum()):
                if found > done:
                    sections.append({"part": part, "start": start + done, "end": start + found})
                sections.append({"part": "task", "start": start + found, "end": start + searched})
                done = searched
    if done < (size := len(value)):
        sections.append({"part": part, "start": start + done, "end": start + size})
    return value


def _recent(turn: Turn, kept: int) -> str:
    text, number = "", len(turn.history) - kept
    for observation, action in turn.history[number:]:
        number += 1
        text += f"Observation {number}: {observation['text']}\nAction {number}: {action or NO_ACTION}\n"
    return text


def _transcript(turn: Turn, kept: int) -> tuple[tuple[str, str], ...]:
    texts = [*(observation["text"] for observation, _ in turn.history), turn.observation["text"]]
    steps: list[str] = []
    for (_, action), text in zip(turn.history, texts[1:], strict=True):
        steps += [f"> {action or NO_ACTION}", "OK." if is_thought(action) else text]
    if kept >= len(turn.history):
        lines = [texts[0], *steps]
    else:
        lines = [texts[0], _LEFT_OUT, *(steps[-2 * kept :] if kept else texts[-1:])]
    return ("history", "\n".join([*lines[:-1], ""])), ("observation", lines[-1])


def own_replies(turn: Turn) -> list[str | None]:
    """Return the model's reply at each past step, as a conversation keeps it, or None if it wrote none."""
    replies = turn.replies or [None] * len(turn.history)
    return [(reply and own_turn(reply)) or None for reply in replies]


def _messages(turn: Turn, kept: int, frame: tuple[str, str]) -> Iterator[tuple[str, str, bool]]:
    """Yield each piece of a chat as its part, its text, and whether it ends a message.

    The first observation always stays.
    """
    texts = [*(observation["text"] for observation, _ in turn.history), turn.observation["text"]]
    first, replies = max(0, len(turn.history) - kept), own_replies(turn)
    if first:
        yield "history", f"Observation: {texts[0]}\n{_LEFT_OUT}\n", False
    for step in range(first, len(turn.history) + 1):
        seen = "OK." if step and is_thought(turn.history[step - 1][1]) else texts[step]
        if step == len(turn.history):
            yield "observation", f"Observation: {seen}", False
        else:
            action = turn.history[step][1]
            yield "history", f"Observation: {seen}", True
            yield "history", replies[step] or (action.join(frame).strip() if action else NO_ACTION), True


def _read_template(path: Path, ask: bool) -> str:
    try:
        text = read_text(path, _MOST_TEMPLATE_BYTES)
    except DataError as error:
        raise UsageError(
            f"prompt must be chat, paper, step, react, or a template file. A server also takes tools. {error}"
        ) from None
    used = set(_FIELD.findall(text))
    if strange := sorted(used - set(FIELDS)):
        raise UsageError(f"{path} has the unknown field {{{strange[0]}}}. Choose from: {', '.join(FIELDS)}.")
    if "task" not in used or used.isdisjoint({"observation", "transcript", "messages"}):
        raise UsageError(
            f"{path} needs the fields {{task}}, and {{observation}}, {{transcript}} or {_MESSAGES}."
        )
    if ask and "ask" not in used and "ask[" not in text:
        raise UsageError(
            f"{path} never tells the model that it may ask. Add the field {{ask}}, or set ask=false."
        )
    return text.rstrip("\n")
