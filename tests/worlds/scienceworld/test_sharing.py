"""Many worlds in a few JVMs."""

import os
import signal

import gymnasium as gym
import pytest

from taskperturb_envs import UsageError, prepare_data
from taskperturb_envs.batches.batch import FailedSlotsWarning, make_batch
from tests.support import pinned, play
from tests.worlds.scienceworld.support import ENV_ID, SHORT, episode, jvm_pid
from tests.worlds.scienceworld.test_repeatable import BEE_TASK, BEES, count_objects, texts


def test_worlds_in_one_jvm_keep_their_own_chance_objects_and_simplifications(env, monkeypatch):
    monkeypatch.setenv("TASKPERTURB_JVMS", "1")
    pinned(env, SHORT, None)
    # Only under "easy" do flower pots make water, and does the agent teleport.
    plans = [
        (None, BEE_TASK, [*BEES[:6], "teleport to kitchen"]),
        ("easy", "grow-fruit/0", ["teleport to greenhouse", *BEES[2:]]),
    ]
    envs = [gym.make(ENV_ID, split="all", simplifications=plan[0]) for plan in plans]
    alone = [
        (
            texts(episode(own, *plan[1:])),
            count_objects(own.unwrapped.world),
            own.unwrapped.world.valid_actions(()),
        )
        for own, plan in zip(envs, plans, strict=True)
    ]
    assert jvm_pid(envs[0]) == jvm_pid(envs[1])
    steps = [[pinned(own, plan[1], None)] for own, plan in zip(envs, plans, strict=True)]
    for actions in zip(*(plan[2] for plan in plans), strict=True):
        for own, taken, action in zip(envs, steps, actions, strict=True):
            taken += play(own, [action])
    for own, taken, expected in zip(envs, steps, alone, strict=True):
        world = own.unwrapped.world
        assert (texts(taken), count_objects(world), world.valid_actions(())) == expected
        own.close()
    assert play(env, ["look around"])[0].observation["text"].startswith("This room is called the hallway")


def test_a_game_that_is_over_leaves_nothing_in_the_jvm(env):
    def count_held():
        episode(env, SHORT, ["wait1"])
        with env.unwrapped.world.engine.game() as game:
            game._jvm.java_class("java.lang.System").gc()
            runtime = game._jvm.java_class("java.lang.Runtime").getRuntime()
            return runtime.totalMemory() - runtime.freeMemory()

    before = count_held()
    for _ in range(30):
        episode(env, SHORT, ["look around"])
    # Each game that stayed would hold over 0.4 MB.
    assert count_held() - before < 8e6


def test_a_jvm_that_dies_costs_only_its_own_slots_and_they_are_errors(own_jvms, monkeypatch):
    monkeypatch.setenv("TASKPERTURB_JVMS", "2")
    envs = make_batch("scienceworld", 1, 6, split="all", task_ids=[SHORT])
    try:
        first = envs.reset(seed=0)[0]
        pids = [jvm_pid(slot.env) for slot in envs.rollouts]
        assert len(set(pids)) == 2
        os.kill(pids[0], signal.SIGKILL)
        with pytest.warns(FailedSlotsWarning, match="JVM died"):
            seen, _, terminated, truncated, infos = envs.step(["open door to kitchen"] * 6)
        lost = [pid == pids[0] for pid in pids]
        assert list(truncated) == list(infos["_error"]) == lost
        assert [text != "The door is now open." for text in seen["text"]] == lost
        assert not terminated.any() and set(infos["shown_status"]) == {"open"}
        assert envs.reset(seed=0)[0] == first
        pids = {jvm_pid(slot.env) for slot in envs.rollouts}
    finally:
        envs.close()
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_prepared_swaps_need_no_play_at_a_reset(env, monkeypatch, capsys):
    task_id = "lifespan-shortest-lived/2"
    monkeypatch.setenv("TASKPERTURB_JVMS", "1")
    (line,) = prepare_data("scienceworld", swaps="all", tasks=[task_id, "chemistry-mix/0"])["scienceworld"]
    assert line == "split train: 1 swaps are ready, for 1 of 2 tasks"
    assert "2/2" in capsys.readouterr().err
    monkeypatch.setattr(env.unwrapped.world.engine, "game_aside", None)
    assert pinned(env, task_id, "swap")[1]["perturbation"] == "swap.attribute"


def test_a_wrong_number_of_jvms_and_swaps_for_another_world_are_refused(monkeypatch):
    with pytest.raises(UsageError, match="--env scienceworld"):
        prepare_data("alfworld", swaps="train")
    monkeypatch.setenv("TASKPERTURB_JVMS", "many")
    with gym.make(ENV_ID) as env, pytest.raises(UsageError, match="TASKPERTURB_JVMS must be"):
        env.reset()
