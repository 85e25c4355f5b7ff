"""This module has spaces for any Unicode text. Gymnasium's `Text` has a fixed alphabet and length."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any, TypedDict, TypeVar

from gymnasium import spaces

T = TypeVar("T")
_SAMPLE_ALPHABET = string.ascii_letters + string.digits + " []é漢🙂"
_LONGEST_SAMPLE = 24


class Observation(TypedDict):
    """This is all that an agent may see."""

    task: str
    text: str
    actions: tuple[str, ...]


History = Sequence[tuple[Observation, str]]
"""An episode's earlier observations, each with the action that was taken on it."""


class _Unbounded(spaces.Space[T]):
    @property
    def is_np_flattenable(self) -> bool:
        return False

    def _sample_text(self, mask: Any, probability: Any) -> str:
        if mask is not None or probability is not None:
            raise ValueError(f"{self!r} has no fixed alphabet, so it takes no mask or probability.")
        size = int(self.np_random.integers(_LONGEST_SAMPLE + 1))
        return "".join(_SAMPLE_ALPHABET[i] for i in self.np_random.integers(len(_SAMPLE_ALPHABET), size=size))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class AnyText(_Unbounded[str]):
    """This space holds every string, the empty one included."""

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return self._sample_text(mask, probability)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class TextTuple(_Unbounded[tuple[str, ...]]):
    """This space holds every tuple of strings."""

    def sample(self, mask: Any = None, probability: Any = None) -> tuple[str, ...]:
        return tuple(self._sample_text(mask, probability) for _ in range(self.np_random.integers(1, 4)))

    def contains(self, x: Any) -> bool:
        return isinstance(x, tuple) and all(isinstance(item, str) for item in x)


def observation_space() -> spaces.Dict:
    return spaces.Dict({"task": AnyText(), "text": AnyText(), "actions": TextTuple()})
