"""This module defines what a world offers: a small core that it must write, and four roles that it may."""

from __future__ import annotations

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice, product

from numpy.random import Generator

from taskperturb_envs.core.errors import NoSolution, UsageError
from taskperturb_envs.core.reasons import plain_reason
from taskperturb_envs.core.seeding import derive_rng, in_random_order, shuffled
from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.views import Briefing, Facets, Labels, Listed, Source, View
from taskperturb_envs.core.words import words

_SWAPS = {"object": "swap.object", "target": "swap.target", "action": "swap.action"}
_BLANK = re.compile(r"<[^<>]+>|\{[^{}]+\}|\bOBJ\d*\b|_{2,}|\.{3}")
_TASKS_TRIED = 25


class Playing(ABC):
    """This is the core that every world needs.

    Set `source` and `task_ids`, and write `load`, `start` and `step`. Every method that takes no task id is
    about the task that was loaded last. Only `load`, `start` and `step` may change the episode that is being
    played.
    """

    source: Source
    """Where the tasks are from. It labels every result."""
    task_ids: Sequence[str]
    """The split's tasks, each once, in a stable order."""
    step_limit: int = 50
    """The steps that an episode may take, unless the user says."""
    idle_action: str = "wait"
    """An action that changes nothing."""

    @abstractmethod
    def load(self, task_id: str, seed: int) -> Task:
        """Choose the task to play, and return it in its original words."""

    @abstractmethod
    def start(self, goals: Sequence[Goal], shown: str) -> View:
        """Begin an episode that checks all `goals`. Print `shown` wherever the task is printed."""

    @abstractmethod
    def step(self, action: str, shown: str) -> View:
        """Take any string as an action, and check every goal."""

    def close(self) -> None:  # noqa: B027
        """Release processes and files."""

    @property
    def name(self) -> str:
        """Return what `env=` and a holdout call this world."""
        return type(self).__name__.lower()

    def labels(self, task_id: str) -> Labels:
        """Return a task's type and cluster.

        Intervals are too narrow if related tasks do not share a cluster.
        """
        return Labels(task_type="all", cluster=task_id)

    def facets(self, task_id: str, goal: Goal) -> Facets:
        """Return what a holdout looks at, for the task's goal or for one that a swap has put in its place."""
        task_type, cluster = self.labels(task_id)
        return Facets(self.name, task_type, str(goal), cluster)

    def sample(self, rng: Generator) -> Iterable[str]:
        """Return every task id once, in an order whose every start is a fair sample for a diagnosis."""
        return in_random_order(self.task_ids, rng)


class Solving(Playing):
    """Write `solve` to get `swap`, proof that a corruption is unanswerable, `expert` and `memorizer`."""

    def solve(self, goal: Goal) -> tuple[str, ...]:
        """Return actions that meet the goal from the start, on their last step. Raises `NoSolution`."""
        raise NoSolution(f"{type(self).__name__} has no `solve`")

    @cached_property
    def has_solver(self) -> bool:
        """Return whether `solve` solves any of a sample of tasks.

        Finding out loads them, so set it if you know.
        """
        for task_id in islice(self.sample(derive_rng("solver")), _TASKS_TRIED):
            # Any other fault is reported where its task is played.
            with suppress(Exception):
                try:
                    self.solve(self.load(task_id, 0).goal)
                except NoSolution:
                    continue
            return True
        return False

    def rehearse(self, actions: Sequence[str], goals: Sequence[Goal]) -> tuple[int | None, ...]:
        """Return, for each goal, after how many of the actions it is first met: 0 at the start, None never.

        The default plays on a deep copy of the world.
        """
        try:
            twin = copy.deepcopy(self)
        except TypeError as error:
            raise UsageError(
                f"{type(self).__name__} cannot be copied ({error}), so it needs a `rehearse` of its own."
            ) from error
        views = chain([twin.start(goals, "")], (twin.step(action, "") for action in actions))
        decided: dict[int, int | None] = {}
        for step, view in enumerate(views):
            for index, (_, status) in enumerate(view.progress):
                if status != "open" and index not in decided:
                    decided[index] = step if status == "met" else None
            if len(decided) == len(goals):
                break
        return tuple(map(decided.get, range(len(goals))))


