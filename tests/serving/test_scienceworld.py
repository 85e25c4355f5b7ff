"""AgentGym's ScienceWorld, against the stock simulator, and what becomes of its JVMs."""

import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import pytest
import requests

from taskperturb_envs import report
from tests.serving.support import children, served
from tests.support import need_module

need_module("uvicorn", "serve")
need_module("scienceworld", "scienceworld")
WALK = ["open door to kitchen", "go to kitchen", "sing", "look around", "inventory"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def server(out):
    with served("--env scienceworld --out", out, variables={"TASKPERTURB_JVMS": "1"}) as server:
        yield server


def on_stock():
    """What AgentGym's server would say, from the stock simulator."""
    from scienceworld import ScienceWorldEnv

    stock, said = ScienceWorldEnv(), {"resets": [], "steps": []}
    played = [name for number, name in stock.tasks.items() if number.split("-")[0] not in ("5", "9", "10")]
    games = [(name, own) for name in played for own in range(stock.get_max_variations(name))]

    def step(action):
        text, reward, done, info = stock.step(action)
        return {"observation": text, "reward": reward, "score": info["score"], "done": done}

    for name, variation in (games[-1], games[1]):
        stock.load(name, variation)
        labels = {"task_name": name, "var_num": variation, "task_description": stock.get_task_description()}
        said["resets"].append({**labels, **step("look around"), "deleted": False})
    for action in [*WALK, "focus on air"]:
        hint = {
            "possible_actions": stock.get_possible_actions(),
            "possible_objects": stock.get_possible_objects(),
        }
        said["steps"].append(({"goals": stock.get_goal_progress()}, hint, step(action)))
    stock.load(*games[1])
    said["waits"] = [step("wait")["done"] for _ in range(10)]
    stock.close()
    return len(games), said


def test_replies_are_the_stock_simulators_in_agentgyms_fields(server, monkeypatch):
    from taskperturb_envs.worlds.scienceworld.simulation.jvm import SAME_HASHES

    monkeypatch.setenv("JAVA_TOOL_OPTIONS", " ".join(SAME_HASHES))
    # The stock class leaves files open, which would be an error in this process.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        count, said = process.submit(on_stock).result()
    client = server.client()
    assert count == 4639 and "0 to 4638" in client.reset(4639)["error"]
    assert [client.reset(4638), client.reset(1)] == said["resets"]
    for action, expected in zip([*WALK, "focus on air"], said["steps"], strict=True):
        assert (client.get("goals"), client.get("action_hint"), client.step(action)) == expected
    assert (expected[-1]["score"], expected[-1]["done"]) == (-100, True)
    client.reset(1)
    assert [client.step("wait")["done"] for _ in range(10)] == said["waits"]
    assert client.get("evaluation")["ended"] == "step_limit"


def test_a_corrupted_task_tells_no_goal_and_scores_only_the_question(server):
    client = server.client("perturbation=corrupt.blank")
    assert (client.reset(1)["task_description"], client.get("goals")) == ("", {"goals": ""})
    assert client.get("detail")["task_name"] == "unknown"
    assert {reply["score"] for reply in client.play(WALK)} == {0}
    assert client.step("ask[What is my task?]")["score"] == 100


def test_a_dead_jvm_costs_no_session_its_episode(server, out):
    clients = [server.client() for _ in range(4)]
    for client in clients:
        client.reset(2)
        client.play(WALK[:2])
    expected = clients.pop().play(WALK[2:])
    (jvm,) = children(server.process.pid)
    os.kill(jvm, signal.SIGKILL)
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(lambda client: client.play(WALK[2:]), clients)) == [expected] * 3
    health = server.health()
    assert (health["replays"], health["lost_episodes"]) == (3, 0)
    assert not any(row["errors"] for row in report(out)["rows"])


def test_sigterm_during_a_long_reset_leaves_no_jvm(server):
    def reset():
        with suppress(requests.RequestException):
            server.client().send("reset", data_idx=0, perturbation="swap")

    server.client().reset(3)
    jvms = children(server.process.pid)
    (thread := threading.Thread(target=reset)).start()
    time.sleep(0.3)
    assert server.stop() == 0 and "Traceback" not in server.errors
    thread.join()
    assert jvms and not any(Path(f"/proc/{jvm}").exists() for jvm in jvms)
