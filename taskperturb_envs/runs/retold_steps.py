"""What each step of a user's conversation means under a changed task, given its thoughts and searches."""

from __future__ import annotations

from collections.abc import Sequence

from taskperturb_envs.conversations.replaying import Replay
from taskperturb_envs.conversations.retelling import retell
from taskperturb_envs.core.asking import is_among, is_thought
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.paired_data.stored import DemonstratedStep, StoredConversation, StoredReply
from taskperturb_envs.runs.run_env import RunEnv
from taskperturb_envs.runs.trajectories import StepLabel


def retold_steps(
    env: RunEnv,
    found: Replay,
    seen: Sequence[Observation],
    labels: Sequence[StepLabel],
    steps: Sequence[DemonstratedStep],
) -> StoredConversation:
    """Correct the `steps`, which were labelled by their actions alone, and return the words to store."""
    world, episode = env.base.world, env.base.episode
    told = retell(world, found, episode.original_task, episode.shown_task, seen)
    replies, diverged = [], False
    for number, (own, new, label, step) in enumerate(
        zip(found.replies, told.replies, labels, steps, strict=False)
    ):
        thinks, rewritten = is_thought(own.action), new.action != own.action
        # A demonstrator that knows the answer has one path, and the user's may be another.
        tells = rewritten or (new.action_tells and not is_among(own.action, label.perturbed_right))
        typed = own.action not in seen[number]["actions"]
        if step["accepted"] and (episode.must_ask or (tells and (typed or world.privileged_demonstrator))):
            step["decisive"] = True
        if episode.family == "swap" and number >= found.agreed and step["perturbed_action"] != own.action:
            step["perturbed_action"] = None
        if episode.family == "swap" and (thinks or rewritten):
            step["perturbed_action"], step["serves_both"] = new.action if rewritten else None, False
        step["accepted"] = own.taught and (step["accepted"] or thinks)
        step["diverged"] = diverged = diverged or told.quotes_from < own.place
        diverged |= episode.must_ask or new.thought_tells or (not rewritten and (step["decisive"] or tells))
        replies.append(
            StoredReply(
                place=own.place,
                start=len(own.start),
                end=len(own.start) + len(own.written),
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
            None if new == own["content"] else new for own, new in zip(messages, told.contents, strict=False)
        ],
        "replies": replies,
        "stepwise": found.conversation.stepwise,
        "call_ids": found.conversation.extras.call_ids,
    }
