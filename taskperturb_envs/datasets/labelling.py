"""This module labels a winning episode under a changed task, with the right action for each at every step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from taskperturb_envs.core.asking import is_among, is_ask, is_thought
from taskperturb_envs.core.errors import NoSolution, NoValidPerturbation
from taskperturb_envs.core.reasons import reason_to_ask
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.world import World
from taskperturb_envs.datasets.conversations.replaying import Replay
from taskperturb_envs.datasets.conversations.retelling import retell
from taskperturb_envs.datasets.conversations.retold_steps import retold_steps, stored_conversation
from taskperturb_envs.datasets.examples import SWAPPED
from taskperturb_envs.datasets.stored import DemonstratedStep
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.episode import Assignment
from taskperturb_envs.episodes.labels import Rereading, Trajectory, demonstrate, without_thoughts
from taskperturb_envs.episodes.pairing import Fields
from taskperturb_envs.episodes.rollout import Rollout, Steps
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.perturbations.selection import OnePerturbation
from taskperturb_envs.results.episodes import ProbeStep

_MOST_REPEATS = 12
"""A task is taken to have no further swap after so many draws in a row that give none."""


class Labeller(NamedTuple):
    """A labeller turns wins of one task into the fields of stored rows.

    With `trusts_demonstrator`, an action that the demonstrator could choose is a command where the world
    cannot tell. With `gives_reasons`, each step has a thought. The manifest has the `usual_briefing`.
    """

    env: TaskPerturbEnv
    task_id: str
    trusts_demonstrator: bool
    gives_reasons: bool
    usual_briefing: Mapping[str, str] | None

    def swapped_episodes(self, seed: int, kind: OnePerturbation) -> Iterator[Fields]:
        """Yield a labelled win of each of the task's swaps of a kind, and raise when there is no more."""
        tried: set[Goal] = set()
        seeds, repeats = (derive_seed(seed, SWAPPED, number) for number in count()), 0
        while repeats < _MOST_REPEATS:
            swapped, repeats = self.env.settle(next(seeds), self.task_id, kind), repeats + 1
            if (goal := swapped.applied.task.goal) in tried:
                continue
            tried.add(goal)
            with suppress(NoSolution):
                yield {**self.label(swapped, demonstrate(Rollout(self.env, swapped))), "seed": swapped.seed}
                repeats = 0
        raise NoValidPerturbation("the task has no further swap that the demonstrator wins")

    def label(self, assignment: Assignment, trajectory: Trajectory, found: Replay | None = None) -> Fields:
        """Label a trajectory that wins one of the assignment's two tasks under the other."""
        env, world = self.env, self.env.world
        won, played = trajectory.task, trajectory.observations
        other, kind, family, unverified = assignment.applied
        if won.goal == assignment.original.goal:
            rollout = Rollout(env, assignment)
            rereading = Rereading(rollout, trajectory, rollout.episode.counting_task)
        else:
            other = assignment.original
            rereading = Rereading(Rollout(env, assignment.toward(won.goal, other.text)), trajectory, other)
        seen = rereading.seen
        if family in ("swap", "corrupt") and any(won.text in observation["text"] for observation in seen):
            raise NoValidPerturbation("an observation quotes the original task")
        told = found and retell(world, found, won, other, seen)
        labels = rereading.labels(retold_steps(found, told) if found and told else ())
        answers = _find_answers(world, assignment, won.goal, other, seen, labels)
        verdicts = (
            not is_thought(label["action"]) and world.accepted(label["action"], played[n], played[n + 1])
            for n, label in enumerate(labels)
        )
        steps: list[DemonstratedStep] = [
            {
                "action": label["action"],
                "accepted": self.trusts_demonstrator and label["action"] in label["right"]
                if accepted is None
                else accepted,
                "perturbed_action": answer,
                "serves_both": answer is not None and is_among(answer, [label["action"], *label["right"]]),
                "decisive": label["decisive"],
                "diverged": label["diverged"],
            }
            for label, answer, accepted in zip(labels, answers, verdicts, strict=True)
        ]
        words = (
            {"conversation": stored_conversation(found, told, steps, family == "swap")}
            if found and told
            else {}
        )
        if self.gives_reasons:
            if not found:
                for step, observation, history in _situations(steps, played):
                    step["reason"] = world.reason(won.goal, observation, history, step["action"])
            for step, observation, history in _situations(steps, seen):
                if answer := step["perturbed_action"]:
                    step["perturbed_reason"] = (
                        reason_to_ask(observation, history)
                        if is_ask(answer)
                        else world.reason(other.goal, observation, history, answer)
                    )
        privileged = trajectory.privileged or (
            family == "swap"
            and world.privileged_demonstrator
            and any(
                world.needs_privilege(other.goal, observation, history, answer)
                for step, observation, history in _situations(steps, seen)
                if (answer := step["perturbed_action"])
            )
        )
        return {
            "privileged": privileged,
            "kind": kind,
            "unverified": unverified,
            "original": {
                "task": won.text,
                "spans": won.spans,
                "facets": world.facets(self.task_id, won.goal)._asdict(),
                "observations": [observation["text"] for observation in played[: len(seen)]],
                "offered": [observation["actions"] for observation in played[: len(seen)]],
            },
            "perturbed": {
                "task": other.text,
                "facets": world.facets(self.task_id, other.goal)._asdict(),
                "observations": [_unless(a["text"], b["text"]) for a, b in zip(seen, played, strict=False)],
                "offered": [_unless(a["actions"], b["actions"]) for a, b in zip(seen, played, strict=False)],
            },
            "briefing": _unless(world.briefing()._asdict(), self.usual_briefing),
            "steps": steps,
            **words,
        }


