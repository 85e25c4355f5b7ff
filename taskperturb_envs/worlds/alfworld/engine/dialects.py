"""Tell ALFWorld's released domains and grammars apart by their content."""

from __future__ import annotations

import hashlib
import json
import re
from functools import lru_cache
from typing import NamedTuple

from taskperturb_envs.worlds.alfworld.engine.pddl import tokens

TASK_PREFIX = "Your task is to: "
SENTENCE_MARK = "TASKPERTURBSENTENCE"
"""Stands for the task in a grammar, where quotes, brackets and `#` would be read as syntax."""

_SENTENCE = re.compile(rf'(?<="{TASK_PREFIX})(?:[^"\\]|\\.)*')
_HELP = re.compile(r'"(\\n|\s*)(Available commands:[^"]*)"')
_STRING_OR_SPACE = re.compile(r'("""|"(?:[^"\\]|\\.)*")|\s+')
_PUT_TEMPLATE = re.compile(r'action\s+PutObject\s*\{\s*template\s*::\s*"([^"{}]*\{o\}[^"{}]*\{r\}[^"{}]*)"')


class Dialect(NamedTuple):
    """A dialect is what differs between game files. With `unknown` set, the rest is the planner's guess.

    Under the `early` rules, which a few games that are not marked solvable have, one receptacle can be open
    at a time, opening it shows nothing, and a lamp is used where it lies.
    """

    put_command: str
    put_reply: str
    arrives_at_place: bool
    help: str | None
    cleaners: tuple[str, ...]
    unknown: str | None = None
    early: bool = False


_HELP_LINES = (
    ("look:", "look around your current location"),
    ("inventory:", "check your current inventory"),
    ("go to (receptacle):", "move to a receptacle"),
    ("open (receptacle):", "open a receptacle"),
    ("close (receptacle):", "close a receptacle"),
    ("take (object) from (receptacle):", "take an object from a receptacle"),
    ("move (object) to (receptacle):", "place an object in or on a receptacle"),
    ("examine (something):", "examine a receptacle or an object"),
    ("use (object):", "use an object"),
    ("heat (object) with (receptacle):", "heat an object using a receptacle"),
    ("clean (object) with (receptacle):", "clean an object using a receptacle"),
    ("cool (object) with (receptacle):", "cool an object using a receptacle"),
    ("slice (object) with (object):", "slice an object using a sharp object"),
)
_SINKS = ("sinkbasin", "sink")

CURRENT = Dialect(
    put_command="move {o} to {r}",
    put_reply="You move the {o} to the {r}.",
    arrives_at_place=False,
    # Upstream's `move` line is two columns short.
    help="Available commands:\n"
    + "".join(f"  {usage:<{32 if usage.startswith('move') else 34}}{use}\n" for usage, use in _HELP_LINES),
    cleaners=("sinkbasin",),
)
"""The domain and grammar inside the `alfworld` package, which the built-in rooms use."""

_FIRST = Dialect("put {o} in/on {r}", "You put the {o} in/on the {r}.", True, None, _SINKS)

# Any domain can have the line for a sink commented out, so a fingerprint is taken with that line in.
_BASIN_CLEANS = "( or ( receptacletype ?r sinkbasintype ) )"
_BOTH_CLEAN = "( or ( receptacletype ?r sinktype ) ( receptacletype ?r sinkbasintype ) )"
# Fingerprint -> whether it has `help`, and whether it is early.
_DOMAINS = {
    "0c42dbe9f67ce247": (False, False),
    "e733dcfa5154f9d5": (True, False),
    "8c2aafa48e0a337d": (False, True),
}
_GRAMMARS = {
    "c44c390d5c234fd9": _FIRST,
    "00d2f56536ce7f01": CURRENT,
    "3486cc7269af5544": CURRENT,
    "7ec7423bfa22713e": _FIRST._replace(early=True),
}


def split_grammar(grammar: str) -> tuple[str, str]:
    """Return the grammar with `SENTENCE_MARK` for its task, and the task. Raises `ValueError`."""
    found = _SENTENCE.search(grammar)
    if not found:
        raise ValueError(f"its grammar has no {TASK_PREFIX!r} sentence")
    return grammar[: found.start()] + SENTENCE_MARK + grammar[found.end() :], json.loads(f'"{found[0]}"')


@lru_cache(maxsize=8)
def identify(domain: str, grammar: str) -> Dialect:
    """Return the dialect of a domain and of a grammar from `split_grammar`."""
    domain = tokens(domain)
    rules = _DOMAINS.get(_digest(domain.replace(_BASIN_CLEANS, _BOTH_CLEAN)))
    wording = _GRAMMARS.get(_digest(_unspaced(grammar)))
    if rules is None or wording is None or (rules[0] and wording.help is None) or rules[1] != wording.early:
        template = _PUT_TEMPLATE.search(grammar)
        return CURRENT._replace(
            put_command=template[1] if template else CURRENT.put_command,
            unknown="PDDL domain" if rules is None else "grammar",
        )
    cleaners = CURRENT.cleaners if _BASIN_CLEANS in domain else _SINKS
    return wording._replace(help=_help(grammar) if rules[0] else None, cleaners=cleaners)


def _unspaced(grammar: str) -> str:
    """Drop the spacing outside strings, and that of the help text, which `_help` reads."""
    grammar = _HELP.sub(lambda found: "".join(found[0].split()), grammar)
    return _STRING_OR_SPACE.sub(lambda found: found[1] or "", grammar)


def _help(grammar: str) -> str | None:
    found = _HELP.search(grammar)
    return found[2].replace("\\n", "\n") if found else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]
