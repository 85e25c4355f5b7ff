import io
import json
import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from taskperturb_envs.cli.main import command_parser, main


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_diagnose_prints_a_table_and_stores_a_run(capsys):
    assert main(["diagnose", "--episodes", "20", "--env-arg", "max_episode_steps=30"]) == 0
    printed = capsys.readouterr()
    assert "builtin (generated tasks, not the benchmark)" in printed.out and "240/240" in printed.err
    assert re.search(
        r"memorizer on alfworld's test split \(\d+ tasks, built-in data\) is task-ins", printed.out
    )
    assert "and memorizer still does the first task" in printed.out.splitlines()[2]
    (folder,) = Path("runs").iterdir()
    assert {path.name for path in folder.glob("[!.]*")} == {
        "manifest.json",
        "pairs.jsonl",
        "summary.json",
        "report.html",
        "tables",
        "figures",
    }
    assert json.loads((folder / "manifest.json").read_text())["worlds"][0]["max_episode_steps"] == 30


def test_without_out_an_unfinished_run_goes_on_and_a_finished_one_is_kept():
    command = ["diagnose", "--episodes", "2", "--policy", "expert"]
    main(command)
    (folder,) = Path("runs").iterdir()
    (folder / "summary.json").unlink()
    main(command)
    assert list(Path("runs").glob("*/summary.json")) == [folder / "summary.json"]
    main(command)
    assert len(list(Path("runs").glob("*/summary.json"))) == 2


def test_a_policy_is_found_in_the_current_folder():
    Path("mine.py").write_text("def act(observation, history):\n    return 'ask[?]'\n")
    command = [
        Path(sys.executable).with_name("taskperturb"),
        "probe",
        "--policy",
        "py:mine:act",
        "--episodes",
        "2",
    ]
    assert "py:mine:act" in subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("diagnose --policy oracle", "Choose from: expert"),
        ("diagnose --perturbation swop", "Choose from: none, swap"),
        ("diagnose --data nowhere", "There is no folder"),
        ("diagnose --episodes some", "'all', or a count"),
        ("diagnose --env-arg severity=2", "from 0 to 1"),
        ("diagnose --env-arg engine", "KEY=VALUE"),
        ("diagnose --perturbation reword.human --episodes 2", "no human annotations"),
        ("diagnose --policy py:tests.agents:broken --episodes 2", "no weights"),
        ("diagnose --policy openai:any", "Set OPENAI_BASE_URL"),
        ("report nowhere", "is not a run"),
        ("play --task-id 7", "Unknown task id '7'"),
        ("data --env alfworld --data nowhere", "--download"),
    ],
)
def test_a_mistake_gets_a_message_and_a_failing_status(capsys, command, message):
    assert main(command.split()) != 0
    assert message in capsys.readouterr().err


def test_a_person_plays_the_original_task_under_a_swap(capsys, monkeypatch):
    env = gym.make("TaskPerturb/ALFWorld-v0", perturbation="swap")
    _, info = env.reset(seed=4)
    monkeypatch.setattr(
        sys, "stdin", io.StringIO("\n".join(["/actions", *env.unwrapped.solution("original")]))
    )
    assert main(["play", "--perturbation", "swap", "--seed", "4"]) == 0
    during, _, verdict = capsys.readouterr().out.partition("Outcome: original")
    assert info["shown_task"] in during and "  inventory\n" in during
    assert info["original_task"] in verdict and info["original_task"] not in during


def test_data_shows_what_is_installed(capsys):
    assert main(["data", "--env", "alfworld"]) == 0
    printed = capsys.readouterr().out
    assert "3600 train, 240 valid, 240 test" in printed and "not installed; run" in printed


def test_importing_the_package_loads_nothing_heavy():
    program = "import sys, taskperturb_envs.cli.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "taskperturb_envs" in loaded
    assert loaded.isdisjoint(
        {"torch", "transformers", "ray", "textworld", "alfworld", "py4j", "scienceworld", "spacy"}
    )


def test_every_flag_has_its_help_from_a_docstring():
    (commands,) = (action for action in command_parser()._actions if action.dest == "command")
    helps = {
        (name, flag.dest): flag.help for name, each in commands.choices.items() for flag in each._actions
    }
    assert len(helps) > 150 and [key for key, text in helps.items() if len(text) < 15 or "`" in text] == []
    assert helps["probe", "workers"] == "How many processes play. (default: 1)"
    assert helps["data", "tasks"].startswith(helps["diagnose", "tasks"].removesuffix(" Repeats."))
    assert helps["train", "steps"] == "Optimiser steps, instead of --epochs."
