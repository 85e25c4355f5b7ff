"""Finding games in a folder, and saying what is wrong with one."""

import gc
import json
import os
import weakref

import gymnasium as gym
import pytest

from taskperturb_envs import diagnose
from taskperturb_envs.core.errors import DataError, UsageError
from tests.worlds.alfworld.games import TASK_ID, rules_of, write_game


def make(**arguments):
    return gym.make("TaskPerturb/ALFWorld-v0", **arguments)


def test_the_real_splits_have_upstreams_sizes(real_data):
    sizes = {"valid": 140, "valid_seen": 140, "test": 134, "valid_unseen": 134, "all": 274}
    folder = real_data("alfworld")
    assert {split: len(make(data=folder, split=split).unwrapped.task_ids) for split in sizes} == sizes


@pytest.mark.parametrize("below", ["", "json_2.1.1", "json_2.1.1/valid_unseen"])
def test_a_folder_may_be_the_root_the_json_folder_or_a_split(tmp_path, below):
    write_game(tmp_path / "json_2.1.1/valid_unseen")
    write_game(tmp_path / "json_2.1.1/train", task_id="other/trial")
    assert make(data=tmp_path / below).unwrapped.task_ids == [TASK_ID]


def test_a_splits_own_folder_is_never_passed_off_as_another(tmp_path):
    write_game(tmp_path / "valid_seen")
    assert make(data=tmp_path / "valid_seen").unwrapped.world.source.split == "valid"
    with pytest.raises(DataError, match=r"needs games in a folder valid_unseen.*Choose from: valid, all"):
        make(data=tmp_path / "valid_seen", split="test")


def test_official_data_is_where_upstream_puts_it_and_never_falls_back(tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    with pytest.raises(DataError, match=r"Looked for json_2\.1\.1.*--download"):
        make(data="official")
    write_game(tmp_path / "json_2.1.1/valid_unseen")
    assert make(data="official").unwrapped.world.source.data == "official"


def test_games_that_upstream_skips_are_skipped(tmp_path):
    split = tmp_path / "valid_unseen"
    write_game(split)
    write_game(split, task_id="pick_and_place_simple-Mug-None-Shelf-2/trial", solvable=False)
    write_game(split, task_id="pick_and_place_simple-AppleSliced-None-Shelf-2/trial")
    write_game(split, task_id="pick_and_place_with_movable_recep-Pen-Mug-Shelf-2/trial")
    assert make(data=tmp_path).unwrapped.task_ids == [TASK_ID]


@pytest.mark.parametrize(
    "damage", [lambda text: text[:200], lambda text: "", lambda text: "[]", lambda text: "[" * 100_000]
)
def test_a_damaged_game_is_named_and_never_dropped(tmp_path, damage):
    write_game(tmp_path / "valid_unseen")
    path = write_game(tmp_path / "valid_unseen", task_id="second/trial")
    path.write_text(damage(path.read_text()))
    with pytest.raises(DataError, match="Restore the file") as refusal:
        make(data=tmp_path)
    assert str(path) in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_game_that_an_editor_saved_again_is_the_same_game(tmp_path, real_data, encoding):
    path = write_game(tmp_path / "valid_unseen", rules_of(real_data("alfworld")))
    clean = make(data=tmp_path).reset(seed=0)
    path.write_bytes(path.read_text().encode(encoding))
    assert make(data=tmp_path).reset(seed=0) == clean


def test_a_cut_problem_inside_whole_json_is_named(tmp_path):
    path = write_game(tmp_path / "valid_unseen")
    game = json.loads(path.read_text())
    path.write_text(json.dumps(game | {"pddl_problem": game["pddl_problem"][:-30]}))
    with pytest.raises(DataError, match=r"game\.tw-pddl: its problem has unbalanced brackets"):
        make(data=tmp_path).reset()


def test_the_fingerprint_follows_the_content(tmp_path):
    path = write_game(tmp_path / "valid_unseen")
    before = make(data=tmp_path).unwrapped.world.source.details["sha256"]
    path.write_text(path.read_text().replace("mug", "cup"))
    assert make(data=tmp_path).unwrapped.world.source.details["sha256"] != before


@pytest.mark.parametrize("name", ["game.tw-pddl", "traj_data.json"])
def test_a_huge_file_is_refused_unread(tmp_path, name):
    path = write_game(tmp_path / "valid_unseen").with_name(name)
    path.touch()
    os.truncate(path, 3 * 10**9)
    with pytest.raises(DataError, match=f"{name}: it is over the limit of 8 MiB"):
        make(data=tmp_path)


def test_a_run_does_not_resume_on_other_annotations(tmp_path, real_data):
    game = write_game(tmp_path / "valid_unseen", rules_of(real_data("alfworld")))
    beside, manifest = game.with_name("traj_data.json"), tmp_path / "run/manifest.json"
    beside.write_text(json.dumps({"turk_annotations": {"anns": [{"task_desc": "Put a mug on the shelf."}]}}))
    asked = {"data": tmp_path / "valid_unseen", "perturbation": "reword.human", "out": manifest.parent}
    rows = diagnose("expert", **asked)["rows"]
    beside.write_text(beside.read_text().replace("Put", "Place"))
    with pytest.raises(UsageError, match="traj_data_sha256 was"):
        diagnose("expert", **asked)
    # As the first release stored it.
    stored = json.loads(manifest.read_text())
    del stored["worlds"][0]["source"]["traj_data_sha256"]
    manifest.write_text(json.dumps(stored))
    assert diagnose("expert", **asked)["rows"] == rows and rows[0]["pairs"] == 1
    beside.write_text("[" * 100_000)
    with pytest.raises(DataError, match=r"traj_data\.json: its JSON is nested too deeply"):
        make(data=asked["data"], perturbation="reword.human").reset()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"data": "no/such/folder"}, DataError, "There is no folder .*--download"),
        ({"data": None}, UsageError, "'builtin', 'official' or a folder"),
        ({"split": "dev"}, UsageError, "Choose from: test, valid, train, all"),
        ({"engine": "fast"}, UsageError, "Choose from: native, upstream"),
    ],
)
def test_bad_arguments_say_what_to_give(arguments, error, message):
    with pytest.raises(error, match=message):
        make(**arguments)


def test_a_world_keeps_no_game_but_its_latest(real_data):
    env = gym.make("TaskPerturb/ALFWorld-v0", data=real_data("alfworld"))
    first, second = env.unwrapped.task_ids[60:62]
    env.reset(options={"task_id": first, "perturbation": "swap"})
    game = weakref.ref(env.unwrapped.world._game)
    env.reset(options={"task_id": second})
    gc.collect()
    assert game() is None
