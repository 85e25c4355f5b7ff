"""The quick reader and writer agree with `json`."""

import json
import math

import numpy as np
import pytest

from taskperturb_envs.files.json_lines import exact_line, parse_line, quick_line


@pytest.mark.parametrize("write", [quick_line, exact_line])
@pytest.mark.parametrize(
    "value",
    ['a "b"\\\r\n\x0b\x1c\0', "café 🙂", "a\u2028b\x85", "\ud800", np.str_("a"), 2**70, [None, True, {}]],
    ids=ascii,
)
def test_a_row_is_one_ascii_line_and_reads_back(write, value):
    line = write({"value": value})
    assert len(line.decode("ascii").splitlines()) == 1 and line.endswith(b"\n")
    assert json.loads(line) == parse_line(line) == {"value": value}


def test_a_number_that_is_not_finite_is_kept():
    low, high = parse_line(exact_line([math.nan, math.inf]))
    assert math.isnan(low) and high == math.inf


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_an_editor_saved_is_read(encoding):
    assert parse_line('{"a": "é"}\r\n'.encode(encoding)) == {"a": "é"}


@pytest.mark.parametrize("line", [b"", b'{"a": 1', b'{"a": 1}{"a": 2}', b'"\xe9"'])
def test_a_damaged_line_is_a_value_error(line):
    with pytest.raises(ValueError, match=r"Expecting|Extra data|can't decode"):
        parse_line(line)
