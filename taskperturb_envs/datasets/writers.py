"""This module streams rows into a JSON or Parquet file, which is always either whole or absent."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import msgspec

from taskperturb_envs.core.errors import DataError, MissingExtra, one_of
from taskperturb_envs.files.text import open_replacement, replace_file

Columns = Mapping[str, object]
"""These are the columns' types. `[T]` is a list of T, and a mapping or a `TypedDict` is a record."""
Record = Mapping[str, object]
Writer = Callable[[Path, Columns, Iterator[Record]], None]
FORMATS = ("jsonl", "parquet", "json")
_ROWS_IN_GROUP = 1000
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
# The hook is for a subclass of `str`, such as NumPy's.
_encode = msgspec.json.Encoder(enc_hook=str.__str__).encode


class TypeOf(NamedTuple):
    """This is a column's type where only a user's value shows it."""

    sample: object


def writer(format: str) -> Writer:
    if one_of("format", format, FORMATS) != "parquet":
        return _write_jsonl if format == "jsonl" else _write_json
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError as error:
        raise MissingExtra.needed_by("Parquet", "parquet", error) from error
    return _write_parquet


def _export_line(row: Record) -> bytes:
    """Return a row as one line of ASCII, several times as quickly as `json` would."""
    try:
        line = _encode(row)
    except UnicodeEncodeError as error:
        around = error.object[max(0, error.start - 40) : error.end + 40]
        raise DataError(
            f"The text {around!a} has half of a surrogate pair, which no tokenizer can read. "
            "Correct it in the file or the perturbation that it comes from."
        ) from None
    if not line.isascii():
        line = _NOT_ASCII.sub(lambda run: json.dumps(run[0].decode())[1:-1].encode(), line)
    return line + b"\n"


def _write_jsonl(path: Path, columns: Columns, rows: Iterator[Record]) -> None:
    replace_file(path, map(_export_line, rows))


def _write_json(path: Path, columns: Columns, rows: Iterator[Record]) -> None:
    lines = (b"," * bool(place) + _export_line(row) for place, row in enumerate(rows))
    replace_file(path, chain([b"[\n"], lines, [b"]\n"]))


def _write_parquet(path: Path, columns: Columns, rows: Iterator[Record]) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    scalars: dict[object, Any] = {
        int: pa.int64(),
        str: pa.string(),
        str | None: pa.string(),
        bool: pa.bool_(),
    }

    def arrow_type(kind: Any) -> Any:
        if isinstance(kind, TypeOf):
            return pa.scalar(kind.sample).type
        if isinstance(kind, list) or get_origin(kind) is list:
            return pa.list_(arrow_type((get_args(kind) or kind)[0]))
        if isinstance(kind, Mapping):
            return pa.struct({name: arrow_type(inner) for name, inner in kind.items()})
        return scalars[kind] if kind in scalars else arrow_type(get_type_hints(kind))

    schema = pa.schema(arrow_type(columns))
    with open_replacement(path) as file, ParquetWriter(file, schema, compression="zstd") as table:
        while group := list(islice(rows, _ROWS_IN_GROUP)):
            table.write_table(pa.Table.from_pylist(group, schema))
