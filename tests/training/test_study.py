"""The study's script, from end to end on a tiny model."""

import csv
import json
import runpy
import sys
from pathlib import Path

from tests.support import need_module

SCRIPT = Path(__file__).parents[2] / "examples/study.py"
BRIEF = "--games 3 --steps 2 --episodes 1 --step-limit 2 --curves 1 --curve-games 1"


def test_the_study_runs_and_skips_what_it_has(tiny_model, tmp_path, monkeypatch):
    need_module("peft", "train")

    def run(*flags):
        words = [SCRIPT.name, "--model", str(tiny_model), "--out", str(tmp_path), *BRIEF.split(), *flags]
        monkeypatch.setattr(sys, "argv", words)
        runpy.run_path(str(SCRIPT), run_name="__main__")
        with (tmp_path / "study.csv").open() as file:
            return list(csv.DictReader(file))

    first = run("--seeds", "0", "--methods", "plain")
    curves = {"hit", "hit_baseline", "conditional_consistency", "attention_on_task"}
    ends = {"training_cpu_seconds", "kept_success", "held_success"}
    assert {(row["step"], row["measure"]) for row in first} == {
        *((step, measure) for step in "02" for measure in curves),
        *(("2", measure) for measure in ends),
    }
    methods = ["plain", "task-perturbed", "swapped", "swapped-unrestricted"]
    rows = run("--seeds", "1")
    assert [(row["method"], row["measure"] in ends) for row in rows[len(first) :]] == [
        (method, True) for method in methods for _ in ends
    ]
    assert run("--seeds", "0", "1", "--methods", "plain") == rows

    (out,) = [path for path in tmp_path.iterdir() if path.is_dir()]
    games = [
        {json.loads(line)["task_id"] for line in (folder / "examples.jsonl").read_text().splitlines()}
        for folder in out.glob("pairs-*")
    ]
    assert len(games) == 3 and games[0] == games[1] == games[2]
    held = json.loads((out / "reports/held/summary.json").read_text())
    assert {line["method"]: len(line["policies"]) for line in held["methods"]} == dict(
        zip(methods, [2, 1, 1, 1], strict=True)
    )
    assert len(held["comparisons"]) == 6
