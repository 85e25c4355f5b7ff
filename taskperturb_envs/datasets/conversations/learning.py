"""This module learns from replayed conversations how their harness lays out what a world says."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

from taskperturb_envs.core.asking import is_thought
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.datasets.conversations.frames import commonest, learn_frame, learn_spellings
from taskperturb_envs.datasets.conversations.harnesses import Harness
from taskperturb_envs.datasets.conversations.replaying import Replay
from taskperturb_envs.datasets.conversations.templates import (
    ENTRIES,
    OBSERVATION,
    TASK,
    ActionList,
    LaterMessage,
    Marked,
    as_template,
    later_template,
    marked,
)
from taskperturb_envs.episodes.task_change import quoted
from taskperturb_envs.policies.models.parsing.replies import action_in
from taskperturb_envs.policies.models.prompting.dialects import edited
from taskperturb_envs.policies.models.prompting.layout import NEUTRAL_THOUGHT, LayoutPrompter
from taskperturb_envs.results.examples import Layout, Message

Sample = tuple[Replay, Sequence[Observation]]
"""A conversation, and what the world said before each of its replies."""

_BARE_TASK = 40
"""A first message that is shorter as a template holds the task and no observation."""
_LEAST_TRUE_TURNS, _LEAST_TRUE_OPENINGS, _LEAST_FRAMED = 0.95, 0.6, 0.3
_MOST_THOUGHTS = 2


class Learned(NamedTuple):
    """This is a layout that was learned from conversations.

    The layout words the share `fit` of sampled turns exactly. With a `fault`, it writes false ones.
    """

    layout: Layout
    fit: float
    fault: str | None


class _TurnMatch(NamedTuple):
    """This compares a sampled turn with the layout's. A `true` one may list things in another order."""

    line: int
    step: int
    exact: bool
    true: bool | None


def learn_layout(harness: Harness, samples: Sequence[Sample]) -> Learned:
    """Return the commonest layout of the samples."""
    groups = [[*([name] for name in group), []] for group in (harness.trims, *harness.choices)]
    edits = max(([*chain(*choice)] for choice in product(*groups)), key=lambda e: _evidence(samples, e))
    replies = [r for found, _ in samples for r in found.replies if r.taught and not is_thought(r.action)]
    openings = [_opening(found, seen[0], edits) for found, seen in samples]
    steps = [step for sample in samples for step in _steps(*sample, edits)]
    messages = [*(message for opening in openings for _, message in opening), *(s.message for s in steps)]
    listings = [message.listing for message in messages if message.listing]
    listing = commonest(each._replace(missing=frozenset()) for each in listings) or ActionList()
    missing = Counter(action for each in listings for action in each.missing)
    frame, first = learn_frame(replies), samples[0][0]
    roles = (
        found.conversation.messages[r.place - 1]["role"] for found, _ in samples for r in found.replies[1:]
    )
    common: Layout = {
        "opening": _commonest_opening(openings, first.stated_in),
        "later": "",
        "reply_start": frame.start,
        "reply_end": frame.end,
        "separator": listing.separator,
        "bare": listing.bare,
        "edits": edits,
        "later_role": commonest(roles) or "user",
        "stepwise": bool(commonest(found.conversation.stepwise for found, _ in samples)),
        "unlisted": sorted(action for action, count in missing.items() if count > 0.9 * len(listings)),
        "lower_case_list": listing.is_lower,
        "spellings": learn_spellings(replies, edits),
        "calls": frame.calls,
    }
    candidates = []
    for entry in ENTRIES:
        later, history = later_template(steps, entry)
        layout = common.copy()
        layout["later"], layout["history"] = later, history
        if history or not entry:
            candidates.append((layout, list(_compare(harness, layout, samples))))
    layout, compared = max(candidates, key=lambda pair: sum(bool(c.true) + c.exact for c in pair[1]))
    fault = _turn_fault(compared) or _reply_fault(layout, frame.share, samples)
    return Learned(layout, sum(c.exact for c in compared) / len(compared), fault)


def _evidence(samples: Sequence[Sample], edits: Sequence[str]) -> int:
    """Return how much of the world's words the conversations hold after these edits."""
    total = 0
    for found, seen in samples:
        task = quoted(seen[0]["task"])
        said = [task.sub(TASK, found.conversation.messages[r.place - 1]["content"]) for r in found.replies]
        for step, (reply, observation) in enumerate(zip(found.replies, seen, strict=True)):
            ours = task.sub(TASK, edited(observation["text"], edits))
            # What the opening has around the first observation may be its own, but not so in a history.
            total += len(ours) * sum(ours in text for text in said[max(step, 1) : step + 2])
            total += edited(reply.action, edits).endswith((reply.written, f"[{reply.written}]"))
    return total


