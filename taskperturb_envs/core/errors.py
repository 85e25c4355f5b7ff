"""This module has the package's errors, and the checks that word them."""

from __future__ import annotations

import difflib
import math
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice
from numbers import Integral, Real
from typing import Any

_MOST_CHOICES_LISTED = 24
_MOST_CHOICES_COMPARED = 10_000


class TaskPerturbError(Exception):
    """This is the base of every error whose message is meant for the user."""


class UsageError(TaskPerturbError, ValueError):
    """An argument is wrong."""


class PerturbationError(UsageError):
    """A user's perturbation raised, or returned something that is no task."""


class Unplayable(UsageError):
    """A policy cannot play under its settings, so the whole run stops."""


class DataError(TaskPerturbError, ValueError):
    """A data file or folder is missing, damaged or not understood."""


class EngineError(TaskPerturbError, RuntimeError):
    """A simulator, site or model server failed. The episode is lost, through no fault of the agent."""


class MissingExtra(TaskPerturbError, ImportError):
    """An optional dependency is not installed."""

    @classmethod
    def needed_by(cls, feature: str, extra: str, cause: ImportError) -> MissingExtra:
        return cls(
            f"{feature} needs the {extra!r} extra ({cause}). "
            f'In your clone of taskperturb-envs, run: pip install ".[{extra}]"'
        )


class NotFinite(TaskPerturbError, ArithmeticError):
    """A model's numbers have overflowed."""


class NoSolution(TaskPerturbError):
    """No actions meet the goal within the step limit."""


class NoValidPerturbation(TaskPerturbError):
    """The perturbation has no valid form on this task. The message is the reason."""


class FailedPairsWarning(UserWarning):
    """Some pairs ended in an error, and the results leave them out."""


def unknown(what: str, value: object, choices: Collection[str]) -> UsageError:
    """Return the error for a value outside `choices`, which lists them, or the nearest of many."""
    if len(choices) <= _MOST_CHOICES_LISTED:
        return UsageError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")
    compared = list(islice(choices, _MOST_CHOICES_COMPARED))
    nearest = difflib.get_close_matches(str(value), compared, n=3) or compared[:3]
    return UsageError(
        f"Unknown {what} {value!r}. There are {len(choices)} choices, such as: {', '.join(nearest)}."
    )


def some_of(names: Iterable[str], most: int = 5) -> str:
    """Word a list that may be long, as in "a, b and 3 more"."""
    listed = list(dict.fromkeys(names))
    more = len(listed) - most
    return ", ".join(listed[:most]) + f" and {more} more" * (more > 0)


def one_of(what: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise unknown(what, value, choices)
    return value


def switch(what: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{what} must be true or false, not {value!r}.")
    return value


def share(what: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise UsageError(f"{what} must be a number from 0 to 1, not {value!r}.")
    return float(value)


def at_least(what: str, value: object, least: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) < math.inf:
        raise UsageError(f"{what} must be a number of at least {least}, not {value!r}.")
    return float(value)


def whole_number(what: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def port_number(what: str, value: object, least: int) -> int:
    if (port := whole_number(what, value, least)) >= 2**16:
        raise UsageError(f"{what} must be below {2**16}, not {port}.")
    return port


def as_list(items: object) -> list[Any]:
    """Return the values of an argument that takes one value or several."""
    return list(items) if isinstance(items, list | tuple) else [items]


def check_names(what: str, names: Iterable[str]) -> None:
    """Refuse an empty list of names, or a name that is given twice.

    Rows are told apart by name, so a repeat would merge two of them.
    """
    counts = Counter(names)
    if not counts:
        raise UsageError(f"Give at least one {what}.")
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise UsageError(
            f"The {what} {repeated[0]!r} is given twice. Give it once, or name each differently."
        )
