"""Propose candidates for the perturbations that need to know the catalogue."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from numpy.random import Generator

from taskperturb_envs.core.errors import NoValidPerturbation
from taskperturb_envs.core.seeding import in_random_order, shuffled
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.worlds.webshop import goals, solver, unclear, wording
from taskperturb_envs.worlds.webshop.catalogue.analyzer import terms
from taskperturb_envs.worlds.webshop.catalogue.catalog import Catalog
from taskperturb_envs.worlds.webshop.catalogue.product import Product
from taskperturb_envs.worlds.webshop.goals import ATTRIBUTE, OPTION, PRICE, PRODUCT, wish
from taskperturb_envs.worlds.webshop.shop import reward

_MOST_PRODUCTS_TRIED = 200
# After one of these, a value is only part of what the writer asks for.
_QUALIFIER = re.compile(r"\b(?:extra|x+|[2-9]x|light|dark|and|or|not|no|by)\W+$", re.IGNORECASE)
_ARTICLE = re.compile(r"\ban? $", re.IGNORECASE)


@dataclass(frozen=True)
class Proposer:
    """This proposes changes to goals about `product`, in one split. `price` gives the hidden prices."""

    catalog: Catalog
    split: str
    product: Product
    price: Callable[[Product], float]

    def other_products(self, rng: Generator) -> Iterator[Task]:
        """Draw other goals of the split as originals are drawn, so that no text gives a swap away."""
        unlike = []
        for index in islice(in_random_order(self.catalog.split(self.split), rng), _MOST_PRODUCTS_TRIED):
            other = self.catalog.product_of(index)
            if other.category != self.product.category:
                unlike.append(index)
            elif other.asin != self.product.asin:
                yield self.catalog.task(index)
        yield from map(self.catalog.task, unlike)

    def one_change(self, task: Task, rng: Generator) -> Iterator[Task]:
        slots = goals.slots_of(task.goal, OPTION) + goals.slots_of(task.goal, ATTRIBUTE)
        changes = chain.from_iterable(
            (self._other_options if slot.startswith(OPTION) else self._other_attributes)(task, slot, rng)
            for slot in in_random_order([slot for slot in slots if len(task.mentions(slot)) == 1], rng)
        )
        if (first := next(changes, None)) is None:
            raise NoValidPerturbation(
                "the text names no option that has another value, and no product differs in one attribute"
            )
        return chain([first], changes)

    def impossible(self, task: Task, rng: Generator) -> Iterator[Task]:
        """Yield tasks that defeat themselves. The first page shows no stock, so no other is evident."""
        slots = goals.slots_of(task.goal, PRICE)
        if not goals.is_human(task.goal):
            slots += goals.slots_of(task.goal, OPTION)
        for slot in in_random_order(slots, rng):
            if slot == PRICE:
                yield task.with_slot(PRICE, "0.00")
                continue
            for value in in_random_order(self._other_values(task.goal, slot), rng):
                yield task.with_slot(slot, f"{value} but not {value}")

    def rivals(self, goal: Goal) -> Iterator[Goal]:
        """Yield the goal with an opposite attribute, or with a size or colour that excludes its own."""
        attributes = wish(goal).attributes
        for slot in goals.slots_of(goal, ATTRIBUTE):
            for value in self._lacking(unclear.opposites(goal[slot])):
                # A product that lists both "long sleeve" and "short sleeve", as some do, would be an answer.
                if not len(self.catalog.store.index.having(self.product.query, [*attributes, value])):
                    yield goal.with_slot(slot, value)
        for slot in goals.slots_of(goal, OPTION):
            option = goals.option_in(goal, slot)
            for group, values in solver.choosable(self.product).items():
                if any(reward.is_exactly(group, value, option) for value in values):
                    excluded = (value for value in values if unclear.exclude(group, option.value, value))
                    yield from (goal.with_slot(slot, value) for value in excluded)

    def alternatives(self, goal: Goal, lost: Collection[str]) -> Iterator[Goal]:
        """Yield goals that read as this one but for the lost slots, and that ask for another purchase."""
        for slot in goals.slots_of(goal, OPTION):
            if slot in lost:
                yield from (goal.with_slot(slot, value) for value in self._other_values(goal, slot))
        lost_attributes = [slot for slot in goals.slots_of(goal, ATTRIBUTE) if slot in lost]
        if PRODUCT not in lost and not lost_attributes:
            return
        rest = goals.without(goal, lost)
        rows = self.catalog.store.index.having(
            None if PRODUCT in lost else self.product.query, wish(rest).attributes
        )
        for other in self._offering(rest, rows[:_MOST_PRODUCTS_TRIED].tolist()):
            moved = rest.with_slot(PRODUCT, other.asin)
            if other.query != self.product.query:
                yield moved
            elif lost_attributes and (PRODUCT in lost or self._fits_wording(goal, other)):
                for attribute in self._lacking(other.attributes)[:1]:
                    yield replace(moved, slots=(*moved.slots, (lost_attributes[0], attribute)))

    def _other_options(self, task: Task, slot: str, rng: Generator) -> Iterator[Task]:
        for value in in_random_order(self._other_values(task.goal, slot), rng):
            if not goals.is_human(task.goal) or (
                _shape(value) == _shape(task.goal[slot]) and _reads_well(task, slot, value)
            ):
                yield task.with_slot(slot, value)

    def _other_attributes(self, task: Task, slot: str, rng: Generator) -> Iterator[Task]:
        """Ask for another attribute, which means a sibling product: one has all of its own at once."""
        role = _attribute_roles(self.product).get(task.goal[slot])
        if role is None:
            return
        rest = goals.without(task.goal, [slot])
        rows = self.catalog.store.index.having(self.product.query, wish(rest).attributes)
        allowed = self.catalog.split_rows(self.split)
        rows = rows[(rows >= allowed.start) & (rows < allowed.stop)]
        drawn = [int(rows[i]) for i in islice(in_random_order(range(len(rows)), rng), _MOST_PRODUCTS_TRIED)]
        for other in self._offering(rest, drawn):
            if reward.has_attribute(other, task.goal[slot]) or not self._fits_wording(task.goal, other):
                continue
            alike = [name for name, its_role in _attribute_roles(other).items() if its_role == role]
            for attribute in shuffled(self._lacking(alike), rng):
                if not goals.is_human(task.goal) or _reads_well(task, slot, attribute):
                    new = task.with_slot(slot, attribute)
                    yield replace(new, goal=new.goal.with_slot(PRODUCT, other.asin))

    def _other_values(self, goal: Goal, slot: str) -> list[str]:
        option = goals.option_in(goal, slot)
        for group, values in solver.choosable(self.product).items():
            others = [value for value in values if not reward.is_exactly(group, value, option)]
            if group == option.group or len(others) < len(values):
                return others
        return []

    def _offering(self, goal: Goal, rows: Sequence[int]) -> Iterator[Product]:
        wanted = wish(goal)
        for other in map(self.catalog.store.product, rows):
            affordable = other.asin != self.product.asin and self.price(other) <= wanted.limit
            if affordable and solver.exact_choice(other, wanted.options) is not None:
                yield other

    def _lacking(self, attributes: Sequence[str]) -> list[str]:
        return [attribute for attribute in attributes if not reward.has_attribute(self.product, attribute)]

    def _fits_wording(self, goal: Goal, other: Product) -> bool:
        """Tell whether the other title has each brand or detail that a person asked for in no slot."""
        if not goals.is_human(goal):
            return True
        said = set(terms(wording.human(self.product, goals.human_source(goal)[1]).text.lower()))
        said -= set(terms(" ".join(wish(goal).attributes)))
        return said & set(terms(self.product.title.lower())) <= set(terms(other.title.lower()))


def _attribute_roles(product: Product) -> dict[str, int]:
    """Tell whether each attribute describes the product, is a feature of it or a use for it."""
    roles = wording.roles(product)
    if roles is None or product.instruction is None:
        return {}
    numbers = [role for role, slots in enumerate(roles) for _ in slots]
    return dict(zip(product.instruction[1], numbers, strict=True))


def _shape(value: str) -> str:
    """Reduce a value to its shape, since people spell out "navy" or "10.5" but seldom "a01-navy"."""
    return re.sub(r"\d+(?:\.\d+)?", "9", re.sub(r"[^\W\d_]+(?:-[^\W\d_]+)?", "a", value))


def _reads_well(task: Task, slot: str, value: str) -> bool:
    span = next(span for span in task.spans if span.slot == slot)
    before = task.text[: span.start]
    if _ARTICLE.search(before) and (value[0] in "aeiou8") != (task.goal[slot][0] in "aeiou8"):
        return False
    rest = terms(f"{before} {task.text[span.end :]}".lower())
    # A word of the old value that is said again would contradict the new one.
    dropped = set(terms(task.goal[slot])).difference(terms(value))
    return not _QUALIFIER.search(before) and dropped.isdisjoint(rest)
