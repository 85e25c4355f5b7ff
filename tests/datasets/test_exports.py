"""Exports are repeatable, survive interruption, and load as they are."""

import json
import math
import sys

import pytest

from taskperturb_envs import FailedPairsWarning, NoValidPerturbation, generate_pairs, probe, report
from taskperturb_envs.cli.main import main
from taskperturb_envs.core.errors import DataError, MissingExtra, UsageError
from taskperturb_envs.datasets.chats import RowStyle
from taskperturb_envs.datasets.forms import FORMS
from tests.support import need_module, stored_rows


def written(folder, **settings):
    path = generate_pairs(**{"episodes": 6, "swapped_episodes": 0, "out": folder, **settings})
    return stored_rows(folder, path.name)


def test_the_file_is_the_same_from_workers_and_after_an_interruption(tmp_path):
    whole = generate_pairs(episodes=12, out=tmp_path / "one").read_bytes()
    assert generate_pairs(episodes=12, out=tmp_path / "two", workers=2).read_bytes() == whole
    assert generate_pairs(episodes=12, out=tmp_path / "other", seed=1).read_bytes() != whole
    journal = tmp_path / "two/episodes.jsonl"
    journal.write_bytes(journal.read_bytes()[:50_000])
    (tmp_path / "two/examples.jsonl").write_text("stale")
    assert generate_pairs(episodes=12, out=tmp_path / "two").read_bytes() == whole


class Flaky:
    name, family, broken = "flaky", "reword", True

    def __call__(self, task, world, rng):
        if self.broken and "two" in task.text:
            raise RuntimeError("no luck")
        return task.with_text(f"please {task.text}")


def test_failed_pairs_warn_and_are_tried_again(tmp_path):
    flaky = Flaky()
    with pytest.warns(FailedPairsWarning, match="no luck"):
        some = written(tmp_path, perturbation=flaky, episodes=20)
        generate_pairs(perturbation=flaky, episodes=20, out=tmp_path, form="preference")
    flaky.broken = False
    assert len(written(tmp_path, perturbation=flaky, episodes=20)) > len(some)
    assert not (tmp_path / "preference.jsonl").exists()


class Never:
    name, family = "never", "swap"

    def __call__(self, task, world, rng):
        raise NoValidPerturbation("not today")


