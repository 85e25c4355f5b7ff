"""Word a turn as a user's own conversations do."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from taskperturb_envs.core.asking import is_thought
from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.policies.models.prompting.dialects import edited, world_spelling
from taskperturb_envs.policies.models.prompting.prompts import NO_ACTION, Prompt, Prompter, mark
from taskperturb_envs.policies.policy import Turn
from taskperturb_envs.results.examples import Layout, Message, Section

NEUTRAL_THOUGHT = "I check what the task asks for, and take the next step toward it."
"""It stands for the thought in a layout's replies. No export holds it."""
VERB = re.compile(r"\w+ ?\[|\w+")
_NUMBER = re.compile(r"(-?)(\w+)([+-]\d+)")
_IN_JSON_STRING = re.compile(r'":\s*"[^"]*\Z')


def stored_prompter(template: str, ask: bool, layout: Layout | None) -> Prompter:
    return LayoutPrompter(template, ask, layout) if layout else Prompter(template, ask)


@dataclass(frozen=True)
class LayoutPrompter(Prompter):
    """This prompter follows the layout of a user's conversations. `template` only shows it to a reader."""

    layout: Layout

    @classmethod
    def of_layout(cls, layout: Layout) -> LayoutPrompter:
        opening = [f"{message['role']}: {message['content']}" for message in layout["opening"]]
        reply = f"assistant: {layout['reply_start']}{{action}}{layout['reply_end']}"
        template = "\n\n".join([*opening, reply, f"user: {layout['later']}"])
        return cls(template, "ask[" in "".join(opening), layout)

    @property
    def multi_turn(self) -> bool:
        return True

    @property
    def frame(self) -> tuple[str, str]:
        return self.layout["reply_start"], self.layout["reply_end"]

    @property
    def has_thoughts(self) -> bool:
        return NEUTRAL_THOUGHT in "".join(self.frame)

    def spelled(self, action: str) -> str:
        """Return a world's action in the conversations' dialect."""
        action, spellings = edited(action, self.layout["edits"]), self.layout.get("spellings")
        if not spellings or not (verb := VERB.match(action)):
            return action
        return spellings.get(action) or spellings.get(verb[0], verb[0]) + action[verb.end() :]

    def reply(self, action: str, thought: str) -> tuple[str, str, str]:
        """Return what stands before an action in a reply, the action as it is written, and what follows."""
        (start, end), written = self.frame, self.spelled(action)
        if call := self.layout.get("calls", {}).get(action.partition("[")[0]):
            start, written = call, written.partition("[")[2][:-1]
        text, parts = "", []
        for part in (start, end):
            done = len(text)
            for number, piece in enumerate(part.split(NEUTRAL_THOUGHT)):
                text += (_following(text, thought) if number else "") + piece
            parts.append(text[done:])
        return parts[0], _following(parts[0], written), parts[1]

    def as_asked(self, turn: Turn) -> Turn:
        observation = turn.observation.copy()
        observation["actions"] = tuple(map(self.spelled, observation["actions"]))
        return turn._replace(
            observation=observation,
            choices=tuple(map(self.spelled, turn.choices)),
            scored=turn.scored and self.spelled(turn.scored),
        )

    def as_played(self, action: str, turn: Turn) -> str:
        offered = turn.observation["actions"]
        matching = next((other for other in offered if self.spelled(other) == action), None)
        return matching or world_spelling(action, offered, self.layout["edits"])

    def fill(self, turn: Turn, kept: int, with_example: bool = True) -> Prompt:
        history, task = turn.history, edited(turn.observation["task"], self.layout["edits"])
        seen = [*(observation for observation, _ in history), turn.observation]
        for step, (_, action) in enumerate(history, 1):
            seen[step] = seen[step] | {"text": "OK."} if is_thought(action) else seen[step]
        steps = [(observation, action) for observation, (_, action) in zip(seen, history, strict=False)]
        messages = self.opening(seen[0])
        if self.layout.get("stepwise"):
            messages[-1] = self.later(seen[-1], steps, kept) if steps else messages[-1]
            return conversation_prompt(messages, (), kept, task)
        replies = []
        for step, (_, action) in enumerate(history):
            replies.append(len(messages))
            messages += [
                Message(role="assistant", content=self._reply(action, turn.replies and turn.replies[step])),
                self.later(seen[step + 1], steps[: step + 1], step + 1),
            ]
        return conversation_prompt(messages, replies, kept, task)

    def opening(self, observation: Observation) -> list[Message]:
        """Return the messages before the first reply."""
        fields = self._fields(observation)
        return [
            Message(role=message["role"], content=message["content"].format_map(fields))
            for message in self.layout["opening"]
        ]

    def later(self, observation: Observation, history: History, kept: int) -> Message:
        """Return the message that follows a history, of which it restates at most `kept` steps."""
        fields, step = self._fields(observation), len(history)
        fields["step"] = step
        if restated := self.layout.get("history"):
            first = max(0, step - min(max(kept, 1), restated["steps"] or step))
            texts = [seen["text"] for seen, _ in history[first:]] + [observation["text"]]
            texts = [edited(text, self.layout["edits"]) for text in texts]
            texts[0] += "" if first else restated["after_first"].format_map(fields)
            entries = (
                (restated["between"] * bool(place) + restated["entry"]).format_map(
                    _Fields(
                        number=first + place,
                        observation=texts[place],
                        action=self.spelled(action),
                        result=texts[place + 1],
                    )
                )
                for place, (_, action) in enumerate(history[first:])
            )
            fields.update(history="".join(entries), first=first, shown=step - first)
        content = self.layout["later"].format_map(fields)
        return Message(role=self.layout.get("later_role", "user"), content=content)

    def _fields(self, observation: Observation) -> _Fields:
        layout, unlisted = self.layout, self.layout.get("unlisted", ())
        actions = [self.spelled(action) for action in observation["actions"] if action not in unlisted]
        listed = layout["separator"].join(map(bare, actions) if layout["bare"] else actions)
        return _Fields(
            task=edited(observation["task"], layout["edits"]),
            observation=edited(observation["text"], layout["edits"]),
            actions=listed.lower() if layout.get("lower_case_list") else listed,
        )

    def _reply(self, action: str, written: str | Sequence[object] | None) -> str:
        start, end = self.frame
        if isinstance(written, str) and written.strip():
            return start[: -len(start.lstrip()) or None] + written.strip() + end[len(end.rstrip()) :]
        return "".join(self.reply(action, NEUTRAL_THOUGHT)) if action else NO_ACTION


