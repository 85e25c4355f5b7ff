"""This module finds the wins in a file of conversations and their layout, and accounts for all the others."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.world import Listing, World, searchable
from taskperturb_envs.datasets.conversations.frames import commonest
from taskperturb_envs.datasets.conversations.harnesses import HARNESSES, Harness, harness_of
from taskperturb_envs.datasets.conversations.joining import Conversation
from taskperturb_envs.datasets.conversations.learning import Sample, learn_layout
from taskperturb_envs.datasets.conversations.matching import Matcher
from taskperturb_envs.datasets.conversations.messages import add_shape
from taskperturb_envs.datasets.conversations.reading import read_conversations
from taskperturb_envs.datasets.conversations.replaying import Replay, replay
from taskperturb_envs.datasets.conversations.simplifications import find_simplifications
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.listing import task_id_of
from taskperturb_envs.envs.registration import make
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.results.examples import ConversationCounts, FileShape, Layout, UnusedConversation

_LOG = logging.getLogger("taskperturb_envs")
_SAMPLES = 40
_SLOW_SAMPLES = 6
_MOST_LINES = 5
LAYOUT_ADVICE = (
    "Give conversations in which only the task, the observation, the offered actions, the step's number and "
    "recent steps vary, or write the swapped episodes in a run with --prompt TEMPLATE and no --trajectories."
)
OUTSIDE_TRAIN = "is of a task outside the train split, and is used only if --split or --tasks names it"


class Found(NamedTuple):
    """This is what a file of conversations was found to hold.

    The `arguments` make a world that has the tasks of the `wins`, as they were replayed.
    """

    wins: list[Replay]
    layout: Layout
    counts: ConversationCounts
    arguments: Settings


def task_ids_in(path: Path, env: str, arguments: Settings) -> list[str]:
    """Return the task of each conversation in a file that matches one, whether or not it wins."""
    with ExitStack() as stack:
        search = _search(stack, read_conversations(path), env, arguments, calibrate=True)
    best = search.matcher.best.values()
    return sorted({found.task_id for found in best if search.matcher.is_matched(found)})


class _Search(NamedTuple):
    env: TaskPerturbEnv
    arguments: Settings
    train: Collection[str]
    matcher: Matcher


def _search(
    stack: ExitStack, conversations: Sequence[Conversation], env: str, arguments: Settings, calibrate: bool
) -> _Search:
    """Match each conversation to a task.

    Unless the `arguments` name a split or tasks, every split is searched, and the train split first.
    """
    harness, readable = harness_of(env), [each for each in conversations if not each.fault]
    is_free = env in HARNESSES and not names_tasks(arguments)

    def opened(settings: Settings) -> TaskPerturbEnv:
        return stack.enter_context(closing(make(env, settings)))

    searched = {**arguments, "split": "all"} if is_free else arguments
    base = opened(searched)
    train = base.world.task_ids
    if isinstance(base.world, Listing):
        train = []
        # A folder of games need not have a train split.
        with suppress(DataError):
            others = {key: value for key, value in arguments.items() if key != "tasks"}
            train = opened({**others, "split": "train"}).world.task_ids
    in_train, texts = searchable(train), dict[str, str]()

    def matched(world: World, chosen: Sequence[Conversation], roughly: bool) -> Matcher:
        matcher = Matcher(harness, chosen, texts)
        matcher.by_id(world, partial(task_id_of, type(world)))
        ordered = (id_ for first in (True, False) for id_ in world.task_ids if (id_ in in_train) == first)
        matcher.by_replay(world, ordered, roughly)
        return matcher

    if calibrate and (given := base.world.source.details.get("simplifications")) is not None:
        samples = matched(base.world, _telling(readable), roughly=True).best.values()
        found = find_simplifications(
            lambda names: opened({**searched, "simplifications": names}).world,
            harness,
            [*samples],
            str(given),
        )
        if found != given:
            arguments = {**arguments, "simplifications": found}
            base = opened({**searched, "simplifications": found})
    return _Search(base, arguments, in_train, matched(base.world, readable, roughly=False))


def names_tasks(arguments: Settings) -> bool:
    return "split" in arguments or "tasks" in arguments


def _telling(conversations: Sequence[Conversation]) -> list[Conversation]:
    """Return a few conversations from across the file, and one for each simplification that few show."""
    chosen = {each.number: each for each in conversations[:: -(-len(conversations) // _SLOW_SAMPLES) or 1]}
    for words in ("You teleport", "flower pot", "fridge"):
        showing = (c for c in conversations if any(words in message["content"] for message in c.messages))
        chosen |= {each.number: each for each in islice(showing, 1)}
    return list(chosen.values())


def find_wins(
    path: Path,
    conversations: Sequence[Conversation],
    env: str,
    arguments: Settings,
    train_only: bool = False,
    calibrate: bool = True,
) -> Found:
    """Return the conversations that win a task. With `calibrate`, their simplifications are found."""
    harness = harness_of(env)
    with ExitStack() as stack:
        base, settled, train, matcher = _search(stack, conversations, env, arguments, calibrate)
        wins, unused, matched = [], [], 0
        for conversation in conversations:
            best = matcher.best.get(conversation.number)
            is_matched = bool(best and matcher.is_matched(best))
            matched += is_matched
            reason = conversation.fault or _why_unused(base, best, is_matched)
            if not reason and best and train_only and best.task_id not in train:
                reason = OUTSIDE_TRAIN
            if reason:
                unused.append(
                    UnusedConversation(number=conversation.number, line=conversation.line, reason=reason)
                )
            elif best:
                wins.append(best)
        hint = harness.hint if len(conversations) - matched > len(conversations) / 10 else ""
        if any(each.stepwise for each in conversations) and len(unused) > len(conversations) / 2:
            hint += " Rows of one step must be in the order of play, or have an `episode_id` and a `step`."
        if not wins:
            raise DataError(
                f"None of the {len(conversations):,} conversations of {path} can be used in {env}'s data "
                f"{base.world.source.data!r}. {' '.join(describe_unused(unused))} {hint.strip()}".strip()
            )
        if hint:
            _LOG.warning("%d conversations of %s cannot be used. %s", len(unused), path, hint.strip())
        layout, fit, fault = learn_layout(harness, list(_samples(base.world, harness, wins)))
    layout["shape"] = shape = _shape(wins)
    extras = [win.conversation.extras for win in wins]
    other_tools = ["tools"] * any(each.shape.get("tools") != shape.get("tools") for each in extras)
    counts = ConversationCounts(
        read=len(conversations),
        matched=matched,
        used=len(wins),
        other_observations=sum(not win.exact for win in wins),
        outside_train=sum(win.task_id not in train for win in wins),
        layout_fit=fit,
        unused=unused,
        layout_fault=fault,
        dropped_keys=sorted({*other_tools, *(key for each in extras for key in each.dropped)}),
        after_win=sum(len(win.conversation.messages) - 1 - win.replies[-1].place for win in wins),
    )
    if settled != arguments:
        counts["simplifications"] = str(settled["simplifications"])
    return Found(wins, layout, counts, with_tasks(settled, sorted(win.task_id for win in wins), base.world))


def with_tasks(arguments: Settings, task_ids: Iterable[str], world: World | None = None) -> dict[str, Any]:
    """Return the arguments with a list of tasks. WebShop's numbers need their `world`'s set of goals."""
    listed = {**arguments, "tasks": list(dict.fromkeys(task_ids))}
    has_sets = world and world.name == "webshop" and listed.get("engine") != "upstream"
    if world and has_sets and world.source.data != "builtin":
        listed.setdefault("goals", world.source.details["goals"])
    return listed


def _shape(wins: Sequence[Replay]) -> FileShape:
    shape = FileShape()
    for win in wins:
        add_shape(shape, win.conversation.extras.shape)
    if tools := commonest(filter(None, (win.conversation.extras.shape.get("tools") for win in wins))):
        shape["tools"] = tools
    shape["weights"] = any(
        [message["role"] for message in win.conversation.messages[: win.replies[-1].place]].count("assistant")
        >= sum(reply.taught for reply in win.replies)
        for win in wins
    )
    return shape


def _why_unused(env: TaskPerturbEnv, best: Replay | None, is_matched: bool) -> str | None:
    if best is None:
        return "states no task of this data and split"
    if not best.replies:
        return "has no reply after its task"
    roles = [message["role"] for message in best.conversation.messages]
    if not (best.won and is_matched) and roles.count("tool") > len(best.conversation.extras.call_ids):
        return "has a tool's result without its call"
    if not is_matched:
        return "has observations that no task with its words gives"
    if not best.won:
        return "does not win its task when it is replayed"
    assert env.max_episode_steps
    if len(best.replies) > env.step_limits.get(
        env.world.labels(best.task_id).task_type, env.max_episode_steps
    ):
        return "has more turns than the step limit, which --env-arg max_episode_steps raises"
    return None if env.admits(best.task_id) else "is of a task on the other side of the holdout"


def _samples(world: World, harness: Harness, wins: Sequence[Replay]) -> Iterator[Sample]:
    chosen = [win for win in wins if win.exact] or wins
    for win in chosen[:: -(-len(chosen) // _SAMPLES)]:
        seen: list[Observation] = []
        replay(world, harness, win.task_id, win.conversation, win.stated_in, False, seen)
        yield win, seen


def describe_unused(unused: Sequence[UnusedConversation]) -> list[str]:
    """Return a sentence for each reason why conversations were left out."""
    lines = defaultdict(list)
    for conversation in unused:
        lines[conversation["reason"]].append(str(conversation["line"]))
    return [
        f"{len(numbers):,} left out: {'each' if numbers[1:] else 'it'} {reason} "
        f"(line{'s' if numbers[1:] else ''} {', '.join(numbers[:_MOST_LINES])}"
        f"{' and more' if numbers[_MOST_LINES:] else ''})."
        for reason, numbers in lines.items()
    ]


def describe_counts(counts: ConversationCounts) -> list[str]:
    lines = [
        f"Of {counts['read']:,} conversations, {counts['matched']:,} match a task "
        f"and {counts['used']:,} are used.",
        *describe_unused(counts["unused"]),
    ]
    if other := counts["other_observations"]:
        lines.append(
            f"In {other:,} of those used, an observation is not this world's, and from there on a swap "
            "gives no new action."
        )
    if "simplifications" in counts:
        lines.append(
            f"They replay best with the simplifications {counts['simplifications']!r}, so this run has those."
        )
    return lines


def describe_losses(counts: ConversationCounts) -> list[str]:
    """Return a sentence for each thing that the exports lack."""
    lines = []
    if fault := counts.get("layout_fault"):
        lines.append(f"There are NO SWAPPED EPISODES, because {fault}. {LAYOUT_ADVICE}")
    if keys := counts.get("dropped_keys"):
        lines.append(f"These keys of the file are not written back: {', '.join(keys)}.")
    if after := counts.get("after_win"):
        lines.append(f"{after:,} messages come after a winning action, and are not written back.")
    return lines
