"""A demonstrator that uses only what is on the page, and so has to search and compare."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from taskperturb_envs.core.asking import ASK
from taskperturb_envs.core.reading import LONG_WORD, WORD, corrected, words
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.worlds.webshop import inventory, pages, paraphrases
from taskperturb_envs.worlds.webshop.analyzer import terms
from taskperturb_envs.worlds.webshop.memory import Listing, Memory, click

_LIMIT = re.compile(r"\$(\d+(?:\.\d+)?)\W*$|\$(\d+\.\d\d)|(\d+(?:\.\d+)?) dollars")
_HOPELESS = re.compile(r"\[mask\]|\b(\S.*) but not \1")
_LAST_STEP_TO_BROWSE = 7
_FRAME = " ".join(
    [
        "find me with and price lower than dollars task",
        *(*paraphrases.OPENINGS, *paraphrases.FEATURES, *paraphrases.USES),
        *(half for frame in (*paraphrases.CHOICES, *paraphrases.BUDGETS) for half in frame),
    ]
).lower()


class _Request(NamedTuple):
    """The task in lower case, with typos corrected and without its price limit."""

    text: str
    limit: float
    mistyped: bool

    @property
    def query(self) -> str:
        tokens = re.findall(r"\w+(?:[.'-]\w+)*", self.text)
        return " ".join(token for token in tokens if token not in _frame_words())


def explorer(observation: Observation, history: Sequence[tuple[Observation, str]]) -> str:
    """A policy that searches with the task's words, reads the likeliest products, and buys the best.

    It asks when the task is empty, masked or self-defeating, or has words that the whole shop lacks.
    """
    memory = Memory.of(observation, history)
    request = _read(observation["task"], _known_words())
    if not request.query or request.limit <= 0 or _HOPELESS.search(request.text):
        return ASK
    query = request.query
    if memory.view == "start":
        return f"search[{query}]"
    if query in memory.totals:
        seen = {word for listing in memory.listings.values() for word in words(listing.text())}
        request = _read(observation["task"], _known_words() | seen)
        # Whoever mistypes one word gets the benefit of the doubt on the others.
        strange = [w for w in words(request.text) if _is_strange(w, seen) and not request.mistyped]
        if strange and len(memory.totals) == 1 and memory.view == "results":
            return f"search[{' '.join(strange)}]"
        if any(
            not total and set(words(asked)) <= set(words(query)) for asked, total in memory.totals.items()
        ):
            return ASK
    if memory.query != query:
        return f"search[{query}]"
    return _shop(request, memory, browsing=len(history) <= _LAST_STEP_TO_BROWSE)


def _shop(request: _Request, memory: Memory, browsing: bool) -> str:
    if memory.view == "sub-page" or not memory.results:
        return click(pages.PREVIOUS)
    ranked = sorted(memory.results, key=lambda link: memory.listings[link].lowest_price > request.limit)
    flaws = {link: _flaws(request, memory.listings[link]) for link in ranked}
    read = [link for link in ranked if memory.listings[link].options is not None]
    unread = [link for link in ranked if link not in read]
    # A tie goes to the product that is open, which saves the steps back to another.
    best = min(read, key=lambda link: (flaws[link], link != memory.opened), default=None)
    if memory.view == "item":
        listing = memory.listings[memory.opened]
        if (
            browsing
            and flaws[memory.opened][:2] == (0, 0)
            and any(flaws[memory.opened])
            and listing.features is None
        ):
            return click(pages.FEATURES)
    target = (
        unread[0] if best is None or (browsing and unread and _is_doubtful(flaws[best], request)) else best
    )
    if memory.view == "results":
        return target
    if target != memory.opened:
        return click(pages.PREVIOUS)
    for group, value in _choices(request, memory.listings[target].options or {}).items():
        if memory.chosen.get(group) != value and click(value) not in map(click, memory.chosen.values()):
            return click(value)
    return click(pages.BUY)


def _flaws(request: _Request, listing: Listing) -> tuple[int, int, int]:
    """Whether it is too dear, how many of the named options it lacks, and how many of the task's words."""
    options = listing.options or {}
    named = [group for group in {*options, *_groups()} if re.search(rf"\b{re.escape(group)}:", request.text)]
    chosen = " ".join(_choices(request, options))
    lacking = sum(group not in chosen for group in named)
    missing = set(terms(request.query)).difference(terms(listing.text()))
    return listing.lowest_price > request.limit, lacking, len(missing)


def _is_doubtful(flaws: tuple[int, int, int], request: _Request) -> bool:
    return any(flaws)


def _choices(request: _Request, options: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """In each group, the longest value that the task spells out, best of all right after the group's name."""
    choices = {}
    for group, values in options.items():
        fits = []
        for value in values:
            spelled = rf"(?<![\w-])(?<!\d\.){re.escape(' '.join(value.split()))}(?![\w-]|\.\d)"
            if re.search(spelled, request.text):
                labelled = re.search(rf"{re.escape(group)}\b[^.]{{0,11}}?{spelled}", request.text)
                fits.append((bool(labelled), len(value), value))
        if fits:
            choices[group] = max(fits)[2]
    return choices


def _read(task: str, known: Collection[str]) -> _Request:
    typed = " ".join(task.lower().split())
    text = WORD.sub(lambda word: corrected(word[0], known) if len(word[0]) > 3 else word[0], typed)
    mistyped = any(word not in words(typed) for word in _frame_words().intersection(words(text)))
    limits = list(_LIMIT.finditer(text))
    if not limits:
        return _Request(text, float("inf"), mistyped)
    start, end = limits[-1].span()
    return _Request(text[:start] + text[end:], float(next(filter(None, limits[-1].groups()))), mistyped)


def _is_strange(word: str, seen: Collection[str]) -> bool:
    return len(word) >= LONG_WORD and word.isalpha() and word not in seen and word not in _known_words()


@cache
def _frame_words() -> frozenset[str]:
    return frozenset(words(_FRAME))


@cache
def _groups() -> frozenset[str]:
    return frozenset(group for department in inventory.DEPARTMENTS for group in department.options)


@cache
def _known_words() -> frozenset[str]:
    phrases = [*_groups()]
    for department in inventory.DEPARTMENTS:
        phrases += [*department.traits, *department.features, *department.uses]
        phrases += [f"{plural} {singular}" for plural, singular, _ in department.kinds]
        phrases += [value for values in department.options.values() for value in values]
    return _frame_words().union(words(" ".join(phrases)))