class _Fields(dict[str, object]):
    """These are a template's values, which also work out a field such as `step+1` or `-step+50`."""

    def __missing__(self, key: str) -> int:
        if not (found := _NUMBER.fullmatch(key)):
            raise KeyError(key)
        return int(f"{found[1]}{self[found[2]]}") + int(found[3])


def _following(before: str, text: str) -> str:
    """Return the text as it must be written after `before`, which may have opened a string of JSON."""
    return json.dumps(text, ensure_ascii=False)[1:-1] if _IN_JSON_STRING.search(before) else text


def bare(action: str) -> str:
    """Return an action without its `click[...]`, as a list of buttons names it."""
    return action[len("click[") : -1] if action.startswith("click[") else action


def conversation_prompt(messages: Sequence[Message], replies: Sequence[int], kept: int, task: str) -> Prompt:
    """Return a prompt of the opening messages and the latest `kept` turns, or one turn at least.

    `replies` are the indices of the model's messages.
    """
    opening = replies[0] if replies else len(messages)
    resumed = replies[-min(max(kept, 1), len(replies))] if replies else opening
    chosen = [*messages[:opening], *messages[resumed:]]
    sections: list[Section] = []
    start = 0
    for place, message in enumerate(chosen):
        marked: list[Section] = []
        mark(
            marked, "observation" if place == len(chosen) - 1 else "history", message["content"], start, task
        )
        # The rules are no history, and must never be cut.
        sections += (section for section in marked if place >= opening - 1 or section["part"] == "task")
        start += len(message["content"])
    return Prompt.of(chosen, sections)