def _opening(found: Replay, seen: Observation, edits: Sequence[str]) -> list[tuple[str, Marked]]:
    first = found.replies[0].place
    return [
        (
            message["role"],
            marked(message["content"], seen, edits, place == first - 1)
            if place >= found.stated_in
            else Marked(message["content"], "", None),
        )
        for place, message in enumerate(found.conversation.messages[:first])
    ]


def _commonest_opening(openings: Sequence[Sequence[tuple[str, Marked]]], stated_in: int) -> list[Message]:
    texts = [tuple((role, as_template(message.text)) for role, message in opening) for opening in openings]
    whole = (each for each in texts if "{observation}" in each[-1][1] or len(each[-1][1]) < _BARE_TASK)
    chosen = commonest(whole) or (*texts[0][:stated_in], ("user", "{task}\n{observation}"))
    return [Message(role=role, content=text) for role, text in chosen]


def _steps(found: Replay, seen: Sequence[Observation], edits: Sequence[str]) -> Iterator[LaterMessage]:
    task = quoted(seen[0]["task"])
    observations = [task.sub(TASK, edited(observation["text"], edits)) for observation in seen]
    actions = [(edited(reply.action, edits), reply.written) for reply in found.replies]
    texts = [found.conversation.messages[reply.place - 1]["content"] for reply in found.replies]
    messages = [marked(text, observation, edits) for text, observation in zip(texts, seen, strict=True)]
    stated = re.search(f"{OBSERVATION}([^\0]{{0,40}}{TASK})", messages[0].text)
    after_first = stated[1] if stated and observations[0] + stated[1] in messages[:2][-1].text else ""
    observations[0] += after_first
    for step, message in enumerate(messages[1:], 1):
        yield LaterMessage(message, observations[:step], actions[:step], after_first)


def _compare(harness: Harness, layout: Layout, samples: Sequence[Sample]) -> Iterator[_TurnMatch]:
    prompter = LayoutPrompter.of_layout(layout)
    for found, seen in samples:
        messages, line = found.conversation.messages, found.conversation.line
        history = [(observation, r.action) for observation, r in zip(seen, found.replies, strict=True)]
        opening = prompter.opening(seen[0])
        for step, reply in enumerate(found.replies):
            ours = (prompter.later(seen[step], history[:step], step) if step else opening[-1])["content"]
            theirs = messages[reply.place - 1]["content"]
            true: bool | None = _words(harness, ours) == _words(harness, theirs)
            observation = harness.plain(edited(seen[step]["text"], layout["edits"]))
            # A turn says nothing of the layout if the world's own words differ, or the harness met an error.
            if (
                not true
                and step
                and not (found.replies[step - 1].taught and observation in harness.plain(theirs))
            ):
                true = None
            elif not true and not step and harness.varies and observation not in harness.plain(theirs):
                true = harness.plain(theirs).startswith(harness.plain(ours).partition(observation)[0])
            if not step or layout.get("stepwise"):
                # A worked example may differ by the task's type, and is a true one for any task.
                start = found.replies[step - 1].place + 1 if step else 0
                rules = [m for m in messages[start : reply.place - 1] if m["role"] == "system"]
                true = true and rules == [m for m in opening[:-1] if m["role"] == "system"]
            yield _TurnMatch(line, step, ours == theirs, true)


def _words(harness: Harness, text: str) -> list[str]:
    return sorted(re.findall(r"\w+", harness.plain(text)))


def _turn_fault(compared: Sequence[_TurnMatch]) -> str | None:
    for is_later, least in ((False, _LEAST_TRUE_OPENINGS), (True, _LEAST_TRUE_TURNS)):
        turns = [each for each in compared if bool(each.step) == is_later]
        judged = [each for each in turns if each.true is not None] or turns
        if len(false := [each for each in judged if not each.true]) > (1 - least) * len(judged):
            return (
                f"{len(false)} of {len(judged)} sampled prompts hold text that the world does not give and "
                f"that is not the same each time, such as that of step {false[0].step + 1} of the "
                f"conversation on line {false[0].line}"
            )
    return None


def _reply_fault(layout: Layout, share: float, samples: Sequence[Sample]) -> str | None:
    prompter = LayoutPrompter.of_layout(layout)
    if share < _LEAST_FRAMED:
        return "their replies have no common form around the action"
    if "".join(prompter.frame).count(NEUTRAL_THOUGHT) > _MOST_THOUGHTS:
        return "their replies have more parts than a thought and an action"
    for found, seen in samples:
        action, offered = found.replies[-1].action, list(map(prompter.spelled, seen[-1]["actions"]))
        text = "".join(prompter.reply(action, NEUTRAL_THOUGHT))
        read = action_in(text, offered, tagged=False)
        if (read or "").lower().replace(" ", "") != prompter.spelled(action).lower().replace(" ", ""):
            return "their replies do not set the action apart from their other words"
    return None
