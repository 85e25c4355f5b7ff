"""Put off listing ScienceWorld's valid actions until a script reads them from `info`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

_KEY = "valid"


class LazyInfo(dict[str, object]):
    """This `info` dictionary fills in `"valid"` when that key is read, or all the values at once."""

    def __init__(self, known: Mapping[str, object], list_valid: Callable[[], list[str]]) -> None:
        super().__init__(known)
        self._list_valid: Callable[[], list[str]] | None = list_valid

    def fill(self) -> None:
        if self._list_valid and dict.get(self, _KEY, ()) is None:
            self[_KEY] = self._list_valid()
        self._list_valid = None

    def __iter__(self) -> Iterator[str]:
        """Iterate as `dict` does. Without this override, `dict(info)` would bypass `__getitem__`."""
        return super().__iter__()

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)

    def __eq__(self, other: object) -> bool:
        return dict(self) == (dict(other) if isinstance(other, LazyInfo) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def _filling(name: str, by_key: bool) -> Callable[..., Any]:
    def method(self: LazyInfo, *arguments: object) -> Any:
        if not by_key or arguments[:1] == (_KEY,):
            self.fill()
        return getattr(dict, name)(self, *arguments)

    return method


for _name in ("__getitem__", "get", "pop", "setdefault"):
    setattr(LazyInfo, _name, _filling(_name, by_key=True))
for _name in ("items", "values", "copy", "popitem", "__repr__", "__or__", "__ror__"):
    setattr(LazyInfo, _name, _filling(_name, by_key=False))
