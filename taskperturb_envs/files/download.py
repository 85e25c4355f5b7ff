"""This module fetches an archive, checks it, and unpacks it safely."""

from __future__ import annotations

import errno
import shutil
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import requests
from filelock import FileLock, Timeout
from tenacity import Retrying, retry_if_exception_type, retry_if_not_exception_type, stop_after_attempt
from tqdm import tqdm

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.fingerprints import file_sha256

_TIMEOUT_SECONDS = 30
_ATTEMPTS = 3
_CHUNK_BYTES = 2**16
MOST_UNPACKED_BYTES = 2**34
_FAULTS_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.EIO)


class Archive(NamedTuple):
    """This is a file to download. `sha256` is None to accept any content."""

    url: str
    sha256: str | None

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@contextmanager
def downloading_into(folder: Path) -> Iterator[Path]:
    """Lock a folder, and yield one within it for unfinished files. That stays only if the block fails."""
    (work := folder / ".download").mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".download.lock", timeout=0):
            yield work
            shutil.rmtree(work)
    except Timeout:
        raise DataError(f"Another download into {folder} is running. Wait for it to end.") from None


def fetch(archive: Archive, folder: Path) -> Path:
    """Download into `folder`, going on from whatever an earlier try left there."""
    path, part = folder / archive.name, folder / f"{archive.name}.part"
    if not path.exists():
        lost = retry_if_exception_type(requests.RequestException)
        unrefused = retry_if_not_exception_type(requests.HTTPError)
        try:
            Retrying(stop=stop_after_attempt(_ATTEMPTS), retry=lost & unrefused, reraise=True)(
                _extend, part, archive
            )
        except requests.RequestException as error:
            raise DataError(
                f"Cannot download {archive.url}: {error}. Check the connection or the mirror, then "
                "run the same command, which keeps what has arrived."
            ) from None
        part.replace(path)
    if archive.sha256 is not None and (found := file_sha256(path)) != archive.sha256:
        path.unlink()
        raise DataError(
            f"{archive.name} has SHA-256 {found}, not {archive.sha256}, and was discarded. Run the same "
            "command to fetch it again. For a mirror that packed the files anew, add --skip-checksum."
        )
    return path


def unpack(path: Path, folder: Path) -> None:
    """Unpack a zip file. One that is damaged or unsafe is discarded, so that the next try fetches it anew."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            _check_safe(members)
            for member in tqdm(members, desc=f"unpacking {path.name}", unit="file"):
                archive.extract(member, folder)
    # `zipfile` and each of its decompressors have their own errors, which share no base.
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _FAULTS_OF_THE_DISK:
            raise DataError(
                f"Cannot unpack {path.name} in {folder}: {error.strerror}. The download is kept, so put that "
                "right and run the same command."
            ) from None
        path.unlink()
        raise DataError(
            f"{path.name} is damaged, unsafe or packed in an unsupported way ({error}), and was discarded. "
            "Try again. A mirror must hold plain zip files, deflated and with no password."
        ) from None


def _extend(part: Path, archive: Archive) -> None:
    have = part.stat().st_size if part.exists() else 0
    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={have}-"} if have else {})}
    with requests.get(archive.url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        content_range = response.headers.get("Content-Range", "")
        resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
        refused = response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
        if refused and content_range == f"bytes */{have}":
            return
        if have and (refused or (resumed and not content_range.startswith(f"bytes {have}-"))):
            part.unlink()
            return _extend(part, archive)
        response.raise_for_status()
        have, length = have if resumed else 0, response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdecimal() else None
        with (
            part.open("ab" if resumed else "wb") as file,
            tqdm(desc=archive.name, initial=have, total=total, unit="B", unit_scale=True) as bar,
        ):
            for chunk in response.iter_content(_CHUNK_BYTES):
                bar.update(file.write(chunk))
    if total is not None and part.stat().st_size < total:
        raise requests.ConnectionError("the connection closed early")


def _check_safe(members: list[zipfile.ZipInfo]) -> None:
    if sum(member.file_size for member in members) > MOST_UNPACKED_BYTES:
        raise zipfile.BadZipFile(f"it unpacks to over {MOST_UNPACKED_BYTES // 2**30} GiB")
    for member in members:
        # A Windows path splits at both kinds of slash, and knows drives.
        name = PureWindowsPath(member.filename)
        if name.anchor or ".." in name.parts or stat.S_ISLNK(member.external_attr >> 16):
            raise zipfile.BadZipFile(f"{member.filename} is a link, or leads out of the folder")