def _situations(
    steps: Sequence[DemonstratedStep], observations: Sequence[Observation]
) -> Iterator[tuple[DemonstratedStep, Observation, Steps]]:
    """Yield each step with its observation, and with what the world had seen of play until then."""
    history: Steps = []
    for step, observation in zip(steps, observations, strict=False):
        yield step, observation, history
        if not is_thought(step["action"]):
            history = [*history, (observation, step["action"])]


def _unless(value: object, same: object) -> object:
    return None if value == same else value


def _find_answers(
    world: World,
    assignment: Assignment,
    old: Goal,
    new: Task,
    seen: Sequence[Observation],
    labels: Sequence[ProbeStep],
) -> list[str | None]:
    """Return the action at each step from which the `new` task is still won, or None.

    This ends the episode.
    """
    family, limit = assignment.applied.family, assignment.step_limit or world.step_limit
    if family in (NONE, "reword"):
        return [label["action"] for label in labels]
    if family == "corrupt":
        return [label["perturbed_right"][0] for label in labels]
    actions = [label["action"] for label in labels]
    answers: list[str | None] = [None] * len(labels)
    for step, label in reversed(list(enumerate(labels))):
        shared = is_among(label["action"], label["perturbed_right"])
        # A step that both tasks share leads on to the next row's state, and so to its win.
        if shared and step + 1 < len(labels) and answers[step + 1] is not None:
            answers[step] = label["action"]
        elif label["perturbed_right"]:
            for answer in dict.fromkeys([*[label["action"]] * shared, label["perturbed_right"][0]]):
                if _wins(world, limit, old, new, seen, actions[:step], answer):
                    answers[step] = answer
                    break
    return answers


def _wins(
    world: World, limit: int, old: Goal, new: Task, seen: Sequence[Observation], done: list[str], action: str
) -> bool:
    """Return whether the demonstrator wins the `new` task in time, after `done` and then `action`.

    It must not finish the `old` one on the way, as putting down the old object in the old place would.
    """
    goal, shown, solution = new.goal, new.text, world.solve(new.goal)
    # A swap's solution has been played already, which spares a slow world a second time.
    if solution[: len(done) + 1] == (*done, action) and len(solution) <= limit:
        return True
    world.start([old, goal], shown)
    history, observation = without_thoughts(list(zip(seen, done, strict=False))), seen[len(done)]
    for _, earlier in history:
        world.step(earlier, shown)
    limit -= len(done) - len(history)
    choices: Sequence[str] = [action]
    while choices and len(history) < limit:
        history.append((observation, choices[0]))
        view = world.step(choices[0], shown)
        before, wanted = (progress.status for progress in view.progress)
        if before == "met" or wanted != "open":
            return wanted == "met" and before != "met"
        observation = {"task": shown, "text": view.text, "actions": view.actions}
        choices = world.demonstrate(goal, observation, history)
    return False
