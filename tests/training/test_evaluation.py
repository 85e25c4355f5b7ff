"""What `train` plays: the tasks of its examples, and those on which it judges the model."""

# ruff: noqa: E402
import html
import json
import re

import pytest

from tests.support import need_module, stored_rows

need_module("datasets", "train")

from examples.custom_world import COLOURS
from taskperturb_envs import generate_pairs, report
from taskperturb_envs.cli.main import main
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.envs.registration import make
from taskperturb_envs.reporting.training import training_findings
from taskperturb_envs.training import train
from tests.training import small

BELLS = (*small.WORDS, "ring", "the", "bell", "only", "one", "Task", *COLOURS["train"], *COLOURS["test"])


@pytest.fixture
def wording(tmp_path):
    (tmp_path / "prompt.txt").write_text(small.TEMPLATE)
    return {"prompt": tmp_path / "prompt.txt", "ask": False}


def test_the_report_leads_with_the_right_action_and_success(wording, tmp_path):
    model, out = small.save_model(tmp_path / "model", BELLS), tmp_path / "out"
    limit = {"max_episode_steps": 1}
    pairs = generate_pairs("belfry", perturbation="swap", env_args=limit, **wording, out=tmp_path / "pairs")
    settings = {"out": out, "steps": 60, "learning_rate": 1e-2, "keep": [0]}
    plain = training_findings(train(model, pairs, **settings))
    assert "right action under a swap, and succeeds, is not measured" in plain[0]
    assert any("NLL gap and attention all improve when a model merely breaks" in line for line in plain)
    report(out)

    # It knows the bells that it was trained on, and has never written another's colour.
    _, trained, _, unseen = train(model, pairs, **settings, evaluate=5, evaluate_split="test")["evaluation"]
    assert (trained["trained_on"], trained["pairs"], trained["shown_success"]) == (True, 5, 1)
    assert (unseen["trained_on"], unseen["trained_swaps"], trained["trained_swaps"]) == (False, 0, 5)
    page = html.unescape((out / "report.html").read_text())
    assert "On belfry's unseen tasks, the trained model took the right action under a swap on 0%" in page
    assert "5 of those 5 swaps were themselves trained on" in page
    assert "belfry, tasks trained on: success" in page and "belfry, unseen tasks: success" in page
    assert (unseen["pairs"], unseen["shown_step_success"], unseen["shown_success"]) == (4, 0, 0)
    summary = train(model, pairs, **settings, evaluate=5, evaluate_split="train")
    assert summary == json.loads((out / "summary.json").read_text()) == train(model, pairs, **settings)
    figures = [
        (row["step"], row["shown_step_success"], row["shown_success"]) for row in summary["evaluation"]
    ]
    assert figures == [(0, 0, 0), (60, 1, 1)]
    played = json.loads((out / summary["evaluation"][0]["folder"] / "diagnose/manifest.json").read_text())
    assert played["worlds"][0]["max_episode_steps"] == 1

    page = (out / "report.html").read_text()
    assert re.search(r"<h1>On belfry.*s tasks trained on, the trained model .* under a swap on 100%", page)
    assert "Every evaluated task of belfry was trained on" in page and "s unseen tasks" not in page
    assert "It won 100%" in page and "At step 0 it took the right action under a swap on 0%" in page
    assert page.index('id="evaluation"') < page.index('id="loss"')
    assert (out / "figures/evaluation.svg").read_text() in page
    assert (out / "tables/evaluation.csv").read_text().count(",tasks trained on,") == 2

    # An earlier release stored neither key, so nothing is claimed of its tasks.
    for row in summary["evaluation"]:
        del row["trained_on"], row["trained_swaps"]
    (out / "summary.json").write_text(json.dumps(summary))
    assert training_findings(report(out))[0].startswith("On belfry's tasks of split train")


def test_listed_tasks_are_trained_on_and_step_limits_hold_for_every_episode(wording, tmp_path, capsys):
    listed = make("alfworld", {"split": "train"}).unwrapped.task_ids[3:6]
    (tmp_path / "tasks.txt").write_text("\n".join(listed))
    pairs = generate_pairs(
        env_args={"tasks": listed, "max_episode_steps": 12}, **wording, out=tmp_path / "pairs"
    )
    model = small.save_model(tmp_path / "model", sorted(set(re.findall(r"\w+", pairs.read_text()))))
    out, kind = tmp_path / "out", "pick_and_place_simple"
    flags = ["--model", model, "--prompt", wording["prompt"], "--tasks", tmp_path / "tasks.txt", "--out", out]
    flags += ["--step-limits", f"{kind}=12", "--env-arg", "max_episode_steps=11"]
    assert main(["train", *map(str, flags), "--no-ask", "--steps", "1", "--evaluate", "1"]) == 0
    said = capsys.readouterr().out
    assert said.index("'s tasks trained on,") < said.index("'s unseen tasks,") < said.index("Trained for 1 ")
    assert {row["task_id"] for row in stored_rows(out / "pairs", "examples.jsonl")} == set(listed)
    assert json.loads((out / "trained_tasks.json").read_text())["alfworld"]["task_ids"] == sorted(listed)
    manifests = [json.loads(path.read_text())["worlds"][0] for path in out.glob("*/**/manifest.json")]
    assert [list(own["arguments"]["step_limits"].values()) for own in manifests] == [[12]] * 5
    played = sorted(sorted(own["arguments"].get("tasks", ())) for own in manifests)
    assert played == [[], [], *[sorted(listed)] * 3]


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"evaluate": 0}, "evaluate must be a whole number"),
        ({"evaluate": 1}, "Give env too"),
        ({"evaluate": 1, "env": "alfworld", "evaluate_split": "vaild"}, "vaild"),
        ({"evaluate": 1, "env": "alfworld", "tasks": ["a"]}, "tasks is for generating examples"),
        ({"step_limits": {"place": 3}}, "step_limits is for generating examples"),
    ],
)
def test_a_mistake_in_the_evaluation_shows_before_training(model, pairs, tmp_path, keywords, said):
    with pytest.raises(UsageError, match=said):
        train(model, pairs, out=tmp_path, **keywords)
    assert not (tmp_path / "manifest.json").exists()
