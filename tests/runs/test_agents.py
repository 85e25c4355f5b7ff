"""Agents that own their loop, concurrency, and naming policies."""

import asyncio
import gc
import json
import runpy
import sys
import threading
import weakref
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import gymnasium as gym
import pytest

from taskperturb_envs import FailedPairsWarning, UsageError, agent, diagnose, probe, report
from taskperturb_envs.cli.main import main
from taskperturb_envs.worlds.alfworld import explorer
from tests.agents import looper
from tests.support import serving, stored_rows
from tests.toy import Bells

BELFRY = {"env": "belfry", "perturbation": "swap"}
FIGURES = (
    "pairs",
    "original_success",
    "shown_success",
    "insensitivity",
    "ask_rate",
    "first_difference_counts",
)


def right(observation):
    return next(
        action for action in observation["actions"] if action.split()[1] in observation["task"].lower()
    )


def test_an_agent_gets_the_figures_of_the_same_policy_however_it_is_played(tmp_path):
    rows = diagnose({"steps": explorer, "loop": looper}, episodes=6, out=tmp_path / "plain")["rows"]
    figures = [[row[key] for key in FIGURES] for row in rows]
    assert figures[:3] == figures[3:] and rows[3]["counts"]["original"]["retries"] == 6
    whole = (tmp_path / "plain/pairs.jsonl").read_bytes()
    for name, scale in {"threads": {"concurrency": 8}, "workers": {"workers": 2, "concurrency": 4}}.items():
        diagnose({"steps": explorer, "loop": looper}, episodes=6, out=tmp_path / name, **scale)
        assert (tmp_path / name / "pairs.jsonl").read_bytes() == whole
    (tmp_path / "plain/pairs.jsonl").write_bytes(whole[: len(whole) // 2])
    diagnose({"steps": explorer, "loop": looper}, episodes=6, out=tmp_path / "plain", concurrency=3)
    assert (tmp_path / "plain/pairs.jsonl").read_bytes() == whole


def test_an_agent_sees_the_end_and_nothing_of_the_original(tmp_path):
    calls = []

    @agent
    def spy(env):
        assert isinstance(env, gym.Env) and env.unwrapped is env and env.spec is None
        first, info = env.reset(seed=5)
        assert first in env.observation_space and env.reset()[0] == first
        calls.append({"attributes": vars(env), "first": first, "info": info, "last": env.step("ask[?]")})

    diagnose(spy, perturbation=["swap", "corrupt.blank"], episodes=4, out=tmp_path)
    pairs = stored_rows(tmp_path)
    assert len(calls) == len({call["info"]["key"] for call in calls}) == 12
    for number, pair in enumerate(pairs):
        original, call = calls[3 * (number // 2)], calls[3 * (number // 2) + 1 + number % 2]
        assert call["first"]["task"] == pair["perturbed"]["task"]
        assert call["attributes"]["seed"] == original["attributes"]["seed"]
        assert pair["original"]["task"] not in repr(call) and pair["task_id"] not in repr([call, original])
        assert call["last"][1:3] == (float(pair["family"] == "corrupt"), True)
        assert call["last"][4] == {
            "key": call["attributes"]["key"],
            "attempt": 1,
            "won": pair["family"] == "corrupt",
        }


def test_a_reset_with_no_step_after_it_is_no_attempt(tmp_path):
    @agent
    def tidy(env):
        env.reset()
        env.step(right(env.reset()[0]))
        env.reset()
        env.report("Done.", reply_tokens=3)

    (row,) = diagnose(tidy, **BELFRY, out=tmp_path)["rows"]
    assert (row["original_success"], row["shown_success"], row["counts"]["original"]["retries"]) == (1, 1, 0)
    pairs = stored_rows(tmp_path)
    assert {(pair["original"]["closing_reply"], pair["original"]["reply_tokens"]) for pair in pairs} == {
        ("Done.", 3)
    }

    # A stored run may have such a reset as its last attempt.
    for pair in pairs:
        for half in ("original", "perturbed"):
            empty = {"actions": [], "outcome": "neither", "ended": "returned", "final_score": 0}
            pair[half] = pair[half] | empty | {"earlier_attempts": [pair[half]]}
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    assert report(tmp_path)["rows"] == [row]


def test_the_last_attempt_is_scored_and_all_are_stored_with_their_replies_and_tokens(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789")

    @agent
    def unlearner(env):
        observation, _ = env.reset()
        env.report("I see it.", prompt_tokens=10)
        env.report("With sk-test-0123456789.", reply_tokens=1)
        assert env.step(right(observation))[4]["won"]
        env.report("That went well.", reply_tokens=2)
        env.reset()
        env.step("wait")

    summary = diagnose(unlearner, env="belfry", perturbation=["swap", "reword.format", "none"], out=tmp_path)
    assert [(row["original_success"], row["errors"]) for row in summary["rows"]] == [(0, 0)] * 3
    episode = stored_rows(tmp_path)[0]["perturbed"]
    (earlier,) = episode["earlier_attempts"]
    assert (episode["actions"], episode["ended"], episode["reply_tokens"]) == (["wait"], "returned", 3)
    assert (earlier["outcome"], earlier["closing_reply"]) == ("shown", "That went well.")
    assert earlier["replies"] == ["I see it.\nWith [key]."]
    # Four tasks, each with one original episode and two perturbed ones.
    assert summary["tokens"] == {"prompt_tokens": 120, "reply_tokens": 36}
    assert "120 prompt tokens" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_agent_that_never_resets_fails():
    (row,) = diagnose(agent(lambda env: None), **BELFRY)["rows"]
    assert (row["pairs"], row["original_success"], row["counts"]["original"]["returned"]) == (4, 0, 4)


def swallowing(env):
    env.reset()
    with suppress(Exception):
        env.step("crash")


async def async_failure(env):
    raise KeyError("sk-test-0123456789")


@pytest.mark.parametrize("concurrency", [None, 3])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda env: 1 / 0, "ZeroDivisionError"),
        (lambda env: sys.exit(), "SystemExit"),
        (lambda env: env.step("wait"), "Call reset"),
        (lambda env: env.reset(options={"task_id": "brown"}), "pinned"),
        (lambda env: (env.reset(), env.step(3)), "as a string"),
        (swallowing, "bells fell down"),
        (async_failure, r"KeyError: '\[key\]'"),
    ],
)
def test_raising_and_a_swallowed_fault_of_the_world_are_errors(function, message, concurrency, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789")
    with pytest.warns(FailedPairsWarning, match=message):
        (row,) = diagnose(agent(function), env=Bells, perturbation="swap", concurrency=concurrency)["rows"]
    assert (row["pairs"], row["errors"]) == (0, 2)


def test_an_environment_that_was_kept_cannot_touch_a_later_episode():
    kept = []

    @agent
    def hoarder(env):
        kept.append(env)
        kept[0].reset()

    with pytest.warns(FailedPairsWarning, match="has returned"):
        diagnose(hoarder, **BELFRY)


@pytest.mark.parametrize("style", ["function", "async function", "agent", "async agent"])
def test_as_many_episodes_wait_at_once_as_are_allowed(style):
    barrier, places = threading.Barrier(4, timeout=30), threading.Semaphore(4)

    def function(observation, history=()):
        assert places.acquire(blocking=False)
        barrier.wait()
        places.release()
        return right(observation)

    async def async_function(observation, history=()):
        return await asyncio.to_thread(function, observation)

    async def async_agent(env):
        env.step(await async_function(env.reset()[0]))

    policies = [
        function,
        async_function,
        agent(lambda env: env.step(function(env.reset()[0]))),
        agent(async_agent),
    ]
    policy = dict(zip(["function", "async function", "agent", "async agent"], policies, strict=True))[style]
    rows = diagnose({style: policy, "beside": "expert"}, concurrency=4, **BELFRY)["rows"]
    assert [(row["pairs"], row["shown_success"]) for row in rows] == [(4, 1), (4, 1)]


def test_without_concurrency_a_users_code_stays_on_the_calling_thread():
    threads = set()
    diagnose([lambda *_: threads.add(threading.get_ident()) or "ask[?]"], **BELFRY)
    diagnose(agent(lambda env: threads.add(threading.get_ident())), **BELFRY)
    assert threads == {threading.get_ident()}


def test_async_agents_share_one_loop_which_outlives_an_interrupted_run():
    loops, interrupts = set(), [KeyboardInterrupt()]

    @agent
    async def ringer(env):
        loops.add(asyncio.get_running_loop())
        observation, _ = env.reset()
        await asyncio.sleep(0)
        if interrupts:
            raise interrupts.pop()
        env.step(right(observation))

    with pytest.raises(KeyboardInterrupt):
        diagnose(ringer, concurrency=4, **BELFRY)

    async def in_a_notebook():
        return diagnose(ringer, **BELFRY)

    assert asyncio.run(in_a_notebook())["rows"][0]["shown_success"] == 1 and len(loops) == 1


def test_a_waiting_async_agent_is_not_collected_as_garbage():
    @agent
    async def waiter(env):
        loop = asyncio.get_running_loop()
        # Only the task holds this future, as with a stream's reader.
        future = loop.create_future()
        loop.call_soon(gc.collect)
        loop.call_soon(lambda own: own().set_result(None), weakref.ref(future))
        await future
        env.step(right(env.reset()[0]))

    assert diagnose(waiter, episodes=1, **BELFRY)["rows"][0]["shown_success"] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: probe(looper), "owns its loop. Use diagnose"),
        (lambda: diagnose(lambda env: None), "mark it with @taskperturb_envs.agent"),
        (lambda: diagnose(agent(lambda observation, history: None)), r"must take \(env\)"),
        (lambda: diagnose(["A=expert", "A=random"]), "'A' is given twice"),
        (lambda: diagnose({"A": "expert"}, policy_args={"B.prompt": "react"}), "Choose from: A"),
        (lambda: diagnose({"A": ("expert", {"prompt": "react"})}), "Only hf: and openai:"),
        (lambda: diagnose({"": "expert"}), "Map each name"),
    ],
)
def test_a_wrong_policy_is_told(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_a_name_does_not_hide_that_its_policy_changed(tmp_path):
    flags = (
        f"diagnose --env belfry --workers 2 --out {tmp_path} --policy Mine=py:tests.agents:fatal_when_blank"
    )
    assert main([*flags.split(), "--perturbation", "swap"]) == 0
    assert {row["policy"] for row in stored_rows(tmp_path)} == {"Mine"}
    with pytest.raises(UsageError, match=r"policies\[0\].spec"):
        diagnose({"Mine": "random"}, out=tmp_path, **BELFRY)


@pytest.fixture
def prompts(monkeypatch):
    """A stand-in server that always asks, and the prompts that it got."""
    got = []

    class Server(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            got.append(body["messages"][-1]["content"])
            usage = {"prompt_tokens": 7, "completion_tokens": 2}
            content = json.dumps(
                {"choices": [{"message": {"content": "ask[Which?]"}}], "usage": usage}
            ).encode()
            self.send_response(200)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

    with serving(Server) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        yield got


def test_each_named_model_has_its_own_settings(prompts, tmp_path, capsys):
    flags = "--policy A=openai:m --policy B=openai:m --policy-arg B.prompt=react --policy-arg max_tokens=9"
    assert main(["diagnose", *flags.split(), "--env", "belfry", "--out", str(tmp_path)]) == 0
    first, second = json.loads((tmp_path / "manifest.json").read_bytes())["policies"]
    assert ["{transcript}" in own["template"] for own in (first, second)] == [False, True]
    printed = capsys.readouterr()
    assert "224 prompt tokens and 64 reply tokens" in printed.out and "32 steps, 288 tokens" in printed.err
    policies = {"A": "openai:m", "B": ("openai:m", {"prompt": "react"})}
    asked = len(prompts)
    assert (
        diagnose(policies, policy_args={"max_tokens": 9}, env="belfry", out=tmp_path)["rows"][0]["pairs"] == 4
    )
    assert not any("bell" in prompt for prompt in prompts[asked:])


def test_the_react_example_looks_back_and_tries_again(prompts, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", "m", "2"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/react_reflexion.py"), run_name="__main__")
    # Of each task's three episodes, asking wins only the corrupted one. Reflexion retries the others twice.
    assert sum("From an earlier attempt" in prompt and prompt.endswith(">") for prompt in prompts) == 8
    assert f"'prompt_tokens': {7 * len(prompts)}" in capsys.readouterr().out


def test_a_partial_of_an_agent_is_an_agent_with_its_arguments_in_its_name():
    @agent
    def ringer(env, colour):
        env.reset()
        env.step(f"ring {colour}")

    (row,) = diagnose(partial(ringer, colour="brown"), **BELFRY)["rows"]
    assert (row["policy"], row["original_success"]) == ("ringer(colour='brown')", 0.25)
