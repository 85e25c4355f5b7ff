"""These tables hold everyday knowledge of a home: what things are and where they are kept.

It furnishes the built-in rooms and guides the explorer's search. It says nothing about any one game.
"""

from __future__ import annotations

from typing import NamedTuple

KITCHEN, BATHROOM, BEDROOM, LOUNGE = "kitchen", "bathroom", "bedroom", "lounge"
OPENABLE = frozenset({"cabinet", "drawer", "fridge", "microwave", "safe"})
HOLLOW = OPENABLE | {"sinkbasin", "bathtubbasin", "garbagecan", "coffeemachine", "laundryhamper"}
"""Things go in these, and on the rest."""
LAMPS = ("desklamp", "floorlamp")
LAMP_STANDS = ("desk", "sidetable", "dresser", "diningtable", "shelf", "coffeetable")

# Receptacle -> the fewest and the most that such a room has.
FURNITURE = {
    KITCHEN: {
        **{"cabinet": (3, 9), "drawer": (2, 6), "countertop": (1, 3), "shelf": (0, 3), "stoveburner": (2, 4)},
        **{"diningtable": (0, 1), "sidetable": (0, 1), "fridge": (1, 1), "microwave": (1, 1)},
        **{"sinkbasin": (1, 1), "coffeemachine": (1, 1), "toaster": (0, 1), "garbagecan": (1, 1)},
    },
    BATHROOM: {
        **{"cabinet": (0, 5), "drawer": (0, 5), "countertop": (1, 1), "shelf": (0, 3), "cart": (0, 1)},
        **{"toilet": (1, 1), "sinkbasin": (1, 2), "bathtubbasin": (0, 1), "garbagecan": (1, 1)},
        **{"towelholder": (1, 2), "handtowelholder": (1, 2), "toiletpaperhanger": (1, 1)},
    },
    BEDROOM: {
        **{"bed": (1, 2), "desk": (1, 2), "drawer": (2, 8), "shelf": (0, 6), "dresser": (0, 1)},
        **{"sidetable": (0, 2), "safe": (0, 1), "armchair": (0, 1), "laundryhamper": (0, 1)},
        **{"cabinet": (0, 3), "garbagecan": (1, 1)},
    },
    LOUNGE: {
        **{"sofa": (1, 2), "armchair": (0, 2), "coffeetable": (1, 2), "sidetable": (1, 3), "shelf": (0, 6)},
        **{"drawer": (0, 5), "cabinet": (0, 4), "dresser": (0, 1), "diningtable": (0, 1)},
        **{"ottoman": (0, 1), "tvstand": (0, 1), "garbagecan": (1, 1)},
    },
}
RECEPTACLES = frozenset(name for furniture in FURNITURE.values() for name in furniture)


class Item(NamedTuple):
    """An item is a type of object. `usual` is where one looks first, and `fits` is where it can be put."""

    rooms: tuple[str, ...]
    traits: tuple[str, ...]
    usual: tuple[str, ...]
    fits: tuple[str, ...]


def _items(names: str, rooms: str, traits: str, usual: str, also: str) -> dict[str, Item]:
    fits = tuple(dict.fromkeys(f"{usual} {also}".split()))
    return dict.fromkeys(
        names.split(), Item(tuple(rooms.split()), ("pickupable", *traits.split()), tuple(usual.split()), fits)
    )


_WORKTOPS = "countertop diningtable sidetable"
_TABLES = f"{_WORKTOPS} desk dresser coffeetable"
_SEATS = "sofa armchair ottoman"
_LEDGES = "countertop toilet shelf cart sidetable"
_FOOD = "coolable sliceable"
_VESSEL = "isreceptacleobject cleanable coolable"

