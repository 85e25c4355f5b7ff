"""A text file reads the same in each encoding that the manual accepts."""

import pytest

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.files.text import read_text

TEXTS = [
    "é",
    "“quoted” — text…",
    "把杯子放进柜子里",
    "положи кружку",
    "🙂🙂",
    "[MASK] ### ~~~ |||",
    "€5 ½ ° ™",
    "\x1b[0m",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_no_text_is_taken_for_another_encoding(tmp_path, encoding):
    checked = 0
    for text in (
        f"id,{'plain, ' * plain}{sample * count}\n"
        for sample in TEXTS
        for count in (1, 500)
        for plain in (0, 500)
    ):
        if encoding != "cp1252" or "?" not in text.encode(encoding, "replace").decode(encoding):
            (tmp_path / "file").write_bytes(text.encode(encoding))
            assert read_text(tmp_path / "file", 2**20) == text
            checked += 1
    assert checked == 4 * (len(TEXTS) - 3 * (encoding == "cp1252"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_text_is_read_with_its_mark_and_refused_without(tmp_path, encoding):
    for text in (f"id,{sample}\n" for sample in TEXTS):
        (tmp_path / "file").write_bytes(f"\ufeff{text}".encode(encoding))
        assert read_text(tmp_path / "file", 2**20) == text
        (tmp_path / "file").write_bytes(text.encode(encoding))
        with pytest.raises(DataError, match="Save the file as UTF-8"):
            read_text(tmp_path / "file", 2**20)
