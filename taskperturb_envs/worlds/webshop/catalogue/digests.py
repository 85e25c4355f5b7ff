"""Notice that a file has changed, without reading gigabytes at each start."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.fingerprints import file_sha256
from taskperturb_envs.files.cache import cache_folder

ALWAYS_HASHED_BYTES = 2**24


def stamp_of(path: Path) -> str:
    """Make a stamp that any write changes, since a file's change time cannot be set back."""
    status = path.stat()
    return f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def digest_of(path: Path) -> str:
    """Return the SHA-256. That of a large file is noted, and computed again only once it is touched."""
    large = path.stat().st_size > ALWAYS_HASHED_BYTES
    note = cache_folder() / "webshop" / "digests" / hashed(stamp_of(path))
    with suppress(OSError):
        if large and len(noted := note.read_text()) == 2 * hashlib.sha256().digest_size:
            return noted
    try:
        digest = file_sha256(path)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if large:
        # The note only saves time, so a read-only cache does without it.
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(digest)
    return digest


def hashed(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]
