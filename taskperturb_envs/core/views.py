"""This module has the values that a world hands to the environment."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.results.episodes import Status


class Progress(NamedTuple):
    """This is where one goal stands now. `score` is upstream's, from 0 to 1."""

    score: float
    status: Status


OPEN = Progress(0.0, "open")
MET = Progress(1.0, "met")


class View(NamedTuple):
    """This is what the agent sees, and the progress on each goal that was passed to `start`.

    `details` are the world's own keys of `info`: JSON values, each key always of one type.
    """

    text: str
    actions: tuple[str, ...]
    progress: tuple[Progress, ...]
    details: Mapping[str, object] | None = None


class Source(NamedTuple):
    """This says where a world's tasks are from.

    `details` is JSON for a run's manifest, with a fingerprint.
    """

    data: str
    split: str
    details: Mapping[str, object] = {}


def check_data(data: object) -> None:
    if not isinstance(data, str | os.PathLike) or data == "":
        raise UsageError(f"data must be 'builtin', 'official' or a folder, not {data!r}.")


def data_label(data: str | os.PathLike[str]) -> str:
    """Return a folder by its absolute path, which says the same wherever a result is read."""
    if isinstance(data, str) and data in ("builtin", "official"):
        return data
    return os.path.abspath(Path(data).expanduser())  # noqa: PTH100


class Listed(NamedTuple):
    """This is a task as a list names it, with any `item_id` of AgentGym's and any `text` given for it."""

    name: str
    number: int | None = None
    text: str = ""


class Labels(NamedTuple):
    """This is a task's type, and the cluster of tasks that are not independent of it."""

    task_type: str
    cluster: str


class Facets(NamedTuple):
    """This says what a holdout can tell tasks apart by.

    `environment` is the room, variation or product, and `category` the kind of product, where there is one.
    """

    domain: str
    task_type: str
    combination: str
    environment: str
    category: str = ""


class Briefing(NamedTuple):
    """This is what a prompt says of a world, whatever the task. `example` is a transcript in ReAct's form."""

    rules: str
    example: str = ""
