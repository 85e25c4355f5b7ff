"""A script is scored on what its agent did, whatever it retried, copied or caught."""

import json
import sys

import pytest

from taskperturb_envs import FailedPairsWarning, diagnose_script
from taskperturb_envs.worlds.alfworld import goals
from tests.compat.support import ROOT, SCRIPTS, config_for
from tests.support import need_module, stored_rows
from tests.worlds.alfworld.games import rules_of, write_game


@pytest.fixture
def diagnosed(real_data, tmp_path, monkeypatch):
    """Plays one game in each style, and returns the summary and each style's rows."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    rules, goal = (
        rules_of(real_data("alfworld-put")),
        goals.make_goal("pick_and_place_simple", "mug", "shelf"),
    )

    def diagnose(*styles, perturbation="none", splits=("valid_unseen",)):
        games = {
            str(write_game(tmp_path / split, rules, f"{goals.task_type(goal)}-{number}/trial")): style
            for number, style in enumerate(styles)
            for split in [splits[number % len(splits)]]
        }
        command = [sys.executable, SCRIPTS / "trying_agent.py", json.dumps([config_for(tmp_path), games])]
        summary = diagnose_script(command, perturbation=perturbation, out=tmp_path / "run")
        rows = stored_rows(tmp_path / "run")
        return summary, [[r for r in rows if r["cluster"].endswith(f"-{n}")] for n in range(len(styles))]

    return diagnose


def wins(rows):
    return [row["original"]["outcome"] == "shown" for row in rows]


def test_the_last_attempt_leads_and_the_first_is_reported(diagnosed, tmp_path):
    tried = [1], [1], [0, 1], [0, 0, 0]
    summary, rows = diagnosed(*(["attempts", *each] for each in tried), perturbation="swap.object")
    (row,) = summary["rows"]
    assert (row["pairs"], row["skipped"], row["original_success"], row["shown_success"]) == (4, 0, 0.75, 0.75)
    assert [row["first_attempts"][key] for key in ("original_success", "shown_success")] == [0.5, 0.5]
    assert (summary["originals"][0]["original_success"], row["counts"]["perturbed"]["retries"]) == (0.75, 3)
    assert [attempt["actions"] for attempt in rows[2][0]["original"]["earlier_attempts"]] == [["look"]]
    assert "On first attempts: solves the original 50%" in (tmp_path / "run/report.html").read_text("utf-8")


def test_a_group_is_no_retry_and_weighs_as_one_task(diagnosed):
    summary, rows = diagnosed(["group", 0, 0, 0, 1], ["attempts", 1])
    (row,) = summary["rows"]
    assert list(map(wins, rows)) == [[False, False, False, True], [True]] and row["first_attempts"] is None
    assert row["original_success"] == summary["originals"][0]["original_success"] == (1 / 4 + 1) / 2


def test_the_steps_of_a_look_ahead_are_not_the_episodes(diagnosed):
    solved = [["look_ahead", how] for how in ("deepcopy", "pickle", "from_a_copy")]
    solved += [["move", how, after] for how in ("fork", "pickle") for after in (0, 2)]
    solved += [["adopt"], ["restore"], ["copies", 1]]
    _, rows = diagnosed(*solved, ["win_on_a_copy", "first"], ["win_on_a_copy", "last"], ["copies", 1, 0, 1])
    assert list(map(wins, rows)) == [*[[True]] * len(solved), [False], [False], [True, False, True]]
    for episode in (row["original"] for each in rows for row in each):
        assert "inventory" not in episode["actions"] and "earlier_attempts" not in episode


def test_a_fault_of_ours_that_the_script_catches_is_an_error(diagnosed):
    with pytest.warns(FailedPairsWarning):
        _, rows = diagnosed(*(["catch", where] for where in ("reset", "step", "member", "own_mistake")))
    assert [(row["error"] or "")[:13] for (row,) in rows] == [*["KeyError: 'br"] * 2, "MissingMember", ""]


def test_a_scripts_splits_have_a_row_each(diagnosed):
    summary, _ = diagnosed(["attempts", 1], ["attempts", 0], splits=("valid_seen", "valid_unseen"))
    assert sorted((row["pairs"], row["original_success"]) for row in summary["rows"]) == [(1, 0), (1, 1)]
    assert len({row["split"] for row in summary["originals"]}) == 2


def test_scienceworlds_splits_are_kept_apart_and_a_dead_simulator_is_an_error(tmp_path, monkeypatch):
    need_module("py4j", "scienceworld")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    script = """
import contextlib, os
from scienceworld import ScienceWorldEnv
env = ScienceWorldEnv("lifespan-longest-lived")
for variation in env.get_variations_dev()[0], env.get_variations_test()[0]:
    env.load("lifespan-longest-lived", variation)
    env.reset()
    env.step("inventory")
os.kill(env.server.world.engine.pid, 9)
with contextlib.suppress(Exception):
    env.get_possible_objects()
"""
    with pytest.warns(FailedPairsWarning):
        rows = diagnose_script([sys.executable, "-c", script], perturbation="none")["rows"]
    assert {row["split"]: (row["pairs"], row["errors"]) for row in rows} == {"valid": (1, 0), "test": (0, 1)}
