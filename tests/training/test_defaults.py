"""What `train` learns from when it is given no flags, and what a stored run goes on with."""

import json
from contextlib import closing

import pytest

from taskperturb_envs import generate_pairs
from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.core.splits import Splits
from taskperturb_envs.core.words import WORD
from taskperturb_envs.envs.registration import make
from taskperturb_envs.policies.models.prompting.layout import NEUTRAL_THOUGHT
from taskperturb_envs.training import train
from taskperturb_envs.training.example_file import ExampleFile
from taskperturb_envs.training.recipe import Recipe
from taskperturb_envs.training.screening import Screen
from tests.support import need_module, stored_rows
from tests.training import small

need_module("datasets", "train")
import transformers  # noqa: E402

from taskperturb_envs.training.packing import PackedTurn  # noqa: E402
from taskperturb_envs.training.pair_loss import pair_dataset  # noqa: E402
from tests.training.support import SGD, assert_follows_formula, files  # noqa: E402


def thrice():
    """Four replies, each with a row for three perturbations."""
    return [row | {"task_id": row["action"]} for row in small.rows() if row["step"] == 1]


@pytest.mark.parametrize(("replacement", "paired"), [(None, 0), ("swap", 12), ("nearest", 4)])
def test_each_reply_counts_once_however_many_rows_repeat_it(model, reference, tmp_path, replacement, paired):
    rows, settings = thrice(), {"batch_size": 12, "learning_rate": 0.5, "trainer_args": SGD}
    settings |= {"replacement": replacement, "reference": replacement and reference}
    summary = train(model, small.write(tmp_path / "rows.jsonl", rows), out=tmp_path / "out", **settings)
    assert [summary["examples"][name] for name in ("rows", "repeated", "paired")] == [12, 8, paired]
    if replacement != "nearest":
        assert_follows_formula(tmp_path / "out", model, reference, rows[::3], rows[:paired], 0.3)


@pytest.mark.parametrize("most", [None, 300])
def test_an_export_teaches_each_step_once_however_its_prompts_were_cut(tmp_path, most):
    (tmp_path / "prompt.txt").write_text("{task}\n{past_actions}{observation}\n<action>")
    wording = {"prompt": tmp_path / "prompt.txt", "ask": False, "max_prompt_chars": most}
    path = generate_pairs(episodes=4, **wording, out=tmp_path / "pairs")
    rows = stored_rows(path.parent, path.name)
    words = sorted({word for row in rows for word in row["action"].replace("/", " ").split()})
    tokenizer = transformers.AutoTokenizer.from_pretrained(small.save_model(tmp_path / "model", words))
    records = pair_dataset(path, tokenizer, max_length=256)
    learned = sum(PackedTurn(*turn).learned for record in records for turn in record["turns"])
    assert learned == len({(row["task_id"], row["task"], row["step"]) for row in rows}) < len(rows)


def as_released(out, weight):
    """Give a run the manifest that an earlier release wrote."""
    manifest = json.loads((out / "manifest.json").read_text())
    for name in ("screened", "split", "replacement", "reference"):
        del manifest[name]
    manifest |= {"weight": weight, "margin": 5.0, "rows": "decisive", "dtype": None}
    (out / "manifest.json").write_text(json.dumps(manifest))


def test_an_earlier_releases_plain_run_resumes_and_keeps_its_repeats(model, tmp_path):
    path, out = small.write(tmp_path / "rows.jsonl", thrice()), tmp_path / "out"
    train(model, path, out=out, batch_size=4)
    as_released(out, 0.0)
    for stale in (out / "summary.json", *out.glob("checkpoint-*/spent.json")):
        stale.unlink()
    counts = train(model, path, out=out, batch_size=4)["examples"]
    assert (counts["paired"], counts["repeated"]) == (0, 0)


def test_a_run_under_the_hinge_opens_if_it_is_finished_and_otherwise_names_its_checkpoint(
    model, pairs, tmp_path, caplog
):
    summary = train(model, pairs, out=tmp_path, steps=1)
    as_released(tmp_path, 1.0)
    assert train(model, pairs, out=tmp_path, steps=1) == summary and "earlier release's hinge" in caplog.text
    with pytest.raises(UsageError, match="an earlier release's loss"):
        train(model, pairs, out=tmp_path, steps=1, replacement="swap")
    (tmp_path / "summary.json").unlink()
    before = files(tmp_path)
    with pytest.raises(UsageError, match=r"--model \S+checkpoint-1 and another --out"):
        train(model, pairs, out=tmp_path, steps=1)
    assert files(tmp_path) == before


