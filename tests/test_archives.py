"""Which real data a test gets, and when the lack of it is a failure."""

import json
import tarfile

import pytest

from tests.archives import provide
from tests.worlds.alfworld.games import TASK_ID, UNKNOWN_RULES, write_game

SPLITS = ("train", "valid_seen", "valid_train", "valid_unseen")


@pytest.fixture(autouse=True)
def in_ci(monkeypatch):
    monkeypatch.setenv("CI", "true")


def downloaded(folder, template="move {o} to {r}"):
    rules = (UNKNOWN_RULES[0], f'{UNKNOWN_RULES[1]} action PutObject {{ template :: "{template}"; }}')
    for split in SPLITS:
        write_game(folder / "json_2.1.1" / split, rules).with_name("traj_data.json").write_text("{}")
    return folder


def provided(*arguments):
    """A skip that escaped would skip this file's own test, and hide the fault."""
    try:
        return provide(*arguments)
    except (pytest.skip.Exception, pytest.fail.Exception) as outcome:
        return f"{type(outcome).__name__}: {outcome}"


@pytest.mark.parametrize("name", ["webshop", "alfworld", "alfworld-put", "alfworld-train"])
def test_a_plain_clone_skips_even_in_ci(tmp_path, name):
    assert provided(name, tmp_path, None, tmp_path / "nowhere").startswith("Skipped: needs")


def test_a_folder_of_archives_that_lacks_one_fails_ci_even_beside_a_download(tmp_path):
    home = downloaded(tmp_path / "home")
    with tarfile.open(tmp_path / "alfworld-put.tar.xz", "w:xz") as archive:
        archive.add(home, "alfworld-put")
    assert (provided("alfworld", tmp_path / "root", tmp_path, home) / "json_2.1.1").is_dir()
    assert provided("alfworld-move", tmp_path / "root", tmp_path, home).startswith("Failed: needs")


@pytest.mark.parametrize(
    ("name", "splits"),
    [("alfworld", SPLITS[1::2]), ("alfworld-move", SPLITS[1::2]), ("alfworld-train", SPLITS[:1])],
)
def test_a_download_gives_a_copy_of_the_archives_splits(tmp_path, name, splits):
    home = downloaded(tmp_path / "home")
    folder = provided(name, tmp_path / "root", None, home) / "json_2.1.1"
    assert tuple(sorted(path.name for path in folder.iterdir())) == splits
    (folder / splits[0] / TASK_ID / "game.tw-pddl").write_text("changed")
    assert json.loads((home / "json_2.1.1" / splits[0] / TASK_ID / "game.tw-pddl").read_text())["solvable"]


@pytest.mark.parametrize(
    ("name", "template"), [("alfworld-put", "move {o} to {r}"), ("alfworld-move", "put {o} in/on {r}")]
)
def test_a_download_never_stands_in_for_another_dialect(tmp_path, name, template):
    home = downloaded(tmp_path / "home", template)
    assert provided(name, tmp_path / "root", None, home).startswith("Skipped: needs")
