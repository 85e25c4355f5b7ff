"""Find the action that a language model settled on in its reply."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from taskperturb_envs.policies.models.parsing.actions import THOUGHT, is_known, plain_action
from taskperturb_envs.policies.models.parsing.reasoning import (
    ends_reasoning,
    has_reasoning,
    without_reasoning,
)
from taskperturb_envs.policies.models.parsing.tool_calls import CALL_END, called_action

OPEN, CLOSE = "<action>", "</action>"
LABEL = "Action:"

_TAGGED = re.compile(rf"{OPEN}((?:(?!{OPEN}).)*?){CLOSE}", re.DOTALL | re.IGNORECASE)
_LABELLED = re.compile(
    r"(?:^[ \t>#*_`-]{0,8}(?:\d\. [*_]*)?(?i:(?:final |next |my |chosen )?act(?:ion)?) ?\d*[*_]* ?(?::|$)"
    r"|(?<= )(?<!Previous )(?<!Last )[*_]{0,2}(?:Act(?:ion)?|ACT(?:ION)?)[*_]*:)"
    r"(?:[*_]+(?=\s))?\s*(?:```(?:\w*\n)?\s*)?(\S.*?)(?= Obs(?:ervation)?:|$)",
    re.MULTILINE,
)
_IN_JSON = re.compile(r'"(?:(?:next_?)?act(?:ion)?|command)"\s*:\s*("(?:[^"\\]|\\.)*")', re.IGNORECASE)
_BOXED = re.compile(r"\\boxed\{(?:\\text\{)?([^{}]*)\}+")
_MUSING = re.compile(
    r"[\s>#*_]*(?:think(?:ing)?|thoughts?|reason(?:ing)?|plan|analysis) ?\d*[*_]* ?(?::|$)", re.I | re.M
)
INVENTED_STEP = re.compile(r"^[ \t>#*_]{0,8}(?:obs(?:ervation)?|user) ?\d*[*_]*:|<observation>", re.I | re.M)
_AFTER_THOUGHT = re.compile(rf"^(?:OK\.?[ \t]*$|>.*\n)|{INVENTED_STEP.pattern}", re.I | re.M)
"""In ReAct's transcripts a thought is a turn, and one of these begins the next."""
# A line that opens JSON or markup, or only rules the page.
_STRUCTURE = re.compile(r'\{|\[\s*(?:[{"]|$)|</?[a-z_]+[ =>]|[-=*_#]{3,}$', re.IGNORECASE)
_HEDGE = re.compile(
    r"\b(?:could|might|maybe|perhaps|whether|either|option|consider\w*|tempt\w+|should I|rather than"
    r"|instead of|example|format)\b",
    re.IGNORECASE,
)
_RETRACTION = re.compile(
    r"\A\W*(?:but|however|or)\b|\bno[,.!]"
    r"|\b(?:wait|actually|instead|hmm+|better|second thoughts?|correction|scratch that|final)\b",
    re.IGNORECASE,
)
_SENTENCE_GOES_ON = re.compile(r"[*`]*(?:\?|,? (?!then|and|next|after|to )[a-z])")
_SENTENCE_END = re.compile(rf"[.!?]\s|\n|{CLOSE}")
_SENTENCE = re.compile(r"I[ '].*|[*#\s]*[A-Z].*[.!?:][*\s]*")
_LATEST_CHARS = 32


class _ActionMention(NamedTuple):
    """A mention is a place where a reply names an action.

    It spans `answer[start:end]`, and the action's words begin at `inner`.
    """

    start: int
    inner: int
    end: int
    action: str | None
    in_tags: bool


