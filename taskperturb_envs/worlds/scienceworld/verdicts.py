"""Cache on disk what takes seconds of play to find out: solutions, and which goals they meet."""

from __future__ import annotations

import hashlib
import json
import uuid
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from taskperturb_envs.core.fingerprints import file_sha256
from taskperturb_envs.files.cache import CACHE_VARIABLE, cache_folder


class Verdicts:
    """The cache has one small file for each answer, which appears whole or not at all.

    Workers need no lock: two that ask the same question at once write the same answer.
    """

    def __init__(self, versions: Mapping[str, object]) -> None:
        # Any module of this world can alter a verdict, so its source is part of the key.
        code = [file_sha256(path) for path in sorted(Path(__file__).parent.rglob("*.py"))]
        self._folder = cache_folder() / "scienceworld" / _digest([code, versions])
        self._unsaved: dict[str, str] = {}

    def get(self, *question: Any) -> Any:
        """Return the stored answer, or None if there is none or it is damaged."""
        name = _digest(question)
        with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            stored = json.loads((self._folder / f"{name}.json").read_bytes())
            if stored["check"] == _digest([name, stored["answer"]]):
                return stored["answer"]
        return json.loads(self._unsaved.get(name, "null"))

    def put(self, *question: Any, answer: Any) -> None:
        name = _digest(question)
        stored = {"answer": answer, "check": _digest([name, answer])}
        part = self._folder / f"{name}.{uuid.uuid4().hex}.part"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            part.write_text(json.dumps(stored))
            part.replace(self._folder / f"{name}.json")
        except OSError as error:
            with suppress(OSError):
                part.unlink()
            if not self._unsaved:
                warnings.warn(
                    f"Cannot keep ScienceWorld's solutions in {self._folder} ({error.strerror}), so each "
                    f"environment will find them anew. Set {CACHE_VARIABLE} to a folder that you can write.",
                    stacklevel=2,
                )
            self._unsaved[name] = json.dumps(answer)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
