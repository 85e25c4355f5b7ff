"""This module gives a user's conversation under a changed task the form in which paired data stores it."""

from __future__ import annotations

from collections.abc import Sequence

from taskperturb_envs.core.asking import is_thought
from taskperturb_envs.datasets.conversations.replaying import Replay
from taskperturb_envs.datasets.conversations.retelling import Retold
from taskperturb_envs.datasets.stored import DemonstratedStep, StoredConversation, StoredReply
from taskperturb_envs.episodes.labels import RetoldStep


def retold_steps(found: Replay, told: Retold) -> list[RetoldStep]:
    return [
        RetoldStep(new.action != old.action, told.quotes_from < old.place, new.thought_tells)
        for old, new in zip(found.replies, told.replies, strict=False)
    ]


def stored_conversation(
    found: Replay, told: Retold, steps: Sequence[DemonstratedStep], swapped: bool
) -> StoredConversation:
    """Return the conversation's words to store.

    This also fits the `steps`, which went by their actions alone, to those words.
    """
    replies = []
    for number, (old, new, step) in enumerate(zip(found.replies, told.replies, steps, strict=False)):
        thinks, rewritten = is_thought(old.action), new.action != old.action
        if swapped and number >= found.agreed and step["perturbed_action"] != old.action:
            step["perturbed_action"] = None
        if swapped and (thinks or rewritten):
            step["perturbed_action"], step["serves_both"] = new.action if rewritten else None, False
        step["accepted"] = old.taught and (step["accepted"] or thinks)
        replies.append(
            StoredReply(
                place=old.place,
                start=len(old.start),
                end=len(old.start) + len(old.written),
                perturbed_start=len(new.start),
                perturbed_end=len(new.start) + len(new.written),
                stands=not new.thought_tells and step["perturbed_action"] == new.action,
            )
        )
    messages = found.conversation.messages[: replies[-1]["place"] + 1]
    return {
        "number": found.conversation.number,
        "stated": found.stated,
        "perturbed_stated": told.stated,
        "messages": list(messages),
        "perturbed": [
            None if new == old["content"] else new for old, new in zip(messages, told.contents, strict=False)
        ],
        "replies": replies,
        "stepwise": found.conversation.stepwise,
        "call_ids": found.conversation.extras.call_ids,
    }
