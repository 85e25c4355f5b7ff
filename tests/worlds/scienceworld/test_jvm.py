"""The JVM's life. These tests read /proc."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import pytest

from taskperturb_envs import diagnose
from taskperturb_envs.core.errors import EngineError
from tests.support import pinned, play
from tests.worlds.scienceworld.support import ENV_ID, SHORT, episode, jvm_pid

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
WALK = ["open door to kitchen", "go to kitchen"]
LOOPBACK, LISTENING = "0100007F", "0A"


def ends(pid):
    for _ in range(600):
        try:
            if Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z":
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.05)
    return False


def test_it_listens_on_loopback_only(env):
    pinned(env, SHORT, None)
    own = {link.readlink().name for link in Path(f"/proc/{jvm_pid(env)}/fd").iterdir()}
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    listening = [row[1] for row in rows if f"socket:[{row[9]}]" in own and row[3] == LISTENING]
    assert [address.partition(":")[0] for address in listening] == [LOOPBACK]


def test_java_sends_each_answer_at_once(env):
    pinned(env, SHORT, None)
    with env.unwrapped.world.engine.game() as game:
        assert [own.getTcpNoDelay() for own in game._jvm._java_sockets()] == [True]


def test_it_starts_on_first_use_and_is_replaced_after_any_end(own_jvms):
    env = gym.make(ENV_ID, split="all")
    assert jvm_pid(env) is None
    expected = episode(env, SHORT, WALK)

    for sent, message in ((signal.SIGKILL, "died"), (signal.SIGSTOP, r"no answer within 0\.5 seconds")):
        os.kill(pid := jvm_pid(env), sent)
        env.unwrapped.world.engine._simulator.jvm.patience = 0.5
        with pytest.raises(EngineError, match=f"{message}.*next reset"):
            env.step("wait1")
        assert ends(pid)
        with pytest.raises(gym.error.ResetNeeded):
            env.step("wait1")
        assert episode(env, SHORT, WALK) == expected

    os.kill(jvm_pid(env), signal.SIGKILL)
    assert episode(env, SHORT, WALK) == expected

    pid = jvm_pid(env)
    env.close()
    assert not Path(f"/proc/{pid}").exists()


def test_a_step_cut_short_leaves_the_episode_as_it_was(env, monkeypatch):
    expected = episode(env, SHORT, WALK)
    episode(env, SHORT, WALK[:1])
    with monkeypatch.context() as patch:

        def interrupt(*_):
            raise KeyboardInterrupt

        patch.setattr("taskperturb_envs.worlds.scienceworld.simulation.simulator.Simulation._tick", interrupt)
        with pytest.raises(KeyboardInterrupt):
            env.step(WALK[1])
    assert play(env, WALK[1:]) == expected[2:]


@pytest.mark.parametrize("ending", ["exit", "killed"])
def test_it_ends_with_its_parent_even_if_a_forked_child_lives_on(ending):
    program = (
        "import os, sys, gymnasium, taskperturb_envs\n"
        f"env = gymnasium.make({ENV_ID!r}, split='all')\n"
        f"env.reset(options={{'task_id': {SHORT!r}}})\n"
        "if os.fork() == 0:\n"
        "    sys.stdin.read()\n"
        "    os._exit(0)\n"
        "print(env.unwrapped.world.engine.pid, flush=True)\n"
        "if sys.argv[1] == 'killed':\n"
        "    os.kill(os.getpid(), 9)\n"
    )
    command = [sys.executable, "-c", program, ending]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert ends(int(parent.stdout.readline()))


def test_a_forked_child_plays_on_alone(env):
    expected = episode(env, SHORT, WALK)
    episode(env, SHORT, WALK[:1])
    parents = jvm_pid(env)
    if (child := os.fork()) == 0:
        same = False
        try:
            same = play(env, WALK[1:]) == expected[2:] and jvm_pid(env) != parents
            env.close()
        finally:
            os._exit(not same)
    assert os.waitpid(child, 0)[1] == 0
    assert (play(env, WALK[1:]), jvm_pid(env)) == (expected[2:], parents)


def test_an_async_vector_works_under_spawn(env):
    first, _ = pinned(env, SHORT, None)
    envs = gym.make_vec(ENV_ID, 2, "async", vector_kwargs={"context": "spawn"}, split="all")
    try:
        assert envs.reset(seed=0, options={"task_id": SHORT})[0]["text"] == (first["text"],) * 2
        envs.step((WALK[0], "wait1"))
        moved, stayed = envs.step((WALK[1],) * 2)[0]["text"]
    finally:
        envs.close()
    assert (moved, stayed) == ("You move to the kitchen.", "The door is not open.")


def test_a_diagnosis_records_a_dead_jvm_as_an_error_and_continues(tmp_path, monkeypatch, own_jvms):
    from taskperturb_envs.worlds.scienceworld.simulation.engine import JvmEngine

    step, killed = JvmEngine.step, []

    def step_after_one_kill(engine, action, shown):
        if not killed:
            killed.append(os.kill(engine.pid, signal.SIGKILL))
        return step(engine, action, shown)

    def idle(observation, history):
        return "look around"

    monkeypatch.setattr(JvmEngine, "step", step_after_one_kill)
    arguments = {"max_episode_steps": 2}
    with pytest.warns(UserWarning, match="JVM died"):
        summary = diagnose(
            idle, env="scienceworld", perturbation="none", episodes=2, env_args=arguments, out=tmp_path
        )
    assert [(row["errors"], row["pairs"]) for row in summary["rows"]] == [(1, 1)]
    rows = [json.loads(line) for line in (tmp_path / "pairs.jsonl").read_text().splitlines()]
    assert "JVM died" in rows[0]["error"]
    assert rows[1]["original"]["ended"] == "step_limit"
