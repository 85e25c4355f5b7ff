"""A winning episode, seen again under each changed task, with the right action for both at every step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count, filterfalse, groupby, islice, repeat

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
from taskperturb_envs.episodes.labels import Rereading, StepLabel, Trajectory, demonstrate, without_thoughts
from taskperturb_envs.episodes.pairing import Fields
from taskperturb_envs.episodes.rollout import Rollout, Steps
from taskperturb_envs.files.json_lines import json_line
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.runs.execution.task_runner import Play, TaskRunner, skip_or_error
from taskperturb_envs.runs.replays.trajectories import play_trajectory, restate

_MOST_REPEATS = 12
"""A task is taken to have no further swap after so many draws in a row that give none."""


class Demonstrator(TaskRunner):
    further_keys = ("briefing", "steps")
    line = staticmethod(json_line)
    gives_reasons = False

    def pieces(self) -> Iterator[Callable[[TaskPerturbEnv], Play[None]]]:
        """No policy is waited on, so one piece plays all of a task's rows."""
        yield self._play

    def _play(self, env: TaskPerturbEnv) -> Play[None]:
        paired = (key for key in self.keys if self.plan.requests[key.request].name != SWAPPED)
        for win, keys in groupby(paired, lambda key: self.plan.requests[key.request].win):
            found = restate(self, env, win)
            trajectory = self._trajectory(env, win)
            for key in keys:
                try:
                    if isinstance(trajectory, Exception):
                        raise trajectory
                    fields = self._record(
                        env, self.settle(env, self.plan.requests[key.request]), trajectory, found
                    )
                except Exception as fault:
                    fields = skip_or_error(fault)
                yield self.result(env, key, fields)
        restate(self, env)
        wanted = {
            r.variant: key for key in self.keys if (r := self.plan.requests[key.request]).name == SWAPPED
        }
        for variant, fields in enumerate(islice(self._swapped_episodes(env), max(wanted, default=-1) + 1)):
            if variant in wanted:
                yield self.result(env, wanted[variant], fields)

    def _trajectory(self, env: TaskPerturbEnv, win: int) -> Trajectory | Exception:
        try:
            trajectory = play_trajectory(self, env, win)
            _check_encodable(trajectory.actions)
        except Exception as fault:
            return fault
        return trajectory

    def _swapped_episodes(self, env: TaskPerturbEnv) -> Iterator[Fields]:
        """A win of each of the task's swaps in turn, and then for ever the reason why there is no more."""
        tried: set[Goal] = set()
        seeds, repeats = (derive_seed(self.seed, SWAPPED, number) for number in count()), 0
        last: Exception = NoValidPerturbation("the task has no further swap that the demonstrator wins")
        try:
            while repeats < _MOST_REPEATS:
                swapped, repeats = env.settle(next(seeds), self.task_id, "swap"), repeats + 1
                if (goal := swapped.applied.task.goal) in tried:
                    continue
                tried.add(goal)
                with suppress(NoSolution):
                    yield {
                        **self._record(env, swapped, demonstrate(Rollout(env, swapped))),
                        "seed": swapped.seed,
                    }
                    repeats = 0
        except Exception as fault:
            last = fault
        yield from repeat(skip_or_error(last))

    def _record(
        self, env: TaskPerturbEnv, assignment: Assignment, trajectory: Trajectory, found: Replay | None = None
    ) -> Fields:
        """The trajectory wins one of the assignment's two tasks, and is labelled under the other."""
        world, won, own = env.world, trajectory.task, trajectory.observations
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
            not is_thought(label.action) and world.accepted(label.action, own[n], own[n + 1])
            for n, label in enumerate(labels)
        )
        # Where the world cannot tell, an action that the demonstrator could choose is a command.
        trusted = self.plan.recorded is None or self.draw.has_solver
        steps: list[DemonstratedStep] = [
            {
                "action": label.action,
                "accepted": trusted and label.action in label.right if accepted is None else accepted,
                "perturbed_action": answer,
                "serves_both": answer is not None and is_among(answer, [label.action, *label.right]),
                "decisive": label.decisive,
                "diverged": label.diverged,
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
                for step, observation, history in _situations(steps, own):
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
                "observations": [observation["text"] for observation in own[: len(seen)]],
                "offered": [observation["actions"] for observation in own[: len(seen)]],
            },
            # Null stands for what the original has at that step.
            "perturbed": {
                "task": other.text,
                "facets": world.facets(self.task_id, other.goal)._asdict(),
                "observations": [_unless(a["text"], b["text"]) for a, b in zip(seen, own, strict=False)],
                "offered": [_unless(a["actions"], b["actions"]) for a, b in zip(seen, own, strict=False)],
            },
            "briefing": _unless(world.briefing()._asdict(), self.draw.record["briefing"]),
            "steps": steps,
            **words,
        }


class ReasoningDemonstrator(Demonstrator):
    """The demonstrator for a user's replies that have thoughts, which stores its reason for each step."""

    gives_reasons = True


def _situations(
    steps: Sequence[DemonstratedStep], observations: Sequence[Observation]
) -> Iterator[tuple[DemonstratedStep, Observation, Steps]]:
    """Each step with its observation, and with what the world had seen of play until then."""
    history: Steps = []
    for step, observation in zip(steps, observations, strict=False):
        yield step, observation, history
        if not is_thought(step["action"]):
            history = [*history, (observation, step["action"])]


def _check_encodable(actions: Sequence[str]) -> None:
    """No reader of JSON Lines or Parquet would load a row that held such an action."""
    try:
        "".join(actions).encode()
    except UnicodeError:
        raise NoSolution("the recorded episode has an action that is not valid Unicode") from None


def _unless(value: object, same: object) -> object:
    return None if value == same else value


def _find_answers(
    world: World,
    assignment: Assignment,
    old: Goal,
    new: Task,
    seen: Sequence[Observation],
    labels: Sequence[StepLabel],
) -> list[str | None]:
    """The action at each step from which the `new` task is still won, or None. This ends the episode."""
    family, limit = assignment.applied.family, assignment.step_limit or world.step_limit
    if family in (NONE, "reword"):
        return [label.action for label in labels]
    if family == "corrupt":
        return [label.perturbed_right[0] for label in labels]
    actions = [label.action for label in labels]
    answers: list[str | None] = [None] * len(labels)
    for step, label in reversed(list(enumerate(labels))):
        shared = is_among(label.action, label.perturbed_right)
        # A step that both tasks share leads on to the next row's state, and so to its win.
        if shared and step + 1 < len(labels) and answers[step + 1] is not None:
            answers[step] = label.action
        elif label.perturbed_right:
            for answer in dict.fromkeys([*[label.action] * shared, label.perturbed_right[0]]):
                if _wins(world, limit, old, new, seen, actions[:step], answer):
                    answers[step] = answer
                    break
    return answers


def _wins(
    world: World, limit: int, old: Goal, new: Task, seen: Sequence[Observation], done: list[str], action: str
) -> bool:
    """Whether the demonstrator wins the `new` task in time, after `done` and then `action`.

    It must not finish the `old` one on the way, as putting down the old object in the old place would.
    """
    goal, shown, solution = new.goal, new.text, world.solve(new.goal)
    # A swap's solution has been played already, which spares a slow world a second time.
    if solution[: len(done) + 1] == (*done, action) and len(solution) <= limit:
        return True
    world.start([old, goal], shown)
    for earlier in filterfalse(is_thought, done):
        world.step(earlier, shown)
    history, observation = without_thoughts(list(zip(seen, done, strict=False))), seen[len(done)]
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
