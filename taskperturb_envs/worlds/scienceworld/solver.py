"""Take solutions from upstream's scripted agent, each confirmed by playing it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from taskperturb_envs.core.errors import NoSolution
from taskperturb_envs.worlds.scienceworld.recipes import GoalRecipe
from taskperturb_envs.worlds.scienceworld.verdicts import Verdicts

if TYPE_CHECKING:
    from taskperturb_envs.worlds.scienceworld.simulation.engine import JvmEngine

STEP_LIMIT = 200
LOOK = "look around"
_ATTEMPTS = 3


class Solver:
    """This solves goals in the variation `original`, which must be the one that the engine has chosen."""

    def __init__(self, original: GoalRecipe, engine: JvmEngine, verdicts: Verdicts) -> None:
        self._original, self._engine, self._verdicts = original, engine, verdicts
        self._last_solved = original

    def solve(self, goal: GoalRecipe) -> tuple[str, ...]:
        actions = self._verdicts.get("solution", self._original, goal)
        if actions is None:
            actions = self._search(goal)
            self._verdicts.put("solution", self._original, goal, answer=actions)
        self._last_solved = goal
        if not actions:
            raise NoSolution(
                f"upstream's scripted agent does not win within {STEP_LIMIT} steps, in {_ATTEMPTS} tries"
            )
        return tuple(actions)

    def rehearse(self, actions: Sequence[str], goals: Sequence[GoalRecipe]) -> list[int | None]:
        stored = {goal: self._verdicts.get("met", self._original, goal, actions) for goal in goals}
        met = {goal: answer["after"] for goal, answer in stored.items() if answer}
        if unknown := [goal for goal in stored if goal not in met]:
            met |= self._play(actions, unknown)
            self._remember(actions, {goal: met[goal] for goal in unknown})
        return [met[goal] for goal in goals]

    def _search(self, goal: GoalRecipe) -> list[str]:
        """Try the scripted agent until its actions win when they are played again.

        The script makes random choices, and bees fly otherwise when its actions are played again.
        """
        for attempt in range(_ATTEMPTS):
            with self._engine.game_aside() as game:
                path = list(game.gold_path(goal, attempt))
            if len(path) > STEP_LIMIT:
                # No time passes in a look.
                path = [action for action in path if action != LOOK][:STEP_LIMIT]
            # A swap's check goes on to ask whether each solution meets the other goal, so find that out now.
            met = self._play(path, list(dict.fromkeys([goal, self._original, self._last_solved])))
            if steps := met[goal]:
                self._remember(path[:steps], met)
                return path[:steps]
        return []

    def _play(self, actions: Sequence[str], goals: Sequence[GoalRecipe]) -> dict[GoalRecipe, int | None]:
        met: dict[GoalRecipe, int | None] = dict.fromkeys(goals)
        with self._engine.game_aside() as game:
            game.begin(goals, "")
            for done in range(len(actions) + 1):
                for goal, check in zip(goals, game.checks, strict=True):
                    if check.status == "met" and met[goal] is None:
                        met[goal] = done
                if done == len(actions) or all(check.status != "open" for check in game.checks):
                    break
                game.step(actions[done], "")
        return met

    def _remember(self, actions: Sequence[str], met: dict[GoalRecipe, int | None]) -> None:
        for goal, after in met.items():
            within = after if after is not None and after <= len(actions) else None
            self._verdicts.put("met", self._original, goal, actions, answer={"after": within})
