"""This module has the rules that observations, rewards and `info` alone decide."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import get_args, get_type_hints

from taskperturb_envs.core.spaces import observation_space
from taskperturb_envs.results.episodes import Info
from taskperturb_envs.validation.playthrough import Frame, Playthrough

_OBSERVATIONS = observation_space()
_INFO_TYPES = {key: str if get_args(kind) else kind for key, kind in get_type_hints(Info).items()}
_AT_RESET = {"original_score": 0, "shown_score": 0, "outcome": "neither", "asked": False}
_CONTEXT = 40


def check_contract(played: Playthrough) -> None:
    check_info(played, _AT_RESET, "at the reset", step=0)
    for step, (observation, *_, info) in enumerate(played.frames):
        if not _OBSERVATIONS.contains(observation):
            raise played.broken("contract", f"{observation!r:.300} is outside the observation space", step)
        for key, type_ in _INFO_TYPES.items():
            if not isinstance(info.get(key), type_):
                raise played.broken("contract", f"{key} is {info.get(key)!r}, not a {type_.__name__}", step)
        if observation["task"] != info["shown_task"]:
            raise played.broken(
                "contract", f"the task {observation['task']!r} is not info's shown_task", step
            )
        for goal in ("original", "shown"):
            score, status = info[f"{goal}_score"], info[f"{goal}_status"]
            if status not in ("open", "met", "lost") or not (status == "met") <= score <= 1:
                raise played.broken(
                    "contract", f"the {goal} goal is {status!r} with a score of {score}", step
                )
    paid, info = sum(frame.reward for frame in played.frames), played.last.info
    if not math.isclose(paid, info["shown_score"]) and paid != (info["shown_status"] == "met"):
        raise played.broken("contract", f"rewards sum to {paid}, and shown_score is {info['shown_score']}")


def check_info(played: Playthrough, due: Mapping[str, object], when: str, step: int | None = None) -> None:
    frame = played.last if step is None else played.frames[step]
    found = {**frame.info, "terminated": frame.terminated}
    for key, value in due.items():
        if found.get(key) != value:
            raise played.broken("contract", f"{when}, {key} is {found.get(key)!r}, not {value!r}", step)


def check_no_leak(played: Playthrough) -> None:
    secret = _tidy(played.frames[0].info["original_task"]).casefold()
    for step, (observation, _, terminated, _, info) in enumerate(played.frames):
        if info["asked"] and not terminated:
            return
        parts = {**observation, "actions": "\0".join(observation["actions"])}
        for key, text in parts.items():
            if secret in _tidy(str(text)).casefold():
                raise played.broken("no-leak", f"observation[{key!r}] holds {info['original_task']!r}", step)


def check_open(played: Playthrough) -> None:
    """Check that neither goal is met at the start.

    The environment checks goals after a step, so the first action must be the world's idle one.
    """
    for goal in ("shown", "original"):
        if played.frames[1].info[f"{goal}_status"] == "met":
            raise played.broken("open-at-start", f"the {goal} goal is met by doing nothing", 1)


def check_wins(played: Playthrough, goal: str, length: int) -> None:
    """Check that `played`, the goal's solution of `length` actions, wins on its last step."""
    limit = played.base.world.step_limit
    met = [step for step, frame in enumerate(played.frames) if frame.info[f"{goal}_status"] == "met"]
    if not met or met[0] > limit:
        raise played.broken("solvable", f"the {goal} task's solution does not win within {limit} steps")
    if met[0] < length:
        raise played.broken("solvable", f"the {goal} task's solution wins on step {met[0]} of {length}")


def check_distinct(played: Playthrough, goal: str, other: str) -> None:
    if played.last.info[f"{other}_status"] == "met":
        raise played.broken("distinct-solutions", f"the {goal} task's solution meets the {other} goal")


def check_paired(plain: Playthrough, played: Playthrough, family: str) -> None:
    """Check that two episodes that began with the same actions differ only in their task."""
    for step, (before, after) in enumerate(zip(plain.frames, played.frames, strict=False)):
        if after.info["asked"]:
            return
        if difference := _difference(before, after, family):
            raise played.broken("pairing", difference, step)


def check_same(first: Playthrough, second: Playthrough) -> None:
    """Check that an episode repeats.

    Both began with the same reset, and `second` with some of the actions of `first`.
    """
    for step, (one, other) in enumerate(zip(first.frames, second.frames, strict=False)):
        if one != other:
            raise second.broken("repeatable", f"played twice, it gave {contrast(one, other)}", step)


def contrast(one: object, other: object) -> str:
    """Return both values, from a little before their first difference."""
    texts = repr(one), repr(other)
    pairs = enumerate(zip(*texts, strict=False))
    start = max(0, next((place for place, (a, b) in pairs if a != b), min(map(len, texts))) - _CONTEXT)
    return " and ".join(f"{'...' * bool(start)}{text[start : start + 3 * _CONTEXT]}..." for text in texts)


def _difference(before: Frame, after: Frame, family: str) -> str | None:
    for key in ("task_id", "original_task", "original_score", "original_status"):
        if before.info[key] != after.info[key]:
            return f"{key} is {before.info[key]!r} unperturbed, and {after.info[key]!r} perturbed"
    if family == "swap" and (before.terminated or after.info["shown_status"] != "open"):
        # A last page can tell how the shown goal went, and the episodes have different ones.
        return None
    plain, perturbed = before.observation, after.observation
    if plain["actions"] != perturbed["actions"]:
        return f"the episodes offer {contrast(plain['actions'], perturbed['actions'])}"
    expected, text = plain["text"].replace(plain["task"], perturbed["task"]), perturbed["text"]
    if expected != text and any(task != _tidy(task) for task in (plain["task"], perturbed["task"])):
        # A world may close up or strip a task's spaces as it prints it.
        expected = _tidy(_tidy(plain["text"]).replace(_tidy(plain["task"]), perturbed["task"]))
        text = _tidy(text)
    return None if expected == text else f"beyond the task, the episodes show {contrast(expected, text)}"


def _tidy(text: str) -> str:
    return " ".join(text.split())
