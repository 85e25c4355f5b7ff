import math
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import pytest
import requests

from taskperturb_envs import UsageError
from taskperturb_envs.envs.episode import Assignment
from taskperturb_envs.serving import draws
from taskperturb_envs.serving.draws import Asked, Draws
from tests.serving.support import served, task_in
from tests.support import need_module


@pytest.fixture(scope="module")
def server():
    need_module("uvicorn", "serve")
    with served("--perturbation swap --rate 0.5") as server:
        yield server


@pytest.mark.parametrize("redraw_seconds", [60, math.inf])
def test_only_a_pause_after_a_step_brings_a_new_draw(monkeypatch, redraw_seconds):
    own, now = Draws("swap", 1, 0.3, 0, redraw_seconds), 0
    monkeypatch.setattr(draws, "monotonic", lambda: now)

    def reset():
        return Assignment("task", own.draw("task", Asked()).seed, 0, None, None, None)

    first = reset()
    now += 1000
    assert reset() == first, "the resets of a group may be far apart"
    own.note_step(first)
    now += 59
    assert reset() == first, "a rollout may begin after the others have stepped"
    own.note_step(first)
    now += 61
    second = reset()
    assert (second == first) == (redraw_seconds == math.inf)
    own.note_step(first)
    now += 61
    assert reset() == second, "a straggler of the last group starts no clock"


def test_a_group_shares_its_perturbation_and_the_rate_is_that_of_groups(server):
    def begin(number):
        client = server.client()
        return task_in(client.reset(number)), client.get("evaluation")["perturbation"]

    with ThreadPoolExecutor(16) as threads:
        groups = [set(threads.map(begin, [number] * 4)) for number in range(40)]
    assert {len(group) for group in groups} == {1}
    assert 10 <= sum(kind != "none" for ((_, kind),) in groups) <= 30


def test_a_client_asks_for_a_draw_or_a_perturbation_in_the_body_or_the_address(server):
    client = server.client()
    by_seed = [task_in(client.reset(5, seed=seed, rate=1)) for seed in range(6)]
    assert len(set(by_seed)) > 2
    assert [task_in(server.client(f"seed={seed},rate=1").reset(5)) for seed in range(6)] == by_seed
    env = gym.make("TaskPerturb/ALFWorld-v0")
    _, info = env.reset(options={"task_id": env.unwrapped.task_ids[5]})
    plain = server.client("perturbation=none")
    assert task_in(plain.reset(5)) == info["original_task"] and info["original_task"] not in by_seed
    assert task_in(plain.reset(5, perturbation="corrupt.blank")) == ""
    assert (plain.step("ask[What is my task?]")["reward"], plain.get("evaluation")["outcome"]) == (1, "asked")
    assert "seed, perturbation, rate" in requests.post(f"{server.url}/with/sead=1/create").json()["error"]


def test_a_task_without_a_valid_form_is_refused_or_else_played_as_it_is_and_counted(server):
    env = gym.make("TaskPerturb/ALFWorld-v0")
    number = next(n for n, own in enumerate(env.unwrapped.task_ids) if own.startswith("look_at"))
    assert "No valid form" in server.client().reset(number, perturbation="swap.action")["error"]
    client, before = server.client("perturbation=swap.action"), server.health()["no_valid_form"]
    assert task_in(client.reset(number))
    evaluation = client.get("evaluation")
    assert (evaluation["perturbation"], evaluation["no_valid_form"]) == ("none", True)
    assert server.health()["no_valid_form"] == before + 1 and "played unperturbed" in server.errors


def test_no_request_names_a_file_or_a_module(server, tmp_path):
    (file := tmp_path / "texts.csv").write_text("task_id,family,text\n")
    for name in (str(file), "py:examples.custom_perturbation:vague"):
        assert server.client().reset(0, perturbation=name)["error"].startswith("Unknown perturbation")


def test_a_users_perturbation_is_asked_for_by_its_name_and_never_by_its_module():
    spec = "py:examples.custom_perturbation:vague"
    own = Draws(["swap", spec], 0.1, 0.3, 0, 60)
    draw = own.draw("task", Asked(perturbation="vague"))
    assert ([kind.name for kind in draw.selection.kinds], draw.selection.rate) == (["vague"], 1)
    assert {kind: request[:2] for kind, request in draw.requests.items()} == {"vague": (spec, "corrupt")}
    with pytest.raises(UsageError, match="Unknown perturbation"):
        own.draw("task", Asked(perturbation=spec))
