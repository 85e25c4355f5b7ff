"""`tasks` takes what a model was trained on: paired data, a trained folder, or conversations."""

import json
import shutil

import pytest

from taskperturb_envs import UsageError, diagnose, generate_pairs, probe, train
from taskperturb_envs.cli.main import main
from tests.measures.test_verdicts import finding_of
from tests.support import need_module, stored_rows

SWAP = {"perturbation": "swap"}


def task_ids(folder, name="pairs.jsonl"):
    return {row["task_id"] for row in stored_rows(folder, name)}


@pytest.mark.parametrize("env", ["alfworld", "webshop"])
def test_paired_data_gives_its_world_and_its_tasks(env, tmp_path, capsys):
    examples = generate_pairs(env, episodes=5, out=tmp_path / "data")
    trained = task_ids(examples.parent, examples.name)
    words = ["diagnose", "--policy", "expert", "--perturbation", "swap", "--tasks", str(examples.parent)]
    assert main([*words, "--out", str(tmp_path / "run")]) == 0
    assert task_ids(tmp_path / "run") == trained and len(trained) == 5
    assert f"expert on {env}'s train split (5 tasks" in capsys.readouterr().out
    probe("expert", **SWAP, tasks=examples.parent, out=tmp_path / "probe")
    assert task_ids(tmp_path / "probe", "probes.jsonl") == trained


def test_real_goals_keep_their_data_and_are_not_taken_for_others(real_data, tmp_path):
    examples = generate_pairs("webshop", data=real_data("webshop"), episodes=3, out=tmp_path / "data")
    diagnose("expert", **SWAP, tasks=examples.parent, out=tmp_path / "run")
    trained = {row["task"] for row in stored_rows(examples.parent, examples.name) if not row["swapped"]}
    assert {pair["original"]["task"] for pair in stored_rows(tmp_path / "run")} == trained
    for other in ({"data": "builtin"}, {"env_args": {"goals": "human"}}):
        with pytest.raises(UsageError, match="mean other tasks here"):
            diagnose("expert", tasks=examples.parent, **other)
    with pytest.raises(UsageError, match="are webshop's"):
        diagnose("expert", env="alfworld", tasks=examples.parent)
    with pytest.raises(UsageError, match="is a run of diagnose"):
        diagnose("expert", tasks=tmp_path / "run")


def test_conversations_give_the_tasks_that_they_are_of(tmp_path):
    file = generate_pairs(
        episodes=4,
        swapped_episodes=0,
        prompt="chat",
        form="sharegpt",
        perturbation="none",
        out=tmp_path / "data",
    )
    bare = [{"conversations": row["conversations"]} for row in stored_rows(file.parent, file.name)]
    (tmp_path / "sft.json").write_text(json.dumps(bare))
    (row,) = diagnose("memorizer", **SWAP, tasks=tmp_path / "sft.json", out=tmp_path / "run")["rows"]
    assert task_ids(tmp_path / "run") == task_ids(file.parent, "episodes.jsonl")
    assert "train split (4 tasks" in finding_of(row)


def test_a_trained_folder_gives_its_tasks_wherever_its_examples_are(tiny_model, tmp_path):
    need_module("trl", "train")
    examples = generate_pairs(episodes=2, swapped_episodes=0, **SWAP, out=tmp_path / "data")
    trained = task_ids(examples.parent, examples.name)
    train(tiny_model, examples.parent, steps=1, out=tmp_path / "model")
    shutil.move(tmp_path / "model" / "trained_tasks.json", tmp_path)
    diagnose("expert", **SWAP, tasks=tmp_path / "model", out=tmp_path / "by-examples")
    shutil.move(tmp_path / "trained_tasks.json", tmp_path / "model")
    shutil.rmtree(examples.parent)
    diagnose("expert", **SWAP, tasks=tmp_path / "model", out=tmp_path / "by-list")
    assert task_ids(tmp_path / "by-list") == task_ids(tmp_path / "by-examples") == trained
