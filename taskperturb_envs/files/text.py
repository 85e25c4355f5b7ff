"""This module reads text however it was saved, and writes a file so that it is whole or unchanged."""

from __future__ import annotations

import json
import logging
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from taskperturb_envs.core.errors import DataError

_LOG = logging.getLogger("taskperturb_envs")
_EXCEL = "cp1252"
"""What Excel's plain CSV is in Western locales. No other code page can be told from it for sure."""
_ENCODINGS = ["utf_32", "utf_16", "utf_8", _EXCEL]
"""The first two need their byte order mark. Without it, a NUL at the start gives them away."""
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")


def read_text(path: Path, most_bytes: int) -> str:
    """Return a user's text file, with any line ends as "\\n"."""
    from charset_normalizer import from_bytes

    try:
        with path.open("rb") as file:
            # A pipe has no size, so there the limit is found by reading.
            too_large = os.fstat(file.fileno()).st_size > most_bytes
            content = b"" if too_large else file.read(most_bytes + 1)
    except OSError as error:
        raise DataError(f"Cannot read {path.absolute()}: {error.strerror}.") from None
    if too_large or len(content) > most_bytes:
        raise DataError(f"{path} is over the limit of {most_bytes >> 20} MiB. Split it.")
    if content.startswith(_ARCHIVES):
        raise DataError(f"{path} is a workbook or an archive. Save it as CSV or JSON Lines.")
    # A sample of one byte leaves nothing to rank by, so the first encoding that fits the file is taken.
    found = from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if found is None or "\0" in str(found)[:2]:
        line = 1 if found else _first_line_not_utf8(content)
        raise on_line(path, line, "is not valid UTF-8. Save the file as UTF-8.")
    if found.encoding == _EXCEL:
        line = _first_line_not_utf8(content)
        _LOG.warning("%s is not UTF-8, so it is read as Windows-1252. Check line %d.", path, line)
    # Files that were joined have a byte order mark at each seam, and DOS tools end a file with Ctrl-Z.
    text = str(found).replace("\ufeff", "").rstrip("\x1a")
    return text.replace("\r\r\n", "\r\n").replace("\r\n", "\n").replace("\r", "\n")


def _first_line_not_utf8(content: bytes) -> int:
    return content.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1


def on_line(path: object, line: int, problem: str) -> DataError:
    """Return the error for a fault on one line of a user's file."""
    return DataError(f"Line {line} of {path} {problem}")


def write_json(path: Path, content: object) -> None:
    replace_file(path, [json.dumps(content, indent=2).encode(), b"\n"])


def replace_file(path: Path, chunks: Iterable[bytes]) -> None:
    with open_replacement(path) as file:
        file.writelines(chunks)


@contextmanager
def open_replacement(path: Path) -> Iterator[BinaryIO]:
    """Open a draft that replaces the file once it is whole.

    There must be one writer at a time: the draft has a fixed name, so that a killed process leaves no litter.
    """
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb", buffering=2**20) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
