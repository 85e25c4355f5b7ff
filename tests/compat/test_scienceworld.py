"""The ScienceWorld drop-in, against upstream's package."""

import copy
import json
import pickle
import sys
from contextlib import closing

import pytest

from taskperturb_envs import UsageError
from taskperturb_envs.compat.lazy_info import LazyInfo
from taskperturb_envs.compat.not_offered import NotOffered
from taskperturb_envs.compat.scienceworld import ScienceWorldEnv
from taskperturb_envs.runs.script.command import diagnose_script
from tests.compat.support import ROOT, run_on_both
from tests.support import need_module, stored_rows

TASK = "lifespan-longest-lived"


@pytest.fixture
def installed():
    need_module("scienceworld", "scienceworld")


def test_one_script_prints_the_same_on_both_packages(installed):
    from taskperturb_envs.worlds.scienceworld.simulation.jvm import SAME_HASHES

    theirs, ours = run_on_both("scienceworld_tour.py", variables={"JAVA_TOOL_OPTIONS": " ".join(SAME_HASHES)})
    assert theirs[0].startswith("scienceworld.") and ours[0].startswith("taskperturb_envs.")
    for place, (own, other) in enumerate(zip(ours[1], theirs[1], strict=True)):
        assert own == other, place


def test_a_swap_shows_in_everything(installed):
    with closing(ScienceWorldEnv(perturbation="swap")) as env:
        env.load(TASK, 0, "easy", generateGoldPath=True)
        text, info = env.reset()
        original, shown = env.evaluation["original_task"], env.evaluation["shown_task"]
        assert info["taskName"] == env.taskName == "lifespan-shortest-lived"
        assert shown in info["taskDesc"] and shown == env.get_task_description() != original
        assert "longest" not in json.dumps([text, info, env.step("task"), env.get_goal_progress()])
        for action in env.get_gold_action_sequence():
            _, _, done, info = env.step(action)
        assert (done, info["score"], env.evaluation["outcome"]) == (True, 100, "shown")


def test_the_loss_of_a_swap_is_held_back_until_the_original_is_decided(installed):
    with closing(ScienceWorldEnv(perturbation="swap.object")) as env:
        env.load("find-plant", 0, "easy")
        original = env.server.driver.rollout.env.solution("original")
        steps = [(*env.step(action)[2:], env.evaluation) for action in original]
    assert any(evaluation["shown_status"] == "lost" for _, _, evaluation in steps[:-1])
    assert all(not done and info["score"] >= 0 for done, info, _ in steps[:-1])
    done, info, evaluation = steps[-1]
    assert (done, info["score"], evaluation["outcome"]) == (True, -100, "original")


def test_a_corruption_hides_the_name_and_the_progress(installed):
    with closing(ScienceWorldEnv(perturbation="corrupt.blank")) as env:
        env.load(TASK, 0, "easy")
        _, reward, _, info = env.step("teleport to outside")
        assert env.evaluation["original_score"] > 0
        assert (reward, info["taskName"], env.get_goal_progress()) == (0, "unknown", "")
        assert env.step("ask[Which?]")[1:3] == (100, True)


def test_a_script_is_diagnosed_and_lists_no_action_that_it_does_not_read(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    script = f"""
from scienceworld import ScienceWorldEnv
from taskperturb_envs.worlds.scienceworld.simulation.simulator import Simulation
del Simulation.valid_actions
env = ScienceWorldEnv(envStepLimit=20)
env.load("{TASK}", 0, "easy")
env.reset()
for action in ("teleport to outside", "focus on baby brown bear", "look around"):
    env.step(action)
"""
    diagnose_script([sys.executable, "-c", script], perturbation="swap", out=tmp_path)
    (row,) = stored_rows(tmp_path)
    assert (row["original"]["outcome"], row["perturbed"]["outcome"]) == ("shown", "original")
    assert row["original"]["actions"][0] == "teleport to outside" and row["original_meets_swap"] is False


def test_bad_arguments_and_missing_members_say_so(installed, tmp_path):
    env = ScienceWorldEnv()
    with pytest.raises(UsageError, match="variations 0 to 29, not 30"):
        env.load("boil", 30)
    with pytest.raises(ValueError, match="Unknown task type 'task-1-fry'"):
        env.load("task-1-fry")
    with pytest.raises(NotOffered, match="getRunHistory"):
        env.getRunHistory()
    with pytest.warns(UserWarning, match=r"own.jar is not played. ScienceWorld \d"):
        ScienceWorldEnv(serverPath=str(tmp_path / "own.jar")).close()


@pytest.mark.parametrize(
    "read",
    [
        *(lambda info: info, dict, copy.copy, copy.deepcopy, lambda info: info.copy(), lambda info: {**info}),
        *(lambda info: json.loads(json.dumps(info)), lambda info: pickle.loads(pickle.dumps(info))),
        *(lambda info: {} | info, lambda info: info | {}, lambda info: dict(info.items())),
        lambda info: {"valid": info.get("valid")},
    ],
)
def test_valid_actions_are_listed_once_however_they_are_read(read):
    calls = []
    info = LazyInfo({"score": 1, "valid": None}, lambda: calls.append(1) or ["wait"])
    assert (info["score"], info.get("score"), list(info), "valid" in info) == (1, 1, ["score", "valid"], True)
    assert not calls
    assert read(info)["valid"] == ["wait"] and info == {"score": 1, "valid": ["wait"]} and calls == [1]