ITEMS = {
    **_items(
        "apple egg potato tomato",
        KITCHEN,
        f"{_FOOD} heatable cleanable",
        f"{_WORKTOPS} fridge",
        "sinkbasin microwave garbagecan",
    ),
    **_items("lettuce", KITCHEN, f"{_FOOD} cleanable", f"{_WORKTOPS} fridge", "sinkbasin garbagecan"),
    **_items("bread", KITCHEN, f"{_FOOD} heatable", _WORKTOPS, "fridge microwave garbagecan"),
    **_items(
        "cup", KITCHEN, f"{_VESSEL} heatable", f"{_WORKTOPS} cabinet", "shelf sinkbasin fridge microwave"
    ),
    **_items(
        "mug",
        "kitchen bedroom",
        f"{_VESSEL} heatable",
        f"{_WORKTOPS} coffeemachine desk",
        "cabinet shelf sinkbasin fridge microwave dresser",
    ),
    **_items(
        "plate",
        "kitchen lounge",
        f"{_VESSEL} heatable",
        f"{_WORKTOPS} cabinet",
        "shelf sinkbasin fridge microwave coffeetable",
    ),
    **_items("bowl", "kitchen bedroom", _VESSEL, f"{_TABLES} cabinet", "shelf sinkbasin fridge microwave"),
    **_items("pan pot", KITCHEN, _VESSEL, "stoveburner", f"{_WORKTOPS} cabinet shelf sinkbasin fridge"),
    **_items("kettle", KITCHEN, "cleanable", "stoveburner", f"{_WORKTOPS} cabinet shelf sinkbasin"),
    **_items(
        "knife butterknife fork spoon spatula", KITCHEN, "cleanable", f"{_WORKTOPS} drawer", "sinkbasin"
    ),
    **_items("ladle", KITCHEN, "cleanable", f"{_WORKTOPS} drawer", "sinkbasin cabinet"),
    **_items("saltshaker peppershaker", KITCHEN, "", f"{_WORKTOPS} shelf", "cabinet drawer"),
    **_items("winebottle", KITCHEN, "coolable", _WORKTOPS, "fridge cabinet shelf garbagecan"),
    **_items("glassbottle", KITCHEN, "", _WORKTOPS, "fridge cabinet shelf sinkbasin garbagecan"),
    **_items(
        "dishsponge",
        "kitchen bathroom",
        "cleanable",
        "countertop sinkbasin",
        f"{_LEDGES} diningtable cabinet drawer bathtubbasin garbagecan",
    ),
    **_items(
        "soapbar cloth",
        BATHROOM,
        "cleanable",
        f"{_LEDGES} sinkbasin bathtubbasin",
        "cabinet drawer garbagecan",
    ),
    **_items(
        "soapbottle spraybottle", "kitchen bathroom", "", _LEDGES, "diningtable cabinet drawer garbagecan"
    ),
    **_items("candle", BATHROOM, "", _LEDGES, f"{_TABLES} cabinet drawer"),
    **_items(
        "toiletpaper", BATHROOM, "", f"toiletpaperhanger {_LEDGES}", "cabinet drawer dresser garbagecan"
    ),
    **_items("towel", BATHROOM, "", "towelholder", "cart bathtubbasin"),
    **_items("handtowel", BATHROOM, "", "handtowelholder", f"{_LEDGES} cabinet drawer sinkbasin garbagecan"),
    **_items("plunger scrubbrush", BATHROOM, "", "cabinet", "cart bathtubbasin"),
    **_items(
        "tissuebox",
        "bathroom bedroom lounge",
        "",
        f"{_TABLES} toilet",
        "shelf tvstand cabinet drawer garbagecan",
    ),
    **_items("book", "bedroom lounge", "", f"{_TABLES} bed", f"{_SEATS} shelf drawer cabinet"),
    **_items("laptop", "bedroom lounge", "", f"{_TABLES} bed", _SEATS),
    **_items("cellphone", "bedroom lounge", "", f"{_TABLES} bed", f"{_SEATS} shelf drawer safe"),
    **_items("creditcard keychain", "bedroom lounge", "", _TABLES, f"{_SEATS} shelf drawer safe"),
    **_items("remotecontrol", LOUNGE, "", f"{_TABLES} {_SEATS}", "shelf drawer tvstand"),
    **_items("newspaper", LOUNGE, "", f"{_TABLES} {_SEATS}", "shelf drawer cabinet garbagecan"),
    **_items("pen pencil", "bedroom lounge", "", _TABLES, "shelf drawer garbagecan"),
    **_items("cd", BEDROOM, "", _TABLES, "shelf drawer cabinet safe garbagecan"),
    **_items("alarmclock", BEDROOM, "", _TABLES, "shelf"),
    **_items("watch", "bedroom lounge", "", _TABLES, "shelf drawer safe"),
    **_items("vase statue", "bedroom lounge", "", f"{_TABLES} shelf", "cabinet safe tvstand"),
    **_items("box", "bedroom lounge", "isreceptacleobject", _TABLES, f"{_SEATS} shelf cabinet"),
    **_items("wateringcan", LOUNGE, "", _TABLES, "shelf cabinet drawer"),
    **_items("pillow teddybear", "bedroom lounge", "", f"bed {_SEATS}", "laundryhamper"),
    **_items("baseballbat basketball tennisracket", BEDROOM, "", "bed", "desk dresser sidetable diningtable"),
}
