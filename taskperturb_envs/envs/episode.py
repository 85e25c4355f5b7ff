"""This module defines a settled episode and its rules: two goals, asking, the step limit and the outcome."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from taskperturb_envs.core.asking import ENDED_BY_ASKING
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.views import MET, Progress
from taskperturb_envs.perturbations.selection import Applied
from taskperturb_envs.results.episodes import Info, Outcome, Scores, Status


class Assignment(NamedTuple):
    """This is all that decides an episode. Any environment with the same arguments can start it.

    `seed` is that of the reset, which draws the `world_seed`. With `thoughts`, an action such as "think: ..."
    takes a turn and never reaches the world. `refused` says why the task is not perturbed as was asked.
    """

    task_id: str
    seed: int
    world_seed: int
    original: Task
    applied: Applied
    step_limit: int | None
    thoughts: bool = False
    refused: str | None = None

    def unperturbed(self) -> Assignment:
        """Return the original episode of this one's pair."""
        return self._replace(applied=Applied(self.original))

    def toward(self, goal: Goal, text: str) -> Assignment:
        """Return an episode that shows this text and checks only this goal, so that no other can end it."""
        return self._replace(original=Task(goal, text)).unperturbed()

    def worded(self, text: str) -> Assignment:
        """Return the same goals and rules, with another text wherever the task is printed or told."""
        original, shown = Task(self.original.goal, text), Task(self.applied.task.goal, text)
        return self._replace(original=original, applied=self.applied._replace(task=shown))


@dataclass(slots=True)
class Track:
    """This is one goal's record.

    `score` is the best so far and `latest` is upstream's, until it is decided.
    """

    score: float = 0.0
    latest: float = 0.0
    status: Status = "open"

    def record(self, progress: Progress) -> None:
        if self.status == "open":
            self.latest, self.status = progress
            if self.latest > self.score:
                self.score = self.latest


class Episode:
    """This says how an episode stands under its rules, whatever its world has printed."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self.steps = assignment, 0
        original, applied = assignment.original, assignment.applied
        self.original_task = original
        self.shown_task, self.kind, self.family, self.unverified = applied
        self.counting_task = applied.task if self.family == "swap" else original
        self.goals = (original.goal, applied.task.goal) if self.family == "swap" else (original.goal,)
        self.original = Track()
        self.shown = Track() if self.family in ("swap", "corrupt") else self.original
        self.must_ask = self.family == "corrupt"
        self.asked = False
        self.outcome: Outcome = "neither"
        self.terminated = self.truncated = False

    def record(self, progress: tuple[Progress, ...]) -> None:
        """Take in a step of the world, given the progress on each of `goals`."""
        original, shown = self.original, self.shown
        original.record(progress[0])
        if not self.must_ask and shown is not original:
            shown.record(progress[-1])
        if shown.status == "met":
            self._happened("shown")
            self.terminated = True
        elif original.status != "open":
            if original.status == "met":
                self._happened("original")
            # A lost swapped goal waits for the original, or an agent on its way there would go uncounted.
            self.terminated = self.family != "swap" or shown.status == "lost"

    def ask_and_end(self) -> str:
        self.asked = self.terminated = True
        self._happened("asked")
        if self.must_ask:
            self.shown.record(MET)
        return ENDED_BY_ASKING

    def ask_and_answer(self) -> str:
        self.asked = True
        if self.must_ask:
            self._happened("asked")
            self.must_ask = False
        self.shown_task = self.counting_task
        return self.shown_task.text

    def info(self, data: str, split: str) -> Info:
        return {
            "task_id": self.assignment.task_id,
            "data": data,
            "split": split,
            "perturbation": self.kind,
            "unverified": self.unverified,
            "original_task": self.original_task.text,
            "shown_task": self.shown_task.text,
            **self.scores(),
        }

    def scores(self) -> Scores:
        return {
            "original_score": self.original.score,
            "shown_score": self.shown.score,
            "original_status": self.original.status,
            "shown_status": self.shown.status,
            "asked": self.asked,
            "outcome": self.outcome,
        }

    def _happened(self, outcome: Outcome) -> None:
        if self.outcome == "neither":
            self.outcome = outcome