def action_in(
    reply: str, offered: Sequence[str], tagged: bool, cut_off: bool = False, reasoned: bool = False
) -> str | None:
    """Return the action that the reply settles on, or None.

    Where `tagged` asked for tags, an action with neither tags nor a label must be the whole reply.
    `reasoned` says that the reasoning came apart from the reply, and has ended.
    """
    # Gemma's reasoning has only this to mark it, once a server has dropped the special tokens.
    if reply.startswith("thought\n") and not ends_reasoning(reply):
        return None if cut_off else closing_action(reply, offered)
    answer = without_reasoning(reply)
    if called := called_action(answer):
        return plain_action(called.action, offered)
    # Reasoning need not have an opening tag, so a reply that was cut off may be nothing else.
    doubtful = cut_off and not (reasoned or ends_reasoning(reply))
    whole = answer[: answer.rfind("\n") + 1] if cut_off else answer
    lines = [line.strip() for line in whole.splitlines() if line.strip() and not _is_fence(line)]
    first = plain_action(lines[0], offered) if lines else None
    mentions = [m for m in _mentions(answer, offered, tagged) if m.in_tags or m.end <= len(whole)]
    if first and not tagged:
        after_first = answer.index(lines[0]) + len(lines[0])
        acts = mentions and not _AFTER_THOUGHT.search(answer[after_first : mentions[0].inner])
        thinks = first.startswith(THOUGHT) and not acts
        if thinks or (is_known(first, offered) and not _LABELLED.match(lines[0])):
            return first
    if mentions:
        chosen = _settle(answer, mentions)
        return None if cut_off and not _stands(answer, chosen, doubtful) else chosen.action
    if tagged or not first:
        return first if len(lines) == 1 and not cut_off and is_known(first, offered) else None
    return _bare_action(lines, first, offered, doubtful)


def closing_action(reasoning: str, offered: Sequence[str]) -> str | None:
    """Return the action, if any, on which finished reasoning ends when no answer follows it."""
    answer = without_reasoning(reasoning).strip()
    if answer.endswith(CALL_END) and (called := called_action(answer[answer.rfind("<tool_call>") :])):
        return plain_action(called.action, offered)
    if mentions := _mentions(answer, offered, tagged=False):
        last = mentions[-1]
        final = not re.search(r"[\w?]", answer[last.end :]) and (
            not is_hedged(answer, last.start) or _RETRACTION.search(_sentence_before(answer, last.start))
        )
        return last.action if final else None
    action = plain_action(answer.rpartition("\n")[2], offered)
    return action if is_known(action, offered) else None


def is_complete(reply: str, offered: Sequence[str], tagged: bool, labelled: bool = False) -> bool:
    """Return whether a model that has written this much has given its action, and can be stopped.

    A thought is a whole turn only in ReAct's own spelling, and if the prompt has no `labelled` action.
    """
    # This is asked after every token, so all but the latest ones are passed over where they can be.
    if (CLOSE if tagged else "\n") not in reply[-_LATEST_CHARS:]:
        return False
    answer = without_reasoning(reply)
    if tagged:
        return any(m.in_tags and not is_hedged(answer, m.start) for m in _mentions(answer, offered, tagged))
    whole = answer[: answer.rfind("\n") + 1].lstrip()
    action = action_in(whole, offered, tagged)
    if action and action.startswith(THOUGHT) and (labelled or not whole.lstrip("> ").startswith("think")):
        return bool(_AFTER_THOUGHT.search(whole, 1))
    return action is not None


def has_label(prompt: str) -> bool:
    """Return whether a prompt shows an action after a label, such as `Action:` or `Act:`."""
    return bool(_LABELLED.search(prompt))


def shows_reasoning(reply: str) -> bool:
    """Return whether a reply has the marks of a reasoning block, or opens with a label such as `Thought:`."""
    return has_reasoning(reply) or bool(_MUSING.match(reply))


@lru_cache(maxsize=4096)
def own_turn(reply: str) -> str:
    """Return a reply as a conversation keeps it: without reasoning, or steps that it went on to invent."""
    answer = without_reasoning(reply).strip()
    mentions = _mentions(answer, (), tagged=False)
    invented = mentions and INVENTED_STEP.search(answer, mentions[0].end)
    return answer[: invented.start()].rstrip() if invented else answer


