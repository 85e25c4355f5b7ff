"""OpenEnv's real client, on each world."""

import json
import time
from contextlib import ExitStack

import gymnasium as gym
import pytest
import requests

from taskperturb_envs import report
from taskperturb_envs.core.limits import LARGEST_REQUEST
from taskperturb_envs.envs.registration import world_entry
from tests.serving.support import ROOT, served
from tests.support import need_module
from tests.test_docs import blocks

need_module("openenv", "openenv")
TOKEN = "a-token-0123456789"


def connected(url):
    from openenv.core import GenericEnvClient

    return GenericEnvClient(base_url=url, message_timeout_s=300).sync()


@pytest.fixture(scope="module")
def server():
    with served("--protocol openenv --perturbation swap --max-sessions 4") as server:
        yield server


def check_as_gym_make(server, env, seed):
    """A seed gives what `gym.make` gives, and nothing that a client is sent holds the original task."""
    observation, info = env.reset(seed=seed)
    with connected(server.url) as client:
        results = [client.reset(seed=seed)]
        expected = [(observation, None, False)]
        for action in env.unwrapped.solution():
            results.append(client.step({"action": action}))
            expected.append(env.step(action)[:3])
        state = client.state()
    assert [(own.observation, own.reward, own.done) for own in results] == [
        ({**seen, "actions": list(seen["actions"]), "metadata": {}}, reward, done)
        for seen, reward, done in expected
    ]
    assert (state["outcome"], state["perturbation"]) == ("shown", info["perturbation"])
    sent = json.dumps([state, *(vars(own) for own in results)])
    assert (
        json.dumps(info["shown_task"])[1:-1] in sent and json.dumps(info["original_task"])[1:-1] not in sent
    )


def test_alfworld_plays_as_gym_make_does(server):
    for seed in range(3):
        check_as_gym_make(server, gym.make("TaskPerturb/ALFWorld-v0", perturbation="swap"), seed)


def test_the_manuals_client_runs(server, capsys):
    (block,) = blocks(ROOT / "docs/reference/serving.md", "py")
    exec(block.replace("http://127.0.0.1:36001", server.url), {})
    assert capsys.readouterr().out.endswith(" 0.0 False neither\n")


@pytest.mark.parametrize(
    ("world", "arguments"), [("webshop", {}), ("scienceworld", {"task_types": "lifespan-longest-lived"})]
)
def test_the_other_worlds_play_as_gym_make_does(world, arguments):
    if world == "scienceworld":
        need_module("scienceworld", "scienceworld")
    flags = [f"--env-arg={key}={value}" for key, value in arguments.items()]
    with (
        served(f"--protocol openenv --perturbation swap --env {world}", *flags) as server,
        gym.make(world_entry(world).env_id, perturbation="swap", **arguments) as env,
    ):
        check_as_gym_make(server, env, 0)
        assert server.stop() == 0 and "Traceback" not in server.errors


def test_a_group_names_its_task_and_shares_its_draw(server):
    task_id = gym.make("TaskPerturb/ALFWorld-v0").unwrapped.task_ids[9]
    with connected(server.url) as first, connected(server.url) as second:
        task = first.reset(index=9).observation["task"]
        first.step({"action": "look"})
        assert second.reset(task_id=task_id).observation["task"] == task
        assert (first.state()["step_count"], second.state()["step_count"]) == (1, 0)
        assert second.reset(index=9, perturbation="none").observation["task"] != task
        assert len({second.reset(index=9, seed=seed).observation["task"] for seed in range(6)}) > 2
        assert [first.step({"action": "look"}).done for _ in range(49)] == [False] * 48 + [True]


def test_a_mistake_is_refused_and_the_session_goes_on(server):
    with connected(server.url) as client:
        with pytest.raises(RuntimeError, match="reset first"):
            client.step({"action": "look"})
        client.reset(index=0)
        for asked, message in [
            ({"index": 240}, "from 0 to 239"),
            ({"task_id": "nowhere"}, "Unknown task id"),
            ({"perturbation": "py:tests.toy:Belfry"}, "Unknown perturbation"),
            ({"data": "/tmp"}, "A reset takes: "),
        ]:
            with pytest.raises(RuntimeError, match=message):
                client.reset(**asked)
        with pytest.raises(RuntimeError, match="VALIDATION_ERROR"):
            client.step({"command": "look"})
        with connected(server.url) as other, pytest.raises(Exception, match="1009"):
            other.step({"action": "x" * LARGEST_REQUEST})
        assert client.step({"action": "inventory"}).observation["text"] == "You are not carrying anything."


def test_the_schema_has_one_required_field_and_sessions_are_limited(server):
    assert requests.get(f"{server.url}/schema").json()["action"]["required"] == ["action"]
    assert server.health()["status"] == "healthy"
    with ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(connected(server.url)).reset()
        with pytest.raises(Exception, match="CAPACITY_REACHED"), connected(server.url) as fifth:
            fifth.reset()


def test_a_users_world_is_served_with_a_token_and_recorded(tmp_path):
    flags = "--protocol openenv --env py:tests.toy:Belfry --idle-seconds 1 --token", TOKEN, "--out", tmp_path
    with served(*flags) as server:
        with pytest.raises(Exception, match="401"), connected(server.url):
            pass
        with connected(server.url.replace("//", f"//any:{TOKEN}@")) as client:
            for perturbation in ("none", "swap"):
                first = client.reset(index=0, perturbation=perturbation)
                client.step({"action": first.observation["actions"][0]})
            time.sleep(1.5)
            assert server.health()["sessions"] == 0
        assert server.stop() == 0
    assert (tmp_path / "paired/pairs.jsonl").exists() and report(tmp_path)["rows"][0]["pairs"] == 1
