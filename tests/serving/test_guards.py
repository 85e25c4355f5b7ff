"""Who may use a server, and what a request may cost."""

import socket
import sys
import time
from unittest.mock import Mock

import gymnasium as gym
import pytest
import requests

from taskperturb_envs import UsageError
from taskperturb_envs.cli.main import main
from taskperturb_envs.compat.site import Site
from taskperturb_envs.core.limits import LARGEST_REQUEST
from taskperturb_envs.serving.listening import listen
from tests.serving.support import Client, served
from tests.support import need_module, pinned

need_module("uvicorn", "serve")
TOKEN = "a-token-0123456789"


@pytest.fixture(scope="module")
def server():
    with served("--max-loaded 2 --perturbation swap") as server:
        yield server


@pytest.fixture
def bind(monkeypatch):
    """Stands in for binding, so that these tests open no socket."""
    monkeypatch.setattr(
        socket, "create_server", bind := Mock(side_effect=OSError("the stand-in was reached"))
    )
    monkeypatch.delenv("TASKPERTURB_API_TOKEN", raising=False)
    return bind


@pytest.mark.parametrize(
    ("flags", "address"),
    [
        ("", "127.0.0.1"),
        ("--host 0.0.0.0", None),
        ("--host ::", None),
        ("--host 0.0.0.0 --trusted-network", "0.0.0.0"),
        (f"--host 0.0.0.0 --token {TOKEN}", "0.0.0.0"),
    ],
)
def test_any_address_but_loopback_needs_a_token_or_a_trusted_network(bind, capsys, flags, address):
    assert main(["serve", *flags.split()]) == 2
    assert [call.args[0] for call in bind.call_args_list] == [(address, 36001)] * bool(address)
    assert ("--trusted-network" in capsys.readouterr().err) == (address is None)


@pytest.mark.parametrize(("protocol", "extra"), [("agentgym", "serve"), ("site", "serve"), ("openenv",) * 2])
def test_each_protocol_names_the_extra_that_it_needs(monkeypatch, capsys, protocol, extra):
    monkeypatch.setitem(sys.modules, f"taskperturb_envs.serving.{protocol}", None)
    assert main(["serve", "--protocol", protocol]) == 2
    assert f'pip install ".[{extra}]"' in capsys.readouterr().err


def test_each_server_in_a_process_prints_a_refusal_once(caplog):
    with gym.make("TaskPerturb/WebShop-v0") as env:
        for site in [Site(env.unwrapped.world) for _ in range(2)]:
            for number in range(3):
                site.refusal(UsageError(f"There is no goal {number}."))
    assert caplog.messages == ["The site refused a request: There is no goal 0."] * 2


def test_an_empty_token_guards_nothing_and_is_refused(bind, monkeypatch, capsys):
    monkeypatch.setenv("TASKPERTURB_API_TOKEN", "")
    assert main(["serve", "--host", "0.0.0.0"]) == 2
    assert "A token" in capsys.readouterr().err and not bind.called


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="Choose another"):
        listen("127.0.0.1", taken.getsockname()[1], False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--protocol grpc", "agentgym, openenv"),
        ("--rate 0.3", "needs a --perturbation"),
        ("--perturbation swap --rate 3", "from 0 to 1"),
        ("--env alfworld --env webshop", "one world"),
        ("--env belfry", "--protocol openenv"),
        ("--max-sessions 0", "at least 1"),
        ("--perturbation reword.human", "no human annotations"),
    ],
)
def test_a_mistake_stops_it_before_it_serves(capsys, flags, message):
    assert main(["serve", "--port", "0", *flags.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_token_is_needed_for_all_but_health():
    with served(variables={"TASKPERTURB_API_TOKEN": TOKEN}) as server:
        for header in (None, "Bearer wrong", "Bearer", "Basic !", "Basic \xe9", TOKEN):
            refusal = requests.post(f"{server.url}/create", headers={"Authorization": header})
            assert refusal.status_code == 401 and "Bearer TOKEN" in refusal.json()["error"]
        assert server.health()["sessions"] == 0
        assert (
            "id" in requests.post(f"{server.url}/create", headers={"Authorization": f"Bearer {TOKEN}"}).json()
        )
        assert "observation" in Client(server.url.replace("//", f"//any:{TOKEN}@"), "alfworld").reset(0)
        assert server.stop() == 0 and TOKEN not in server.greeting + server.errors


def test_sessions_are_limited_in_number_and_in_idle_time():
    with served("--max-sessions 3 --max-loaded 1 --idle-seconds 2") as server:
        closed, idle, busy = (server.client() for _ in range(3))
        assert "limit of 3 sessions" in requests.post(f"{server.url}/create").json()["error"]
        closed.post("close")
        server.client()
        for _ in range(5):
            assert "observation" in busy.reset(0)
            time.sleep(0.45)
        assert "idle for over 2 seconds" in idle.reset(0)["error"] and server.health()["sessions"] == 1


def test_a_malformed_request_is_refused_and_harms_no_session(server):
    client = server.client()
    client.reset(0)
    before = client.get("detail")
    bodies = [b"", b"{", b"[]", b"\xff\xfe\xfd", b"[" * 100_000, b'{"id": "seven", "action": "look"}']
    bodies += [b'{"id": %d}' % client.id, b'{"id": %d, "action": ["look"]}' % client.id, b'{"id": NaN}']
    for body in bodies:
        refusal = requests.post(f"{server.url}/step", data=body)
        assert refusal.status_code == 422 and "Malformed" in refusal.json()["error"], body[:40]
    for fields in ({"game": 0.5}, {"game": 0, "seed": -1}, {"game": 0, "rate": 2}, {}):
        assert client.send("reset", **fields).status_code == 422
    assert "is not valid" in requests.get(f"{server.url}/detail?id={2**63}").json()["error"]
    large = b'{"id": %d, "action": "%s"}' % (client.id, b"x" * LARGEST_REQUEST)
    assert "262,144 bytes" in requests.post(f"{server.url}/step", data=large).json()["error"]
    assert requests.post(f"{server.url}/step", data=iter([large])).status_code == 413
    assert client.get("detail") == before and "Traceback" not in server.errors
    assert client.step("\ud800 \0 🙂")["observation"] == "Nothing happens."


def test_sessions_on_disk_go_on_as_they_were(server):
    envs, clients = (
        [gym.make("TaskPerturb/ALFWorld-v0") for _ in range(5)],
        [server.client() for _ in range(5)],
    )
    plans = []
    for number, (env, client) in enumerate(zip(envs, clients, strict=True)):
        pinned(env, client.reset(number, perturbation="none")["task_type"], None)
        plans.append(env.unwrapped.solution())
    for step in range(max(map(len, plans))):
        for env, client, plan in zip(envs, clients, plans, strict=True):
            if step < len(plan):
                seen, reward, done, *_ = env.step(plan[step])
                reply = client.step(plan[step])
                assert (reply["observation"], reply["reward"], reply["done"]) == (seen["text"], reward, done)
    assert {client.get("evaluation")["outcome"] for client in clients} == {"shown"}
    assert server.health()["replays"] > 10
