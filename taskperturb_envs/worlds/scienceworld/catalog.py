"""List ScienceWorld's tasks, splits and simplifications without starting Java."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import zip_longest

from numpy.random import Generator

from taskperturb_envs.core.errors import UsageError, one_of
from taskperturb_envs.core.seeding import in_random_order

VARIATIONS = {
    "boil": 30,
    "melt": 30,
    "freeze": 30,
    "change-the-state-of-matter-of": 30,
    "use-thermometer": 540,
    "measure-melting-point-known-substance": 436,
    "measure-melting-point-unknown-substance": 300,
    "power-component": 20,
    "power-component-renewable-vs-nonrenewable-energy": 20,
    "test-conductivity": 900,
    "test-conductivity-of-unknown-substances": 600,
    "find-living-thing": 300,
    "find-non-living-thing": 300,
    "find-plant": 300,
    "find-animal": 300,
    "grow-plant": 126,
    "grow-fruit": 126,
    "chemistry-mix": 32,
    "chemistry-mix-paint-secondary-color": 36,
    "chemistry-mix-paint-tertiary-color": 36,
    "lifespan-longest-lived": 125,
    "lifespan-shortest-lived": 125,
    "lifespan-longest-lived-then-shortest-lived": 125,
    "identify-life-stages-1": 14,
    "identify-life-stages-2": 10,
    "inclined-plane-determine-angle": 168,
    "inclined-plane-friction-named-surfaces": 1386,
    "inclined-plane-friction-unnamed-surfaces": 162,
    "mendelian-genetics-known-plant": 120,
    "mendelian-genetics-unknown-plant": 480,
}
_TYPES_IN_GROUP = (4, 3, 4, 4, 2, 3, 3, 2, 3, 2)
_NUMBERS = [f"{group}-{n + 1}" for group, size in enumerate(_TYPES_IN_GROUP, 1) for n in range(size)]
NUMBERED = dict(zip(_NUMBERS, VARIATIONS, strict=True))
"""Each task type by its number in upstream's paper, such as "1-1"."""
_OLD_SPELLING = re.compile(r"^task-[\dab]+-|[()]")
# Each split's first and last quarter of a task's variations. What four does not divide goes to the end.
_QUARTERS = {"train": (0, 2), "valid": (2, 3), "dev": (2, 3), "test": (3, None), "all": (0, None)}
SPLITS = ("train", "valid", "test")
_AGENTGYM_OMITS = ("5", "9", "10")
"""Groups of task types that AgentGym does not number."""
_EASY = "easy"
_NO_ELECTRICITY = "noElectricalAction"
SIMPLIFICATIONS = (
    "teleportAction",
    "openDoors",
    "selfWateringFlowerPots",
    _NO_ELECTRICITY,
    "openContainers",
)


def check_data(data: object) -> None:
    if data not in ("builtin", "official"):
        raise UsageError(
            f"ScienceWorld's data is in its package, so `data` cannot be {str(data)!r}. Leave it out. "
            "In a run of several worlds, give a folder to another one alone, as --data ENV=PATH."
        )


def task_ids(split: str, types: Collection[str] = VARIATIONS) -> list[str]:
    start, stop = _QUARTERS[one_of("split", split, _QUARTERS)]
    return [
        f"{task}/{variation}"
        for task, count in VARIATIONS.items()
        if task in types
        for variation in range(count // 4 * start, count // 4 * stop if stop else count)
    ]


def parts(task_id: str) -> tuple[str, int]:
    task, _, variation = task_id.partition("/")
    return task, int(variation)


def evenly(ids: Sequence[str], rng: Generator) -> Iterator[str]:
    """Take the task types in turn, since three of them hold two fifths of the variations."""
    by_type: dict[str, list[str]] = {}
    for task_id in ids:
        by_type.setdefault(parts(task_id)[0], []).append(task_id)
    draws = [in_random_order(group, rng) for group in in_random_order(list(by_type.values()), rng)]
    return (task_id for turn in zip_longest(*draws) for task_id in turn if task_id)


def chosen(what: str, value: object, choices: Sequence[str]) -> list[str]:
    """Return the `choices` that a list or a comma-separated string names, in the order of `choices`."""
    names = {one_of(what, name, choices) for name in _as_names(what, value)}
    return [name for name in choices if name in names]


def _as_names(what: str, value: object) -> Sequence[object]:
    if isinstance(value, str):
        value = value.split(",") if value else ()
    if value is not None and not isinstance(value, list | tuple):
        raise UsageError(f"Give each {what} in a list, or in a string with commas between, not {value!r}.")
    return value or ()


def task_type(name: object) -> str:
    """Return the name of a type that is given by that, its number, or an old name like "task-1-boil"."""
    if isinstance(name, str) and " " in name:
        # A title in upstream's paper, such as "Biology Grow a plant", which its package lists.
        with suppress(ImportError):
            name = import_module("scienceworld.constants").NAME2ID.get(name, name)
    if isinstance(name, str):
        current = NUMBERED.get(name) or _OLD_SPELLING.sub("", name).replace("mendellian", "mendelian")
        name = current if current in VARIATIONS else name
    return one_of("task type", name, VARIATIONS)


def known_type(name: str) -> str | None:
    with suppress(UsageError):
        return task_type(name)
    return None


def listed_id(name: str) -> str | None:
    """Return the id of "TYPE/VARIATION", under any name of the type, or of AgentGym's "sciworld_N"."""
    if found := re.fullmatch("sciworld_([0-9]{1,9})", name):
        return agentgym_ids()[int(found[1])] if int(found[1]) < len(agentgym_ids()) else name
    given, _, variation = name.rpartition("/")
    return f"{task}/{variation}" if (task := known_type(given)) else None


@cache
def agentgym_ids() -> tuple[str, ...]:
    """Return the tasks in the order in which AgentGym's server numbers them."""
    types = [task for number, task in NUMBERED.items() if number.partition("-")[0] not in _AGENTGYM_OMITS]
    return tuple(task_ids("all", types))


def task_types(value: object) -> list[str]:
    named = {task_type(name) for name in _as_names("task type", value)}
    types = [name for name in VARIATIONS if value is None or name in named]
    if not types:
        raise UsageError("task_types is empty. Leave it out to play all 30.")
    return types


def simplification_text(value: object) -> str:
    """Return the simplifications as the simulator takes them."""
    names = chosen("simplification", value, (_EASY, *SIMPLIFICATIONS))
    if _EASY in names and len(names) > 1:
        raise UsageError(
            f"The simplification {_EASY!r} cannot be combined with others: the simulator would fail every "
            f"episode. List its parts instead, which are {','.join(SIMPLIFICATIONS[:4])}."
        )
    return ",".join(names)


def check_playable(task: str, simplifications: str) -> None:
    if _NO_ELECTRICITY in simplifications and task.startswith(("power-component", "test-conductivity")):
        raise UsageError(
            f"The simplification {_NO_ELECTRICITY!r} removes actions that {task} needs. Leave it out with "
            f"`task_types`, or use {_EASY!r}, which removes them only where they are not needed."
        )
