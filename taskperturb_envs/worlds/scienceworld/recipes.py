"""How to ask the simulator for a goal."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple


class Recipe(NamedTuple):
    """The goal of one of upstream's variations, with other `values` in some of its named settings."""

    task: str
    variation: int
    values: tuple[tuple[str, str], ...] = ()

    def having(self, **values: str) -> Recipe:
        return self._replace(values=tuple(values.items()))


class Setup(NamedTuple):
    """A variation's named settings, the objects that it adds to the house, and a recipe's wording."""

    values: Mapping[str, str]
    objects: tuple[str, ...]
    describe: Callable[[Recipe], str]
