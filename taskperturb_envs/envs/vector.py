"""This module puts many environments' values side by side, in a batch or in `AsyncVectorEnv`'s memory."""

from __future__ import annotations

import multiprocessing
import pickle
from collections.abc import Mapping, Sequence
from importlib import import_module
from itertools import chain, product
from typing import Any, TypedDict, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.spaces import AnyText, TextTuple

CAPACITY = {AnyText: 2**20, TextTuple: 2**22}
"""Bytes for one environment's value."""
Infos = dict[str, "NDArray[Any] | Infos"]
"""For each key, the values of all environments."""
# Gymnasium 1.1 brought the modes.
NO_AUTORESET = (
    {"autoreset_mode": gym.vector.AutoresetMode.DISABLED} if hasattr(gym.vector, "AutoresetMode") else {}
)


class Observations(TypedDict):
    """This holds each key of an `Observation`, for all environments."""

    task: tuple[str, ...]
    text: tuple[str, ...]
    actions: tuple[tuple[str, ...], ...]


def stack_observations(space: gym.Space[Any], observations: Sequence[Mapping[str, object]]) -> Observations:
    empty: Any = create_empty_array(space, len(observations))
    return cast(Observations, concatenate(space, observations, empty))


def stack_infos(infos: Sequence[Mapping[str, object]]) -> Infos:
    """Return Gymnasium's layout, with a mask `_key` for each key. Its own code for that outlasts a step."""
    columns: Infos = {}
    for key in dict.fromkeys(chain.from_iterable(infos)):
        given = [info[key] for info in infos if key in info]
        whole = len(given) == len(infos)
        mask = np.ones(len(infos), np.bool_) if whole else np.array([key in info for info in infos])
        if isinstance(given[0], dict):
            columns[key] = stack_infos([cast(Mapping[str, object], info.get(key, {})) for info in infos])
        else:
            kind = type(given[0]) if type(given[0]) in (int, float, bool) else object
            columns[key] = column = np.full(len(infos), None if kind is object else 0, kind)
            column[mask] = np.fromiter(given, kind, len(given))
        columns[f"_{key}"] = mask
    return columns


class _LiveBatch(Sequence[Any]):
    """These are the workers' current values.

    Gymnasium reads shared memory once, expects a view, and returns a deep copy of that view on each step.
    """

    def __init__(self, buffers: Sequence[Any]) -> None:
        self._buffers = buffers

    def __len__(self) -> int:
        return len(self._buffers)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return tuple(_LiveBatch(self._buffers[index]))
        return pickle.loads(self._buffers[index])

    def __deepcopy__(self, memo: dict[int, Any]) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return repr(tuple(self))


def _create(space: AnyText | TextTuple, n: int = 1, ctx: Any = multiprocessing) -> tuple[Any, ...]:
    buffers = tuple(ctx.RawArray("c", CAPACITY[type(space)]) for _ in range(n))
    for index in range(n):
        _write(space, index, "" if isinstance(space, AnyText) else (), buffers)
    return buffers


def _read(space: AnyText | TextTuple, shared_memory: Sequence[Any], n: int = 1) -> Any:
    return _LiveBatch(shared_memory)


def _write(space: AnyText | TextTuple, index: int, value: Any, shared_memory: Sequence[Any]) -> None:
    data, buffer = pickle.dumps(value), shared_memory[index]
    if len(data) > len(buffer):
        raise UsageError(
            f"An observation of {len(data)} bytes does not fit in {len(buffer)} bytes of shared memory. "
            'Pass vector_kwargs={"shared_memory": False} to gym.make_vec.'
        )
    buffer[: len(data)] = data


def register_shared_memory() -> None:
    packages = ["gymnasium.vector"]
    if gym.__version__.startswith("0."):
        # There, `make_vec` uses a second set of the same functions.
        packages.append("gymnasium.experimental.vector")
    for utils, space in product([import_module(f"{package}.utils") for package in packages], CAPACITY):
        utils.create_shared_memory.register(space, _create)
        utils.read_from_shared_memory.register(space, _read)
        utils.write_to_shared_memory.register(space, _write)
