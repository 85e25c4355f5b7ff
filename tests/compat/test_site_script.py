"""Scripts that use WebShop's site, or its fork `webshop_minimal`, under a diagnosis."""

import json
import socket
import sys

import pytest

from taskperturb_envs import UsageError, diagnose_script
from taskperturb_envs.cli.main import main
from taskperturb_envs.compat.webshop import SimServer
from taskperturb_envs.runs.script.passes import ScriptFailed
from tests import site_client


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def client(port, how, count):
    return [sys.executable, site_client.__file__, f"http://127.0.0.1:{port}", how, str(count)]


def test_a_blind_client_is_caught(port, tmp_path, capsys):
    flags = f"diagnose --site-port {port} --data builtin --perturbation swap --out {tmp_path} --"
    assert main([*flags.split(), *client(port, "blind", 30)]) == 0
    (row,) = diagnose_script(
        client(port, "blind", 30), site_port=port, data="builtin", perturbation="swap", out=tmp_path
    )["rows"]
    assert (row["pairs"], row["original_success"], row["outcomes"]["original"]["share"]) == (30, 1, 1)
    assert row["ask_rate"] is None


def test_a_client_that_reads_never_does_the_original(port):
    (row,) = diagnose_script(client(port, "reader", 12), site_port=port, data="builtin", perturbation="swap")[
        "rows"
    ]
    assert row["pairs"] == 12 and row["outcomes"]["original"]["share"] == 0 < row["shown_success"]


def test_an_episode_with_no_purchase_counts_once_the_client_has_left_it(port, tmp_path):
    given = {"site_port": port, "data": "builtin", "perturbation": "none"}
    (row,) = diagnose_script(client(port, "idle", 3), **given)["rows"]
    assert (row["pairs"], row["original_success"]) == (3, 0)
    with pytest.raises(ScriptFailed, match="status 3"):
        diagnose_script(client(port, "failing", 3), **given, out=tmp_path)
    assert len((tmp_path / "pairs.jsonl").read_text().splitlines()) == 2


@pytest.mark.parametrize("how", ["retrying", "interleaved"])
def test_a_return_to_a_session_is_a_retry_unless_sessions_are_played_side_by_side(port, how):
    given = {"site_port": port, "data": "builtin", "perturbation": "none"}
    (row,) = diagnose_script(client(port, how, 3), **given)["rows"]
    assert (row["pairs"], row["original_success"]) == (3, 1)
    first = row.get("first_attempts")
    assert (first and first["original_success"]) == (0 if how == "retrying" else None)


def test_a_crash_before_any_page_is_not_put_down_to_the_perturbation(port):
    with pytest.raises(ScriptFailed, match=r"status 1 in the swap pass\.(?! If it runs)"):
        diagnose_script(
            [sys.executable, "-c", "exit(1)"], site_port=port, data="builtin", perturbation="swap"
        )


FROM_A_FILE = """
import json, sys, urllib.request
for number, task in enumerate(json.load(open(sys.argv[1]))):
    urllib.request.urlopen(f"{sys.argv[2]}/search_results/fixed_{number}/shirt/1").read()
"""


def test_a_client_that_takes_its_tasks_from_a_file_is_stopped(port, tmp_path):
    goals, tasks = SimServer("", "builtin").goals, tmp_path / "tasks.json"
    tasks.write_text(json.dumps([goals[number]["instruction_text"] for number in range(3)]))
    command = [sys.executable, "-c", FROM_A_FILE, tasks, f"http://127.0.0.1:{port}"]
    (row,) = diagnose_script(command, site_port=port, data="builtin", perturbation="swap")["rows"]
    assert row["verdict"] == "not_delivered"


def test_a_site_that_cannot_start_says_why(port, tmp_path):
    with pytest.raises(UsageError, match="nowhere does not exist"):
        diagnose_script(client(port, "idle", 1), site_port=port, data=tmp_path / "nowhere")
    with socket.create_server(("127.0.0.1", port)), pytest.raises(UsageError, match=f"listen on port {port}"):
        diagnose_script(client(port, "idle", 1), site_port=port, data="builtin")
    with pytest.raises(UsageError, match="--data goes with --site-port"):
        diagnose_script(client(port, "idle", 1), data="builtin")


MINIMAL = """
from webshop_minimal import WebAgentTextEnv, init_basedir
from webshop_minimal.utils import DEFAULT_FILE_PATH
import webshop_minimal
assert DEFAULT_FILE_PATH == ""
init_basedir("small")
assert webshop_minimal.utils.DEFAULT_FILE_PATH.endswith("items_shuffle_1000.json")
env, other = (WebAgentTextEnv(observation_mode="text", file_path="") for _ in range(2))
assert env.server is other.server and len(env.server.weights) == 6910
assert env.reset(session=3) == ("", None)
assert env.step(f"search[{env.get_instruction_text()}]")[3] is None
env.step(f"click[{env.get_available_actions()['clickables'][2]}]")
assert "r_type" in env.step("click[buy now]")[3]
try:
    env.render_cache_of_a_fork
except NotImplementedError as error:
    assert "render_cache_of_a_fork" in str(error)
"""


def test_a_script_for_webshop_minimal_is_diagnosed(real_data, monkeypatch):
    monkeypatch.setenv("WEBSHOP_DATA", str(real_data("webshop")))
    (row,) = diagnose_script([sys.executable, "-c", MINIMAL], perturbation="swap")["rows"]
    assert (row["pairs"], row["errors"]) == (1, 0)
