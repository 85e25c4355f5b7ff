"""This module loads a user's object from `py:module:name`."""

from __future__ import annotations

import importlib
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import UsageError

PREFIX = "py:"


def load_object(reference: str) -> Any:
    """Import the object. The module may be installed, on `PYTHONPATH`, or in the current folder."""
    module_name, _, name = reference.removeprefix(PREFIX).partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), *name.split("."))):
        raise UsageError(
            f"{reference!r} is not of the form py:module:name. "
            "For `act` in agents/mine.py, write py:agents.mine:act."
        )
    # An installed command, unlike `python -m`, does not look in the current folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"Cannot import {module_name!r} for {reference!r}: {type(error).__name__}: {error}. "
            "The module must be installed, on PYTHONPATH or in the current folder, and import without error."
        ) from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise UsageError(f"Module {module_name!r} ({module.__file__}) has no {name!r}.") from None
