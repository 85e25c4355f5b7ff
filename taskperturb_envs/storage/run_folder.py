"""This module reads a run's folder, and locks it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from typing_extensions import NotRequired, TypedDict

from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.core.version import FORMAT_VERSION
from taskperturb_envs.results.episodes import Manifest, Sitting
from taskperturb_envs.storage.migrations import migrate_manifest, row_migration

MANIFEST, SUMMARY, REPORT = "manifest.json", "summary.json", "report.html"
ROW_FILES = {
    "diagnose": "pairs.jsonl",
    "probe": "probes.jsonl",
    "pairs": "episodes.jsonl",
    "validate": "checks.jsonl",
}
_LABELS = ("env", "data", "split", "policy", "perturbation", "family", "task_id")
_REMARKS = ("kind", "skipped", "error")
_ROW_KEYS = {*_LABELS, *_REMARKS, "format_version", "task_type", "cluster", "original", "perturbed"}
_IDENTITY = ("env", "split", "run_seed", "policy", "perturbation", "task_id", "variant")
_DEEPEST = 64
"""The most levels of nesting in a manifest. Ours have under ten, and Python gives up near a thousand."""
_EXPORT = re.compile(
    r"tables/(?:main|summary|comparisons|verdicts|drop|scores|failures|by-(?:kind|task-type|seed)|survey|counts|steps"
    r"|attention|examples|methods|samples|first-attempts)\.(?:csv|tex|md)"
    r"|figures/(?:outcomes-.+|(?:heat|attention|curves)-\d+)\.svg"
)


class _ReadableWorld(TypedDict):
    env: str
    data: str
    split: str
    given: dict[str, Any]
    source: dict[str, Any]
    arguments: dict[str, Any]
    max_episode_steps: int


class _Readable(TypedDict):
    """These are the parts of a manifest that a report or a resume looks into."""

    seed: int
    worlds: list[_ReadableWorld]
    versions: dict[str, str | None]
    policies: list[dict[str, Any]]
    notes: dict[str, dict[str, Any]]
    code: dict[str, str]
    policy_versions: dict[str, list[str]]
    perturbation_versions: dict[str, str]
    seeds: NotRequired[list[int]]
    rows: NotRequired[int]
    servers: NotRequired[dict[str, list[str]]]
    task_files: NotRequired[dict[str, str]]
    resumed: NotRequired[list[Sitting]]


class Line(NamedTuple):
    number: int
    start: int
    end: int
    row: Any


def read_manifest(folder: Path) -> Any:
    """Return the manifest in the folder of any command, `train` included, in today's shape."""
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        version, _ = manifest["format_version"], str(manifest["command"])
    except OSError as error:
        raise DataError(
            f"{folder} is not a run: cannot read {MANIFEST} ({error.strerror}). "
            "Give the folder that was a run's --out."
        ) from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise damaged_manifest(folder) from None
    check_version(version, path)
    if _is_too_deep(manifest):
        raise damaged_manifest(folder)
    migrate_manifest(manifest)
    return manifest


def _is_too_deep(value: object) -> bool:
    level: list[Any] = [value]
    for _ in range(_DEEPEST):
        nested = (
            inner.values() if isinstance(inner, dict) else inner
            for inner in level
            if isinstance(inner, dict | list)
        )
        level = [item for inner in nested for item in inner]
    return bool(level)


def remove_results(folder: Path) -> None:
    """Remove all that was computed from the rows, before they change. Users' own files stay."""
    for name in (SUMMARY, REPORT):
        (folder / name).unlink(missing_ok=True)
    for path in (*folder.glob("tables/*"), *folder.glob("figures/*")):
        if _EXPORT.fullmatch(path.relative_to(folder).as_posix()):
            path.unlink()


def damaged_manifest(folder: Path) -> DataError:
    return DataError(
        f"{folder / MANIFEST} is damaged, or not a run's manifest. Restore it, or use another folder."
    )


class RunFolder:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self.rows_read = self.line = 0
        """`line` is the number of the one that `rows` gave last, or 0 unless it is reading."""
        self.manifest: Manifest = read_manifest(self.folder)
        try:
            self.command = self.manifest["command"]
            self.path = self.folder / ROW_FILES[self.command]
            tasks = sum(world["tasks_drawn"] for world in self.manifest["worlds"])
            columns = len(self.manifest["policies"]) * len(self.manifest["perturbations"])
            self.seeds = self.manifest.get("seeds", [self.manifest["seed"]])
            self.rows_planned = self.manifest.get("rows", tasks * columns * len(self.seeds))
            msgspec.convert(self.manifest, _Readable)
        except (LookupError, TypeError, msgspec.ValidationError):
            raise damaged_manifest(self.folder) from None

    def rows(self) -> Iterator[Any]:
        """Yield the stored pairs, for measuring.

        One that is there twice would count twice, so it is refused.
        """
        seen: set[int] = set()
        for number, _, _, row in self.lines():
            key = hash(tuple(map(row.get, _IDENTITY)))
            if key in seen:
                raise self.damaged(number, "repeats an earlier pair")
            seen.add(key)
            self.line = number
            yield row
        self.rows_read, self.line = len(seen), 0

    @property
    def unfinished(self) -> bool:
        """Return whether rows are missing, which is known once `rows` has been read."""
        return bool(self.rows_read < self.rows_planned)

    def lines(self) -> Iterator[Line]:
        """Yield each whole row. A last line that was cut off in writing holds no pair, and is passed over."""
        if not self.path.exists():
            return
        end, cut, migrate = 0, None, row_migration(self.manifest)
        # A row is longer than the usual buffer.
        with self.path.open("rb", buffering=2**20) as file:
            for number, text in enumerate(file, 1):
                start, end = end, end + len(text)
                if not text.strip():
                    continue
                if cut is not None:
                    raise self.damaged(cut, "is not whole JSON")
                try:
                    row = json.loads(text)
                except RecursionError:
                    raise self.damaged(number, "is nested too deeply to be a pair") from None
                except ValueError:
                    if b"}\r{" in text:
                        raise DataError(f"{self.path} has CR line ends. Save it with LF or CRLF.") from None
                    cut = number
                    continue
                if not (isinstance(row, dict) and row.keys() >= _ROW_KEYS):
                    raise self.damaged(number, "is not a pair")
                check_version(row["format_version"], self.path)
                try:
                    migrate(row)
                except (LookupError, TypeError):
                    raise self.damaged(number, "is not a pair") from None
                numbers = row["variant"], row["run_seed"]
                texts = (*map(row.get, _LABELS), *(row[key] or "" for key in _REMARKS))
                types = {*map(type, texts)}, {*map(type, numbers)}, type(row.get("privileged", False))
                if types != ({str}, {int}, bool):
                    raise self.damaged(number, "is not a pair")
                yield Line(number, start, end, row)

    def malformed(self, error: Exception) -> DataError:
        return self.damaged(self.line, f"is malformed ({type(error).__name__}: {error!s:.200})")

    def damaged(self, number: int, cause: str) -> DataError:
        return DataError(
            f"Line {number} of {self.path} {cause}. Delete that line. "
            "The command that began the run then plays whatever is missing."
        )


def check_version(version: object, path: Path) -> None:
    if version != FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version!r}, and this release reads "
            f"{FORMAT_VERSION}. Upgrade taskperturb-envs."
        )


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Keep other commands from writing to a folder.

    The system frees the lock when its process ends, however it ends.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UsageError(
            f"Another command is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    try:
        yield
    finally:
        lock.release()
