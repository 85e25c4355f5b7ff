import csv
import json
from random import Random
from statistics import fmean

import pytest

from taskperturb_envs import diagnose, probe, report
from taskperturb_envs.analysis import pool_seeds
from taskperturb_envs.cli.main import main
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.measures.methods import Lineage
from taskperturb_envs.measures.seeds import pooled_difference
from taskperturb_envs.policies.trained import matching_models, origin_of
from taskperturb_envs.reporting.methods import read_methods
from taskperturb_envs.reporting.run_settings import Player
from taskperturb_envs.worlds.alfworld import explorer


def model(skill, seed):
    def act(observation, history):
        knows = Random(f"{seed} {observation['task']}").random() < skill
        return explorer(observation, history) if knows else "ask[?]"

    return act


def models(method, skills):
    return {
        f"{method}-{seed}-{step}": (model(skill, seed), {"method": method, "step": step})
        for step, skill in skills.items()
        for seed in range(3)
    }


def table(folder, name):
    with (folder / f"tables/{name}.csv").open(newline="") as lines:
        return list(csv.DictReader(lines))


def test_seeds_are_pooled_in_the_main_table_the_comparisons_and_the_curves(tmp_path, capsys):
    settings = {"perturbation": "swap", "episodes": 8}
    diagnose(models("plain", {0: 0, 10: 0.3}), **settings, out=tmp_path / "a")
    diagnose(models("<b>", {0: 0, 10: 0.7}) | {"expert": "expert"}, **settings, out=tmp_path / "b")
    out = tmp_path / "c"
    assert main(["report", str(tmp_path / "a"), str(tmp_path / "b"), "--out", str(out)]) == 0
    printed = capsys.readouterr().out
    assert "plain, step 10 less <b>, step 10" in printed
    assert "plain-0-10 on alfworld" in printed and "-0 on alfworld" not in printed
    summary = json.loads((out / "summary.json").read_text())
    pooled = {(row["method"], row["step"]): row for row in summary["methods"]}
    seeds = [row for row in summary["rows"] if (row.get("method"), row.get("step")) == ("<b>", 10)]
    mean = fmean(row["original_success"] for row in seeds)
    assert len(pooled) == 4 and len(seeds) == 3 and 0 < pooled["<b>", 10]["original_success"] == mean < 1

    lines = {line["policy"]: line for line in table(out, "main") if line["tasks"] == "original"}
    assert list(lines) == ["plain, step 0", "plain, step 10", "<b>, step 0", "<b>, step 10", "expert"]
    (column,) = (key for key in lines["expert"] if key.endswith(" All"))
    cell = [float(lines["<b>, step 10"][column + end]) for end in ("", "_low", "_high", "_n")]
    assert cell == pytest.approx([mean, *pooled["<b>", 10]["original_success_ci"], 24])

    compared = {(row["first"], row["second"]): row for row in summary["comparisons"]}
    assert ("plain, step 0", "<b>, step 10") not in compared
    assert compared["plain, step 10", "<b>, step 10"]["original_success_difference"] == pytest.approx(
        pooled["plain", 10]["original_success"] - mean
    )
    figure = (out / "figures/curves-1.svg").read_text()
    assert figure.count("<polyline") >= 2 * 4 and "&lt;b&gt;" in figure
    assert 'id="curves"' in (out / "report.html").read_text()


def test_any_policy_takes_a_method_and_a_step_and_a_probe_is_plotted_too(tmp_path):
    labels = {"method": 0.3, "random.step": 0, "expert.step": 5}
    summary = probe(["random", "expert"], policy_args=labels, episodes=2, samples=1, out=tmp_path)
    assert {(row["method"], row["step"]) for row in summary["methods"]} == {("0.3", 0), ("0.3", 5)}
    figure = (tmp_path / "figures/curves-1.svg").read_text()
    assert "Hit, %" in figure and "same action on all decisive steps" in figure
    assert report(tmp_path) == summary
    assert "methods" not in probe("random", episodes=1)
    for wrong in ({"step": -1}, {"step": "last"}, {"method": ""}, {"method": ["a"]}):
        with pytest.raises(UsageError, match=next(iter(wrong))):
            probe("random", policy_args=wrong)


