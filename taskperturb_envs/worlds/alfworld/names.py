"""List what people call the things in an ALFWorld room."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache, lru_cache

from taskperturb_envs.core.task import Goal
from taskperturb_envs.worlds.alfworld.games import household

ACTION_NAMES = {
    "clean": ("clean", "cleaned", "cleaning", "wash", "washed", "washing", "rinse", "rinsed", "rinsing"),
    "heat": (
        *("heat", "heated", "heating", "hot", "warm", "warmed", "warming"),
        *("cook", "cooked", "microwaved"),
    ),
    "cool": (
        "cool",
        "cooled",
        "cooling",
        "cold",
        "chill",
        "chilled",
        "chilling",
        "refrigerate",
        "refrigerated",
    ),
}
COUNT_NAMES = ("two", "2", "both", "pair", "couple")

# The game's word -> other names. A name that several share counts only where a room has just one of them.
_OTHER_NAMES = {
    "alarmclock": "alarm clock, clock",
    "armchair": "arm chair, chair",
    "baseballbat": "baseball bat, bat",
    "basketball": "basket ball, ball",
    "bathtubbasin": "bathtub, bath tub, tub, bath",
    "bread": "loaf of bread, loaf",
    "butterknife": "butter knife, knife",
    "cabinet": "cupboard",
    "cart": "rack",
    "cd": "disc, disk",
    "cellphone": "cell phone, phone",
    "cloth": "rag, washcloth, wash cloth",
    "coffeemachine": "coffee machine, coffee maker, coffeemaker",
    "coffeetable": "coffee table, table",
    "countertop": "counter top, counter",
    "creditcard": "credit card, card",
    "cup": "glass",
    "desk": "table",
    "desklamp": "desk lamp, table lamp, lamp, light",
    "diningtable": "dining table, kitchen table, table",
    "dishsponge": "dish sponge, sponge",
    "floorlamp": "floor lamp, lamp, light",
    "fridge": "refrigerator",
    "garbagecan": "garbage can, garbage bin, garbage, trash can, trash bin, trashcan, trash, bin",
    "glassbottle": "glass bottle, bottle, glass",
    "handtowel": "hand towel, towel",
    "handtowelholder": "hand towel holder, towel holder",
    "keychain": "key chain, key",
    "laptop": "computer",
    "laundryhamper": "laundry hamper, hamper",
    "lettuce": "head of lettuce",
    "mug": "coffee mug, coffee cup, cup",
    "pan": "frying pan, skillet",
    "papertowelroll": "paper towel",
    "peppershaker": "pepper shaker, pepper, shaker",
    "pillow": "cushion",
    "remotecontrol": "remote control, remote",
    "saltshaker": "salt shaker, salt, shaker",
    "scrubbrush": "scrub brush, brush",
    "shelf": "rack",
    "sidetable": "side table, end table, nightstand, night stand, table",
    "sinkbasin": "sink basin, sink",
    "soapbar": "soap bar, bar of soap, bars of soap, bar soap, soap",
    "soapbottle": "soap bottle, soap dispenser, bottle of soap, bottles of soap, soap, bottle",
    "sofa": "couch",
    "spraybottle": "spray bottle, bottle",
    "statue": "figurine, sculpture",
    "stoveburner": "stove burner, burner, stove",
    "teddybear": "teddy bear",
    "tennisracket": "tennis racket, racket",
    "tissuebox": "tissue box, box of tissues, boxes of tissues, box of tissue, boxes of tissue, tissue",
    "toiletpaper": "toilet paper",
    "toiletpaperhanger": "toilet paper hanger, toilet paper holder",
    "towelholder": "towel holder, towel rack",
    "tvstand": "tv stand",
    "wateringcan": "watering can",
    "winebottle": "wine bottle, bottle of wine, bottle",
}
HOUSEHOLD_TYPES = frozenset({*household.ITEMS, *household.RECEPTACLES, *household.LAMPS, *_OTHER_NAMES})


@cache
def names_of(type_: str) -> tuple[str, ...]:
    """Return the game's word, other names, and their plurals."""
    singular = [type_, *filter(None, _OTHER_NAMES.get(type_, "").split(", "))]
    return (*singular, *map(_plural, singular))


def slot_names(goal: Goal, present: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Return the names of each slot's value that fit none of the other `present` types."""
    names: dict[str, tuple[str, ...]] = {}
    for slot, value in goal.slots:
        if slot == "action":
            names[slot] = ACTION_NAMES.get(value, (value,))
        elif slot == "count":
            names[slot] = COUNT_NAMES
        else:
            names[slot] = _unshared_names(value, frozenset(present) - _unrelated(value))
    return names


@cache
def _unrelated(type_: str) -> frozenset[str]:
    """Return the household types that share no name with this one."""
    names = set(names_of(type_))
    return frozenset([other for other in HOUSEHOLD_TYPES if names.isdisjoint(names_of(other))])


@lru_cache(maxsize=1024)
def _unshared_names(type_: str, present: frozenset[str]) -> tuple[str, ...]:
    taken = {name for other in present - {type_} for name in names_of(other)} - {type_, _plural(type_)}
    return tuple(name for name in names_of(type_) if name not in taken)


def household_names() -> list[str]:
    """List every name of a type, a count or an action."""
    things = [name for type_ in HOUSEHOLD_TYPES for name in names_of(type_)]
    return [*things, *COUNT_NAMES, *(name for names in ACTION_NAMES.values() for name in names)]


@cache
def household_words() -> frozenset[str]:
    return frozenset(word for name in household_names() for word in name.split())


def _plural(name: str) -> str:
    if name.endswith(("knife", "shelf", "loaf")):
        return name.removesuffix("e").removesuffix("f") + "ves"
    return name + ("es" if name.endswith(("s", "x", "ch", "sh", "to")) else "s")