class Proposing(Solving):
    """Write `slot_values` to get swaps. The other defaults follow from it."""

    unsupported: Mapping[str, str] = {}
    """Kinds of perturbation that no task here can take, each with the reason."""

    def slot_values(self) -> Mapping[str, Sequence[str]]:
        """Return the values that each slot of the loaded task can have, with the one that it has."""
        return {}

    def proposals(self, task: Task, kind: str, rng: Generator) -> Iterable[Task]:
        """Yield candidates, in random order, for a kind that needs knowledge of the world.

        Those are each `swap`, `corrupt.impossible`, `.vague` and `.conflict`, and `reword.paraphrase`,
        `.human` and `.terse`. The caller checks validity. Raise `NoValidPerturbation` to say why there are
        none. The default offers only swaps: a slot named `object`, `target` or `action` gives that kind,
        and any other `swap.attribute`.
        """
        changes = [
            (slot, value)
            for slot, values in self.slot_values().items()
            if slot in task.slots and _SWAPS.get(slot, "swap.attribute") == kind
            for value in sorted(values)
        ]
        return (task.with_slot(*change) for change in shuffled(changes, rng))

    def completions(self, goal: Goal, lost: Collection[str]) -> Iterable[Goal]:
        """Return the feasible goals that agree with `goal` in every slot but the `lost` ones."""
        values = self.slot_values()
        options = [values.get(slot, [value]) if slot in lost else [value] for slot, value in goal.slots]
        for chosen in product(*options):
            other = Goal(goal.form, tuple(zip(dict(goal.slots), chosen, strict=True)), goal.lead)
            try:
                self.solve(other)
            except NoSolution:
                continue
            yield other

    def rivals(self, goal: Goal) -> Iterable[Goal]:
        """Return the goals in which one slot has a value that cannot hold at once with this goal's.

        A `corrupt.conflict` keeps the goal, and joins two such values with " and " in the slot's mention.
        """
        return ()

    def check_distinct(self, original: Goal, new: Goal) -> None:
        """Raise `NoValidPerturbation` if a swap is unfair in a way that its two solutions do not show."""

    def names(self, goal: Goal) -> Mapping[str, Sequence[str]]:
        """Return, for each slot that a text can mention, the phrases that name its value alone."""
        return {slot: [value] for slot, value in goal.slots}

    def vocabulary(self) -> Collection[str]:
        """Return lower-case words that name something here, so that a typo is not mistaken for one."""
        return {word for values in self.slot_values().values() for value in values for word in words(value)}


class Demonstrating(Solving):
    """This role is what `probe` and `pairs` use. The defaults follow `solve`."""

    privileged_demonstrator: bool = True
    """Whether `demonstrate` knows more than an agent can see."""

    def demonstrate(self, goal: Goal, observation: Observation, history: History) -> Sequence[str]:
        """Return the actions that a demonstrator could take next toward the goal, its own choice first.

        The default has no action once play has left the path of `solve`.
        """
        solution = self.solve(goal)
        on_path = solution[: len(history)] == tuple(action for _, action in history)
        return solution[len(history) : len(history) + 1] if on_path else ()

    def needs_privilege(self, goal: Goal, observation: Observation, history: History, action: str) -> bool:
        """Return whether this action of the demonstrator's rests on more than an agent can see."""
        return self.privileged_demonstrator

    def reason(self, goal: Goal, observation: Observation, history: History, action: str) -> str:
        """Return the thought before the demonstrator's action, on one line, for replies that have thoughts.

        It must name nothing that the task and the observations have not. The default quotes the task, the
        last action and the next.
        """
        return plain_reason(observation, history, action)

    def accepted(self, action: str, before: Observation, after: Observation) -> bool | None:
        """Return whether the world took an action as a command. Only such actions are taught.

        None means that it cannot tell, and the action is then taught if the demonstrator could choose it.
        The default accepts an offered action, also with a blank such as `<name>` filled in.
        """
        action, offered = action.strip(), before["actions"]
        patterns = (".+".join(map(re.escape, _BLANK.split(each))) for each in filter(_BLANK.search, offered))
        return action in offered or any(re.fullmatch(pattern, action) for pattern in patterns) or None


class Prompting(Playing):
    """This role says what a language model, or the `random` policy, is told of the world."""

    def briefing(self) -> Briefing:
        """Return the rules and an example, which are the same for every task."""
        return Briefing("You act in a text world, one action at a time, to do a task.")

    def valid_actions(self, offered: Sequence[str]) -> Sequence[str]:
        """Return the actions that can be sent now, where the `offered` ones have blanks to fill."""
        return offered


class World(Proposing, Demonstrating, Prompting):
    """This is one split of one world.

    Write the core, `Playing`. The roles `Solving`, `Proposing`, `Demonstrating` and `Prompting` are
    optional: each has defaults, and says what overriding them gains.
    """


class Listing(ABC):
    """This is a built-in world, whose tasks other projects name in their own ways.

    Its constructor takes `_listed`, the ids of a task list, so that it reads no more than those and says
    which split they are in.
    """

    @staticmethod
    @abstractmethod
    def task_named(name: str) -> str | None:
        """Return the id that a list's entry stands for, or None if it has not the form of this world's."""

    @staticmethod
    @abstractmethod
    def type_named(name: str) -> str | None:
        """Return the task type that a name stands for, or None if that cannot be told without the data."""

    @staticmethod
    def implied_arguments(entries: Sequence[Listed], arguments: Mapping[str, object]) -> dict[str, object]:
        """Return the arguments that were left out, and without which the ids could mean other tasks."""
        return {}


def split_holding(task_ids: Sequence[str], splits: Mapping[str, Collection[str]]) -> str:
    """Return the one of the `splits` that has all the tasks, or "all"."""
    return next((name for name, ids in splits.items() if all(map(ids.__contains__, task_ids))), "all")


def values_by_slot(goal: Goal, others: Iterable[Goal]) -> dict[str, list[str]]:
    """Return `slot_values`, from the `others` that differ from `goal` in one slot alone."""
    values = {slot: [value] for slot, value in goal.slots}
    for other in dict.fromkeys(others):
        for slot, value in set(other.slots) - set(goal.slots):
            if slot in values and goal.with_slot(slot, value) == other:
                values[slot].append(value)
    return values


def searchable(task_ids: Sequence[str]) -> Collection[str]:
    """Return the ids in a form that is quick to search.

    A list is slow to search, and a world with millions of ids has a sequence of its own.
    """
    return frozenset(task_ids) if isinstance(task_ids, list | tuple) else task_ids