def test_rows_from_across_a_holdout_are_refused(model, tmp_path):
    with closing(make("alfworld", {"split": "train", "holdout": "paper", "side": "across"})) as env:
        rows = [row | {"split": env.split} for row in small.rows()]
    with pytest.raises(UsageError, match="nothing may be trained on them"):
        train(model, small.write(tmp_path / "rows.jsonl", rows), out=tmp_path / "out", split="all")


def test_rows_from_outside_the_train_split_are_learned_only_if_it_is_named(model, tmp_path, caplog):
    splits = ["train (kept by task)", "valid_unseen", "test"] * 16
    rows = [row | {"split": split} for row, split in zip(small.rows(), splits, strict=True)]
    path = small.write(tmp_path / "rows.jsonl", rows)
    for split, wanted in ((None, (16, 32)), ("test", (32, 16)), ("all", (48, None))):
        counts = train(model, path, out=tmp_path / str(split), steps=1, split=split)["examples"]
        assert (counts["rows"], counts.get("outside_train")) == wanted
    assert "add --split valid_unseen" in caplog.text
    with pytest.raises(DataError, match=r"All 16 rows .* add --split test"):
        train(model, small.write(path, rows[2::3]), out=tmp_path / "none")


@pytest.mark.parametrize("split", ["val", "validation", "Test", "dev_hard", "eval"])
def test_a_users_own_name_for_an_evaluation_split_is_left_out_too(tmp_path, split):
    rows = [row | {"split": name} for row, name in zip(small.rows(), ["train", split], strict=False)]
    screen = Screen(ExampleFile.find(small.write(tmp_path / "rows.jsonl", rows)), Recipe())
    assert list(map(screen.fault, rows)) == [None, "outside_train"]


def test_a_stored_folders_test_tasks_and_test_goals_are_left_out(real_data, tmp_path, monkeypatch):
    """Without the rule on splits, `pairs` writes what an earlier release did."""
    shop = {"data": real_data("webshop"), "env_args": {"goals": "synthetic"}}
    listed = ["3", *map(str, range(1500, 6900, 90))]
    with monkeypatch.context() as patch:
        patch.setattr(Splits, "leaks", lambda *arguments: False)
        path = generate_pairs("webshop", **shop, tasks=listed, perturbation="swap", out=tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    del summary["overlap"]
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    stored, screen = stored_rows(tmp_path, path.name), Screen(ExampleFile.find(path), Recipe())
    admitted = list(screen.admitted())
    assert {row["task_id"] for row in stored if screen.fault(row) == "outside_train"} == {"3"}
    assert any(screen.fault(row) == "leaking" for row in stored)
    assert "3" not in screen.trained_tasks()["webshop"]["task_ids"]
    plain = generate_pairs("webshop", data=shop["data"], episodes=1, out=tmp_path / "plain")
    (trained,) = Screen(ExampleFile.find(plain), Recipe()).trained_tasks().values()
    assert trained["arguments"]["goals"] == "synthetic"
    generate_pairs("webshop", **shop, tasks=listed, perturbation="swap", out=tmp_path)
    assert admitted == [row for row in stored_rows(tmp_path, path.name) if row["task_id"] != "3"]


def test_rows_of_one_step_are_not_said_to_be_out_of_order_and_a_stock_thought_is_told(tmp_path, caplog):
    model = small.save_model(tmp_path / "model", sorted({*small.WORDS, *WORD.findall(NEUTRAL_THOUGHT)}))
    rows = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in small.rows()]
    rows[0] |= {"reply_start": f"{NEUTRAL_THOUGHT} <action>"}
    counts = train(model, small.write(tmp_path / "rows.jsonl", rows), out=tmp_path / "out", steps=1)[
        "examples"
    ]
    assert counts["sequences"] == 48 and "computed apart" not in caplog.text
    assert "1 replies of" in caplog.text and "the same stock thought" in caplog.text
