"""This module retells a conversation in its own words, with its task replaced wherever that is exact."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from taskperturb_envs.core.asking import is_thought
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.task import Task
from taskperturb_envs.core.words import FUNCTION_WORDS
from taskperturb_envs.core.world import World
from taskperturb_envs.datasets.conversations.replaying import Replay
from taskperturb_envs.episodes.task_change import TaskChange, any_of, quoted
from taskperturb_envs.policies.models.prompting.dialects import edited

_ARTICLE = re.compile(r"\ban \Z")


class RetoldReply(NamedTuple):
    """This is a reply's three parts under the other task, and the `action` that its middle stands for.

    Where a part could not be rewritten exactly, it is as it was: then the `thought_tells` what the original
    task was.
    """

    start: str
    written: str
    end: str
    action: str
    thought_tells: bool


class Retold(NamedTuple):
    """This is a conversation under another task.

    `contents` has every message. `quotes_from` is the place of the first that still holds the original.
    `stated` is the new task as the messages word it.
    """

    contents: list[str]
    replies: list[RetoldReply]
    quotes_from: int
    stated: str


def retell(world: World, found: Replay, old: Task, new: Task, seen: Sequence[Observation]) -> Retold:
    """Return a conversation as it reads under the `new` task.

    `seen` are the world's observations under the new task. This ends the world's episode.
    """
    rewriter, messages = _Rewriter(world, old, new, found.stated), found.conversation.messages
    contents = [
        rewriter.with_task(message["content"]) if place >= found.stated_in else message["content"]
        for place, message in enumerate(messages)
    ]
    replies: list[RetoldReply] = []
    for step, (reply, observation) in enumerate(zip(found.replies, seen, strict=False)):
        read = " ".join(each["text"].replace(new.text, "") for each in seen[: step + 1])
        parts = [rewriter.exactly(part, read) for part in (reply.start, reply.end)]
        written, action = reply.written, reply.action
        if is_thought(action):
            parts.append(rewriter.exactly(written, read))
            written = parts[-1] or written
        elif action not in observation["actions"] and (other := rewriter.exactly(action, read)):
            earlier = [each.action for each in replies]
            if other != action and _changes_nothing(world, new, earlier, action, other):
                written, action = rewriter.exactly(written, read) or other, other
        start, end = (reply.start, reply.end) if None in parts else parts[:2]
        replies.append(RetoldReply(start or "", written, end or "", action, None in parts))
        contents[reply.place] = "".join(replies[-1][:3])
        if written != reply.written:
            # Later prompts may restate this step.
            for place in range(reply.place + 1, len(messages)):
                for before, after in ((reply.written, written), (reply.action, action)):
                    if messages[place]["role"] != "assistant" and "[" in before:
                        contents[place] = contents[place].replace(rewriter.with_task(before), after)
    quoting = (place for place, text in enumerate(contents) if rewriter.quotes(text))
    return Retold(contents, replies, next(quoting, len(contents)), rewriter.with_task(found.stated))


def _changes_nothing(world: World, task: Task, earlier: Sequence[str], action: str, other: str) -> bool:
    """Return whether the `other` action gives the same observation, as two searches may."""
    views = []
    for last in (action, other):
        view = world.start([task.goal], task.text)
        for played in (*earlier, last):
            view = view if is_thought(played) else world.step(played, task.text)
        views.append(view[:3])
    return views[0] == views[1]


class _Rewriter(TaskChange):
    def __init__(self, world: World, old: Task, new: Task, stated: str) -> None:
        super().__init__(world, old, new)
        # The dialect of a task's words must not tell the two tasks apart.
        is_old = edited(old.text, ["old-science"]) == stated != old.text
        self.new_text, self._same = edited(new.text, ["old-science"] * is_old), old.text == new.text
        self._task, self._words = quoted(old.text), _exchanged_words(old, new)
        self._old_words = re.compile(rf"(\b[Aa]n? )?({any_of(list(self._words))})(?! ?\(?\d)", re.IGNORECASE)

    def with_task(self, text: str) -> str:
        if self._same:
            return text
        bare = self.new_text.removesuffix(".")
        return self._task.sub(lambda found: self.new_text if found[0][-1] == "." else bare, text)

    def exactly(self, text: str, read: str) -> str | None:
        """Return the text as it would have been under the new task, or None if that cannot be known.

        A word that the agent has `read` in no observation can only have come from its task.
        """
        text = self.with_task(text)
        if self.tells(text) and self._words and not self.tells(read):
            text = self._old_words.sub(self._exchange, text)
        return None if self.tells(text) else text

    def _exchange(self, found: re.Match[str]) -> str:
        word = self._words[found[2].lower()]
        word = word[0].upper() + word[1:] if found[2][0].isupper() else word
        return (found[1][0] + "n" * (word[0].lower() in "aeiou") + " " if found[1] else "") + word


def _exchanged_words(old: Task, new: Task) -> dict[str, str]:
    """Return the new word for each old one, if that is all the change. Other words depend on a verb."""
    frames = ([_ARTICLE.sub("a ", part) for part in task.template] for task in (old, new))
    if old.goal == new.goal or next(frames) != next(frames):
        return {}
    exchanged: dict[str, str] = {}
    for before, after in zip(old.spans, new.spans, strict=True):
        was, now = old.text[before.start : before.end].lower(), new.text[after.start : after.end]
        if was != now.lower() and (
            before.slot == "action"
            or len(was) < 2
            or was in FUNCTION_WORDS
            or exchanged.setdefault(was, now) != now
        ):
            return {}
    mentions = (new.text[span.start : span.end] for span in new.spans)
    kept = " ".join([*old.template, *(mention for mention in mentions if mention not in exchanged.values())])
    # The 8 of "size: 8" may be the 8 of "pack of 8".
    return {} if re.search(any_of(list(exchanged)), kept, re.IGNORECASE) else exchanged
