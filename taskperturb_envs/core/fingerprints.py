"""This module tells one version of a file, a package or a user's object from another."""

from __future__ import annotations

import hashlib
import inspect
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from itertools import chain
from numbers import Number
from pathlib import Path, PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)

import numpy as np

_CHUNK_BYTES = 2**20
_PLAIN = (str, bytes, Number, type(None), PurePath, re.Pattern, Enum, range)
_DEEPEST = 64
_PACKAGE = __name__.partition(".")[0]
_DRIFTED: dict[str, str] = {}
"""From the fingerprint that an object had after a run to the one that it had before."""


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def source_sha256(code: object) -> str | None:
    """Return the SHA-256 of the file that defines a class or function. A notebook's cell has none."""
    while isinstance(code, partial):
        code = code.func
    path = getattr(inspect.getmodule(code), "__file__", None)
    return file_sha256(Path(path)) if path and Path(path).is_file() else None


def installed_version(package: str) -> str | None:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(package)
    except PackageNotFoundError:
        return None


def fingerprint(value: object) -> str:
    """Return a fingerprint of a user's object: its code, and the values, functions and modules it uses.

    An installed library's object counts by its type alone. A `version` attribute stands in for it all.
    """
    found = _digest(value)
    return _DRIFTED.get(found, found)


@contextmanager
def allow_drift(values: Sequence[object]) -> Iterator[None]:
    """Keep these values' fingerprints the same across a run.

    A counter or a cache that a run itself changes does not make its owner another version.
    """
    before = list(map(fingerprint, values))
    try:
        yield
    finally:
        _DRIFTED.update(zip(map(_digest, values), before, strict=True))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(_contents(getattr(value, "version", value), {})).encode()).hexdigest()[:16]


def _contents(value: object, seen: dict[int, object], depth: int = 0) -> object:
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, set | frozenset):
        return sorted(ascii(_contents(item, seen.copy(), depth + 1)) for item in value)
    if isinstance(value, np.ndarray):
        return (
            _contents(value.tolist(), seen)
            if value.dtype == object
            else hashlib.sha256(value.tobytes()).hexdigest()
        )
    if id(value) in seen or depth > _DEEPEST:
        return "seen"
    if not isinstance(value, tuple | CodeType | MethodType):
        seen[id(value)] = value
    return [_contents(part, seen, depth + 1) for part in _parts(value)]


def _parts(value: object) -> Iterable[object]:
    match value:
        case list() | tuple():
            return value
        case dict():
            return chain.from_iterable(value.copy().items())
        case partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, value.__self__
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case CodeType():
            return value.co_code, value.co_names, value.co_consts
        case ModuleType():
            return value.__name__, _is_users(value.__name__) and source_sha256(value)
        case FunctionType() if _is_users(value.__module__):
            used = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
            return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, *used
        case CellType():
            with suppress(ValueError):
                return [value.cell_contents]
        case type() if _is_users(value.__module__):
            members = [
                item for item in vars(value).items() if item[0] == "__call__" or not _is_special(item[0])
            ]
            return *members, value.__bases__
        case type() | FunctionType() | BuiltinFunctionType():
            return value.__qualname__, getattr(value, "__wrapped__", None)
    state = getattr(value, "__dict__", {})
    if is_dataclass(value):
        return type(value), *(getattr(value, field.name, None) for field in fields(value))
    if _is_users(type(value).__module__) or isinstance(value, SimpleNamespace | Namespace):
        return type(value), state
    return type(value), state.get("__wrapped__")


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_special(name: str) -> bool:
    """Return whether a class's entry is Python's own, and so may hold line numbers or appear with use."""
    return name.startswith(("__", "_abc_"))


def _is_users(module: str | None) -> bool:
    top, path = str(module).partition(".")[0], getattr(sys.modules.get(str(module)), "__file__", None) or ""
    return top != _PACKAGE and top not in sys.stdlib_module_names and "-packages" not in path
