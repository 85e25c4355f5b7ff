"""This module has the record that is stored of an episode, whoever played it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from typing_extensions import TypedDict

from taskperturb_envs.results.episodes import Attention, EpisodeRecord, Replies, Scores


class Reply(NamedTuple):
    """This is a policy's answer at one step. `text` is a model's own words.

    `nll`, in nats, and `attention` are for the action that a probe has it score. `cause` says why an
    `unparsed` reply holds no action, `shortened` that its prompt lost old steps, and `may_ask` that it
    permitted asking.
    """

    action: str
    text: str | None = None
    unparsed: bool = False
    too_long: bool = False
    prompt_tokens: int = 0
    reply_tokens: int = 0
    nll: float | None = None
    attention: Attention | None = None
    cause: str | None = None
    shortened: bool = False
    may_ask: bool = True


class Standing(TypedDict):
    """This says how an episode stands after a step.

    `dialect` is the world's form of a command that it rejected.
    """

    scores: Scores
    final_score: float
    details: Mapping[str, object]
    rejected: int
    dialect: str


def episode_record(
    task: str,
    actions: Sequence[str],
    texts: Sequence[str],
    last: Standing,
    ended: str,
    replies: Sequence[Reply] = (),
) -> EpisodeRecord:
    """Return the record of an episode that was shown `task`, and saw one more text than it took actions."""
    record: EpisodeRecord = {
        "task": task,
        "actions": list(actions),
        "observations": list(texts),
        **last["scores"],
        "final_score": last["final_score"],
        "ended": ended,
        "details": dict(last["details"]),
        "rejected": last["rejected"],
        **record_replies(replies),  # type: ignore[typeddict-item]
    }
    if last["dialect"]:
        record["dialect"] = last["dialect"]
    return record


def record_replies(replies: Sequence[Reply]) -> Replies:
    texts = [reply.text for reply in replies]
    record: Replies = {
        "replies": texts if any(text is not None for text in texts) else None,
        "unparsed": sum(reply.unparsed for reply in replies),
        "prompt_tokens": sum(reply.prompt_tokens for reply in replies),
        "reply_tokens": sum(reply.reply_tokens for reply in replies),
    }
    if causes := Counter(reply.cause for reply in replies if reply.unparsed and reply.cause):
        record["causes"] = dict(causes)
    if shortened := sum(reply.shortened for reply in replies):
        record["shortened"] = shortened
    if replies and not any(reply.may_ask for reply in replies):
        record["may_ask"] = False
    return record
