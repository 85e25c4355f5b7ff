"""This module writes down which of the user's files a diagnosed script's Python process opens.

The script may start any Python, so the module needs only the standard library, and is loaded by its path.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
import time
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

RECORD_VARIABLE = "TASKPERTURB_SCRIPT_RECORD"
READ, UPDATE, WRITE, STEP, REPLACED = "read", "update", "write", "step", "replaced"
"""Each line of a record begins with one of these. A file that is open to `UPDATE` may never be written."""
MOST_BYTES = 2**26
_PACKAGE = "taskperturb_envs"
_NOT_THE_USERS = (
    *(f"{folder}{os.sep}" for folder in (Path(os.__file__).parent, Path(__file__).parents[2])),
    *("<frozen", "/proc/", "/sys/", "/etc/", "/usr/lib/", "/usr/share/"),
)


def is_users(path: str) -> bool:
    """Return whether a file is part of neither Python, an installed library nor the system."""
    return not path.startswith(_NOT_THE_USERS) and not any(
        f"{os.sep}{kind}-packages{os.sep}" in path for kind in ("site", "dist")
    )


def file_version(path: Path) -> str | None:
    """Return a file's SHA-256, or its size and time if it is as large as a model's weights."""
    try:
        status = path.stat()
        if status.st_size > MOST_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return None


def identity(path: Path) -> str:
    """Return what stands for a file's path. Scripts name their outputs after arguments, which may be keys."""
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]


class FileRecorder:
    """A recorder adds lines to the record of one attempt, which all of the script's processes share.

    The first line says when and where the attempt began. Files under that folder get relative names.
    """

    def __init__(self, record: Path) -> None:
        self._record = record
        self._seen: set[object] = set()
        with record.open("rb") as file:
            self._began, self._root = json.loads(file.readline())

    @classmethod
    def begin(cls, record: Path) -> FileRecorder:
        record.write_text(json.dumps([time.time_ns(), str(Path.cwd())]) + "\n", encoding="ascii")
        return cls(record)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.rename", "os.remove") or isinstance(arguments[0], int):
            return
        # Whatever is wrong with a path is for the script's own call to report.
        with suppress(OSError, ValueError, TypeError):
            paths = [os.path.abspath(os.fsdecode(p)) for p in arguments[: 2 if event == "os.rename" else 1]]  # noqa: PTH100
            if paths[0].endswith(".jsonl") and Path(paths[0]).parent == self._record.parent:
                self.note_step()
            elif is_users(paths[-1]) and not _is_our_call(sys._getframe().f_back):
                for path in map(Path, paths):
                    self.note(path, arguments[2] if event == "open" else os.O_WRONLY)

    def note(self, path: Path, flags: int = os.O_RDONLY) -> None:
        """Write down that a file is about to be opened with these flags of `os.open`."""
        if flags & (os.O_WRONLY | os.O_TRUNC) or (flags & os.O_CREAT and not path.exists()):
            if path not in self._seen:
                self._seen.add(path)
                self._add(WRITE, identity(path))
            return
        if path.parent.name == "__pycache__":
            path = Path(source_from_cache(str(path)))
        if path in self._seen or not path.is_file():
            return
        kind, modified = UPDATE if flags & os.O_RDWR else READ, path.stat().st_mtime_ns
        if (kind, path, modified) not in self._seen:
            self._seen.add((kind, path, modified))
            fresh = self._began < modified <= time.time_ns()
            self._add(kind, identity(path), self._name(path), file_version(path), fresh)

    def note_step(self) -> None:
        """Write down that the files read so far may have led to a step."""
        self._add(STEP)

    def note_replaced(self, module: str) -> None:
        if is_users(module):
            self._add(REPLACED, self._name(Path(module)))

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._root) if Path(self._root) in path.parents else path)

    def _add(self, *line: object) -> None:
        with self._record.open("ab", buffering=0) as file:
            file.write(json.dumps(line).encode() + b"\n")


def _is_our_call(frame: FrameType | None) -> bool:
    """Return whether this package opens a file, as it does a world's data, and no code of the user's."""
    while frame:
        if str(frame.f_globals.get("__name__")).partition(".")[0] == _PACKAGE:
            return True
        if is_users(frame.f_code.co_filename):
            return False
        frame = frame.f_back
    return False
