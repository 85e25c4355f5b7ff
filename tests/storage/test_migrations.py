import json

import pytest

from taskperturb_envs import diagnose, generate_pairs, probe
from taskperturb_envs.datasets.export import stored_summary
from taskperturb_envs.storage.manifest import differences
from taskperturb_envs.storage.migrations import migrate_manifest, unscreened_swap_count
from taskperturb_envs.storage.run_folder import RunFolder

SMALL = {"perturbation": "swap", "episodes": 2}


def edit(path, change):
    text = path.read_text(encoding="utf-8")
    values = list(map(json.loads, text.splitlines() if path.suffix == ".jsonl" else [text]))
    for value in values:
        change(value)
    path.write_text("".join(f"{json.dumps(value)}\n" for value in values), encoding="utf-8")


def test_a_diagnosis_of_the_first_release_opens_as_todays_does(tmp_path):
    settings = {**SMALL, "data": "builtin", "split": "test", "seed": 3, "out": tmp_path}
    summary = diagnose("memorizer", **settings)
    today = RunFolder(tmp_path)
    rows = list(today.rows())

    def age_manifest(manifest):
        del manifest["policy_versions"], manifest["perturbation_versions"], manifest["worlds"][0]["given"]

    def age_row(row):
        del row["variant"], row["run_seed"], row["unverified"], row["original_cut_short"]
        del row["original"]["rejected"], row["perturbed"]["rejected"]

    edit(tmp_path / "manifest.json", age_manifest)
    edit(today.path, age_row)
    opened = RunFolder(tmp_path)
    assert len(rows) == 2 and (opened.manifest, list(opened.rows())) == (today.manifest, rows)
    assert diagnose("memorizer", **settings) == summary


def test_a_thought_that_a_probe_stored_is_no_answer(tmp_path):
    probe("expert", **SMALL, out=tmp_path)
    edit(tmp_path / "probes.jsonl", lambda row: row["original"].update(actions=["think: hm", "look"]))
    assert [row["original"]["actions"] for row in RunFolder(tmp_path).rows()] == [[None, "look"]] * 2


def test_paired_data_is_screened_if_it_recorded_its_swapped_episodes(tmp_path):
    generate_pairs(**SMALL, swapped_episodes=0, out=tmp_path)
    summary = stored_summary(tmp_path)
    assert RunFolder(tmp_path).manifest["screened"]
    edit(tmp_path / "manifest.json", lambda manifest: manifest.pop("swapped_episodes"))
    edit(tmp_path / "summary.json", lambda stored: stored["rows"][0].pop("unverified"))
    assert not RunFolder(tmp_path).manifest["screened"] and stored_summary(tmp_path) == summary


def test_paired_data_of_the_first_release_names_its_tasks(tmp_path):
    generate_pairs(**SMALL, swapped_episodes=0, out=tmp_path)
    edit(tmp_path / "manifest.json", lambda manifest: manifest["worlds"][0].pop("given"))
    (row,) = diagnose("expert", perturbation="none", tasks=tmp_path)["rows"]
    assert row["pairs"] == 2


@pytest.mark.parametrize(
    ("manifest", "count"),
    [
        ({"perturbations": ["swap"]}, 0),
        ({"perturbations": ["swap", "swapped-episodes"]}, 1),
        ({"perturbations": ["swap", "swapped-episodes"], "rows": 20}, 3),
    ],
)
def test_swapped_episodes_are_counted_from_the_rows(manifest, count):
    assert unscreened_swap_count(manifest, other_rows=5, tasks=5) == count


def test_training_keeps_the_settings_that_it_began_with():
    old, new = {"command": "train"}, {"command": "train", "fsdp": True, "split": "train", "screened": True}
    migrate_manifest(old)
    migrate_manifest(new)
    assert old == {"command": "train", "fsdp": False, "split": "all", "screened": False, "dtype": "float32"}
    assert new == {"command": "train", "fsdp": True, "split": "train", "screened": True, "dtype": "float32"}


@pytest.mark.parametrize(("data", "goals"), [("/data", "synthetic"), ("builtin", None)])
def test_listed_webshop_numbers_keep_their_goals(data, goals):
    world = {"env": "webshop", "data": data, "split": "all", "source": {"goals": "synthetic"}}
    world["arguments"] = {"tasks": ["1"]}
    migrate_manifest({"command": "diagnose", "worlds": [world]})
    assert world["arguments"].get("goals") == goals


def test_a_fingerprint_that_was_not_taken_is_no_difference():
    none, one, other = ({"source": source} for source in ({}, *({"traj_data_sha256": x} for x in "ab")))
    assert not differences(none, one) and differences(one, other)
