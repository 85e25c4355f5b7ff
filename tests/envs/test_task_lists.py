"""`tasks=` and `step_limits=`."""

import json
import pickle

import gymnasium as gym
import pytest

from taskperturb_envs import DataError, UsageError, diagnose, prepare_data
from taskperturb_envs.cli.main import main
from taskperturb_envs.core.views import Listed
from taskperturb_envs.envs.arguments import arguments_by_world
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.task_lists import read_tasks
from taskperturb_envs.worlds.alfworld.world import ALFWorld
from tests.support import pinned, play, stored_rows

ALFWORLD, WEBSHOP = "TaskPerturb/ALFWorld-v0", "TaskPerturb/WebShop-v0"
TRAIN, TEST = (ALFWorld(split=split).task_ids for split in ("train", "test"))
TWO = [TRAIN[-1], TEST[0]]
LOOK, TWO_OBJECTS = "look_at_obj_in_light", "pick_two_obj_and_place"
MAPPINGS = [
    {"item_id": 7 - place, "task_type": folder, "task_id": trial}
    for place, (folder, trial) in enumerate(task_id.split("/") for task_id in TWO)
]


def written(folder, content, name="list.json"):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return folder / name


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff# mine\r\n{TWO[0]} \r\n\r\n{TWO[1]}",
        f"note;Task ID\nfirst;{TWO[0]}\n;{TWO[1]}\n",
        "\n".join(json.dumps({"task_id": task_id, "task_type": "any"}) for task_id in TWO),
        TWO,
        MAPPINGS,
        {"a": [f"json_2.1.1/train/{TWO[0]}/game.tw-pddl"], "b": [f"C:\\data\\{TWO[1]}".replace("/", "\\")]},
    ],
    ids=["plain", "csv", "jsonl", "json", "agentgym", "agentbench"],
)
def test_each_kind_of_list_gives_its_tasks_from_any_split(tmp_path, content):
    env = gym.make(ALFWORLD, tasks=written(tmp_path, content))
    assert env.unwrapped.task_ids == TWO
    assert env.reset(seed=0)[1]["split"] == "all (2 listed)"


def test_agentgyms_numbers_are_kept(tmp_path):
    assert read_tasks(written(tmp_path, MAPPINGS)) == [Listed(TWO[0], 7), Listed(TWO[1], 6)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([TEST[0], "a-b/trial_9"], "Of the 2 listed tasks, 1 cannot be found in any split .*'a-b/trial_9'"),
        ("[" * 100_000, "not valid JSON"),
        ([TEST[0], None], "None names no task"),
        (f'{{"a": ["{TEST[0]}"], "a": ["{TEST[1]}"]}}', "key 'a' twice"),
        ("\n", "names no task"),
    ],
    ids=["unknown", "nested", "null", "repeated key", "empty"],
)
def test_no_entry_is_dropped(tmp_path, content, message):
    with pytest.raises((UsageError, DataError), match=message):
        gym.make(ALFWORLD, tasks=written(tmp_path, content))


def test_a_given_split_must_hold_the_tasks():
    with pytest.raises(UsageError, match=f"split 'test' .*{TWO[0]}.*leave out the split"):
        gym.make(ALFWORLD, tasks=TWO, split="test")


def test_each_world_gets_its_own_entries(tmp_path):
    games, goals = written(tmp_path, MAPPINGS), written(tmp_path, [3, {"item_id": "webshop_9"}], "goals.json")
    eto = written(tmp_path, [["task-1-boil", 21], ["task-6-lifespan-(longest-lived)", 0]], "eto.json")
    limits = [
        written(tmp_path, {"task-1-boil": 100}, "max_steps.json"),
        f"{LOOK}=3",
        {"webshop": "fashion=4"},
    ]
    wanted = {
        "alfworld": {"tasks": TWO, "step_limits": {LOOK: 3}},
        "webshop": {"tasks": ["3", "9"], "step_limits": {"fashion": 4}},
        "scienceworld": {
            "tasks": ["boil/21", "lifespan-longest-lived/0", "melt/1"],
            "step_limits": {"boil": 100},
        },
    }
    for tasks in (
        [games, goals, eto, "sciworld_31"],
        [f"webshop={goals}", str(games), f"scienceworld={eto}", ("1-2", 1)],
        {"alfworld": games, "webshop": [3, 9], "scienceworld": [eto, "melt/1"]},
    ):
        assert arguments_by_world(list(wanted), None, None, {"tasks": tasks, "step_limits": limits}) == wanted
    with pytest.raises(UsageError, match="Cannot tell which of alfworld, webshop the task 'task-1-boil/21'"):
        arguments_by_world(["alfworld", "webshop"], None, None, {"tasks": eto})


