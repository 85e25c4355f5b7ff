"""An exported line is the one that `json` would write, and text that is no Unicode is refused."""

import numpy as np
import pytest

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.datasets.writers import writer
from taskperturb_envs.files.json_lines import json_line


def test_an_exported_line_is_spelled_as_a_stored_one(tmp_path):
    values = [
        'a "b"\\\r\n\b\f\x0b\x1c\0',
        "café 🙂\\é",
        "a\u2028b\x85",
        np.str_("é"),
        2**70,
        [None, True, {}],
    ]
    rows = [{"é": value} for value in values]
    writer("jsonl")(tmp_path / "rows", {}, iter(rows))
    assert (tmp_path / "rows").read_bytes() == b"".join(map(json_line, rows))


def test_half_of_a_surrogate_pair_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(DataError, match=r"heat \\ud83d.* surrogate"):
        writer("jsonl")(tmp_path / "rows", {}, iter([{"task": "heat \ud83d"}]))
    assert not list(tmp_path.iterdir())
