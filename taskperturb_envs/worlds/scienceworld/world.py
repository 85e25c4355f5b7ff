"""Offer ScienceWorld as a `World`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.random import Generator

from taskperturb_envs.core.errors import NoSolution, NoValidPerturbation, one_of
from taskperturb_envs.core.seeding import in_random_order
from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.core.splits import HasSplits, Splits
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.views import Briefing, Facets, Labels, Progress, Source, View
from taskperturb_envs.core.words import words
from taskperturb_envs.core.world import Listing, World, split_holding, values_by_slot
from taskperturb_envs.worlds.scienceworld import catalog, descriptions, reasons, unclear
from taskperturb_envs.worlds.scienceworld.alternatives import absent_kinds, alternatives, may_take
from taskperturb_envs.worlds.scienceworld.briefing import briefing
from taskperturb_envs.worlds.scienceworld.impossible import impossible
from taskperturb_envs.worlds.scienceworld.paraphrases import paraphrases
from taskperturb_envs.worlds.scienceworld.recipes import GoalRecipe
from taskperturb_envs.worlds.scienceworld.simulation.installation import find_java, find_package
from taskperturb_envs.worlds.scienceworld.solver import LOOK, STEP_LIMIT, Solver
from taskperturb_envs.worlds.scienceworld.splits import VariationSplits
from taskperturb_envs.worlds.scienceworld.verdicts import Verdicts

if TYPE_CHECKING:
    from taskperturb_envs.worlds.scienceworld.simulation.simulator import Simulation

_REFUSALS = ("No known action matches", "Unknown action.")
_DETAILS: dict[str, Callable[[Simulation], Any]] = {
    "room": lambda game: game.room(),
    "inventory": lambda game: game.inventory(),
    "raw_score": lambda game: game.checks[-1].points,
    "moves": lambda game: game.moves,
    "templates": lambda game: list(game.templates),
    "objects": lambda game: list(game.objects()),
}


class ScienceWorld(World, Listing, HasSplits):
    """This world plays ScienceWorld on its own simulator.

    `simplifications`, `details` and `task_types` each take a list, or a string with commas between. `details`
    names extra keys for `info`, out of "room", "inventory", "raw_score", "moves", "templates" and "objects".
    """

    step_limit = STEP_LIMIT
    has_solver = True
    idle_action = LOOK
    task_named = staticmethod(catalog.listed_id)
    type_named = staticmethod(catalog.known_type)

    def __init__(
        self,
        data: str = "builtin",
        split: str | None = None,
        actions: str = "templates",
        simplifications: str | Sequence[str] | None = None,
        details: str | Sequence[str] | None = None,
        task_types: str | Sequence[str] | None = None,
        *,
        _listed: Sequence[str] | None = None,
    ) -> None:
        catalog.check_data(data)
        split = "test" if split is None else split
        types = catalog.task_types(task_types)
        if _listed and split == "all":
            split = split_holding(_listed, {name: set(catalog.task_ids(name)) for name in catalog.SPLITS})
        self.task_ids: Sequence[str] = catalog.task_ids(split, types)
        self._lists_valid = one_of("actions", actions, ("templates", "valid")) == "valid"
        self._simplifications = catalog.simplification_text(simplifications)
        self._details = catalog.chosen("detail", details, list(_DETAILS))
        package = find_package()
        # py4j comes with the package, so it is imported only once that is found.
        from taskperturb_envs.worlds.scienceworld.simulation.engine import JvmEngine

        self.engine = JvmEngine(self._simplifications)
        self.splits = VariationSplits(self.engine)
        facts = {
            "scienceworld": package.version,
            "simplifications": self._simplifications,
            "fingerprint": package.sha256,
        }
        # Either name means the benchmark itself, where "builtin" would report generated tasks.
        self.source = Source("official", split, {**facts, "tasks": len(self.task_ids)})
        self.unsupported: Mapping[str, str] = {
            "reword.human": "ScienceWorld has no human-written wordings",
            **dict.fromkeys(absent_kinds(types), "none of the chosen task types has it"),
        }
        self._verdicts = Verdicts({**facts, "java": find_java().version})
        self._original: GoalRecipe | None = None

    @staticmethod
    def open_splits(source: Source) -> Splits:
        find_package()
        from taskperturb_envs.worlds.scienceworld.simulation.engine import JvmEngine

        return VariationSplits(JvmEngine(""))

    def labels(self, task_id: str) -> Labels:
        task, _ = catalog.parts(task_id)
        return Labels(task_type=task, cluster=task)

    def sample(self, rng: Generator) -> Iterable[str]:
        return catalog.evenly(self.task_ids, rng)

    def may_take(self, task_id: str, kind: str) -> bool:
        """Tell without a slow load whether a task can take this kind, as most types lack most swaps."""
        return may_take(catalog.parts(task_id)[0], kind)

    def close(self) -> None:
        self.engine.close()

    def load(self, task_id: str, seed: int) -> Task:
        """Choose a variation. Upstream seeds a world by its variation, so the seed plays no part."""
        original = GoalRecipe(*catalog.parts(task_id))
        catalog.check_playable(original.task, self._simplifications)
        self.engine.choose(original)
        if original != self._original:
            self._original = None
            with self.engine.game() as game:
                self._task = descriptions.read(game.description)
                self._swaps, self._doable = alternatives(self._task.goal, original, game.setup())
            self._solver = Solver(original, self.engine, self._verdicts)
            self._original = original
        return self._task

    def start(self, goals: Sequence[Goal], shown: str) -> View:
        return self._view(self.engine.begin([self._recipe(goal) for goal in goals], shown))

    def step(self, action: str, shown: str) -> View:
        return self._view(self.engine.step(action, shown))

    def valid_actions(self, offered: Sequence[str]) -> Sequence[str]:
        if self._lists_valid:
            return offered
        with self.engine.game() as game:
            return game.valid_actions()

    def accepted(self, action: str, before: Observation, after: Observation) -> bool:
        return not after["text"].startswith(_REFUSALS)

    def facets(self, task_id: str, goal: Goal) -> Facets:
        """Describe the goal for a holdout. Sibling types, like boil and melt, share a variation's house."""
        task_type, variation = catalog.parts(task_id)
        if goal in self._swaps:
            task_type = self._swaps[goal].recipe.task
        return Facets(self.name, task_type, str(goal), str(variation))

    def briefing(self) -> Briefing:
        return briefing(self._simplifications)

    def reason(self, goal: Goal, observation: Observation, history: History, action: str) -> str:
        return reasons.reason(observation, history, action)

    def solve(self, goal: Goal) -> tuple[str, ...]:
        return self._solver.solve(self._recipe(goal))

    def rehearse(self, actions: Sequence[str], goals: Sequence[Goal]) -> tuple[int | None, ...]:
        return tuple(self._solver.rehearse(list(actions), [self._recipe(goal) for goal in goals]))

    def slot_values(self) -> Mapping[str, Sequence[str]]:
        return values_by_slot(self._task.goal, self._swaps)

    def proposals(self, task: Task, kind: str, rng: Generator) -> Iterable[Task]:
        if kind == "reword.paraphrase":
            return paraphrases(task.goal, rng)
        if kind == "corrupt.impossible":
            return impossible(task.goal, rng)
        if kind == "reword.terse":
            return unclear.terse(task.goal)
        if kind == "corrupt.vague":
            return unclear.vague(task)
        if kind == "corrupt.conflict":
            return unclear.conflicts(task.goal, self.rivals(task.goal), rng)
        if (task.goal.form, kind) == ("mix", "swap.object"):
            raise NoValidPerturbation("the text points to a recipe, which is for the original substance")
        goals = [goal for goal, swap in self._swaps.items() if f"swap.{swap.kind}" == kind]
        if not goals:
            raise NoValidPerturbation(f"this task has no {kind.removeprefix('swap.')} to change")
        return map(descriptions.worded, in_random_order(goals, rng))

    def completions(self, goal: Goal, lost: Collection[str]) -> Iterable[Goal]:
        kept = {(slot, value) for slot, value in goal.slots if slot not in lost}
        fitting = [other for other in self._doable if kept <= set(other.slots)]
        if not fitting and not lost:
            # The house holds more than is listed, so a task in its own words is not evidently undoable.
            new = {word for _, value in kept - set(self._task.goal.slots) for word in words(value)}
            return [goal] if new <= set(self.vocabulary()) else []
        return fitting

    def rivals(self, goal: Goal) -> Iterable[Goal]:
        return unclear.rivals(goal, self._swaps)

    def names(self, goal: Goal) -> Mapping[str, Sequence[str]]:
        return descriptions.names(goal)

    def vocabulary(self) -> Collection[str]:
        in_goals = (word for goal in self._doable for _, value in goal.slots for word in words(value))
        return _object_words(find_package().jar.with_name("object_type_ids.tsv")).union(in_goals)

    def _recipe(self, goal: Goal) -> GoalRecipe:
        assert self._original is not None
        if goal == self._task.goal:
            return self._original
        if goal not in self._swaps:
            raise NoSolution(f"the simulator cannot check {dict(goal.slots)} in this world")
        return self._swaps[goal].recipe

    def _view(self, text: str) -> View:
        with self.engine.game() as game:
            return View(
                text,
                game.valid_actions() if self._lists_valid else game.templates,
                tuple(Progress(max(check.points, 0) / 100, check.status) for check in game.checks),
                {name: _DETAILS[name](game) for name in self._details},
            )


@cache
def _object_words(table: Path) -> frozenset[str]:
    """Return the words in the names of the simulator's classes of object, such as `LightBulb`."""
    return frozenset(word.lower() for word in re.findall(r"[A-Z][a-z]+", table.read_text()))
