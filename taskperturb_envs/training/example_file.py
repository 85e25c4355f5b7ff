"""This module reads the examples to train on, a row at a time."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.version import FORMAT_VERSION
from taskperturb_envs.files.json_lines import file_pieces, json_rows
from taskperturb_envs.files.parquet import parquet_rows
from taskperturb_envs.files.text import on_line
from taskperturb_envs.policies.models.prompting.layout import stored_prompter
from taskperturb_envs.policies.models.prompting.prompts import Prompter
from taskperturb_envs.results.episodes import UncheckedRow
from taskperturb_envs.runs.pairs.command import PAIRS
from taskperturb_envs.storage.run_folder import MANIFEST

_NAMES = ("examples.jsonl", "examples.parquet")


@dataclass(frozen=True)
class ExampleFile:
    """This is a file of training examples. One `from_pairs` has its prompts' wording and limit."""

    path: Path
    prompter: Prompter | None = None
    max_prompt_chars: int | None = None
    from_pairs: bool = False

    @classmethod
    def find(cls, examples: str | os.PathLike[str]) -> ExampleFile:
        path = Path(examples).expanduser()
        if path.is_dir():
            path = next((path / name for name in _NAMES if (path / name).is_file()), path / _NAMES[0])
        if not path.is_file():
            raise DataError(
                f"There is no file {path}. Give a JSON Lines or Parquet file, "
                "or the folder of a finished `taskperturb pairs`."
            )
        # A user's file may stand beside no manifest, or beside another tool's.
        if not (beside := path.with_name(MANIFEST)).is_file():
            return cls(path)
        try:
            manifest = json.loads(beside.read_bytes())
            if not isinstance(manifest, dict) or manifest.get("command") != PAIRS.name:
                return cls(path)
            prompt = manifest["prompt"]
            prompter = stored_prompter(str(prompt["template"]), bool(prompt["ask"]), prompt.get("layout"))
            return cls(path, prompter, prompt.get("max_prompt_chars"), from_pairs=True)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise DataError(
                f"{beside} is damaged, and it tells how to prompt the model. Restore it."
            ) from None

    @property
    def unit(self) -> str:
        return "row" if self.path.suffix.lower() == ".parquet" else "line"

    def rows(self) -> Iterator[tuple[int, UncheckedRow]]:
        """Yield each row with the number of its line, or of its row in Parquet."""
        path = self.path
        for number, row in parquet_rows(path) if self.unit == "row" else json_rows(path, file_pieces(path)):
            if not isinstance(row, dict):
                raise on_line(path, number, "is not a JSON object. Give JSON Lines or a .parquet file.")
            if row.get("format_version") not in (None, FORMAT_VERSION):
                raise DataError(
                    f"{self.path} has format version {row['format_version']!r} on {self.unit} {number}, "
                    f"and this release reads {FORMAT_VERSION}. Upgrade taskperturb-envs."
                )
            yield number, row
