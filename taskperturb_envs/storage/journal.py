"""This module stores each row as it ends, so that a run that is stopped at any moment can resume."""

from __future__ import annotations

import json
import os
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.files.text import replace_file, write_json
from taskperturb_envs.results.episodes import Manifest, RunRow
from taskperturb_envs.storage.growth import grown_manifest
from taskperturb_envs.storage.manifest import begin_folder, check_same_settings, differences
from taskperturb_envs.storage.run_folder import MANIFEST, RunFolder, remove_results

_ABSENT = -1


class RowNumbering(Protocol):
    """This gives each of a run's `len()` rows a number below `capacity`, which orders a finished file."""

    @property
    def capacity(self) -> int: ...

    def __len__(self) -> int: ...

    def number_of(self, row: RunRow) -> int:
        """Return a row's number, or raise `KeyError` for a row of another run."""


class Journal:
    """A journal begins a run in a locked folder, or resumes the one there if its settings are the same.

    With `may_grow`, the run `grows` if the plan has new rows, and all the stored ones too. A journal changes
    no stored run until `make_room` is called.
    """

    def __init__(self, folder: Path, plan: RowNumbering, manifest: Manifest, may_grow: bool = False) -> None:
        begin_folder(folder, manifest)
        self.run, self._plan = RunFolder(folder), plan
        self.grows = may_grow and self._grow(manifest)
        check_same_settings(folder, self.run.manifest, manifest)
        self._starts, self._count = array("q", [_ABSENT]) * plan.capacity, 0
        self.any_played = False
        self._file: BinaryIO | None = None
        self._recover()

    def __len__(self) -> int:
        return self._count

    def __contains__(self, number: int) -> bool:
        return self._starts[number] != _ABSENT

    def make_room(self) -> None:
        """Call this before the first `add`. Errors go, to be tried again, and so does a half-written line."""
        remove_results(self.run.folder)
        if self.grows:
            write_json(self.run.folder / MANIFEST, self.run.manifest)
            self.run = RunFolder(self.run.folder)
        with self.run.path.open("a+b") as file:
            file.truncate(self._end)
            file.seek(max(0, self._end - 1))
            whole = file.read() in (b"", b"\n")
        if self._kept < self._end or not whole:
            self._rewrite()

    def add(self, number: int, line: bytes) -> None:
        try:
            self._file = self._file or self.run.path.open("ab", buffering=0)
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError as error:
            with suppress(OSError):
                os.truncate(self.run.path, self._end)
            raise DataError(
                f"Cannot write to {self.run.path}: {error.strerror}. The {self._count} pairs there are safe. "
                "Put that right, and run the same command to resume."
            ) from None
        self._starts[number] = self._end
        self._end += len(line)
        self._count += 1

    def close(self) -> None:
        """Call this after the last `add`, and before `sort`."""
        if self._file:
            self._file.close()
            self._file = None

    def rows(self, numbers: Sequence[int]) -> list[Any]:
        return (
            [json.loads(line) for line in self._lines([self._starts[n] for n in numbers])] if numbers else []
        )

    def sort(self) -> None:
        """Put the lines in the plan's order, so that the file does not depend on how it was played."""
        if any(later < earlier for earlier, later in pairwise(s for s in self._starts if s != _ABSENT)):
            self._rewrite()

    def _grow(self, wanted: Manifest) -> bool:
        if not (
            differences(self.run.manifest, wanted) and (grown := grown_manifest(self.run.manifest, wanted))
        ):
            return False
        try:
            for line in self.run.lines():
                self._plan.number_of(line.row)
        except KeyError:
            return False
        self.run.manifest = grown
        return True

    def _recover(self) -> None:
        self._end = self._kept = 0
        for line, start, end, row in self.run.lines():
            try:
                number = self._plan.number_of(row)
            except (KeyError, TypeError):
                raise self.run.damaged(line, "is from another run") from None
            if number in self:
                raise self.run.damaged(line, "repeats an earlier pair")
            self._end = end
            if row["error"] is None:
                self._starts[number] = start
                self._count, self._kept = self._count + 1, self._kept + end - start
                self.any_played |= row["original"] is not None

    def _rewrite(self) -> None:
        numbers = array("q", (number for number, start in enumerate(self._starts) if start != _ABSENT))
        sizes = array("q")

        def read_and_measure() -> Iterator[bytes]:
            for line in self._lines(array("q", map(self._starts.__getitem__, numbers))):
                sizes.append(len(line))
                yield line

        try:
            replace_file(self.run.path, read_and_measure())
        except OSError as error:
            raise DataError(
                f"Cannot write a tidied copy of {self.run.path}: {error.strerror}. Its pairs are safe. "
                "Put that right, and run the same command to resume."
            ) from None
        for number, start in zip(numbers, accumulate(sizes, initial=0), strict=False):
            self._starts[number] = start
        self._end = sum(sizes)

    def _lines(self, starts: Sequence[int]) -> Iterator[bytes]:
        with self.run.path.open("rb") as file:
            for start in starts:
                file.seek(start)
                yield f"{file.readline().decode('utf-8-sig').rstrip()}\n".encode()