def test_bad_input_is_refused_and_nothing_is_lost(tmp_path, monkeypatch):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(UsageError, match=r"README\.md, which would be lost"):
        written(tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"
    rows = written(tmp_path / "a")
    with pytest.raises(UsageError, match=r"other settings: prompt\.template"):
        written(tmp_path / "a", prompt="react")
    with pytest.raises(UsageError, match="holds paired data"):
        report(tmp_path / "a")
    assert stored_rows(tmp_path / "a", "examples.jsonl") == rows
    with pytest.raises(DataError, match=r"no two-prompt example to write.*not today"):
        written(tmp_path / "b", perturbation=Never())
    with pytest.raises(DataError, match="No step is both decisive"):
        written(tmp_path / "c", perturbation="none", form="preference")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(MissingExtra, match=r'pip install ".\[parquet\]"'):
        written(tmp_path / "d", format="parquet")
    assert not (tmp_path / "d").exists()


def test_completions_hold_each_original_step_once_and_each_new_action(tmp_path):
    rows, lessons = written(tmp_path), written(tmp_path, form="prompt-completion")
    expected = {(row["task_id"], row["step"], "none", row["prompt"], row["action"]) for row in rows}
    expected |= {
        (r["task_id"], r["step"], r["kind"], r["perturbed_prompt"], r["perturbed_action"])
        for r in rows
        if r["perturbed_action"] is not None
    }
    assert sorted(
        (x["task_id"], x["step"], x["kind"], x["prompt"], x["completion"]) for x in lessons
    ) == sorted(
        (*origin, f"{prompt}\n", f"<action>{action}</action>") for *origin, prompt, action in expected
    )


def test_a_preference_never_rejects_a_right_action(tmp_path):
    settings = {"perturbation": ["swap.object", "corrupt", "reword"], "episodes": 25, "split": "test"}
    lessons = written(tmp_path / "pairs", **settings, form="preference")
    probe("random", **settings, out=tmp_path / "probe")
    right = {}
    for pair in stored_rows(tmp_path / "probe", "probes.jsonl"):
        for number, step in enumerate(pair["steps"] or ()):
            right[pair["task_id"], number, "none"] = step["right"]
            right[pair["task_id"], number, pair["kind"]] = step["perturbed_right"]
    for lesson in lessons:
        choices = [f"<action>{a}</action>" for a in right[lesson["task_id"], lesson["step"], lesson["kind"]]]
        assert lesson["chosen"] in choices and lesson["rejected"] not in choices
    kinds = {lesson["kind"].partition(".")[0] for lesson in lessons if "ask[" in lesson["rejected"]}
    assert kinds == {"none", "reword"}


def test_the_command_writes_the_contracts_columns(tmp_path, capsys):
    assert main(["pairs", "--episodes=3", "--holdout=task", f"--out={tmp_path}"]) == 0
    printed, rows = capsys.readouterr().out, stored_rows(tmp_path, "examples.jsonl")
    assert f"Stored {len(rows)} rows" in printed and "split train" in printed and "Audit of task" in printed
    columns = {"env", "task_id", "seed", "step", "kind", "prompt", "action", "perturbed_prompt"}
    assert {*columns, "perturbed_action", "decisive", "diverged", "format_version"} < rows[0].keys()


@pytest.fixture
def load(tmp_path):
    need_module("trl", "train")
    import datasets

    return lambda *names, **keywords: datasets.load_dataset(
        *names, **keywords, split="train", cache_dir=str(tmp_path / "cache")
    )


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_datasets_loads_every_form_by_the_card(tmp_path, load, format):
    settings = {"env": ["alfworld", "webshop"], "episodes": 3, "swapped_episodes": 1}
    paths = {form: generate_pairs(**settings, out=tmp_path / "a", form=form, format=format) for form in FORMS}
    for form, path in paths.items():
        expected = written(tmp_path / "b", **settings, form=form)
        assert load(str(tmp_path / "a"), path.stem).to_list() == expected
        assert expected[0].keys() == FORMS[form].columns(RowStyle(False, False, {}, None)).keys()
    summary = json.loads((tmp_path / "a/summary.json").read_text())
    assert len(load(str(tmp_path / "a"))) == summary["files"][f"examples.{format}"]["rows"]


# TRL's own defaults use names that Transformers has deprecated.
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("form", [form for form in FORMS if form not in ("two-prompt", "alpaca")])
def test_trl_takes_a_step_on_its_forms(tmp_path, load, tiny_model, form):
    import trl

    (tmp_path / "short.txt").write_text("{ask}{task}\n{observation}\nAnswer in <action></action>.")
    path = generate_pairs(episodes=1, form=form, prompt=tmp_path / "short.txt", out=tmp_path / "pairs")
    kind = "DPO" if form.startswith("preference") else "SFT"
    config = getattr(trl, f"{kind}Config")(
        str(tmp_path / "model"),
        max_steps=1,
        per_device_train_batch_size=1,
        learning_rate=0.01,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        report_to="none",
    )
    data = load("json", data_files=str(path))
    trainer = getattr(trl, f"{kind}Trainer")(str(tiny_model), args=config, train_dataset=data)
    before = trainer.model.model.norm.weight.detach().clone()
    assert 0 < trainer.train().training_loss < math.inf
    assert not before.equal(trainer.model.model.norm.weight)


def test_the_card_keeps_a_task_files_name_as_text(tmp_path):
    need_module("markdown_it", "dev")
    from markdown_it import MarkdownIt

    (row, *_) = map(json.loads, generate_pairs(episodes=1, out=tmp_path / "a").read_text().splitlines())
    file = tmp_path / "*my* | <b>[own](x)_.jsonl"
    file.write_text(
        json.dumps({"task_id": row["task_id"], "family": "reword", "text": "Please " + row["task"]})
    )
    generate_pairs(perturbation=str(file), out=tmp_path / "b")
    page = MarkdownIt().enable("table").render((tmp_path / "b/README.md").read_text())
    assert page.count("*my* | &lt;b&gt;[own](x)_") == 2
