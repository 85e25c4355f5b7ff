"""A number names one synthetic goal and one human goal, so a task list has to show which it means."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.views import Listed
from taskperturb_envs.core.words import words
from taskperturb_envs.worlds.webshop.catalogue.catalog import Catalog
from taskperturb_envs.worlds.webshop.catalogue.preparing import GOAL_SETS, HUMAN, SYNTHETIC
from taskperturb_envs.worlds.webshop.catalogue.store import Store

_PREFIXES = {"webshop_": SYNTHETIC, "fixed_": HUMAN}
"""AgentGym's server has the synthetic goals, and the site that ReAct plays has the human ones."""
GOAL_NAME = re.compile(f"(?P<prefix>{'|'.join(_PREFIXES)})?(?P<number>[0-9]{{1,18}})")
_SHORTEST_INSTRUCTION = 4
_MOST_COMPARED = 50
_FIX = (
    "Pass goals='human' or goals='synthetic' (on the command line, --env-arg goals=human). "
    "Published lists mean the human goals of the full catalogue."
)
_LOG = logging.getLogger("taskperturb_envs")


def listed_goals(entries: Sequence[Listed], store: Store) -> str:
    """Return the goal set that the entries' texts show, or else their prefixes, or else the data's size."""
    named = [(found, entry.text) for entry in entries if (found := GOAL_NAME.fullmatch(entry.name))]
    if not named:
        # No entry can be found in either set, which the caller reports.
        return HUMAN if store.facts.get("no_synthetic") else SYNTHETIC
    sizes = {goals: len(store.array(f"{goals}_order")) for goals in GOAL_SETS}
    if store.facts.get("no_synthetic"):
        sizes[SYNTHETIC] = 0
    highest = max(int(found["number"]) for found, _ in named)
    fitting = [goals for goals in GOAL_SETS if highest < sizes[goals]]
    if not fitting:
        raise UsageError(
            f"The listed goal {highest} cannot be found in {_sizes(sizes)}. Give the list's data."
        )
    texts = [
        (int(found["number"]), text) for found, text in named if len(words(text)) >= _SHORTEST_INSTRUCTION
    ]
    if texts:
        shown = [goals for goals in fitting if _has_texts(Catalog(store, goals, 0), texts[:_MOST_COMPARED])]
        if not shown:
            raise UsageError(
                "The list's instructions are not those that this data has under their numbers. "
                f"Give the list's data, or say which goals to play. {_FIX}"
            )
    else:
        shown = sorted({_PREFIXES[found["prefix"]] for found, _ in named if found["prefix"]})
    if len(shown) == 1 and shown[0] not in fitting:
        raise UsageError(
            f"The list names {shown[0]} goals up to {highest}, and this is {_sizes(sizes)}. "
            f"Give the list's data, or say which goals to play. {_FIX}"
        )
    if len(shown or fitting) > 1:
        raise UsageError(f"The listed numbers could mean human or synthetic goals. {_FIX}")
    if not shown:
        _LOG.warning("The listed numbers are taken for %s goals, as this is %s.", fitting[0], _sizes(sizes))
    return (shown or fitting)[0]


def _has_texts(catalog: Catalog, texts: Sequence[tuple[int, str]]) -> bool:
    """Tell whether the goals match a list's texts, which may be whole pages with other price limits."""
    return all(
        " ".join(words(catalog.unpriced_task(number).text)) in " ".join(words(text)) for number, text in texts
    )


def _sizes(sizes: dict[str, int]) -> str:
    return f"data with {sizes[HUMAN]:,} human and {sizes[SYNTHETIC]:,} synthetic goals"
