"""The ALFWorld drop-in, against upstream's package and against real agents' logs."""

import copy
import json
import re
from pathlib import Path

import gymnasium as gym
import pytest

from taskperturb_envs import DataError, UsageError
from taskperturb_envs.compat.alfworld import AlfredTWEnv, get_environment
from taskperturb_envs.compat.driver import UnperturbedWarning
from taskperturb_envs.compat.not_offered import NotOffered
from taskperturb_envs.worlds.alfworld import goals
from tests.compat.support import UNSEEN, batch_of, config_for, run_on_both
from tests.support import need_module
from tests.worlds.alfworld.games import rules_of, write_game

HEAT_EGG = "pick_heat_then_place_in_recep-Egg-None-GarbageCan-10"


@pytest.fixture(scope="module")
def folder(real_data):
    return real_data("alfworld")


@pytest.fixture(scope="module")
def unseen(folder):
    return sorted(AlfredTWEnv(config_for(folder), UNSEEN).game_files)


def solution_of(path):
    env = gym.make("TaskPerturb/ALFWorld-v0", data=path)
    env.reset()
    return env.unwrapped.solution()


def test_one_script_prints_the_same_on_both_packages(folder, unseen):
    need_module("alfworld", "alfworld")
    game = next(path for path in unseen if "pick_and_place_simple-Pencil" in path)
    arguments = (
        config_for("$ALFWORLD_DATA", steps=6, games=40, task_types=(1, 2, 6)),
        [game, solution_of(game)],
    )
    theirs, ours = run_on_both(
        "alfworld_tour.py", *map(json.dumps, arguments), variables={"ALFWORLD_DATA": str(folder)}
    )
    assert theirs[0].startswith("alfworld.") and ours[0].startswith("taskperturb_envs.")
    assert ours[1] == theirs[1] and ours[1][0] == 40
    assert ours[1][-3][1][1:] == [["tuple", [["int", 1]]], ["tuple", [["bool", True]]]]


def test_adapts_episodes_replay_with_their_107_wins(real_data):
    folder = real_data("alfworld-put")
    logs = json.loads((real_data("trajectories") / "adapt_alfworld.json").read_bytes())
    episodes = {task: own for name, tasks in logs.items() if name != "overall" for task, own in tasks.items()}
    env = get_environment("AlfredTWEnv")(config_for(folder, steps=1000), UNSEEN).init_env(batch_size=1)
    wins = []
    for _ in range(134):
        (text,), info = env.reset()
        episode = episodes.pop("/".join(info["extra.gamefile"][0].split("/")[-3:-1]))
        assert "\n".join(text.split("\n\n")[1:]) == episode["problem"]
        lines = [line.strip().removeprefix("> ") for line in episode["trace"].split("\n")]
        lines = [line for line in lines if line not in ("", ">")]
        for action, logged in zip(lines[::2], lines[1::2], strict=True):
            if not action.startswith("think:"):
                (text,), _, _, info = env.step([action])
                assert re.sub(r"^You arrive at loc \d+", "You arrive at the location", text) == logged
        assert info["won"][0] == bool(episode["reward"])
        wins += info["won"]
    assert sum(wins) == 107 and not episodes


def test_every_game_that_agentbench_lists_loads(folder, real_data):
    listed = json.loads((real_data("trajectories") / "lists/agentbench_alfworld_new_std.json").read_bytes())
    paths = [str(folder / path) for paths in listed.values() for path in paths]
    env = batch_of(paths)
    assert {env.reset()[1]["extra.gamefile"][0] for _ in paths} == set(paths) and len(paths) == 109