def _is_fence(line: str) -> bool:
    return bool(re.fullmatch(r"\s*```\w*\s*", line))


def _mentions(answer: str, offered: Sequence[str], tagged: bool) -> list[_ActionMention]:
    tags = [
        _ActionMention(found.start(), found.start(1), found.end(), plain_action(found[1], offered), True)
        for found in _TAGGED.finditer(answer)
    ]
    # Several lines in one pair of tags are a mention that gives no action. A blank is no mention.
    tags = [tag for tag in tags if tag.action or "\n" in answer[tag.inner : tag.end - len(CLOSE)].strip()]
    # Where tags were asked for, a label before them only retells an earlier step.
    start = tags[-1].end if tags and tagged else 0
    others = [
        _ActionMention(found.start(), found.start(1), found.end(), action, False)
        for found, written in _untagged(answer, start)
        if (action := plain_action(written, offered))
        and not any(tag.start < found.end() and found.start() < tag.end for tag in tags)
    ]
    return sorted(tags + others, key=lambda mention: mention.start)


def _untagged(answer: str, start: int) -> Iterator[tuple[re.Match[str], str]]:
    for found in (*_LABELLED.finditer(answer, start), *_BOXED.finditer(answer, start)):
        if not (INVENTED_STEP.match(found[1]) or found[1].lower().startswith((OPEN, "{", "\\boxed"))):
            yield found, found[1]
    for found in _IN_JSON.finditer(answer, start):
        with suppress(ValueError):
            yield found, json.loads(found[1])


def _settle(answer: str, mentions: Sequence[_ActionMention]) -> _ActionMention:
    """Return the first mention that is neither only weighed nor taken back.

    What follows it is a plan or an invention.
    """
    chosen = mentions[0]
    for later in mentions[1:]:
        between = answer[chosen.end : later.inner]
        if INVENTED_STEP.search(between) or not (
            is_hedged(answer, chosen.start) or _SENTENCE_GOES_ON.match(between) or _RETRACTION.search(between)
        ):
            break
        chosen = later
    return chosen


def _stands(answer: str, mention: _ActionMention, doubtful: bool) -> bool:
    """Return whether the action was decided before the reply was cut off."""
    after, *invented = INVENTED_STEP.split(answer[mention.end :], maxsplit=1)
    if is_hedged(answer, mention.start) or _RETRACTION.search(after):
        return False
    if not doubtful or invented:
        return True
    before = answer[: mention.start]
    in_form = not before.strip() or (_MUSING.match(before) and not mention.in_tags)
    return bool(in_form) and not _HEDGE.search(after)


def _sentence_before(answer: str, start: int) -> str:
    return _SENTENCE_END.split(answer[max(0, start - 200) : start])[-1]


def is_hedged(answer: str, start: int) -> bool:
    """Return whether what begins at `start` is only weighed, going by the words before it."""
    return bool(_HEDGE.search(_sentence_before(answer, start)))


def _bare_action(lines: Sequence[str], first: str, offered: Sequence[str], doubtful: bool) -> str | None:
    """Return a reply's first line, or, if that is talk, a later line that is nothing but an action."""
    verbs = {action.partition(" ")[0].lower() for action in offered}
    resembles = first.partition(" ")[0].lower() in verbs or first.isdecimal() or lines[0].startswith(">")
    # A world that offers no actions may well take a sentence.
    talks = offered and not resembles and _SENTENCE.fullmatch(first)
    frames = _STRUCTURE.match(lines[0]) and (offered or not re.search(r"\w", lines[0]))
    if not (
        talks
        or frames
        or _MUSING.match(lines[0])
        or _LABELLED.match(f"{lines[0]} x")
        or OPEN in first.lower()
    ):
        return first if resembles or not doubtful else None
    for line in () if doubtful else lines[1:]:
        action = plain_action(line, offered)
        # An item of a list is one choice among several.
        if line.startswith(">") or (is_known(action, offered) and not re.match(r"[-*•] |\d+[.)] ", line)):
            return action
    return None
