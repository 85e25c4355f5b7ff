"""The study's script, from end to end on a tiny model."""

import csv
import json
import runpy
import sys
from pathlib import Path

from tests.support import need_module, stored_rows

SCRIPT = Path(__file__).parents[2] / "examples/study.py"
BRIEF = "--games 6 --steps 1 --episodes 1 --step-limit 8 --curve-games 2"


def test_the_study_runs_and_skips_what_it_has(tiny_model, tmp_path, monkeypatch):
    need_module("peft", "train")

    def run(*flags):
        words = [SCRIPT.name, "--model", str(tiny_model), "--out", str(tmp_path), *BRIEF.split(), *flags]
        monkeypatch.setattr(sys, "argv", words)
        runpy.run_path(str(SCRIPT), run_name="__main__")
        with (tmp_path / "study.csv").open() as file:
            return list(csv.DictReader(file))

    played = run("--seeds", "0", "--methods", "plain", "--curves")
    *ends, held_type = [row["measure"] for row in played]
    assert ends == ["training_cpu_seconds", "kept_success", "held_success"]
    assert held_type in ("pick_cool_then_place_in_recep_success", "pick_two_obj_and_place_success")
    first = run("--seeds", "0", "--methods", "plain")
    curves = [
        "hit",
        "hit_baseline",
        "attention_on_task",
        "attention_on_observation",
        "conditional_consistency",
    ]
    assert [(row["step"], row["measure"]) for row in first[len(played) :]] == [
        (step, measure) for step in "01" for measure in curves
    ]
    methods = ["plain", "task-perturbed", "swapped", "swapped-unrestricted"]
    rows = run("--seeds", "1")
    assert [(row["method"], row["measure"]) for row in rows[len(first) :]] == [
        (method, measure) for method in methods for measure in (*ends, held_type)
    ]
    assert run("--seeds", "0", "1", "--methods", "plain") == rows

    (out,) = [path for path in tmp_path.iterdir() if path.is_dir()]
    data = {
        name: stored_rows(out / f"pairs-{name}", "examples.jsonl") for name in ("plain", "swapped", "verbs")
    }
    assert len({frozenset(row["task_id"] for row in examples) for examples in data.values()}) == 1
    assert [name for name in data if any(row["action"].startswith("cool") for row in data[name])] == ["verbs"]
    held = json.loads((out / "reports/held/summary.json").read_text())
    assert {line["method"]: len(line["policies"]) for line in held["methods"]} == dict(
        zip(methods, [2, 1, 1, 1], strict=True)
    )
    assert len(held["comparisons"]) == 6
