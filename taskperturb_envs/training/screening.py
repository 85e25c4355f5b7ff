"""Which stored examples a model may learn from: those of the train split, unless the user names another."""

from __future__ import annotations

from taskperturb_envs.core.results import UncheckedRow
from taskperturb_envs.training.example_file import ExampleFile

OUTSIDE = "outside_train"
_EVALUATED = ("valid", "test", "dev", "eval")


class Screen:
    """Tells the rows of one file that must be left out. `split` is one to admit beside the train split."""

    def __init__(self, source: ExampleFile, split: str) -> None:
        self._split = split

    def fault(self, row: UncheckedRow) -> str | None:
        """The name under which a row is counted if it is left out."""
        split = split_of(row)
        if self._split not in ("all", split) and split.startswith(_EVALUATED):
            return OUTSIDE
        return None


def split_of(row: UncheckedRow) -> str:
    """A row's label for its split goes on to describe any holdout."""
    return str(row.get("split") or "").partition(" (")[0]
