"""Labels never finish the original task, and swapped episodes are whole wins."""

import json
from itertools import groupby

import gymnasium as gym
import pytest

from taskperturb_envs import generate_pairs
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.training import audit_pairs
from tests.support import need_module, pinned, play, stored_rows

WORLDS = {"alfworld": "ALFWorld", "webshop": "WebShop", "scienceworld": "ScienceWorld"}


def episodes(path):
    rows = stored_rows(path.parent, path.name)
    return [list(own) for _, own in groupby(rows, lambda row: (row["task_id"], row["seed"], row["kind"]))]


def test_no_label_finishes_the_original_task(tmp_path):
    env, labels = gym.make("TaskPerturb/ALFWorld-v0", split="train"), 0
    for rows in episodes(generate_pairs(perturbation="swap.object", episodes=15, out=tmp_path)):
        for step, row in enumerate(rows):
            if row["perturbed_action"] is not None:
                labels += 1
                pinned(env, row["task_id"], row["kind"], row["seed"])
                actions = [*(earlier["action"] for earlier in rows[:step]), row["perturbed_action"]]
                assert play(env, actions)[-1].info["original_status"] != "met"
    assert labels > 50


@pytest.mark.parametrize("world", WORLDS)
def test_swapped_episodes_are_whole_wins_of_different_swaps(world, tmp_path):
    slow = world == "scienceworld"
    if slow:
        need_module("scienceworld", "scienceworld")
    arguments = {"task_types": "find-plant"} if slow else {}
    asked = {
        "perturbation": "none",
        "swapped_episodes": 2,
        "episodes": 1 if slow else 5,
        "env_args": arguments,
    }
    swapped = [rows for rows in episodes(generate_pairs(world, out=tmp_path, **asked)) if rows[0]["swapped"]]
    assert len({(rows[0]["task_id"], rows[0]["task"]) for rows in swapped}) == 2 * asked["episodes"]
    with gym.make(f"TaskPerturb/{WORLDS[world]}-v0", split="train", **arguments) as env:
        for rows in swapped:
            _, info = pinned(env, rows[0]["task_id"], rows[0]["kind"], rows[0]["seed"])
            assert (rows[0]["task"], rows[0]["perturbed_task"]) == (info["shown_task"], info["original_task"])
            assert play(env, [row["action"] for row in rows])[-1].info["outcome"] == "shown"
            assert any(row["decisive"] and not row["diverged"] for row in rows)
            assert not any(info["original_task"] in row["prompt"] for row in rows)


def test_swapped_episodes_of_one_kind_supply_a_verb_that_the_tasks_lack(tmp_path):
    narrow = {"holdout": "task=pick_heat_then_place_in_recep", "side": "held"}
    asked = {"perturbation": "none", "out": tmp_path / "all"}
    asked["tasks"] = generate_pairs(episodes=8, swapped_episodes=0, out=tmp_path / "heat", **narrow).parent
    played = episodes(generate_pairs(swapped_kind="swap.action", **asked))
    assert {rows[0]["kind"] for rows in played} == {"none", "swap.action"}
    assert {row["swapped"] for rows in played for row in rows if row["action"].startswith("cool")} == {True}
    with pytest.raises(UsageError, match=r"swapped_kind was 'swap\.action'"):
        generate_pairs(**asked)
    with pytest.raises(UsageError, match=r"swapped_kind.*swap\.object"):
        generate_pairs(swapped_kind="corrupt", **asked)


def test_swapped_episodes_are_in_every_form_respect_a_holdout_and_resume(tmp_path):
    asked = {
        "perturbation": "none",
        "swapped_episodes": 3,
        "episodes": 12,
        "holdout": "task=0.5",
        "out": tmp_path,
    }
    rows = [row for own in episodes(generate_pairs(**asked)) for row in own]
    (finding,) = audit_pairs(tmp_path, "task=0.5")
    assert finding["pairs"] > 24 and finding["first"] is None
    taught = stored_rows(tmp_path, generate_pairs(form="prompt-completion", **asked).name)
    assert [(row["prompt"], row["kind"]) for row in taught] == [
        (f"{row['prompt']}\n", row["kind"]) for row in rows
    ]
    preferred = stored_rows(tmp_path, generate_pairs(form="preference", **asked).name)
    right = {(f"{row['prompt']}\n", f"<action>{row['action']}</action>") for row in rows if row["swapped"]}
    chosen = {(row["prompt"], row["chosen"]) for row in preferred if row["kind"] != "none"}
    assert chosen and chosen <= right
    whole = (tmp_path / "episodes.jsonl").read_bytes()
    (tmp_path / "episodes.jsonl").write_bytes(b"".join(whole.splitlines(keepends=True)[::2]))
    generate_pairs(**asked)
    assert (tmp_path / "episodes.jsonl").read_bytes() == whole


def test_a_task_with_fewer_swaps_has_the_rest_counted_as_skipped(tmp_path):
    generate_pairs("belfry", split="test", perturbation="none", swapped_episodes=5, out=tmp_path)
    row = json.loads((tmp_path / "summary.json").read_bytes())["rows"][1]
    assert (row["perturbation"], row["pairs"], row["skipped"]) == ("swapped-episodes", 12, 8)


def swapped_by_world(folder):
    rows = json.loads((folder / "summary.json").read_bytes())["rows"]
    swapped = [row for row in rows if row["perturbation"] == "swapped-episodes"]
    return {row["env"]: row["pairs"] + row["skipped"] + row["errors"] for row in swapped}


def test_a_new_folder_has_four_swapped_episodes_but_one_in_scienceworld(tmp_path, caplog):
    need_module("scienceworld", "scienceworld")
    arguments = {"task_types": "find-plant"}
    worlds = ["alfworld", "scienceworld"]
    generate_pairs(worlds, perturbation="none", episodes=1, env_args=arguments, out=tmp_path)
    assert swapped_by_world(tmp_path) == {"alfworld": 4, "scienceworld": 1}
    assert "will take about 1 min" in caplog.text


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_stored_folder_keeps_its_number_of_swapped_episodes(count, recorded, tmp_path):
    asked = {"perturbation": "none", "episodes": 2, "out": tmp_path}
    generate_pairs(swapped_episodes=count, **asked)
    manifest = json.loads((tmp_path / "manifest.json").read_bytes())
    if not recorded:
        del manifest["swapped_episodes"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    generate_pairs(form="sharegpt", **asked)
    assert swapped_by_world(tmp_path).get("alfworld", 0) == 2 * count
