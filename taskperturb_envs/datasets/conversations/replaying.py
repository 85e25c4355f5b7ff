"""This module plays a conversation's actions in one task, to see whether it is of that task."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from rapidfuzz import fuzz

from taskperturb_envs.core.asking import is_thought
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.task import Task
from taskperturb_envs.core.views import View
from taskperturb_envs.core.world import World
from taskperturb_envs.datasets.conversations.harnesses import Harness
from taskperturb_envs.datasets.conversations.joining import Conversation
from taskperturb_envs.episodes.task_change import quoted
from taskperturb_envs.policies.models.parsing.actions import THOUGHT, plain_action
from taskperturb_envs.policies.models.parsing.replies import action_in
from taskperturb_envs.policies.models.parsing.tool_calls import called_action
from taskperturb_envs.policies.models.prompting.dialects import world_spelling

_ACKNOWLEDGES = re.compile(
    r"\W*(?:ok|okay|sure|understood|got it)\b(?!.*(?:\baction\W*[:>]|<tool_call>))", re.I | re.S
)
_REFUSAL = "Nothing happens"
_LEAST_OBSERVATION = 30
LEAST_LIKENESS = 0.8
"""In a world that varies, a replay of the right task has at least this `likeness`."""
_OPTION = re.compile(r"^\s*(\d+):\s+(.+)", re.MULTILINE)


class ReplayedReply(NamedTuple):
    """This is one reply of a conversation, split around its action.

    `messages[place]` is `start + written + end`, and the world takes `written` as `action`. A reply is not
    `taught` if it holds no action, if its harness played another, or if its file says so.
    """

    place: int
    start: str
    written: str
    end: str
    action: str
    taught: bool


class Replay(NamedTuple):
    """A replay is a conversation as an episode of one task, which `messages[stated_in]` words as `stated`.

    So many observations `agreed` with the world's before the first that did not, and `likeness` is the mean
    of the harness's for them all. A worked example is an episode too, but `is_last` in no conversation.
    """

    conversation: Conversation
    task_id: str
    stated_in: int
    stated: str
    replies: Sequence[ReplayedReply]
    agreed: int
    won: bool
    is_last: bool
    likeness: float

    @property
    def exact(self) -> bool:
        return self.agreed >= len(self.replies)

    @property
    def merit(self) -> tuple[object, ...]:
        """Return a key by which the better of two replays is the greater.

        One task's text can be the start of another's.
        """
        return self.is_last, len(self.stated.split()), self.exact, self.won, self.likeness, self.agreed


def replay(
    world: World,
    harness: Harness,
    task_id: str,
    conversation: Conversation,
    stated_in: int,
    strict: bool,
    seen: list[Observation] | None = None,
) -> Replay | None:
    """Play a conversation in a task, or return None if the message at `stated_in` does not state that task.

    If `strict`, it stops once the observations differ. The world's observations are added to `seen`.
    """
    messages = conversation.messages
    sought = quoted(world.load(task_id, 0).text)
    if not (stated := sought.search(messages[stated_in]["content"])):
        return None
    harness.restate(world, task_id, stated[0])
    task: Task = world.load(task_id, 0)
    places = [p for p in range(stated_in + 1, len(messages)) if messages[p]["role"] == "assistant"]
    places = places[
        bool(places and not conversation.stepwise and _ACKNOWLEDGES.match(messages[places[0]]["content"])) :
    ]
    starts = [stated_in, *(place + 1 for place in places)]
    said = [
        "\n".join(message["content"] for message in messages[start:end])
        for start, end in zip(starts, [*places, len(messages)], strict=True)
    ]
    # ETO's ScienceWorld conversations open with the task alone.
    unseen = len(said[0]) - len(stated[0]) < _LEAST_OBSERVATION and not harness.told_by_text
    view, agreed, alike = world.start([task.goal], task.text), 0, 0.0
    replies: list[ReplayedReply] = []
    for step, place in enumerate(places):
        thought = bool(replies) and is_thought(replies[-1].action)
        # Some logs leave out a message that they have had before.
        shown = said[step] or "\n".join(said[:step])
        likeness = 1 if thought or (unseen and not step) else harness.likeness(view.text, shown)
        agreed, alike = agreed + (agreed == step and likeness == 1), alike + likeness
        if seen is not None:
            seen.append({"task": task.text, "text": "OK." if thought else view.text, "actions": view.actions})
        reply = _reply(conversation, place, view.actions, harness, said[step + 1])
        if harness.varies and reply.action.isdecimal():
            reply = _renumbered(reply, view.text, said[step])
        replies.append(reply)
        # One short observation that differs wholly is forgiven where the world varies.
        if strict and (alike + 1 < LEAST_LIKENESS * (step + 1) if harness.varies else agreed <= step):
            break
        if not is_thought(reply.action):
            offered, view = view.actions, world.step(reply.action, task.text)
            took_another = said[step + 1] and _REFUSAL in view.text and _REFUSAL not in said[step + 1]
            if harness.snaps and took_another and agreed > step and reply.action not in offered:
                replies[-1], view = _snapped(world, harness, task, replies, offered, said[step + 1])
        if view.progress[0].status != "open":
            break
    won = view.progress[0].status == "met" and any(not is_thought(reply.action) for reply in replies)
    rest = "\n".join(message["content"] for message in messages[stated_in + 1 :] if message["role"] == "user")
    is_last = bool(sought.search(rest)) or not re.search(harness.statement, rest)
    likeness = alike / max(1, len(replies))
    return Replay(conversation, task_id, stated_in, stated[0], replies, agreed, won, is_last, likeness)


def _reply(
    conversation: Conversation, place: int, offered: Sequence[str], harness: Harness, answer: str
) -> ReplayedReply:
    text, span = conversation.messages[place]["content"], None
    if called := called_action(text):
        action, span = plain_action(called.action, offered), called[1:]
    elif conversation.extras.call_ids and "tool" in (m["role"] for m in conversation.messages):
        # A harness with tools plays nothing that is only said.
        action = None
    elif action := action_in(text, offered, tagged=False):
        written = re.escape(action).replace(r"\ ", r"\s*").replace(r"\[", r"\s*\[\s*").replace('"', r'\\?"')
        span = next((found.span() for found in list(re.finditer(written, text, re.IGNORECASE))[-1:]), None)
    if not (action and span):
        # The action may be dressed in a way that no single stretch of the text holds.
        return ReplayedReply(place, "", text, "", action or THOUGHT, False)
    start, end = span
    # A prompt that restates its history may hold an earlier refusal.
    refused = _REFUSAL in answer.rpartition(text[start:end])[2]
    action = world_spelling(action, offered, harness.edits, refused)
    # A reply that follows a reply has no prompt to be learned under.
    taught = place not in conversation.untrained and conversation.messages[place - 1]["role"] != "assistant"
    return ReplayedReply(place, text[:start], text[start:end], text[end:], action, taught)


def _renumbered(reply: ReplayedReply, ours: str, theirs: str) -> ReplayedReply:
    """Return the reply with this run's number for the option that it chose.

    ScienceWorld numbers the meanings of an ambiguous action in an order that differs between runs.
    """
    meant, options = dict(_OPTION.findall(theirs)).get(reply.action), dict(_OPTION.findall(ours))
    if not (meant and options):
        return reply
    nearest = max(options, key=lambda n: (fuzz.token_sort_ratio(options[n], meant), n == reply.action))
    return reply._replace(action=nearest)


def _snapped(
    world: World,
    harness: Harness,
    task: Task,
    replies: Sequence[ReplayedReply],
    offered: Sequence[str],
    answer: str,
) -> tuple[ReplayedReply, View]:
    """Return the last reply with the offered action that gives the `answer`, and play the world up to it."""
    *earlier, last = replies
    for action in (*sorted(offered, key=lambda other: -fuzz.ratio(other, last.action)), last.action):
        world.start([task.goal], task.text)
        for reply in earlier:
            if not is_thought(reply.action):
                world.step(reply.action, task.text)
        if harness.likeness((view := world.step(action, task.text)).text, answer):
            break
    return last if action == last.action else last._replace(action=action, taught=False), view
