import json
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import pytest

from taskperturb_envs import NoSolution, diagnose
from taskperturb_envs.files.cache import CACHE_VARIABLE
from taskperturb_envs.worlds.scienceworld import house
from taskperturb_envs.worlds.scienceworld.verdicts import Verdicts
from tests.support import pinned, play
from tests.worlds.scienceworld.support import ENV_ID, SHORT, episode

# Bees fly at random, and a running sink makes new objects.
BEES = [
    "open door to greenhouse",
    "go to greenhouse",
    "activate sink",
    "open bee hive",
    "wait",
    "look around",
    "wait1",
    "look around",
]
BEE_TASK = "boil/0"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """An environment that has a cache of its own, and gives no details."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(CACHE_VARIABLE, str(tmp_path_factory.mktemp("own-cache")))
        env = gym.make(ENV_ID, split="all")
    with env:
        yield env


def texts(steps):
    return [step[0]["text"] for step in steps]


def count_objects(world):
    with world.engine.game() as game:
        return game._simulator._ids.count()


def test_a_fresh_process_finds_the_same_solution_and_episode(plain):
    from benchmarks.scienceworld_sweep import check_repeat

    episode(plain, BEE_TASK, BEES)
    assert check_repeat(plain, "find-living-thing/7").endswith("steps")


def test_nothing_asked_in_mid_episode_changes_it(env, plain):
    expected = texts(episode(env, BEE_TASK, BEES))
    assert len({expected[-1], expected[-3]}) == 2
    steps = [pinned(plain, BEE_TASK, None)]
    world = plain.unwrapped.world
    for index, action in enumerate(BEES):
        steps += play(plain, [action])
        world.valid_actions(())
        if index == 4:
            objects_made = count_objects(world)
            assert world.rehearse(["wait1"], [plain.unwrapped.episode.original_task.goal]) == (None,)
            assert count_objects(world) == objects_made
    assert texts(steps) == expected
    assert "room" not in steps[-1].info


def test_environments_in_threads_do_not_affect_each_other(env, plain):
    alone = [texts(episode(env, BEE_TASK, BEES)), texts(episode(plain, SHORT, BEES))]
    with ThreadPoolExecutor() as pool:
        together = pool.map(episode, [env, plain], [BEE_TASK, SHORT], [BEES, BEES])
    assert list(map(texts, together)) == alone


def test_valid_actions_are_offered_on_request_and_change_nothing(env):
    with gym.make(ENV_ID, split="all", actions="valid") as valid:
        steps = episode(valid, BEE_TASK, BEES)
    assert texts(steps) == texts(episode(env, BEE_TASK, BEES))
    assert "open door to kitchen" in steps[0][0]["actions"]
    assert steps[-1].observation["actions"] == env.unwrapped.world.valid_actions(())


def test_the_random_policy_sends_valid_actions(tmp_path):
    arguments = {"max_episode_steps": 4}
    diagnose("random", env="scienceworld", perturbation="none", episodes=2, env_args=arguments, out=tmp_path)
    originals = [json.loads(line)["original"] for line in (tmp_path / "pairs.jsonl").read_text().splitlines()]
    assert [original for original in originals if original["actions"]]
    assert not [action for original in originals for action in original["actions"] if "OBJ" in action]


def test_a_swap_is_played_out_once(plain, monkeypatch):
    first = pinned(plain, SHORT, "swap")
    pinned(plain, BEE_TASK, None)
    monkeypatch.setattr(plain.unwrapped.world.engine, "game_aside", None)
    assert pinned(plain, SHORT, "swap") == first
    assert plain.unwrapped.solution("shown") != plain.unwrapped.solution("original")


def test_a_script_that_does_not_win_is_no_solution(plain, monkeypatch):
    monkeypatch.setattr(
        "taskperturb_envs.worlds.scienceworld.simulation.simulator.Simulation.gold_path",
        lambda *_: ("focus on agent",),
    )
    pinned(plain, "lifespan-shortest-lived/1", None)
    with pytest.raises(NoSolution, match="does not win"):
        plain.unwrapped.solution()


@pytest.mark.parametrize("start", house.ROOMS)
def test_the_tour_of_the_house_can_be_walked(env, start):
    rooms = house.tour(start)
    assert {start, *rooms} == set(house.ROOMS)
    if start == "hallway":
        pinned(env, SHORT, None)
        for room in rooms:
            assert (
                play(env, [f"open door to {room}", f"go to {room}"])[-1]
                .observation["text"]
                .endswith(f"{room}.")
            )


def test_verdicts_are_kept_by_version_and_survive_damage(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    Verdicts({"scienceworld": "1"}).put("question", answer=["wait"])
    assert Verdicts({"scienceworld": "1"}).get("question") == ["wait"]
    assert Verdicts({"scienceworld": "2"}).get("question") is None
    (file,) = tmp_path.rglob("*.json")
    whole = file.read_text()
    for damaged in (whole[:20], whole.replace("wait", "look"), "[]"):
        file.write_text(damaged)
        assert Verdicts({"scienceworld": "1"}).get("question") is None


def test_a_reader_never_sees_half_a_verdict(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    answer = ["wait"] * 5000

    def write_and_read(_):
        verdicts = Verdicts({})
        verdicts.put("question", answer=answer)
        return verdicts.get("question") == answer

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(write_and_read, range(100)))
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 1


def test_a_cache_that_cannot_be_written_warns_once(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "file"))
    verdicts = Verdicts({})
    with pytest.warns(UserWarning, match=CACHE_VARIABLE):
        verdicts.put("first", answer=1)
    verdicts.put("second", answer=2)
    assert (verdicts.get("first"), verdicts.get("second")) == (1, 2)
