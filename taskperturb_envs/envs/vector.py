"""Shared memory for the text spaces, so that `AsyncVectorEnv` works with its default arguments."""

from __future__ import annotations

import multiprocessing
import pickle
from collections.abc import Sequence
from typing import Any

from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.spaces import AnyText, TextTuple

CAPACITY = {AnyText: 2**20, TextTuple: 2**22}
"""Bytes for one environment's value."""


class _LiveBatch(Sequence[Any]):
    """The workers' current values.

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
    for space in CAPACITY:
        create_shared_memory.register(space, _create)
        read_from_shared_memory.register(space, _read)
        write_to_shared_memory.register(space, _write)
