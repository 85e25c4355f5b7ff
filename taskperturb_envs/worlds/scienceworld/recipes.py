"""Define how ScienceWorld's simulator is asked for a goal."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple


class GoalRecipe(NamedTuple):
    """A recipe names a variation's goal, with other `values` in some of its named settings."""

    task: str
    variation: int
    values: tuple[tuple[str, str], ...] = ()

    def having(self, **values: str) -> GoalRecipe:
        return self._replace(values=tuple(values.items()))


class VariationSetup(NamedTuple):
    """This has a variation's named settings, the objects that it adds, and a way to word a recipe."""

    values: Mapping[str, str]
    objects: tuple[str, ...]
    describe: Callable[[GoalRecipe], str]
