"""The keys under which lists name tasks, WebShop's two kinds of goal, and how a step limit is written."""

import json
from pathlib import Path

import gymnasium as gym
import pytest

from taskperturb_envs import DataError, UsageError, diagnose, make_batch
from taskperturb_envs.core.limits import LARGEST_TASK_LIST
from taskperturb_envs.envs.arguments import arguments_by_world
from taskperturb_envs.envs.task_lists import read_step_limits, read_tasks
from tests.envs.test_task_lists import TEST, WEBSHOP, written
from tests.support import play

GAME = TEST[0]
PATH = f"data/json_2.1.1/valid_unseen/{GAME}/game.tw-pddl"


@pytest.mark.parametrize(
    ("env", "entry", "task_id"),
    [
        ("alfworld", {"id": "test_0", "gamefile": PATH, "task_type": "look_at_obj_in_light"}, GAME),
        ("alfworld", {"task_id": 3, "game_file": PATH, "goal": "look at a cd."}, GAME),
        ("alfworld", {"index": 0, "path": PATH}, GAME),
        ("webshop", {"id": 0, "session_idx": "fixed_42"}, "42"),
        ("webshop", {"goalIndex": 7.0}, "7"),
        ("webshop", {"item_id": 7}, "7"),
        ("webshop", {"task": "webshop", "id": 7}, "7"),
        ("scienceworld", {"task_name": "boil", "variation_id": 21}, "boil/21"),
        ("scienceworld", {"id": 5, "taskName": "task-1-boil", "variationIdx": "0"}, "boil/0"),
        ("scienceworld", {"task_id": "1-2", "variation": 3}, "melt/3"),
    ],
)
@pytest.mark.parametrize("form", ["json", "wrapped", "csv"])
def test_an_entry_names_its_task_under_any_usual_key(tmp_path, env, entry, task_id, form):
    table = f"{','.join(entry)}\n{','.join(map(str, entry.values()))}\n"
    content = {"json": [entry], "wrapped": {"name": "mine", "tasks": [entry]}, "csv": table}[form]
    assert arguments_by_world(env, None, None, {"tasks": written(tmp_path, content)}) == {
        env: {"tasks": [task_id]}
    }


def test_an_entry_that_names_two_tasks_or_none_is_refused():
    with pytest.raises(DataError, match="could name the task '0' or '17'"):
        read_tasks([{"id": 0, "index": 17}])
    with pytest.raises(DataError, match="names no task"):
        read_tasks([{"variation_id": 3}])


def test_webshops_numbers_mean_the_goals_that_the_list_or_the_data_shows(real_data, tmp_path, caplog):
    data = real_data("webshop")

    def goals(tasks, **more):
        return gym.make(WEBSHOP, data=data, tasks=tasks, **more).unwrapped.world.source.details["goals"]

    with pytest.raises(UsageError, match=r"could mean human or synthetic goals\. Pass goals='human'"):
        goals([0, 7])
    assert goals([0, 7], goals="human") == goals(["fixed_0", 7]) == "human"
    assert goals([{"item_id": "webshop_7"}]) == "synthetic" and not caplog.text
    assert goals([0, 42]) == "synthetic" and "taken for synthetic goals" in caplog.text
    with pytest.raises(UsageError, match=r"names human goals up to 42, and this is data with 13 human"):
        goals(["fixed_42"])
    for kind in ("human", "synthetic"):
        text = json.loads((real_data("webshop-recorded") / f"goals_{kind}.json").read_bytes())[7]
        assert goals([{"id": 7, "instruction": text["instruction_text"]}]) == kind
    with pytest.raises(UsageError, match="instructions are not those"):
        goals([{"id": 42, "instruction": "i need a product of another shop"}])

    diagnose("expert", env="webshop", data=data, tasks=["fixed_7"], perturbation="none", out=tmp_path)
    (world,) = json.loads((tmp_path / "manifest.json").read_text())["worlds"]
    assert world["arguments"] == {"goals": "human", "tasks": ["7"]}


@pytest.mark.parametrize("limit", [2.0, "2", " 2.0"])
def test_a_step_limit_may_be_a_float_or_a_text(tmp_path, limit):
    for given in ({"boil": limit}, written(tmp_path, {"boil": limit}), f"boil={limit}"):
        assert [(key, repr(value)) for key, value in read_step_limits(given).items()] == [("boil", "2")]
    batch = make_batch("alfworld", max_episode_steps=limit)
    batch.reset()
    assert len(play(batch.rollouts[0].env, ["look"] * 9)) == 2


@pytest.mark.parametrize("limit", [2.5, "2.5", True, 0, "-2", "two", float("nan"), None])
def test_no_other_value_is_a_step_limit(limit):
    with pytest.raises(UsageError, match="must be a whole number of at least 1"):
        read_step_limits({"boil": limit})


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="only Linux counts the bytes read")
def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    read_tasks(written(tmp_path, [GAME]))
    with (path := tmp_path / "large.json").open("wb") as file:
        file.truncate(LARGEST_TASK_LIST + 1)
    before = bytes_read()
    with pytest.raises(DataError, match="over the limit of 8 MiB"):
        read_tasks(path)
    assert bytes_read() - before < 2**20
