"""This module has one episode in play. Runs, batches, trainers, drop-ins and servers all drive this."""

from __future__ import annotations

import re
from collections.abc import Iterable

from taskperturb_envs.core.asking import is_ask, is_thought
from taskperturb_envs.core.errors import EngineError, NoSolution, NoValidPerturbation
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.task import Task
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.episode import Assignment
from taskperturb_envs.episodes.records import Reply, Standing, episode_record
from taskperturb_envs.perturbations.selection import Selection
from taskperturb_envs.results.episodes import EpisodeRecord

Steps = list[tuple[Observation, str]]
# ALFWorld's releases differ in this one command, and a prompt for one fails quietly on the other.
_PLACING = re.compile(r"(?:put|move) (.+?) (?:in/on|in|on|to) (.+)")
_DIALECTS = ("put {} in/on {}", "move {} to {}")


class Rollout:
    """This is an episode that has begun on `env`, with all that has happened in it.

    `ended` is None while it is in play. It is then "terminated", "step_limit", or what its driver gave `end`.
    `reward` is that of the latest step, and `replies` has those of the steps that were given one.
    """

    def __init__(self, env: TaskPerturbEnv, assignment: Assignment) -> None:
        self.assignment = assignment
        self.ended: str | None = None
        self.error: str | None = None
        self.replies: list[Reply] = []
        self._rejected, self._dialect, self._judged, self._unparsed = 0, "", 0, set[int]()
        self.observation, self.info = env.start(assignment)
        self.env, self.episode, self.details, self.reward = env, env.episode, env.details or {}, 0.0
        self.observations, self.actions = [self.observation], list[str]()

    @property
    def history(self) -> Steps:
        """Return each earlier observation, with the action that was taken on it."""
        return list(zip(self.observations, self.actions, strict=False))

    def step(self, action: str, reply: Reply | None = None) -> None:
        """Take an action, which a policy may have given in `reply`."""
        self.observation, self.reward, terminated, truncated, self.info = self.env.step(action)
        self.details = self.env.details or {}
        self.observations.append(self.observation)
        self.actions.append(action)
        if reply:
            self.replies.append(reply)
            if reply.unparsed:
                self._unparsed.add(len(self.actions) - 1)
        if terminated or truncated:
            self.end("terminated" if terminated else "step_limit")

    def play(self, actions: Iterable[str]) -> Rollout:
        """Take the actions until they or the episode end."""
        for action in actions:
            if self.ended:
                break
            self.step(action)
        return self

    def end(self, how: str, error: str | None = None) -> None:
        """Say how the episode ended, unless it has ended already."""
        if not self.ended:
            self.ended, self.error = how, error

    def release(self) -> None:
        """Let go of the environment, and of all that `resume` can bring back. What is left is small."""
        for name in ("env", "observations"):
            vars(self).pop(name, None)

    def resume(self, env: TaskPerturbEnv) -> None:
        """Go on in another environment, by playing the episode again there."""
        again = Rollout(env, self.assignment).play(self.actions)
        if again.observation != self.observation or again.episode.scores() != self.episode.scores():
            raise EngineError("The episode had to be played again, and the world did not repeat it.")
        self.env, self.episode, self.observations = env, again.episode, again.observations

    def standing(self) -> Standing:
        while self._judged < len(self.actions):
            self._judge(self._judged)
            self._judged += 1
        return {
            "scores": self.episode.scores(),
            "final_score": self.episode.shown.latest,
            "details": self.details,
            "rejected": self._rejected,
            "dialect": self._dialect,
        }

    def record(self) -> EpisodeRecord:
        """Return what is stored of the episode. One that has not ended was "returned" from."""
        task, texts = self.observations[0]["task"], [seen["text"] for seen in self.observations]
        return episode_record(
            task, self.actions, texts, self.standing(), self.ended or "returned", self.replies
        )

    def _judge(self, step: int) -> None:
        """Count the step's action if the world did not take it as a command."""
        action, before = self.actions[step], self.observations[step]
        if is_ask(action) or is_thought(action) or step in self._unparsed:
            return
        accepted = self.env.world.accepted(action, before, self.observations[step + 1])
        # Where a world cannot tell, its offer is all there is to go by.
        if accepted or (accepted is None and not before["actions"]):
            return
        self._rejected += 1
        if found := _PLACING.fullmatch(action.strip()):
            offered = (form for form in _DIALECTS if form.format(*found.groups()) in before["actions"])
            self._dialect = next(offered, self._dialect).format("X", "Y")


def settle_regardless(
    env: TaskPerturbEnv, seed: int, task_id: str, selection: Selection | None, solvable: bool = False
) -> Assignment:
    """Settle an episode for a caller that names its task and cannot be given another.

    A task with no valid form is played as it is, and so is one with no solution if it must be `solvable`.
    """
    try:
        assignment = env.settle(seed, task_id, selection)
        if solvable and assignment.applied.family != "none":
            env.world.solve(assignment.original.goal)
    except (NoValidPerturbation, NoSolution) as refusal:
        reason = f"No solution: {refusal}" if isinstance(refusal, NoSolution) else str(refusal)
        # A task that cannot be played at all fails again here.
        return env.settle(seed, task_id)._replace(refused=reason)
    return assignment


def rival_task(env: TaskPerturbEnv, assignment: Assignment, swaps: Selection) -> Task | None:
    """Return the task to set against an episode's: a swap's original, or else one of its `swaps`, if any."""
    if assignment.applied.family == "swap":
        return assignment.original
    try:
        return env.settle(assignment.seed, assignment.task_id, swaps).applied.task
    except NoValidPerturbation:
        return None
