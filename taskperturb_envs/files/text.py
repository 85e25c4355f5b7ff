"""Reading text however it was saved, and writing a file so that it is whole or unchanged."""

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
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")


def read_text(path: Path, most_bytes: int) -> str:
    """A user's text file, with any line ends as "\\n"."""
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
    # Left to rank every encoding, the library takes some valid UTF-8 for UTF-16.
    allowed = [json.detect_encoding(content).removesuffix("-sig"), _EXCEL]
    matches = from_bytes(content, cp_isolation=allowed, threshold=math.inf)
    found = min(matches, key=lambda match: match.encoding == _EXCEL, default=None)
    if found is None or found.encoding == _EXCEL:
        line = content.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        if found is None:
            raise DataError(f"Line {line} of {path} is not valid UTF-8. Save the file as UTF-8.")
        _LOG.warning("%s is not UTF-8, so it is read as Windows-1252. Check line %d.", path, line)
    # Files that were joined have a byte order mark at each seam, and DOS tools end a file with Ctrl-Z.
    text = str(found).replace("\ufeff", "").rstrip("\x1a")
    return text.replace("\r\r\n", "\r\n").replace("\r\n", "\n").replace("\r", "\n")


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
    """One writer at a time: the draft has a fixed name, so that a killed process leaves no litter."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb", buffering=2**20) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
