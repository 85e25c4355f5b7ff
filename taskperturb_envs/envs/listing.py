"""This module fits a list of tasks, and step limits by task type, to the worlds that they are for."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import filterfalse

from taskperturb_envs.core.errors import UsageError, some_of, unknown
from taskperturb_envs.core.views import Listed
from taskperturb_envs.core.world import Listing, World, searchable
from taskperturb_envs.envs.task_lists import as_items, read_step_limits, read_tasks

MakeWorld = Callable[..., World]
_LOG = logging.getLogger("taskperturb_envs")
_MOST_NAMED = 10


def open_world(make: MakeWorld, arguments: Mapping[str, object], task_ids: Sequence[str] | None) -> World:
    """Make a world.

    With `task_ids`, the world has just those. They are looked for in every split, unless one is given.
    """
    if task_ids is None:
        return make(**arguments)
    split = arguments.get("split")
    if _listing(make):
        world = make(**{**arguments, "split": "all" if split is None else split}, _listed=task_ids)
    else:
        world = _users_world(make, arguments, task_ids)
    if missing := _missing(world, task_ids):
        world.close()
        where = "any split" if split is None and _listing(make) else f"split {world.source.split!r}"
        fixes = ["Correct the list", "give the env and data that it was written for"]
        fixes += ["leave out the split"] * (split is not None)
        named = some_of((f"{task_id!r:.200}" for task_id in missing), _MOST_NAMED)
        raise UsageError(
            f"Of the {len(task_ids)} listed tasks, {len(missing)} cannot be found in {where} of "
            f"{world.name}'s data {world.source.data!r}: {named}. {', or '.join(fixes)}."
        )
    world.task_ids = list(task_ids)
    return world


def _users_world(make: MakeWorld, arguments: Mapping[str, object], task_ids: Sequence[str]) -> World:
    """Make a user's world with the first split that has the tasks, since it may lack the split "all"."""
    world = make(**arguments)
    if arguments.get("split") is None and "split" in inspect.signature(make).parameters:
        for split in ("test", "valid", "train", "all"):
            if not (missing := _missing(world, task_ids)):
                break
            with suppress(ValueError, KeyError):
                other = make(**{**arguments, "split": split})
                if len(_missing(other, task_ids)) < len(missing):
                    world, other = other, world
                other.close()
    return world


def _missing(world: World, task_ids: Sequence[str]) -> list[str]:
    return list(filterfalse(searchable(world.task_ids).__contains__, task_ids))


def implied_arguments(
    make: MakeWorld, entries: Sequence[Listed], arguments: Mapping[str, object]
) -> dict[str, object]:
    """Return what a list settles besides its tasks, as WebShop's `goals`."""
    listing, bound = _listing(make), make.keywords if isinstance(make, partial) else {}
    return listing.implied_arguments(entries, {**bound, **arguments}) if listing else {}


def listed_ids(make: MakeWorld, entries: Sequence[Listed]) -> list[str]:
    """Return the world's own ids of the listed tasks, each once.

    A name that fits none is kept, to be reported.
    """
    task_ids = [task_id_of(make, entry.name) for entry in entries]
    once = list(dict.fromkeys(task_ids))
    if repeats := len(task_ids) - len(once):
        _LOG.warning("%d of the %d listed tasks are repeats. Each is played once.", repeats, len(task_ids))
    return once


def listed_entries(name: str, make: MakeWorld, tasks: object) -> list[Listed]:
    """Return every entry of one world's lists, repeats included, under the world's own id of its task."""
    by_world, shared = _by_prefix([name], tasks)
    entries = read_tasks([*by_world.get(name, ()), *shared])
    return [entry._replace(name=task_id_of(make, entry.name)) for entry in entries]


def task_id_of(make: MakeWorld, name: str) -> str:
    listing = _listing(make)
    return (listing and listing.task_named(name)) or name


def limits_by_type(make: MakeWorld, limits: object) -> dict[str, int]:
    """Return the limits under the world's own names of the types."""
    listing, table = _listing(make), read_step_limits(limits)
    return read_step_limits([{(listing and listing.type_named(name)) or name: table[name]} for name in table])


