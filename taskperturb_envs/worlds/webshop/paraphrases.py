"""Say a WebShop instruction in other ways, with the shop's words for every slot."""

from __future__ import annotations

import re

from numpy.random import Generator

from taskperturb_envs.core.seeding import pick
from taskperturb_envs.core.task import Edit, Goal, Mention, Part, Task, extended
from taskperturb_envs.worlds.webshop import goals, wording
from taskperturb_envs.worlds.webshop.catalogue.product import Product
from taskperturb_envs.worlds.webshop.goals import OPTION, PRICE, PRODUCT
from taskperturb_envs.worlds.webshop.wording import Roles

OPENINGS = (
    *("I am looking for", "I need", "I want to buy", "Please order", "Get me", "I would like"),
    *("Help me buy", "I am shopping for", "Pick out", "My shopping list says"),
)
FEATURES = (" with ", " featuring ", " offering ", ", complete with ")
USES = (" for ", ", meant for ", ", suited to ", ", good for ")
# Each is what comes before and after a value, with {} for an option's group.
CHOICES = (
    ("The {} should be ", "."),
    ("For the {}, choose ", "."),
    ("Select ", " as the {}."),
    ("The {} has to be ", "."),
    ("I prefer the {} ", "."),
)
BUDGETS = (
    ("Keep the price under ", " dollars."),
    ("It must cost less than ", " dollars."),
    ("Spend less than $", "."),
    ("The price has to be below ", " dollars."),
    ("Stay under $", "."),
)
WISHING = re.compile(
    r"(?:i(?: am|'?m) (?:looking|searching) for|looking for|i (?:need|want|would like)|find me|get me)"
    r"(?: to (?:buy|find|order|get|purchase))?(?= (?!to\b|you\b|help\b))",
    re.IGNORECASE,
)


def paraphrase(task: Task, product: Product, rng: Generator) -> Task:
    roles = None if goals.is_human(task.goal) else wording.roles(product)
    return _rebuilt(task.goal, product.query, roles, rng) if roles else _reframed(task, rng)


def _rebuilt(goal: Goal, query: str, roles: Roles, rng: Generator) -> Task:
    request = [f"{pick(OPENINGS, rng)} ", *wording.listing(goal, roles.before, "", " and ", " ")]
    request += [Mention(PRODUCT, query), *wording.listing(goal, roles.features, pick(FEATURES, rng), " and ")]
    request += [*wording.listing(goal, roles.uses, pick(USES, rng), " and "), "."]
    others = [_sentence(goal, slot, pick(CHOICES, rng)) for slot in goals.slots_of(goal, OPTION)]
    others += [_sentence(goal, slot, pick(BUDGETS, rng)) for slot in goals.slots_of(goal, PRICE)]
    return extended(
        Task(goal, ""), request + [part for i in rng.permutation(len(others)) for part in others[i]]
    )


def _reframed(task: Task, rng: Generator) -> Task:
    """Reword only the ends of free text, since only its writer could safely say the middle again."""
    if clause := wording.PRICE_CLAUSE.search(task.text):
        text = task.text[: clause.start()]
        task = Task(task.goal, text, tuple(span for span in task.spans if span.slot != PRICE))
        stop = "" if text.endswith(("?", "!")) else "."
        task = extended(task, [stop, *_sentence(task.goal, PRICE, pick(BUDGETS, rng))])
    opening = WISHING.match(task.text)
    if opening and all(span.start >= opening.end() for span in task.spans):
        others = [other for other in OPENINGS if other.lower() != opening[0].lower()]
        return task.edited([Edit(*opening.span(), pick(others, rng))])
    return task


def _sentence(goal: Goal, slot: str, frame: tuple[str, str]) -> list[Part]:
    before, after = (half.format(slot.removeprefix(OPTION)) for half in frame)
    return [f" {before}", Mention(slot, goal[slot]), after]
