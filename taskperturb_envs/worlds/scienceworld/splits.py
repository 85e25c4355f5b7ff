"""A ScienceWorld goal is what its description asks for, in whichever house.

The splits of most task types differ in what is named, such as the substance to boil. Those of the `find` and
`lifespan` types share every description and differ only in the house, so there a goal is the variation's.
"""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING

from taskperturb_envs.core.splits import Splits, Stated
from taskperturb_envs.core.words import words
from taskperturb_envs.worlds.scienceworld import catalog, descriptions
from taskperturb_envs.worlds.scienceworld.recipes import GoalRecipe
from taskperturb_envs.worlds.scienceworld.simulation.installation import find_package
from taskperturb_envs.worlds.scienceworld.verdicts import Verdicts

if TYPE_CHECKING:
    from taskperturb_envs.worlds.scienceworld.simulation.engine import JvmEngine

_SIGN = re.compile(r"-(?=\d)")
_TOLD_BY_HOUSE = ("find-", "lifespan-")
_EVALUATED: dict[str, frozenset[str]] = {}
"""By task type, the goals and the descriptions of its validation and test variations."""


class VariationSplits(Splits):
    """The `engine` is asked for a task type's descriptions once, and they are then kept on disk."""

    def __init__(self, engine: JvmEngine) -> None:
        self._engine = engine

    def is_train(self, task_id: str) -> bool:
        return task_id in _train_ids()

    def is_evaluated(self, task: Stated) -> bool:
        task_type = task.facets.task_type
        if task_type.startswith(_TOLD_BY_HOUSE):
            return not self.is_train(f"{task_type}/{task.facets.environment}")
        if task_type not in _EVALUATED:
            _EVALUATED[task_type] = frozenset(
                _key(task_type, text)
                for description in set(self._descriptions(task_type))
                for text in (description, str(descriptions.read(description).goal))
            )
        return any(
            _key(task_type, text) in _EVALUATED[task_type] for text in (task.facets.combination, task.text)
        )

    def close(self) -> None:
        self._engine.close()

    def _descriptions(self, task_type: str) -> list[str]:
        verdicts = Verdicts({"fingerprint": find_package().sha256})
        found: list[str] | None = verdicts.get("evaluated", task_type)
        if found is None:
            task_ids = [each for split in ("valid", "test") for each in catalog.task_ids(split, [task_type])]
            with self._engine.game_aside(GoalRecipe(task_type, 0)) as game:
                describe = game.setup().describe
                found = [describe(GoalRecipe(*catalog.parts(task_id))) for task_id in task_ids]
            verdicts.put("evaluated", task_type, answer=found)
        return found


def _key(task_type: str, text: str) -> str:
    """Make a key in which a temperature's sign counts, and the random order of two planes does not."""
    said = words(_SIGN.sub(" minus ", text))
    return " ".join(sorted(said) if task_type.startswith("inclined-") else said)


@cache
def _train_ids() -> frozenset[str]:
    return frozenset(catalog.task_ids("train"))