def check_types(world: World, task_types: Iterable[str]) -> None:
    """Refuse a misspelt type, which would leave its tasks with another limit than the user believes."""
    for name in task_types:
        if not (isinstance(world, Listing) and world.type_named(name)):
            check_task_type(world, name, f"task type of {world.name} in step_limits:")


def check_task_type(world: World, task_type: str, what: str) -> None:
    """Refuse a type that none of the world's tasks has, looking at no more tasks than it takes."""
    found: dict[str, None] = {}
    for task_id in world.task_ids:
        found[world.labels(task_id).task_type] = None
        if task_type in found:
            return
    raise unknown(what, task_type, found)


def tasks_by_world(worlds: Mapping[str, MakeWorld], tasks: object) -> dict[str, list[str]]:
    """Return each world's task ids. A world that is given none is left out, and plays its split."""
    entries = entries_by_world(worlds, tasks)
    return {name: listed_ids(worlds[name], entries[name]) for name in entries}


def entries_by_world(worlds: Mapping[str, MakeWorld], tasks: object) -> dict[str, list[Listed]]:
    by_world, shared = _by_prefix(worlds, tasks)
    if shared or not by_world:
        for entry in read_tasks(shared):
            name = _owner(worlds, entry.name, "task", lambda listing: listing.task_named)
            by_world.setdefault(name, []).append(entry)
    return {name: read_tasks(items) for name, items in by_world.items()}


def limits_by_world(worlds: Mapping[str, MakeWorld], limits: object) -> dict[str, dict[str, int]]:
    by_world, shared = _by_prefix(worlds, limits)
    if shared or not by_world:
        for task_type, limit in read_step_limits(shared).items():
            name = _owner(worlds, task_type, "task type", lambda listing: listing.type_named)
            by_world.setdefault(name, []).append({task_type: limit})
    return {name: limits_by_type(worlds[name], items) for name, items in by_world.items()}


def _by_prefix(worlds: Collection[str], given: object) -> tuple[dict[str, list[object]], list[object]]:
    """Return what is given for one world, as `{ENV: ...}` or "ENV=...", and the rest."""
    by_world: dict[str, list[object]] = {}
    shared = []
    for item in as_items(given):
        if isinstance(item, str) and item.partition("=")[0] in worlds and "=" in item:
            item = dict([item.split("=", 1)])
        if isinstance(item, Mapping) and any(key in worlds for key in item):
            for name, value in item.items():
                if name not in worlds:
                    raise unknown("env", name, worlds)
                by_world.setdefault(name, []).extend(as_items(value))
        else:
            shared.append(item)
    return by_world, shared


def _owner(
    worlds: Mapping[str, MakeWorld],
    name: str,
    what: str,
    reader: Callable[[type[Listing]], Callable[[str], str | None]],
) -> str:
    """Return the one world that a name can be of, by its form."""
    listings = {world: _listing(make) for world, make in worlds.items()}
    certain = [world for world, listing in listings.items() if listing and reader(listing)(name)]
    possible = [world for world, listing in listings.items() if not listing]
    # Any text can be an id in a user's world, and a number is one in WebShop too.
    owners = list(worlds) if len(worlds) == 1 else certain + possible * (not certain or name.isdecimal())
    if len(owners) != 1:
        raise UsageError(
            f"Cannot tell which of {', '.join(worlds)} the {what} {name!r:.200} is for. "
            "Correct it, or name its world, as in ENV=FILE."
        )
    return owners[0]


def _listing(make: MakeWorld) -> type[Listing] | None:
    """Return the class of a world that reads task lists itself, or None.

    A user's subclass of one of our worlds counts only if it keeps the constructor's `_listed`.
    """
    kind = make.func if isinstance(make, partial) else make
    takes_list = "_listed" in inspect.signature(make).parameters
    return kind if takes_list and isinstance(kind, type) and issubclass(kind, Listing) else None
