"""This module has the rule that keeps the goals of validation and test tasks out of training."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from taskperturb_envs.core.views import Facets, Source

LEAK = "it gives the goal of a validation or test task"


def is_evaluation_split(name: str) -> bool:
    """Return whether a split is for validation or testing, where nothing but its name can tell."""
    return name.lower().startswith(("val", "dev", "test", "eval"))


class Stated(NamedTuple):
    """This is a goal and the text that states it, as much of a task as paired data stores."""

    facets: Facets
    text: str


class Splits(ABC):
    """A world's data knows each task's own split, whichever split or list is being played."""

    @property
    def unchecked(self) -> str | None:
        """Return why the validation and test tasks are not all known, if they are not."""
        return None

    @abstractmethod
    def is_train(self, task_id: str) -> bool:
        """Return whether the benchmark has this task in its train split."""

    @abstractmethod
    def is_evaluated(self, task: Stated) -> bool:
        """Return whether a validation or test task has this goal."""

    def category(self, facets: Facets) -> str:
        """Return the `category` of a stored task that lacks one."""
        return ""

    def close(self) -> None:  # noqa: B027
        """Release what `HasSplits.open_splits` has started."""

    def leaks(self, original: Stated, changed: Stated, family: str) -> bool:
        """Return whether a perturbation of a train task gives the goal of a validation or test task.

        Only a swap has another goal. A corruption or a rewording leaks by its words alone, and does not
        where the benchmark's own train task overlaps already.
        """
        if family == "swap":
            return self.is_evaluated(changed)
        return self.is_evaluated(Stated(original.facets, changed.text)) and not self.is_evaluated(original)


class HasSplits(ABC):
    """A world of this kind has its perturbations and its paired data held to `Splits.leaks`."""

    splits: Splits

    @staticmethod
    @abstractmethod
    def open_splits(source: Source) -> Splits:
        """Return the `splits` of the world that had this source, without the cost of making that world."""
