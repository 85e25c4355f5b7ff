"""This module finds the files that a diagnosed script reads and does not write, and which have changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.files.json_lines import logged_rows
from taskperturb_envs.runs.script.opened import REPLACED, STEP, UPDATE, WRITE, file_version

RECORD = "opened"


class Reading(NamedTuple):
    """This is one version of a file that a script read. A `fresh` one was made after the attempt began."""

    kind: str
    identity: str
    name: str
    version: str | None
    fresh: bool


@dataclass
class Opened:
    """This is what a script opened in one attempt. Only the `early` readings came before its last step."""

    played: bool
    readings: list[Reading] = field(default_factory=list)
    early: list[Reading] = field(default_factory=list)
    written: set[str] = field(default_factory=set)
    replaced: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, attempt: Path) -> Opened:
        opened, early, path = cls(any(attempt.glob("*.jsonl"))), 0, attempt / RECORD
        try:
            for kind, *rest in logged_rows(path)[1:] if path.exists() else ():
                if kind == STEP:
                    early = len(opened.readings)
                elif kind == WRITE:
                    opened.written.update(rest)
                elif kind == REPLACED:
                    opened.replaced += rest
                else:
                    opened.readings.append(Reading(kind, *rest))
        except (ValueError, TypeError, RecursionError):
            raise DataError(
                f"{path} is damaged. Delete its pass's folder, and run the same command."
            ) from None
        opened.early = opened.readings[:early]
        return opened

    def updated(self) -> set[str]:
        """Return the files that were open to both reading and writing, and are no longer as they were."""
        both = (each for each in self.readings if each.kind == UPDATE)
        return {each.name for each in both if file_version(Path(each.name)) != each.version}


def written_in(attempts: Sequence[Opened]) -> set[str]:
    return {identity for attempt in attempts for identity in attempt.written}


def input_versions(attempts: Sequence[Opened]) -> dict[str, list[str | None]]:
    """Return each version that these attempts read of each input, in the order in which they did.

    An attempt that took no step left nothing that could be stale. While a file is fresh whenever it is
    read, a program that is not Python is taken to write it.
    """
    versions: dict[str, list[str | None]] = {}
    written = written_in(attempts)
    for reading in (reading for attempt in attempts if attempt.played for reading in attempt.readings):
        if reading.identity not in written and (reading.name in versions or not reading.fresh):
            versions.setdefault(reading.name, []).append(reading.version)
    return versions
