"""This module reads a user's Parquet file."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import DataError, MissingExtra

_ROWS_AT_ONCE = 512


def parquet_rows(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield each row with its number, from 1."""
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise MissingExtra.needed_by("Parquet", "parquet", error) from error
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            batches = file.iter_batches(_ROWS_AT_ONCE)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"Cannot read {path} as Parquet: {error} Write it again.") from None