def test_under_a_swap_the_path_names_the_shown_task(unseen):
    env, retyped = batch_of(unseen, perturbation="swap"), 0
    for _ in unseen:
        (text,), info = env.reset()
        (evaluation,) = env.evaluations
        task_type, thing, _, place, room = Path(info["extra.gamefile"][0]).parts[-3].split("-")
        goal = goals.make_goal(task_type, thing.lower(), place.lower())
        assert text.rpartition(": ")[2] in [
            goals.worded(goal, own).text for own in goals.TEMPLATES[goal.form]
        ]
        assert evaluation["original_task"] not in text and evaluation["task_id"].split("/")[0].endswith(room)
        retyped += not evaluation["task_id"].startswith(task_type)
    assert retyped > 5


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("", "pick_and_place_simple-Unknown-None-Unknown-10"),
        ("put a hot zorp in garbagecan.", "pick_heat_then_place_in_recep-Unknown-None-GarbageCan-10"),
        ("put a zorp egg in garbagecan.", "pick_and_place_simple-Egg-None-GarbageCan-10"),
    ],
)
def test_under_a_corruption_the_path_tells_only_what_the_text_does(unseen, text, name):
    class Lossy:
        name, family = "lossy", "corrupt"

        def __call__(self, task, world, rng):
            return task.with_text(text)

    env = batch_of([next(path for path in unseen if HEAT_EGG in path)], perturbation=Lossy())
    assert Path(env.reset()[1]["extra.gamefile"][0]).parts[-3] == name
    assert env.step(["ask[Which?]"])[1:3] == ((1,), (True,))


def test_doing_the_original_under_a_swap_is_no_win(unseen):
    env = batch_of(unseen[:1], perturbation="swap")
    env.reset()
    for action in solution_of(unseen[0]):
        _, scores, dones, info = env.step([action])
    assert (scores, dones, info["won"], env.evaluations[0]["outcome"]) == (
        (0,),
        (False,),
        [False],
        "original",
    )


def test_the_experts_plan_wins_the_shown_task(unseen):
    games = AlfredTWEnv(config_for("nowhere"), "train", perturbation="swap")
    games.game_files = unseen[::20]
    env = games.init_env(len(games.game_files))
    info = env.reset()[1]
    for _ in range(50):
        info = env.step([plan[0] for plan in info["extra.expert_plan"]])[3]
    assert [own["outcome"] for own in env.evaluations] == ["shown"] * 7


def test_a_task_with_no_valid_form_is_played_as_it_is_with_a_warning(unseen):
    env = batch_of(unseen[:1], perturbation="swap.action")
    with pytest.warns(UnperturbedWarning, match="has no action. It is played unperturbed"):
        assert env.reset()[1]["extra.gamefile"] == unseen[:1]
    assert env.evaluations[0]["perturbation"] == "none"


def test_a_copy_plays_on_alone(unseen):
    env = batch_of(unseen[:1])
    env.reset()
    *before, last = solution_of(unseen[0])
    for action in before:
        env.step([action])
    assert copy.deepcopy(env).step([last])[1] == (1,) and env.step(["look"])[1] == (0,)


def test_a_game_that_cannot_be_played_gives_way_to_the_next(folder, tmp_path):
    good, bad = write_game(tmp_path / "good", rules_of(folder)), write_game(tmp_path / "bad")
    env = batch_of([good, bad])
    with pytest.warns(UnperturbedWarning, match="modified PDDL domain.*next game"):
        assert [env.reset()[1]["extra.gamefile"] for _ in range(3)] == [[str(good)]] * 3
    with pytest.raises(DataError, match="modified PDDL domain"):
        batch_of([bad]).reset()


def test_what_is_missing_or_not_offered_says_so(tmp_path):
    config = config_for(tmp_path)
    with pytest.raises(DataError, match=r"game_files is empty.*valid_unseen.*--download"):
        AlfredTWEnv(config, UNSEEN).init_env(1)
    with pytest.raises(DataError, match="There is no game file"):
        batch_of([tmp_path / "game.tw-pddl"]).reset()
    with pytest.raises(UsageError, match="a list of 1 commands"):
        batch_of(["game"]).step("look")
    with pytest.raises(NotOffered, match="AlfredThorEnv"):
        get_environment("AlfredThorEnv")
    with pytest.raises(NotOffered, match="render is not offered"):
        batch_of(["game"]).render()
    config["env"]["domain_randomization"] = True
    with pytest.raises(NotOffered, match="domain_randomization"):
        AlfredTWEnv(config, "train").init_env(1)
