"""The drop-in for TextWorld, and the ways to restart a game that forks have added."""

import json
import os
import subprocess
import sys

import pytest

from taskperturb_envs import UsageError
from taskperturb_envs.compat import textworld
from taskperturb_envs.compat.alfworld import AlfredDemangler, AlfredExpert, AlfredInfos, AlfredTWEnv
from taskperturb_envs.compat.not_offered import NotOffered
from tests.compat.support import ROOT, STARTUP, UNSEEN, batch_of, config_for, run_on_both
from tests.support import need_module


@pytest.fixture(scope="module")
def games(real_data):
    found = sorted(real_data("alfworld-move").glob("**/valid_unseen/pick_and_place_simple-*/*/game.tw-pddl"))
    return list(map(str, found[::8]))


def walkthrough_of(game):
    return textworld.start(game, textworld.EnvInfos(extras=["walkthrough"]), [AlfredDemangler]).reset()[
        "extra.walkthrough"
    ]


def test_one_script_prints_the_same_on_both_packages(games):
    need_module("alfworld", "alfworld")
    theirs, ours = run_on_both("textworld_tour.py", json.dumps(games), json.dumps(walkthrough_of(games[0])))
    assert theirs[0].startswith("alfworld.") and ours[0].startswith("taskperturb_envs.")
    assert ours[1:3] == theirs[1:3] == ["tw-v0", "tw-v1"]
    assert ours[3] == theirs[3] and ours[3][-1].endswith("[1, True]]")


@pytest.mark.parametrize("perturbation", ["swap", "corrupt.mask"])
def test_no_key_of_info_leads_to_the_original_task(games, perturbation):
    asked = textworld.EnvInfos(won=True, extras=["gamefile", "walkthrough", "expert_plan"])
    wrappers = [AlfredDemangler(), AlfredInfos, AlfredExpert("planner")]
    env = textworld.make(
        textworld.register_game(games[0], asked, wrappers=wrappers, perturbation=perturbation)
    )
    _, info = env.reset()
    assert info["extra.gamefile"] != games[0] and info["extra.walkthrough"] != walkthrough_of(games[0])
    *_, (_, _, done, last) = map(env.step, info["extra.walkthrough"])
    assert done and last["won"] and env.evaluation["original_status"] != "met"


def test_a_batch_restarts_the_games_that_it_showed(games):
    env, twin = (batch_of(games, 2, perturbation="swap") for _ in range(2))
    first = env.reset()
    shown = first[1]["extra.gamefile"]
    assert not set(shown) & set(games)
    env.step(["look", "look"])
    assert env.reset_states() == first == env.reset_states(shown)
    assert env.reset_states(shown[::-1])[0] == first[0][::-1]
    assert env.reset()[0] == [twin.reset(), twin.reset()][1][0]
    with pytest.raises(UsageError, match="a list of 2 games"):
        env.reset_states(shown[:1])


def test_init_game_plays_one_file(games):
    game = games[1]
    env = AlfredTWEnv(config_for("nowhere"), UNSEEN).init_game(batch_size=1, game_file=game)
    assert env.reset()[1]["extra.gamefile"] == [game]


@pytest.mark.parametrize(
    ("wrappers", "named"),
    [
        ([], "mangled"),
        ([AlfredDemangler(shuffle=True)], "shuffled"),
        ([AlfredDemangler, dict], "wrapper dict"),
    ],
)
def test_a_wrapper_that_is_not_offered_says_so(games, wrappers, named):
    with pytest.raises(NotOffered, match=named):
        textworld.start(games[0], wrappers=wrappers)


def last_words(code, *flags):
    paths = os.pathsep.join(map(str, [STARTUP, ROOT]))
    command, environment = [sys.executable, *flags, "-c", code], os.environ | {"PYTHONPATH": paths}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return (result.stdout + result.stderr).splitlines()[-1]


def test_another_game_goes_to_the_real_textworld():
    need_module("textworld", "alfworld")
    code = (
        "import textworld.gym as g; print(type(g.make(g.register_game('a.z8'))).__module__, g.Agent.__name__)"
    )
    assert last_words(code) == "textworld.gym.envs.textworld Agent"


def test_a_script_needs_no_textworld(games):
    code = f"""
import importlib.machinery as machinery
find = machinery.PathFinder.find_spec
hidden = ("textworld", "alfworld")
machinery.PathFinder.find_spec = lambda name, *rest: None if name in hidden else find(name, *rest)
import textworld, textworld.agents, textworld.gym
from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
from textworld.envs.wrappers import Filter
env = textworld.start({games[0]!r}, textworld.EnvInfos(won=True), [AlfredDemangler, Filter])
try:
    textworld.gym.make(textworld.gym.register_game("a.z8"))
except NotImplementedError as error:
    print(env.reset()[1], error)
"""
    assert last_words(code).startswith("{'won': False} A game that is not ALFWorld's is not offered")
