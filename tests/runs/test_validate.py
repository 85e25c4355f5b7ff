"""`taskperturb validate`, as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from taskperturb_envs import NoValidPerturbation
from taskperturb_envs.cli.main import main
from taskperturb_envs.runs import validate as examiners
from tests.testing.faults import Mine, refuse

BELFRY = ["--env", "py:examples.custom_world:Belfry"]
HERE = f"py:{__name__}:"


class ToTheBin:
    """Valid, and biased: every swap has the same target."""

    name, family = "bin", "swap"

    def __call__(self, task, world, rng):
        for new in world.proposals(task, "swap.target", rng):
            if new.slots["target"] == "garbagecan":
                return new
        raise NoValidPerturbation("it does not go in the bin")


BIASED = ToTheBin()
VAGUE = Mine("reword", lambda task: task.with_text("ring a bell") if "brown" in task.text else task)
BROKEN = Mine("swap", lambda task: task.nothing)
HASHED = Mine("reword", lambda task: task.with_text(f"{task.text} {hash(task.text)}"))
NEVER = Mine("swap", refuse)


@pytest.fixture
def validate(tmp_path, capsys):
    def run(*arguments):
        status = main(["validate", "--out", str(tmp_path / "out"), *arguments])
        result = json.loads((tmp_path / "out" / "validation.json").read_text())
        return status, capsys.readouterr().out, result

    return run


def counts(result):
    keys = ("valid", "unverified", "refused", "violations")
    return {row["kind"]: tuple(row[key] for key in keys) for row in result["worlds"][0]["kinds"]}


def test_it_gives_coverage_and_reasons_and_the_same_result_with_workers(validate):
    arguments = ["--env", "alfworld", *BELFRY, "--episodes", "5"]
    status, printed, result = validate(*arguments)
    assert (status, printed.splitlines()[-2]) == (0, "No violations.")
    assert "Not offered: swap.attribute" in printed and "task has no action" in printed
    assert counts(result)["corrupt.mask"] == (5, 0, 0, 0)
    assert {sum(row) for row in counts(result).values()} == {5}
    types = result["worlds"][0]["task_types"]
    assert sum(row["covered"]["swap.action"] for row in types) == counts(result)["swap.action"][0]
    assert validate(*arguments, "--workers", "2") == (status, printed, result)


@pytest.mark.parametrize(
    ("name", "row", "line"),
    [
        ("VAGUE", (3, 0, 0, 1), "slots-recoverable under mine: 'ring a bell' lacks the colour"),
        ("BROKEN", (0, 0, 0, 4), "no-crash under mine: Perturbation 'mine' raised AttributeError"),
        ("HASHED", (0, 1, 0, 3), "repeatable under mine: two processes gave"),
        ("NEVER", (0, 0, 4, 0), f"applies under {HERE}NEVER: it refused all 4 tasks"),
    ],
)
def test_a_violation_is_printed_and_fails_the_command(validate, name, row, line):
    status, printed, result = validate(*BELFRY, "--perturbation", HERE + name, "--seed", "5")
    assert (status, counts(result)["mine"]) == (1, row)
    assert f"VIOLATION of {line}" in printed
    assert name == "NEVER" or ", seed=5, actions=[]" in printed


def test_a_files_rows_are_unverified(validate, tmp_path):
    file = tmp_path / "mine.csv"
    file.write_text(
        "task_id,family,text\nyellow,reword,sound the yellow one\nbrown,reword,brown bell please\n"
    )
    status, printed, result = validate(*BELFRY, "--perturbation", str(file))
    assert (status, counts(result)[str(file)]) == (0, (0, 2, 0, 0))
    assert "2 unverified" in printed


def test_a_biased_sampler_is_valid_and_warned_of(validate):
    status, printed, result = validate("--perturbation", HERE + "BIASED", "--episodes", "100")
    (audit,) = result["worlds"][0]["shortcuts"]
    assert (status, audit["verdict"]) == (0, "shortcut") and audit["auc"] > 0.9
    assert "the text gives away bin" in printed


def test_an_interrupted_sweep_resumes_where_it_stopped(validate, tmp_path, monkeypatch):
    whole, examine, seen = validate(*BELFRY), examiners.examine, []

    def interrupted(env, subjects, task_id, *rest):
        seen.append(task_id)
        if len(seen) == 4:
            raise KeyboardInterrupt
        return examine(env, subjects, task_id, *rest)

    monkeypatch.setattr(examiners, "examine", interrupted)
    assert main(["validate", "--out", str(tmp_path / "out"), *BELFRY]) == 130
    assert not (tmp_path / "out" / "validation.json").exists()
    (journal,) = tmp_path.glob("out/unfinished-*/checks.jsonl")
    journal.write_bytes(journal.read_bytes()[:-9])
    assert validate(*BELFRY) == whole and whole[2]["passed"]
    assert seen[4:] == seen[2:4] and not journal.exists()


def test_it_runs_without_hypothesis_which_the_checks_ask_for():
    program = (
        "import sys; sys.modules['hypothesis'] = None\n"
        "from taskperturb_envs.cli.main import main\n"
        "from taskperturb_envs.testing import check_world\n"
        "main(['validate', '--episodes', '1', '--perturbation', 'swap']); check_world('alfworld')\n"
    )
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=Path(__file__).parents[2]
    )
    assert "No violations." in run.stdout and 'pip install ".[test]"' in run.stderr


@pytest.mark.parametrize("can_start", [True, False])
def test_it_tells_whether_episodes_were_repeated_in_another_process(tmp_path, monkeypatch, capsys, can_start):
    if not can_start:
        monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    assert main(["validate", "--episodes", "1", "--out", str(tmp_path)]) == 0
    assert json.loads((tmp_path / "validation.json").read_text())["worlds"][0]["repeated"] == can_start
    assert ("no episode could be repeated" not in capsys.readouterr().out) == can_start