def test_policies_of_one_step_and_no_method_are_not_taken_for_seeds():
    summary = diagnose(["random", "expert"], policy_args={"step": 1}, perturbation="none", episodes=1)
    assert [row["policies"] for row in summary["methods"]] == [["random"], ["expert"]]


def trained(folder, steps=(2, 10), **settings):
    for step in steps:
        (folder / f"step-{step}").mkdir(parents=True)
        (folder / f"step-{step}/config.json").write_text("{}")
    manifest = {"command": "train", "weight": 0, "seed": 0, "learning_rate": 0.1, **settings}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "summary.json").write_text('{"steps": 10}')
    return f"hf:{folder}"


def test_a_pattern_names_a_runs_checkpoints_in_order(tmp_path):
    run = trained(tmp_path / "[a]", weight=0.3)
    found = matching_models(f"{run}/step-*")
    assert list(found) == ["step-2", "step-10"]
    origins = [origin_of(spec, {}) for spec in (*found.values(), run)]
    assert [(each["method"], each["step"]) for each in origins] == [
        ("task-perturbed 0.3", n) for n in (2, 10, 10)
    ]
    with pytest.raises(UsageError, match="--keep"):
        matching_models(f"{run}/steps-*")


def test_trained_folders_are_seeds_only_if_they_differ_in_nothing_else(tmp_path):
    runs = {
        "a": (trained(tmp_path / "a"), {}, "1"),
        "b": (trained(tmp_path / "b", seed=1), {}, "2"),
        "b again": (f"hf:{tmp_path}/b/step-10", {}, "2"),
        "faster": (trained(tmp_path / "c", learning_rate=0.2), {}, "3"),
        "picks": (f"hf:{tmp_path}/a", {"mode": "pick"}, "1"),
    }

    class Run:
        manifest = {  # noqa: RUF012
            "policies": [{"name": name, "weights": weights} for name, (*_, weights) in runs.items()],
            "notes": {name: {"origin": origin_of(spec, given)} for name, (spec, given, _) in runs.items()},
        }

    methods = read_methods({Player(Run, name): name for name in runs})
    assert methods.groups(runs) == [["a", "b"], ["faster"], ["picks"]]
    assert methods.lineages["b again"] == Lineage("plain (learning_rate 0.1, played with mode None)", 10, "b")


def test_a_trainers_secret_is_not_copied_into_another_run(tmp_path):
    first, second = (
        origin_of(trained(tmp_path / name, trainer_args={"hub_token": f"hf_{name}"}), {}) for name in "ab"
    )
    assert first != second and "hf_a" not in json.dumps(first)


def test_an_interval_adds_the_seeds_spread_to_the_tasks_error():
    def rows(*values):
        return [{"x": value, "x_ci": [value - 0.03, value + 0.03]} for value in values]

    assert pool_seeds(rows(0.5, 0.5, 0.5), "x")["x_ci"] == pytest.approx([0.47, 0.53])
    # Student's t is 4.303 at two degrees of freedom.
    half = (0.03**2 + 4.303**2 * 0.05**2 / 3) ** 0.5
    assert pool_seeds(rows(0.45, 0.5, 0.55), "x")["x_ci"] == pytest.approx([0.5 - half, 0.5 + half], abs=1e-4)


def test_one_lucky_seed_is_no_significant_gain_however_many_tasks_show_it():
    lucky = pooled_difference("d", [(str(task), [1, 0, 0], [0, 0, 0]) for task in range(200)])
    steady = pooled_difference("d", [(str(task), [task % 3 == 0] * 3, [0, 0, 0]) for task in range(201)])
    assert lucky["d"] == pytest.approx(steady["d"])
    assert lucky["d_ci"][0] < 0 < steady["d_ci"][0] and steady["d_p"] < 0.001 < 0.3 < lucky["d_p"]
