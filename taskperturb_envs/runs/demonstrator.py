"""A winning episode, seen again under each changed task, with the right action for both at every step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count, filterfalse, groupby, islice, repeat

from taskperturb_envs.core.asking import is_among, is_ask, is_thought
from taskperturb_envs.core.errors import NoSolution, NoValidPerturbation
from taskperturb_envs.core.json_lines import quick_line
from taskperturb_envs.core.reasons import reason_to_ask
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.envs.env import SAME_SEED_OPTION
from taskperturb_envs.paired_data.examples import SWAPPED
from taskperturb_envs.paired_data.stored import DemonstratedStep
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.runs.plan import Request
from taskperturb_envs.runs.retold_steps import retold_steps
from taskperturb_envs.runs.run_env import RunEnv
from taskperturb_envs.runs.task_runner import Fields, Play, TaskRunner, skip_or_error
from taskperturb_envs.runs.trajectories import (
    StepLabel,
    Steps,
    Trajectory,
    demonstrate,
    label_steps,
    label_under_original,
    play_trajectory,
    restate,
    without_thoughts,
)

_MOST_REPEATS = 12
"""A task is taken to have no further swap after so many draws in a row that give none."""


class Demonstrator(TaskRunner):
    own_keys = ("briefing", "steps")
    line = staticmethod(quick_line)
    gives_reasons = False

    def pieces(self) -> Iterator[Callable[[RunEnv], Play[None]]]:
        """No policy is waited on, so one piece plays all of a task's rows."""
        yield self._play

    def _play(self, env: RunEnv) -> Play[None]:
        paired = (key for key in self.keys if self.plan.requests[key.request].name != SWAPPED)
        for win, keys in groupby(paired, lambda key: self.plan.requests[key.request].win):
            trajectory = self._trajectory(env, win)
            for key in keys:
                try:
                    if isinstance(trajectory, Exception):
                        raise trajectory
                    fields = self._pair(env, self.plan.requests[key.request], trajectory)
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

    def _trajectory(self, env: RunEnv, win: int) -> Trajectory | Exception:
        try:
            restate(self, env, win)
            trajectory = play_trajectory(self, env, win)
            _check_encodable(trajectory.actions)
        except Exception as fault:
            return fault
        return trajectory

    def _swapped_episodes(self, env: RunEnv) -> Iterator[Fields]:
        """A win of each of the task's swaps in turn, and then for ever the reason why there is no more."""
        tried: set[Goal] = set()
        seeds, repeats = (derive_seed(self.seed, SWAPPED, number) for number in count()), 0
        last: Exception = NoValidPerturbation("the task has no further swap that the demonstrator wins")
        try:
            while repeats < _MOST_REPEATS:
                first, _ = env.env.reset(
                    seed=(seed := next(seeds)), options={"task_id": self.task_id, "perturbation": "swap"}
                )
                episode, repeats = env.base.episode, repeats + 1
                if episode.shown_task.goal in tried:
                    continue
                tried.add(episode.shown_task.goal)
                with suppress(NoSolution):
                    trajectory = demonstrate(env, first)
                    steps = label_under_original(env, trajectory)
                    yield {
                        **self._record(env, trajectory, steps, episode.shown_task, episode.original_task),
                        "seed": seed,
                    }
                    repeats = 0
        except Exception as fault:
            last = fault
        yield from repeat(skip_or_error(last))

    def _pair(self, env: RunEnv, request: Request, trajectory: Trajectory) -> Fields:
        # The environment's latest reset was with this task's seed.
        options = {"task_id": self.task_id, "perturbation": request.argument, SAME_SEED_OPTION: True}
        first, _ = env.env.reset(options=options)
        episode = env.base.episode
        steps = label_steps(env, first, trajectory)
        return self._record(env, trajectory, steps, episode.original_task, episode.shown_task)

    def _record(
        self,
        env: RunEnv,
        trajectory: Trajectory,
        labelled: Iterator[tuple[Observation, StepLabel]],
        won: Task,
        other: Task,
    ) -> Fields:
        """The trajectory wins one task, and is `labelled` under the `other`."""
        world, episode, own = env.base.world, env.base.episode, trajectory.observations
        seen, labels = zip(*labelled, strict=True)
        hidden = episode.family in ("swap", "corrupt")
        if hidden and any(won.text in observation["text"] for observation in seen):
            raise NoValidPerturbation("an observation quotes the original task")
        answers = _find_answers(env, won.goal, other, seen, labels)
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
        briefing, found = world.briefing()._asdict(), trajectory.conversation
        told = {"conversation": retold_steps(env, found, seen, labels, steps)} if found else {}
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
            episode.family == "swap"
            and world.privileged_demonstrator
            and any(
                world.needs_privilege(other.goal, observation, history, answer)
                for step, observation, history in _situations(steps, seen)
                if (answer := step["perturbed_action"])
            )
        )
        return {
            "privileged": privileged,
            "kind": episode.kind,
            "unverified": episode.unverified,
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
            "briefing": _unless(briefing, self.draw.record["briefing"]),
            "steps": steps,
            **told,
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
    env: RunEnv, old: Goal, new: Task, seen: Sequence[Observation], labels: Sequence[StepLabel]
) -> list[str | None]:
    """The action at each step from which the `new` task is still won, or None. This ends the episode."""
    episode = env.base.episode
    if episode.family in (NONE, "reword"):
        return [label.action for label in labels]
    if episode.family == "corrupt":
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
                if _wins(env, old, new, seen, actions[:step], answer):
                    answers[step] = answer
                    break
    return answers


def _wins(
    env: RunEnv, old: Goal, new: Task, seen: Sequence[Observation], done: list[str], action: str
) -> bool:
    """Whether the demonstrator wins the `new` task in time, after `done` and then `action`.

    It must not finish the `old` one on the way, as putting down the old object in the old place would.
    """
    world, goal, shown = env.base.world, new.goal, new.text
    limit = env.step_limit
    if _begins_solution(env, goal, (*done, action), limit):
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


def _begins_solution(env: RunEnv, goal: Goal, actions: tuple[str, ...], limit: int) -> bool:
    """A swap's solution has been played already, which spares a slow world a second time."""
    solution = env.base.world.solve(goal)
    return solution[: len(actions)] == actions and len(solution) <= limit
