"""Task-Perturbed NLL from a file to the weights: the replacement, the mask and the reference."""

# ruff: noqa: E402
import json

import pytest

from tests.support import SMALL_MODEL, need_module

need_module("datasets", "train")

import transformers

from taskperturb_envs import generate_pairs
from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.policies.loading import load_policy
from taskperturb_envs.training import scoring, train
from taskperturb_envs.training.pair_loss import collate_pairs, pair_dataset
from tests.training import small
from tests.training.support import SGD, assert_follows_formula, weights


def two_tasks():
    """Each task's nearest is the other, so the rows hold their replacement. Some replies restate theirs."""
    rows = [row for row in small.rows() if row["task_id"] in ("mug/pen", "pen/mug")]
    for row in rows[1::2]:
        row |= {"reply_start": f"see fetch {row['task_id'][:3]} go <action>", "restated": (1, 2)}
    return rows


@pytest.mark.parametrize("replacement", ["nearest", "swap"])
def test_a_step_over_accumulated_batches_follows_the_papers_formula(model, reference, tmp_path, replacement):
    rows = two_tasks() if replacement == "nearest" else small.rows()
    paired = [row for row in rows if replacement == "nearest" or (row["decisive"] and not row["diverged"])]
    given = [row | {"perturbed_prompt": "room"} for row in rows] if replacement == "nearest" else rows
    settings = {"weight": 0.7, "replacement": replacement, "reference": reference, "learning_rate": 0.5}
    settings |= {"batch_size": len(rows) // 3 + 1, "trainer_args": SGD | {"gradient_accumulation_steps": 3}}
    summary = train(model, small.write(tmp_path / "rows.jsonl", given), out=tmp_path / "out", **settings)
    assert summary["examples"]["paired"] == len(paired)
    assert_follows_formula(tmp_path / "out", model, reference, rows, paired, 0.7)


def test_the_reference_is_the_starting_model_and_scores_once(model, pairs, tmp_path, monkeypatch, caplog):
    settings = {"steps": 6, "learning_rate": 0.5, "trainer_args": SGD | {"logging_steps": 1, "save_steps": 3}}
    whole = train(model, pairs, out=tmp_path, weight=0.3, **settings)
    assert whole["log"][0]["floor_active"] == 0 < whole["log"][-1]["floor_active"]
    assert abs(whole["reference_log_ratio"]) < 0.01 and "hardly separates the two tasks" in caplog.text
    manifest, ended = json.loads((tmp_path / "manifest.json").read_text()), weights(tmp_path)
    assert (manifest["reference"], manifest["dtype"]) == (manifest["model"], "float32")
    for name in ("summary.json", "checkpoint-6/spent.json"):
        (tmp_path / name).unlink()
    monkeypatch.delattr(scoring, "load_reference")
    assert train(model, pairs, out=tmp_path, **settings)["log"] == whole["log"]
    assert weights(tmp_path).equal(ended)


def test_a_reference_that_reads_its_task_draws_the_model_after_it(tmp_path, caplog):
    model = small.save_model(tmp_path / "model", initializer_range=0.15)
    pairs = small.write_pairs(tmp_path / "pairs", [row for row in small.rows() if row["decisive"]])
    train(model, pairs, out=tmp_path / "taught", steps=60, learning_rate=1e-2)
    settings = {"steps": 20, "learning_rate": 3e-3}
    level = train(model, pairs, out=tmp_path / "level", weight=0.3, **settings)
    caplog.clear()
    drawn = train(model, pairs, out=tmp_path / "drawn", reference=f"hf:{tmp_path / 'taught'}", **settings)
    assert drawn["reference_log_ratio"] > 1 and "hardly separates" not in caplog.text
    assert drawn["log"][-1]["log_ratio"] > level["log"][-1]["log_ratio"]
    assert train(model, pairs, out=tmp_path / "drawn", **settings) == drawn
    with pytest.raises(UsageError, match="reference was"):
        train(model, pairs, out=tmp_path / "drawn", reference=model, **settings)


@pytest.mark.parametrize(
    ("settings", "said"),
    [({"words": small.WORDS[::-1]}, "other tokens"), ({"max_position_embeddings": 9}, "reads 9 tokens")],
)
def test_a_reference_that_cannot_read_the_examples_is_refused(model, pairs, tmp_path, settings, said):
    with pytest.raises(UsageError, match=said):
        train(model, pairs, out=tmp_path / "out", reference=small.save_model(tmp_path / "other", **settings))
    assert not (tmp_path / "out/manifest.json").exists()


def test_a_replacement_is_a_trained_task_of_the_same_world_and_the_seed_draws_it(model, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    labels = {"apple": {"split": "test"}, "book": {"env": "other"}, "mug": {}, "pen": {}}
    rows = [row | labels[row["task_id"].partition("/")[0]] for row in small.rows()]

    def drawn(examples, **settings):
        path = small.write(tmp_path / "rows.jsonl", examples)
        records = pair_dataset(path, tokenizer, max_length=99, **settings)
        return [tuple(tokenizer.decode(r[key][3:4]) for key in ("ids", "perturbed_ids")) for r in records]

    assert set(drawn(rows)) == {("mug", "pen"), ("pen", "mug"), ("book", "")}
    assert drawn(small.rows()) == drawn(small.rows()) != drawn(small.rows(), seed=1)
    unmarked = [row | {"sections": None, "task": f"fetch {row['task_id'].partition('/')[0]}"} for row in rows]
    assert drawn(unmarked) == drawn(rows)
    with pytest.raises(DataError, match=r"In 36 of 36 rows, neither the column task nor sections"):
        drawn([row | {"task": "fetch it"} for row in unmarked])
    with pytest.raises(DataError, match="no two tasks of one world"):
        drawn(rows[-4:])


def test_under_the_papers_prompt_the_floor_has_the_whole_reply_but_its_restatement(model, tmp_path):
    path = generate_pairs(episodes=2, perturbation="swap", swapped_episodes=0, prompt="paper", out=tmp_path)
    rows = list(map(json.loads, path.read_text().splitlines()))
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
    (other,) = {row["task"] for row in rows} - {rows[0]["task"]}
    batch = collate_pairs([pair_dataset(path, tokenizer, max_length=4096)[0]])
    action = f"/thinking>\n<action>{rows[0]['action']}</action><|im_end|>"
    restated = f"<thinking>My task is: {rows[0]['task']}<{action}"
    assert tokenizer.decode(batch["targets"][0][batch["learned"][0]]) == restated
    for side in range(2):
        scored = tokenizer.decode(batch["targets"][side][batch["terms"][side] == 1])
        # The tokens at its two ends also hold a part of a tag.
        assert scored == "<thinking" + action.removeprefix("/")
    assert rows[0]["prompt"].replace(rows[0]["task"], other) in tokenizer.decode(batch["ids"][1])
    policy = load_policy(f"hf:{model}", {"prompt": "paper", "mode": "pick"}).batch
    assert next(policy._fitting(small.turn("mug"))).lead.startswith("<thinking>My task is: fetch mug<")