def test_a_listed_goal_is_swapped_as_in_its_own_split():
    whole = gym.make(WEBSHOP, split="train")
    ids = whole.unwrapped.task_ids[:3]
    listed = pickle.loads(pickle.dumps(gym.make(WEBSHOP, tasks=[0, *ids])))
    for task_id in ids:
        assert pinned(listed, task_id, "swap.object")[0] == pinned(whole, task_id, "swap.object")[0]


def test_a_users_world_takes_a_list_unless_it_has_its_own_argument():
    ids = gym.make("TaskPerturb/Belfry-v0", split="train").unwrapped.task_ids[:0:-1]
    assert gym.make("TaskPerturb/Belfry-v0", tasks=ids).unwrapped.task_ids == ids

    class Own(ALFWorld):
        def __init__(self, tasks):
            super().__init__()
            self.task_ids = self.task_ids[:tasks]

    assert TaskPerturbEnv(Own, tasks=2).task_ids == TEST[:2]


def test_a_types_limit_overrules_the_usual_one_both_ways():
    env = gym.make(ALFWORLD, max_episode_steps=3, step_limits={LOOK: 2, TWO_OBJECTS: 5})
    for task_type, limit in ((LOOK, 2), ("pick_and_place_simple", 3), (TWO_OBJECTS, 5)):
        pinned(env, next(task_id for task_id in TEST if task_id.startswith(task_type)), "swap")
        assert [step.truncated for step in play(env, ["look"] * 9)] == [False] * (limit - 1) + [True]
    with pytest.raises(UsageError, match="Unknown task type of alfworld in step_limits: 'look'"):
        gym.make(ALFWORLD, step_limits={"look": 2})


def test_a_run_plays_the_list_within_its_limits(tmp_path):
    env_args = {"tasks": written(tmp_path, MAPPINGS), "step_limits": {LOOK: 2}, "max_episode_steps": 4}
    diagnose(lambda *_: "look", perturbation="corrupt.blank", env_args=env_args, out=tmp_path / "run")
    steps = {row["task_id"]: len(row["perturbed"]["actions"]) for row in stored_rows(tmp_path / "run")}
    assert steps == {TWO[0]: 4, TWO[1]: 2}


def test_agentbenchs_games_are_all_played_though_some_are_not_marked_solvable(real_data):
    path = real_data("trajectories") / "lists/agentbench_alfworld_new_std.json"
    env = gym.make(ALFWORLD, data=real_data("alfworld-put"), tasks=path)
    usual = gym.make(ALFWORLD, data=real_data("alfworld-put")).unwrapped.task_ids
    others = set(env.unwrapped.task_ids).difference(usual)
    assert len(others) == 16
    assert {pinned(env, task_id, None)[1]["split"] for task_id in others} == {"test (109 listed)"}


def test_data_finds_each_listed_task_or_names_it(tmp_path, capsys):
    (listed := tmp_path / "goals.txt").write_text("3\n9000\n")
    assert main(["data", "--env", "webshop", "--tasks", str(listed)]) == 0
    assert "all 2 listed tasks are in builtin, split all" in capsys.readouterr().out
    with pytest.raises(UsageError, match=r"1 cannot be found .*'99999999'"):
        prepare_data("webshop", tasks=[3, 99999999])
