"""A client is scored on what its agent did, whatever became of the server."""

import re
import time

import gymnasium as gym
import pytest
import requests

from taskperturb_envs import report
from tests.serving.support import habit, served, task_in
from tests.support import need_module, stored_rows

need_module("uvicorn", "serve")
LIMIT = 30


def play(client, number, wins=True, steps=None):
    """Plays as AgentGym-RL's rollouts do, which never close, and leave a failure at their own step limit."""
    client.reset(number)
    client.play((habit(number) if wins else ["look"] * LIMIT)[:steps])


def figures(out):
    (row,) = report(out)["rows"]
    return row["pairs"], row["errors"], row["original_success"]


def test_a_death_costs_the_agent_nothing_and_excuses_none_of_its_failures(tmp_path):
    with served("--out", tmp_path) as server:
        play(server.client(), 0, wins=False)
        play(server.client(), 1)
        play(server.client(), 2, steps=2)
        play(server.client(), 3, steps=1)
        assert figures(tmp_path) == (4, 0, 1 / 4)
    assert server.process.returncode == -9 and figures(tmp_path) == (2, 2, 1 / 2)
    with served("--out", tmp_path) as server:
        play(server.client(), 2)
        play(server.client(), 3)
        play(server.client(), 4, wins=False)
    assert figures(tmp_path) == (5, 0, 3 / 5)
    assert not any("earlier_attempts" in row["original"] for row in stored_rows(tmp_path / "paired"))


def test_open_episodes_stay_failures_across_a_clean_stop_unless_their_client_came_back(tmp_path):
    with served("--out", tmp_path) as server:
        play(server.client(), 0)
        play(server.client(), 1, steps=1)
        play(waiting := server.client(), 2, steps=1)
        assert server.stop() == 0
    assert figures(tmp_path) == (3, 0, 1 / 3)
    with served("--idle-seconds 1 --out", tmp_path) as server:
        waiting.url = server.url
        assert "not valid" in waiting.step("look")["error"]
        play(slow := server.client(), 3, steps=1)
        time.sleep(1.1)
        assert "not valid" in slow.step("look")["error"]
        assert figures(tmp_path) == (2, 2, 1 / 2)


def test_retries_are_told_from_epochs_and_groups(tmp_path):
    def trials(client, *rounds):
        for outcomes in rounds:
            for number, wins in outcomes.items():
                play(client, number, wins, None if wins else 1)

    with served("--out", tmp_path / "retries") as server:
        trials(server.client(), {0: True, 1: True, 2: False, 3: False}, {2: True, 3: False}, {3: False})
        (row,) = report(tmp_path / "retries")["rows"]
    assert (row["pairs"], row["original_success"], row["first_attempts"]["original_success"]) == (
        4,
        0.75,
        0.5,
    )
    with served("--out", tmp_path / "epochs") as server:
        trials(server.client(), {0: True, 1: False}, {0: True, 1: True})
        for client in (group := [server.client() for _ in range(4)]):
            client.reset(2)
        for client, plan in zip(group, (["look"], ["look"], ["look"], habit(2)), strict=True):
            client.play(plan)
        (row,) = report(tmp_path / "epochs")["rows"]
    assert (row["pairs"], row["first_attempts"]) == (8, None)
    assert row["original_success"] == pytest.approx((1 + 1 / 2 + 1 / 4) / 3)


class Faulty:
    name, family = "faulty", "corrupt"

    def __call__(self, task, world, rng):
        raise KeyError("broken")


faulty = Faulty()


def test_a_reset_that_fails_is_an_error(tmp_path):
    with served("--perturbation py:tests.serving.test_scoring:faulty --out", tmp_path / "out") as server:
        play(server.client("perturbation=none"), 0)
        assert "broken" in server.client().reset(0)["error"]
    (row,) = report(tmp_path / "out")["rows"]
    assert (row["errors"], row["skipped"]) == (1, 0) and "broken" in row["first_error"]


@pytest.mark.parametrize(
    ("split", "records", "redraws"), [("train", False, True), ("train", True, False), ("test", False, False)]
)
def test_only_an_unrecorded_train_task_gets_a_new_draw(tmp_path, split, records, redraws):
    with served(
        f"--split {split} --perturbation swap --redraw-seconds 0.1", *["--out", tmp_path] * records
    ) as server:
        client, epochs = server.client(), []
        for _ in range(2):
            epochs.append([(task_in(client.reset(n)), client.step("look"))[0] for n in range(6)])
            time.sleep(0.15)
    assert (epochs[0] != epochs[1]) == redraws


def test_no_reply_names_the_original_task():
    task_ids = gym.make("TaskPerturb/ALFWorld-v0").unwrapped.task_ids
    number = next(n for n, task_id in enumerate(task_ids) if task_id.startswith("pick_heat"))
    thing = task_ids[number].split("-")[1]
    with served() as server:
        client = server.client()
        assert client.reset(number, perturbation="reword")["task_type"] == task_ids[number]
        swapped = client.reset(number, perturbation="swap.object")
        shown = swapped["task_type"].split("-")[1]
        assert shown != thing and shown.lower() in task_in(swapped)
        replies = [client.reset(number, perturbation="corrupt.blank"), client.get("detail")]
        replies += [client.get("evaluation"), requests.get(f"{server.url}/health", timeout=30).json()]
    assert replies[0]["task_type"].startswith("pick_and_place_simple-Unknown-None-Unknown-")
    assert not re.search(f"heat|{thing}", str(replies), re.IGNORECASE)
