"""Define what a WebShop goal's slots mean.

`product` is an id. `attribute 1`, ... are attributes, `price` is the limit, and the options are
`option color`, ... in a synthetic goal and `option 1`, ... in a human one, which does not know their groups.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from taskperturb_envs.core.task import Goal
from taskperturb_envs.worlds.webshop.catalogue.preparing import HUMAN

PRODUCT, ATTRIBUTE, OPTION, PRICE = "product", "attribute ", "option ", "price"
_NO_LIMIT = 1_000_000.0


class Option(NamedTuple):
    group: str | None
    value: str


class Wish(NamedTuple):
    """A wish is a goal as the reward reads it."""

    asin: str
    attributes: tuple[str, ...]
    options: tuple[Option, ...]
    limit: float


def make_goal(form: str, asin: str, attributes: Iterable[str], options: Iterable[tuple[object, str]]) -> Goal:
    slots = [(PRODUCT, asin)]
    slots += [(f"{ATTRIBUTE}{number}", value) for number, value in enumerate(attributes, 1)]
    slots += [(f"{OPTION}{key}", value) for key, value in options]
    return Goal(form, tuple(slots), lead=PRODUCT)


def human_form(row: int, number: int) -> str:
    """Name a human instruction's form. Each has its own, as each has other words around its slots."""
    return f"{HUMAN} {row} {number}"


def human_source(goal: Goal) -> tuple[int, int]:
    """Return the product's row and the number of the instruction that words this goal."""
    _, row, number = goal.form.split()
    return int(row), int(number)


def is_human(goal: Goal) -> bool:
    return goal.form.startswith(f"{HUMAN} ")


def slots_of(goal: Goal, kind: str) -> list[str]:
    return [slot for slot, _ in goal.slots if slot.startswith(kind)]


def option_in(goal: Goal, slot: str) -> Option:
    return Option(None if is_human(goal) else slot.removeprefix(OPTION), goal[slot])


def without(goal: Goal, slots: Collection[str]) -> Goal:
    """Drop these slots, but for the product."""
    return Goal(goal.form, tuple(s for s in goal.slots if s[0] == PRODUCT or s[0] not in slots), goal.lead)


@lru_cache(maxsize=256)
def wish(goal: Goal) -> Wish:
    try:
        limit = float(dict(goal.slots).get(PRICE, _NO_LIMIT))
    except ValueError:
        # A user's perturbation can put anything in a slot. No price meets such a limit.
        limit = -math.inf
    return Wish(
        goal[PRODUCT],
        tuple(goal[slot] for slot in slots_of(goal, ATTRIBUTE)),
        tuple(option_in(goal, slot) for slot in slots_of(goal, OPTION)),
        limit,
    )
