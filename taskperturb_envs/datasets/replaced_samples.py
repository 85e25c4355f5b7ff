"""This module holds what every RL trainer needs to put another task in the prompts of its worse samples."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from numpy.random import Generator

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.seeding import in_random_order
from taskperturb_envs.core.task import Goal
from taskperturb_envs.datasets.nearest import NearestTasks
from taskperturb_envs.envs.episode import Assignment, Episode

T = TypeVar("T")
_FEWEST_CORRUPTED_WORDS = 3


class ReplacementTasks:
    """This offers the tasks that may replace an episode's, from the `trained` episodes of one world."""

    def __init__(self, world: str, trained: Iterable[Assignment]) -> None:
        self._world = world
        self._meanings: dict[str, set[str | Goal]] = {}
        for each in trained:
            self._meanings.setdefault(each.original.text, set()).update((each.task_id, each.original.goal))
        if len(self._meanings) < 2:
            raise UsageError(
                f"A task is replaced by another training task, and those of {world} all have one text. "
                "Train on more tasks, or replace none."
            )
        self._nearest = NearestTasks((world, text) for text in self._meanings)

    def near(self, *played: Assignment) -> list[str]:
        """Return the nearest tasks that are none of those that the episodes, which show one text, are about.

        An agent that ignores a swap does the original task, and must not be punished for that under it.
        """
        episodes = list(map(Episode, played))
        barred = {meaning for each in episodes for meaning in (each.assignment.task_id, *each.goals)}
        nearest = self._nearest.of(self._world, episodes[0].counting_task.text)
        return [text for text in nearest if barred.isdisjoint(self._meanings[text])]


def replace_share(samples: Sequence[T], rate: float, rng: Generator, replace: Callable[[T], bool]) -> int:
    """Call `replace` on random samples until it has worked on a share `rate` of them, and return the count.

    The count is rounded at random, so that small batches get that share too.
    """
    wanted, done = int(rate * len(samples) + rng.random()), 0
    for sample in in_random_order(samples, rng):
        if done == wanted:
            break
        done += replace(sample)
    return done


def searchable_task(played: Assignment) -> str:
    """Return an episode's shown task, or "" if a corruption left too little to tell it from other text."""
    text = played.applied.task.text
    return "" if played.applied.family == "corrupt" and len(text.split()) < _FEWEST_CORRUPTED_WORDS else text


def requoted(text: str, task: str, replacement: str) -> str:
    """Return a text with the replacement wherever it quotes the task, whatever its case or full stop."""
    bare, new_bare = (each.strip().removesuffix(".") for each in (task, replacement))
    quotation = rf"(?<![^\W_])(?:({re.escape(task)})|(?i:{re.escape(bare)}))(?![^\W_])"
    return re.sub(quotation, lambda found: replacement if found[1] else new_bare, text) if bare else text
