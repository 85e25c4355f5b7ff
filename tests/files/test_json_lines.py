"""A row is written as one line of ASCII, and rows read alike wherever their text is cut."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.files.json_lines import file_pieces, json_line, json_rows, logged_rows

PATH = Path("rows.json")


def cuts(text):
    return [[text[at : at + size] for at in range(0, len(text), size)] for size in range(1, len(text) + 1)]


@pytest.mark.parametrize(
    "value",
    ['a "b"\\\r\n\x0b\x1c\0', "café 🙂", "a\u2028b\x85", "\ud800", np.str_("a"), 2**70, [None, True, {}]],
    ids=ascii,
)
def test_a_row_is_one_ascii_line_and_reads_back(value):
    line = json_line({"value": value})
    assert len(line.decode("ascii").splitlines()) == 1 and line.endswith(b"\n")
    assert json.loads(line) == {"value": value}


def test_floats_are_spelled_as_python_spells_them():
    assert json_line([math.nan, math.inf, 1e-7, 1e22]) == b"[NaN,Infinity,1e-07,1e+22]\n"


def test_rows_and_their_lines_do_not_depend_on_the_cuts():
    text = '\n[{"a": [1.5, null,\n "]\\u00e9"]},\n\n {"b": true}]\n{}'
    for pieces in cuts(text):
        assert list(json_rows(PATH, pieces)) == [(2, {"a": [1.5, None, "]é"]}), (5, {"b": True}), (6, {})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{}\n{"a": 1\n{}\n', "Line 2 .* not valid JSON .* on line 3"),
        ('{}\n{"a": "cut', "Line 2 .* not valid JSON .* on line 2"),
        ("[{},\n{},\n", "Line 2 .* never closed"),
        ('{}\n{"a": "a row that is too long"}', "Line 2 .* limit of 20 characters"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    for pieces in cuts(text):
        with pytest.raises(DataError, match=message):
            list(json_rows(PATH, pieces, longest=20))


def test_nothing_after_a_damaged_line_is_read():
    pieces = iter(['{"a": oops}\n', "{}\n"])
    with pytest.raises(DataError, match="Line 1 "):
        list(json_rows(PATH, pieces))
    assert list(pieces) == ["{}\n"]


def test_a_bad_byte_deep_in_a_file_is_named_with_its_line(tmp_path):
    (path := tmp_path / PATH).write_bytes(b"{}\n" * 100_000 + b'{"a": "\xe9"}')
    with pytest.raises(DataError, match=r"Line 100001 .* UTF-8"):
        list(file_pieces(path))


def test_a_log_is_read_without_the_line_that_was_cut_off(tmp_path):
    (path := tmp_path / "log.jsonl").write_bytes(b'{"a":1}\n["b"]\n{"c":')
    assert logged_rows(path) == [{"a": 1}, ["b"]]
