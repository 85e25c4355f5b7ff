"""Turn WebShop's instructions into tasks, which know where their text mentions each slot."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

from taskperturb_envs.core.task import Goal, Mention, Part, Span, Task, extended
from taskperturb_envs.core.words import WORD, words
from taskperturb_envs.worlds.webshop import goals
from taskperturb_envs.worlds.webshop.catalogue.analyzer import terms
from taskperturb_envs.worlds.webshop.catalogue.preparing import SYNTHETIC
from taskperturb_envs.worlds.webshop.catalogue.product import Product
from taskperturb_envs.worlds.webshop.catalogue.store import Store
from taskperturb_envs.worlds.webshop.goals import ATTRIBUTE, OPTION, PRICE, PRODUCT

PRICE_CLAUSE = re.compile(r", and price lower than (\d+\.00) dollars\Z")
# Titles have these too, but in an instruction they do not name the product.
_NOT_NAMES = frozenset(
    terms(
        "color colour size style flavor flavour scent pack set pair piece count inch ounce oz item product "
        "type fit use need look like want buy you all one can from made has have"
    )
)


class Roles(NamedTuple):
    """These are a synthetic instruction's attribute slots before the product, after "with" and "for"."""

    before: Sequence[str]
    features: Sequence[str]
    uses: Sequence[str]


def listing(
    goal: Goal, slots: Sequence[str], opening: str, last: str = ", ", closing: str = ""
) -> list[Part]:
    parts: list[Part] = []
    for place, slot in enumerate(slots):
        parts += [opening if not place else last if slot == slots[-1] else ", ", Mention(slot, goal[slot])]
    return [*parts, closing] if slots else []


def synthetic(product: Product, options: Sequence[tuple[str, str]]) -> Task:
    assert product.instruction is not None
    text, attributes = product.instruction
    goal = goals.make_goal(SYNTHETIC, product.asin, attributes, options)
    found = roles(product)
    task = _in_template(goal, product.query, found) if found else _located(goal, text, product)
    parts: list[Part] = []
    for group, value in options:
        parts += [f"{', and' if parts else ' with'} {group}: ", Mention(OPTION + group, value)]
    return extended(task, parts)


def human(product: Product, number: int) -> Task:
    text, attributes, options = product.human[number]
    goal = goals.make_goal(
        goals.human_form(product.row, number), product.asin, attributes, enumerate(options, 1)
    )
    return _located(goal, text, product)


def priced(task: Task, limit: float | None) -> Task:
    if limit is None:
        return task
    price = f"{limit:.2f}"
    goal = Goal(task.goal.form, (*task.goal.slots, (PRICE, price)), task.goal.lead)
    clause: list[Part] = [", and price lower than ", Mention(PRICE, price), " dollars"]
    return extended(Task(goal, task.text, task.spans), clause)


def roles(product: Product) -> Roles | None:
    """Split a synthetic instruction's attributes by role, or return None if it is not in the template."""
    if product.instruction is None:
        return None
    text, attributes = product.instruction
    slots = [f"{ATTRIBUTE}{number + 1}" for number in range(len(attributes))]
    for i, j in combinations_with_replacement(range(len(slots) + 1), 2):
        if text == template_text(product.query, attributes[:i], attributes[i:j], attributes[j:]):
            return Roles(slots[:i], slots[i:j], slots[j:])
    return None


def template_text(query: str, before: Sequence[str], features: Sequence[str], uses: Sequence[str]) -> str:
    text = f"Find me {', '.join(before)} {query}" if before else f"Find me {query}"
    text += f" with {', '.join(features)}" if features else ""
    return text + (f" for {', '.join(uses)}" if uses else "")


def slot_names(goal: Goal, product: Product, store: Store) -> Mapping[str, Sequence[str]]:
    """Return the phrases that name each slot.

    People leave slots out, or word them their own way. Such a slot has no name until it is changed.
    """
    names = {slot: [value] for slot, value in goal.slots}
    names[PRODUCT] = [product.query]
    if PRICE in names:
        names[PRICE].append(goal[PRICE].removesuffix(".00"))
    if goals.is_human(goal):
        row, number = goals.human_source(goal)
        source = human(store.product(row), number)
        if store.product(row).query == product.query:
            goal = goal.with_slot(PRODUCT, source.goal[PRODUCT])
    elif product.instruction and not roles(product):
        source = synthetic(product, ())
    else:
        return names
    for slot, _ in set(source.goal.slots) & set(goal.slots):
        if mentions := source.mentions(slot):
            names[slot] = mentions if slot == PRODUCT else [*names[slot], *mentions]
        else:
            del names[slot]
    return names


def _in_template(goal: Goal, query: str, found: Roles) -> Task:
    parts: list[Part] = ["Find me ", *listing(goal, found.before, "", closing=" "), Mention(PRODUCT, query)]
    parts += listing(goal, found.features, " with ") + listing(goal, found.uses, " for ")
    return extended(Task(goal, ""), parts)


def _located(goal: Goal, text: str, product: Product) -> Task:
    """Make free text a task, with spans on the values it spells out and the words naming the product."""
    spans: list[Span] = []

    def claim(slot: str, start: int, end: int) -> None:
        if not any(start < span.end and span.start < end for span in spans):
            spans.append(Span(slot, start, end))

    # A synthetic goal's options are not in this text, but added after it.
    slots = goals.slots_of(goal, ATTRIBUTE) + (goals.slots_of(goal, OPTION) if goals.is_human(goal) else [])
    for slot in sorted(slots, key=lambda slot: -len(goal[slot])):
        if words(goal[slot]):
            # Neither "large" in "x-large" nor "8" in "8.5" is a mention.
            spelled = r"[\s-]+".join(map(re.escape, re.split(r"[\s-]+", goal[slot].strip())))
            for found in re.finditer(
                rf"(?<![\w-])(?<!\d[./]){spelled}(?![\w-]|[./]\d|'s)", text, re.IGNORECASE
            ):
                claim(slot, *found.span())
    in_slots = terms(" ".join(goal[slot] for slot in slots).lower())
    naming = set(terms(" ".join([product.query, *product.nouns]))).difference(_NOT_NAMES, in_slots)
    for word in WORD.finditer(text):
        if len(word[0]) > 2 and word[0].isalpha() and naming.intersection(terms(word[0].lower())):
            claim(PRODUCT, *word.span())
    return Task(goal, text, tuple(sorted(spans, key=lambda span: span.start)))
