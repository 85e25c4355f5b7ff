"""The environment against the stock package, in a JVM with the same hashes."""

import gymnasium as gym
import pytest

from tests.support import need_module, pinned
from tests.worlds.scienceworld.support import ENV_ID

need_module("scienceworld", "scienceworld")

from benchmarks.scienceworld_sweep import (  # noqa: E402
    ASIDES,
    DETAILS,
    compare_with_stock,
    random_actions,
    stock_env,
)
from taskperturb_envs.worlds.scienceworld import catalog  # noqa: E402

# Stock's destructor closes it a second time.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(scope="module")
def stock():
    with stock_env() as stock:
        yield stock


@pytest.mark.parametrize("task_id", ["use-thermometer/0", "power-component/0"])
def test_a_solution_gives_the_same_observations_and_scores(env, stock, task_id):
    pinned(env, task_id, None)
    actions = [*ASIDES, *env.unwrapped.solution()]
    assert compare_with_stock(env, stock, task_id, actions) == len(actions)


def test_prompts_waits_resets_and_a_loss_are_the_same(env, stock):
    actions = [
        *("open door", "task", "look around", "open door", "99", "open door", "1", "the task"),
        *("wait", "wait1", "reset task", "focus on agent"),
    ]
    assert compare_with_stock(env, stock, "lifespan-longest-lived/0", actions) == len(actions)


def test_random_valid_actions_are_the_same(env, stock):
    assert compare_with_stock(env, stock, "boil/3", random_actions(env, "seed", 12)) == 12


def test_an_exception_inside_a_tick_loses_the_goal_one_step_later_in_both(env, stock):
    def break_the_furnace(finder, universe):
        getattr(finder.getEnvObject("blast furnace", universe).get(), "propHeatSource_$eq")(None)

    def actions():
        game, theirs = env.unwrapped.world.engine._game, stock.server.agentInterface().get()
        break_the_furnace(game._jvm.java_class("scienceworld.goldagent.PathFinder"), game._universe)
        break_the_furnace(stock._gateway.jvm.scienceworld.goldagent.PathFinder, theirs.universe())
        yield from ("wait1", "wait1", "wait1")

    assert compare_with_stock(env, stock, "boil/0", actions()) == 2
    assert env.unwrapped.episode.shown.status == "lost"


def test_simplifications_are_the_same(stock):
    actions = ["teleport to greenhouse", "open bee hive", "wait", "look around", "connect jug to sink"]
    with gym.make(ENV_ID, split="all", simplifications="easy", details=DETAILS) as env:
        assert compare_with_stock(env, stock, "grow-fruit/0", actions, "easy") == len(actions)


@pytest.mark.parametrize("task", ["identify-life-stages-2", "inclined-plane-friction-named-surfaces"])
def test_the_splits_are_the_same(stock, task):
    stock.load(task)
    splits = {"train": stock.get_variations_train, "dev": stock.get_variations_dev}
    for split, variations in {**splits, "test": stock.get_variations_test}.items():
        ours = [task_id for task_id in catalog.task_ids(split) if task_id.startswith(f"{task}/")]
        assert ours == [f"{task}/{variation}" for variation in variations()]
