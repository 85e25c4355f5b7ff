"""Word fluent tasks that cannot be done. The first observation shows one room, so the text must tell."""

from __future__ import annotations

from collections.abc import Iterator

from numpy.random import Generator

from taskperturb_envs.core.seeding import in_random_order
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.worlds.scienceworld.descriptions import pair, worded

_IDEAS = ("honesty", "nostalgia", "democracy", "sarcasm", "patience", "algebra")
_OUT_OF_REACH = ("planet Neptune", "Andromeda galaxy", "North Star", "asteroid belt")
_COLORLESS = ("jealous", "bilingual", "triangular", "sarcastic")
_VALUES: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(("boil", "melt or freeze", "change state", "mix"), ("substance", _IDEAS)),
    **dict.fromkeys(("temperature", "melting point", "conductivity"), ("substance", _IDEAS)),
    **dict.fromkeys(("power", "power from a source"), ("component", _OUT_OF_REACH)),
    **dict.fromkeys(("secondary paint", "tertiary paint"), ("color", _COLORLESS)),
    "find": ("thing", ("live unicorn", "live dinosaur", "square circle", "four-sided triangle")),
    "grow a plant": ("crop", ("submarine", "grand piano", "helicopter", "typewriter")),
    "grow a fruit": ("crop", ("submarine", "grand piano", "helicopter", "typewriter")),
    "life span": ("superlative", ("loudest", "saltiest")),
    "life spans": ("order", (pair("loudest", "quietest"), pair("saltiest", "sweetest"))),
    "animal stages": ("animal", ("unicorn", "mermaid", "centaur", "number seven")),
    "plant stages": ("plant", ("stainless steel", "solid granite", "reinforced concrete")),
    "planes": ("measure", ("sense of humor", "political opinion", "childhood memory")),
    "genetics": ("trait", ("fluent French", "perfect pitch", "stage fright", "a love of opera")),
}


def impossible(goal: Goal, rng: Generator) -> Iterator[Task]:
    slot, values = _VALUES[goal.form]
    return (worded(goal.with_slot(slot, value)) for value in in_random_order(values, rng))
