"""Word a WebShop instruction as a careless person might: in keywords, vaguely, or with a contradiction."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from numpy.random import Generator

from taskperturb_envs.core.errors import NoValidPerturbation
from taskperturb_envs.core.seeding import pick, shuffled
from taskperturb_envs.core.task import Edit, Goal, Span, Task
from taskperturb_envs.worlds.webshop import goals, paraphrases, wording
from taskperturb_envs.worlds.webshop.catalogue.product import Product
from taskperturb_envs.worlds.webshop.goals import ATTRIBUTE, OPTION, PRODUCT

# Negations stay, and so do words that can be a value, as in "5 in", "a can" and "vitamin a".
_FILLER = re.compile(
    r"(?<!\S)(?:(?<!vitamin )(?<!type )(?<!size )(?<!grade )a|(?<=i )am|(?<!\d )to|an|the|some|"
    r"i|i'?m|me|my|you|it|that|which|is|are|be|has|have|and|with|for|of|"
    r"also|please|hello|should|would|need|want|looking|find)[,.?]? +|[,.:?!](?= |\Z)",
    re.IGNORECASE,
)
_GROUP = r"(?P<group>colou?r|size|flavou?r|scent|style)"
_ENDS = r"(?=[,.?]|\Z| and | with | for )"
_LEADS = r"(?:(?<=\bin )|(?<=\bfor )|(?<=\bhas )|(?<=\bwith ))(?:an? |the )?"
# Each has a kind of slot, a context with @ for its mention, and what reads naturally in the place of both.
_VAGUE = (
    (OPTION, r"(?<=: )@", ("my usual one", "the same as last time", "the one I like")),
    (OPTION, rf"{_LEADS}@ {_GROUP}\b", (r"my usual \g<group>",)),
    (OPTION, rf"{_LEADS}{_GROUP} @{_ENDS}", (r"my usual \g<group>",)),
    (OPTION, rf"(?:(?<=\bis )|(?<=\bbe )|(?<=\bare ))@{_ENDS}", ("the same as last time",)),
    (
        "",
        rf"\ban? @(?= \w)(?! (?:{_GROUP}d?|and|or|of|in|with|for|that|pack|pair|one)\b)",
        ("a certain kind of",),
    ),
    (
        ATTRIBUTE,
        rf"(?:(?<=\bwith )|(?<=\bhas ))(?:an? )?@{_ENDS}",
        ("a certain feature", "the usual feature"),
    ),
    (
        ATTRIBUTE,
        rf"(?<!looking )\bfor (?:my |the )?@{_ENDS}",
        ("for a certain purpose", "for the usual purpose"),
    ),
)
_MARK = "\0"
_THINGS = ("things", "products", "stuff")

# No thing has two attributes of one group. "High speed" and "low speed" are none, as a fan has both.
_OPPOSITES = (
    ("loose fit", "slim fit"),
    ("relaxed fit", "slim fit"),
    ("classic fit", "skinny fit"),
    ("regular fit", "oversized fit"),
    ("wide fit", "narrow fit"),
    ("long sleeve", "short sleeve"),
    ("long sleeves", "short sleeves"),
    ("wide leg", "skinny leg"),
    ("straight leg", "flared leg"),
    ("high waist", "low waist"),
    ("high heel", "flat heel"),
    ("open toe", "closed toe"),
    ("non slip", "slippery"),
    ("machine wash", "dry clean only"),
    ("machine washable", "dry clean only"),
    ("twin size", "full size", "queen size", "king size"),
    ("assembly required", "fully assembled"),
    ("height adjustable", "fixed height"),
    ("double sided", "single sided"),
    ("light weight", "heavy weight"),
    ("fast drying", "slow drying"),
    ("non greasy", "oily"),
    ("fragrance free", "strongly scented"),
    ("caffeine free", "caffeinated"),
    ("gluten free", "whole wheat"),
    ("dairy free", "whole milk"),
    ("sugar free", "sugar coated"),
    ("low sugar", "high sugar"),
    ("low calorie", "high calorie"),
    ("low carb", "high carb"),
    ("high protein", "low protein"),
    ("non gmo", "genetically modified"),
)
_PLAIN_COLORS = (
    "black",
    "white",
    "red",
    "green",
    "blue",
    "yellow",
    "purple",
    "pink",
    "orange",
    "brown",
    "grey",
)
_CLOTHING_SIZE = re.compile(r"(?:(?:x+|\dx)-)?(?:small|large)|medium")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_RANGE = re.compile(r"\d ?(?:[-~]|to) ?\d")


def terse(task: Task) -> list[Task]:
    """Drop the words and marks that say nothing of the product. No mention is touched."""
    if clause := wording.PRICE_CLAUSE.search(task.text):
        task = task.edited([Edit(clause.start(), clause.start(1), " under ")])
    opening = paraphrases.WISHING.match(task.text)
    start = opening.end() + 1 if opening else 0
    places = [(0, start), *(found.span() for found in _FILLER.finditer(task.text, start))]
    free = [(a, b) for a, b in places if not any(a < span.end and span.start < b for span in task.spans)]
    return [task.edited(Edit(*place, "") for place in free)]


def vague(task: Task, product: Product, rng: Generator) -> Iterator[Task]:
    """Make vague each slot that is mentioned once, where the words around it allow."""
    for span in shuffled(_sole_mentions(task), rng):
        if span.slot == PRODUCT:
            if not goals.is_human(task.goal) and wording.roles(product):
                yield task.with_mentions(PRODUCT, pick(_THINGS, rng))
            continue
        marked = task.text[: span.start] + _MARK * (span.end - span.start) + task.text[span.end :]
        for kind, context, phrases in _VAGUE:
            if span.slot.startswith(kind) and (found := re.search(context.replace("@", f"{_MARK}+"), marked)):
                yield task.edited([Edit(*found.span(), found.expand(pick(phrases, rng)))])
                break


def opposites(attribute: str) -> list[str]:
    return [other for group in _OPPOSITES if attribute in group for other in group if other != attribute]


def exclude(group: str, one: str, other: str) -> bool:
    """Return whether nothing can have both of an option's values.

    A thing can have two flavours or suit men and women. "2 pack" does not exclude "8 ounce", nor "7-8" "8-9".
    """
    if group == "color":
        return len({one, other}.intersection(_PLAIN_COLORS)) == 2
    if _CLOTHING_SIZE.fullmatch(one) and _CLOTHING_SIZE.fullmatch(other):
        # "2x-large" is "xx-large".
        return (
            len({re.sub(r"^\dx", lambda count: "x" * int(count[0][0]), size) for size in (one, other)}) == 2
        )
    if group != "size" or _RANGE.search(one):
        return False
    numbers = [sorted(map(float, _NUMBER.findall(size))) for size in (one, other)]
    return _NUMBER.sub("", one) == _NUMBER.sub("", other) and numbers[0] != numbers[1]


def conflicts(task: Task, others: Iterable[Goal], rng: Generator) -> Iterator[Task]:
    """Yield the task with each rival's value beside its own, in either order. Attributes come first."""
    slots = {span.slot for span in _sole_mentions(task)}
    changes = [change for other in others for change in other.slots if change not in task.goal.slots]
    if not (changes := [change for change in changes if change[0] in slots]):
        raise NoValidPerturbation("the text names no size, plain colour or attribute that another excludes")
    for slot, value in sorted(shuffled(changes, rng), key=lambda change: change[0].startswith(OPTION)):
        one, other = shuffled([task.goal[slot], value], rng)
        if slot.startswith(ATTRIBUTE):
            new = _with_article(task, slot, f"{one} and {other}")
        elif value in _PLAIN_COLORS:
            # "Black and white" is no contradiction.
            new = _with_article(task, slot, f"all {one} and all {other}")
        elif goals.is_human(task.goal):
            new = _with_article(task, slot, f"{one} and {other}")
            clause = wording.PRICE_CLAUSE.search(new.text)
            end = clause.start() if clause else len(new.text)
            new = new.edited([Edit(end, end, ", both sizes in one item")])
        else:
            new = task.with_mentions(slot, f"both {one} and {other} for the same item")
        yield new


def _sole_mentions(task: Task) -> list[Span]:
    return [span for span in task.spans if len(task.mentions(span.slot)) == 1 and span.slot != goals.PRICE]


def _with_article(task: Task, slot: str, phrase: str) -> Task:
    """Put the phrase in the slot's mention, and make any "a" or "an" before it fit."""
    start = next(span.start for span in task.spans if span.slot == slot)
    task = task.with_mentions(slot, phrase)
    if article := re.search(r"\ban?(?= \Z)", task.text[:start]):
        return task.edited([Edit(*article.span(), "an" if phrase[0] in "aeioux8" else "a")])
    return task
