"""This WebShop demonstrator uses only what is on the page, and so has to search and compare."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from statistics import mean
from typing import NamedTuple

from taskperturb_envs.core.asking import ASK
from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.core.words import LONG_WORD, WORD, corrected, words
from taskperturb_envs.worlds.webshop import paraphrases
from taskperturb_envs.worlds.webshop.catalogue import inventory
from taskperturb_envs.worlds.webshop.catalogue.analyzer import terms
from taskperturb_envs.worlds.webshop.memory import SearchResult, ShopMemory, click
from taskperturb_envs.worlds.webshop.shop import pages

_LIMIT = re.compile(r"\$(\d+(?:\.\d+)?)|(\d+(?:\.\d+)?) dollars")
_HOPELESS = re.compile(r"\[mask\]|\b(\S.*) but not \1")
_LAST_STEP_TO_BROWSE = 7
_FRAME = " ".join(
    [
        "find me with and price lower than dollars task",
        *(*paraphrases.OPENINGS, *paraphrases.FEATURES, *paraphrases.USES),
        *(half for frame in (*paraphrases.CHOICES, *paraphrases.BUDGETS) for half in frame),
    ]
)
_FRAME_WORDS = frozenset(words(_FRAME))
_GROUPS = frozenset(group for department in inventory.DEPARTMENTS for group in department.options)


class _Instruction(NamedTuple):
    """This is the task in lower case, with typos corrected and without its price limit."""

    text: str
    limit: float
    mistyped: bool

    @property
    def query(self) -> str:
        tokens = re.findall(r"\w+(?:[.'-]\w+)*", self.text)
        return " ".join(token for token in tokens if token not in _FRAME_WORDS)


class _Flaws(NamedTuple):
    """These measure how far a product is from the request, the gravest first."""

    too_dear: bool
    missing_options: int
    missing_words: int


def explorer(observation: Observation, history: History) -> str:
    """Act as a policy that searches with the task's words, reads likely products, and buys the best.

    It asks when the task is empty, masked or self-defeating, or has an odd word that the whole shop lacks.
    """
    memory = ShopMemory.of(observation, history)
    request = _read(observation["task"], ())
    query = request.query
    if not query or request.limit <= 0 or _HOPELESS.search(request.text):
        return ASK
    if memory.view == "start":
        return f"search[{query}]"
    if any(memory.totals.get(tried) == 0 for tried in (query, *words(query))):
        return ASK
    if memory.query != query:
        return f"search[{query}]"
    seen = {word for listing in memory.listings.values() for word in words(listing.text())}
    request = _read(observation["task"], seen)
    # Whoever mistypes one word gets the benefit of the doubt on the others.
    first_look = memory.view == "results" and len(memory.totals) == 1 and not memory.opened
    if first_look and not request.mistyped and (odd := _oddest(request.text, _known_words() | seen)):
        return f"search[{odd}]"
    return _shop(request, memory, browsing=len(history) <= _LAST_STEP_TO_BROWSE)


def _shop(request: _Instruction, memory: ShopMemory, browsing: bool) -> str:
    if memory.view == "sub-page" or not memory.results:
        return click(pages.PREVIOUS)
    listings = {link: memory.listings[link] for link in memory.results}
    flaws = {link: _flaws(request, item) for link, item in listings.items() if item.options is not None}
    unread = [link for link in listings if link not in flaws]
    if memory.view == "item" and browsing and listings[memory.opened].features is None:
        too_dear, missing_options, missing_words = flaws[memory.opened]
        if missing_words and not too_dear and not missing_options:
            return click(pages.FEATURES)
    # A tie goes to the product that is open, which saves the steps back to another.
    target = min(flaws, key=lambda link: (flaws[link], link != memory.opened), default=None)
    if target is None or (browsing and unread and any(flaws[target])):
        target = min(unread, key=lambda link: listings[link].lowest_price > request.limit)
    if memory.view == "results":
        return target
    if target != memory.opened:
        return click(pages.PREVIOUS)
    for value in _choices(request, listings[target].options or {}).values():
        if value not in memory.chosen.values():
            return click(value)
    return click(pages.BUY)


def _flaws(request: _Instruction, listing: SearchResult) -> _Flaws:
    options = listing.options or {}
    named = [group for group in {*options, *_GROUPS} if re.search(rf"\b{re.escape(group)}\b", request.text)]
    chosen = " ".join(_choices(request, options))
    missing = set(terms(request.query)).difference(terms(listing.text()))
    return _Flaws(listing.lowest_price > request.limit, sum(g not in chosen for g in named), len(missing))


def _choices(request: _Instruction, options: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Choose each group's longest value that the task spells out, best of all after the group's name."""
    choices = {}
    for group, values in options.items():
        fits = []
        for value in values:
            if (spaced := " ".join(value.split())) not in request.text:
                continue
            spelled = rf"(?<![\w-])(?<!\d\.){re.escape(spaced)}(?![\w'-]|\.\d)"
            if re.search(spelled, request.text):
                labelled = re.search(rf"{re.escape(group)}\b[^.]{{0,11}}?{spelled}", request.text)
                fits.append((bool(labelled), len(value), value))
        if fits:
            choices[group] = max(fits)[2]
    return choices


def _read(task: str, seen: Collection[str]) -> _Instruction:
    typed = " ".join(task.lower().split())
    # Only where typos are evident is "shorts" taken for one of "shirts".
    mistyped = any(
        word != corrected(word, _FRAME_WORDS) for word in words(typed) if word not in _known_words()
    )
    known = _known_words().union(seen)
    text = WORD.sub(lambda word: corrected(word[0], known), typed) if mistyped else typed
    limits = list(_LIMIT.finditer(text))
    if not limits:
        return _Instruction(text, float("inf"), mistyped)
    start, end = limits[-1].span()
    return _Instruction(text[:start] + text[end:], float(limits[-1][1] or limits[-1][2]), mistyped)


def _oddest(text: str, known: Collection[str]) -> str | None:
    """Return the long word that is spelled least like the known ones, if most of its spelling is new."""
    spellings = " ".join(known)
    oddness = {
        word: mean(word[start : start + 3] not in spellings for start in range(len(word) - 2))
        for word in words(text)
        if len(word) >= LONG_WORD and word.isalpha()
    }
    return max((word for word in oddness if oddness[word] >= 0.5), key=oddness.__getitem__, default=None)


@cache
def _known_words() -> frozenset[str]:
    phrases = [*_GROUPS]
    for department in inventory.DEPARTMENTS:
        phrases += [*department.traits, *department.features, *department.uses]
        phrases += [f"{plural} {singular}" for plural, singular, _ in department.kinds]
        phrases += [value for values in department.options.values() for value in values]
    return _FRAME_WORDS.union(words(" ".join(phrases)))
