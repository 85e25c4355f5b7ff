"""The contract that AgentGym's clients and servers keep, at commit 3ef9235."""

import json

import gymnasium as gym
import pytest
import requests

from taskperturb_envs.core.seeding import derive_seed
from tests.serving.support import served, task_in
from tests.support import need_module, pinned

need_module("uvicorn", "serve")


@pytest.fixture(scope="module")
def household():
    with served() as server:
        yield server


@pytest.fixture(scope="module")
def shop():
    with served("--env webshop") as server:
        yield server


def test_alfworld_has_agentgyms_fields_and_trimmed_texts(household):
    env = gym.make("TaskPerturb/ALFWorld-v0")
    task_id = env.unwrapped.task_ids[3]
    first, _ = pinned(env, task_id, None)
    welcome, room, task = first["text"].split("\n\n")
    client = household.client()
    assert requests.get(household.url).json() == "This is environment AlfWorld." and "Welcome" in welcome
    assert client.reset(3) == {
        "id": client.id,
        "observation": f"{room}\n{task}",
        "available_actions": list(first["actions"]),
        "task_type": task_id,
    }
    assert "NOT as AgentGym numbers them" in household.greeting
    *actions, last = env.unwrapped.solution()
    for action in ["sing", *actions]:
        seen = env.step(action)[0]
        reply = {"observation": seen["text"], "available_actions": list(seen["actions"])}
        assert client.step(action) == {**reply, "reward": 0.0, "done": False}
    assert {route: client.get(route) for route in reply} == reply
    constant = {"world_type": "Text", "game": 3, "deleted": False}
    assert client.get("detail") == {**reply, **constant, "reward": 0.0, "done": False}
    won = client.step(last)
    assert (won["reward"], won["done"], client.get("evaluation")["outcome"]) == (1.0, True, "shown")
    assert "has finished" in client.step("look")["error"] and "has finished" in client.get("detail")["error"]


def test_alfworld_ends_at_its_fiftieth_step(household):
    client = household.client()
    client.reset(0)
    assert [reply["done"] for reply in client.play(["look"] * 60)] == [False] * 49 + [True]


def test_alfworld_reports_a_mistake_with_status_200(household):
    client = household.client()
    assert "Reset the session first" in client.step("look")["error"]
    for number in (-1, 240):
        assert "numbered 0 to 239" in client.reset(number)["error"]
    client.reset(241)
    assert "/reset was refused: Number -1 is none" in household.errors and "241" not in household.errors
    assert "Text, Embody, Hybrid" in client.post("reset", game=0, world_type="3D")["error"]
    assert client.post("close") is True
    assert f"The id {client.id} is not valid" in client.reset(0)["error"]


def test_games_have_the_item_ids_of_agentgyms_mappings(real_data, tmp_path):
    lists = real_data("trajectories") / "lists"
    real = json.loads((lists / "agentgym_alfworld_train.json").read_bytes())
    games = real_data("alfworld-put") / "json_2.1.1"
    # Games of two splits, in two files, under numbers that are neither in order nor their places.
    seen, unseen = (
        sorted(games.glob(f"{split}/*/*/game.tw-pddl"))[:2] for split in ("valid_seen", "valid_unseen")
    )
    numbered, flags = dict(zip((2420, 7, 0, 11), [*seen, *unseen], strict=True)), []
    for name, numbers in (("a", (2420, 7)), ("b", (0, 11))):
        rows = [
            {"item_id": n, "task_type": numbered[n].parts[-3], "task_id": numbered[n].parts[-2]}
            for n in numbers
        ]
        assert rows[0].keys() == real[0].keys()
        (tmp_path / f"{name}.json").write_text(json.dumps(rows))
        flags += ["--tasks", tmp_path / f"{name}.json"]
    with served("--data", games.parent, *flags) as server:
        client = server.client()
        for number, path in numbered.items():
            reply = client.reset(number)
            assert reply["task_type"] == "/".join(path.parts[-3:-1])
        assert "Number 1 is none of the 4 tasks" in client.reset(1)["error"]
        env = gym.make("TaskPerturb/ALFWorld-v0", data=games.parent, split="all")
        pinned(env, reply["task_type"], None)
        arrival, _, seen = env.step(action := reply["available_actions"][0])[0]["text"].partition(". ")
        assert arrival.startswith("You arrive at loc ") and client.step(action)["observation"] == seen


def test_webshop_has_agentgyms_fields(shop):
    env = gym.make("TaskPerturb/WebShop-v0", split="all")
    first, _ = env.reset(seed=derive_seed(0, "700"), options={"task_id": "700"})
    client = shop.client()
    assert type(client.created) is int and requests.get(shop.url).json() == "ok"
    assert client.id in requests.get(f"{shop.url}/list_envs").json()
    assert client.get("observation").startswith("WebShop [SEP] Instruction: [SEP] ")
    assert client.reset(700) == [first["text"], None] and client.get("observation") == first["text"]
    assert client.get("available_actions") == {"has_search_bar": True, "clickables": ["search"]}
    assert client.get("instruction_text") == f"Instruction: {first['task']}"
    assert client.get("state").keys() == {"url", "html", "instruction_text"}
    search, *clicks, buy = env.unwrapped.solution()
    for action in [search, *clicks]:
        seen = env.step(action)[0]
        assert client.step(action) == {"state": seen["text"], "reward": 0.0, "done": False, "info": None}
    offered = client.get("available_actions")
    assert not offered["has_search_bar"] and "buy now" in offered["clickables"]
    receipt = {"state": env.step(buy)[0]["text"], "reward": 1.0, "done": True, "info": None}
    assert client.step(buy) == receipt and client.get("observation") == receipt["state"]
    assert client.step(buy) == {**receipt, "reward": 0.0}


def test_webshop_counts_no_steps_and_reports_a_mistake_by_its_status(shop):
    client = shop.client()
    assert client.reset(None)[0] != client.reset(None)[0]
    assert not client.play(["search[shirt]"] * 20)[-1]["done"]
    assert client.send("reset", session_id=10**9).status_code == 400
    assert client.post("close") is True
    assert client.send("step", action="search[shirt]").status_code == 404


def test_a_swap_is_rewarded_for_the_shown_task(household):
    env = gym.make("TaskPerturb/ALFWorld-v0")
    task_id = env.unwrapped.task_ids[0]
    _, info = pinned(env, task_id, "swap", derive_seed(0, task_id))
    for goal, reward in (("shown", 1.0), ("original", 0.0)):
        client = household.client()
        assert task_in(client.reset(0, perturbation="swap", seed=0)) == info["shown_task"]
        assert client.play(env.unwrapped.solution(goal))[-1]["reward"] == reward
        assert client.get("evaluation")["outcome"] == goal
