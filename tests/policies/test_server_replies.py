"""What a server's model writes is played, or the run says why it cannot be."""

import json
import random
import time
from itertools import count
from types import MappingProxyType

import gymnasium as gym
import pytest

from taskperturb_envs import diagnose, probe
from taskperturb_envs.core.errors import Unplayable, UsageError
from taskperturb_envs.policies.models.backend import Completion
from taskperturb_envs.policies.models.language_model import LanguageModel
from taskperturb_envs.policies.models.parsing.replies import action_in
from taskperturb_envs.policies.models.servers.openai import _completion
from tests.policies.stand_in import one_pair, said
from tests.policies.test_prompts import turn_after
from tests.policies.test_server_faults import LOOK, answer
from tests.support import stored_rows


@pytest.fixture(scope="module")
def turn():
    return turn_after(gym.make("TaskPerturb/ALFWorld-v0"), ["look"] * 2)[0]


def call(arguments, name="take_action"):
    return {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize("prompt", ["step", "react", "chat", "tools"])
@pytest.mark.parametrize(
    ("text", "fields", "action"),
    [
        (None, {"tool_calls": [call('{"action": "look"}'), call('{"action": "inventory"}')]}, "look"),
        ("Action: inventory", {"tool_calls": [call({"thought": "Hm.", "command": "Look"})]}, "look"),
        ("<think>Hm.", {"tool_calls": [call(json.dumps('{"action": "look"}'))]}, "look"),
        ("", {"reasoning": "Hm.", "function_call": call('{"action": "look"}')["function"]}, "look"),
        (None, {"tool_calls": [call('{"question": "Which?"}', "askUser")]}, "ask[Which?]"),
        (None, {"tool_calls": [call('{"action": "lo')]}, ""),
        ("Think: It is not here.\nAct: look", {"tool_calls": []}, "look"),
        ('{\n  "thought": "I am not sure yet."\n}', {}, ""),
    ],
)
def test_a_message_gives_its_action_under_any_prompt(server, turn, prompt, text, fields, action):
    server.turn = staticmethod(lambda prompt: said(text, **fields))
    assert answer(turn, prompt=prompt).action == action
    assert ("tools" in server.chats[-1]) == (prompt == "tools")


def test_the_tool_that_is_offered_is_played_and_has_no_nll(server, tmp_path):
    def vet(body):
        (function,) = [tool["function"] for tool in body["tools"]]
        (argument,) = function["parameters"]["required"]
        return said(None, "tool_calls", tool_calls=[call(json.dumps({argument: "look"}), function["name"])])

    server.vet, settings = staticmethod(vet), {"prompt": "tools"}
    one_pair(policy_args=settings, env_args={"max_episode_steps": 2}, out=tmp_path)
    assert stored_rows(tmp_path)[0]["perturbed"]["actions"] == ["look"] * 2
    summary = probe("openai:tiny", policy_args=settings, perturbation="swap", episodes=1)
    assert "tool call cannot be scored" in summary["notes"][0]
    with pytest.raises(UsageError, match="needs a server"):
        LanguageModel("hf:any", settings)


def test_every_call_in_a_public_log_is_read(real_data):
    lines = (real_data("trajectories") / "agentbench_alfworld_qwen-8b.jsonl").read_text().splitlines()
    messages = [m for line in lines for m in json.loads(line)["output"]["result"]["messages"]]
    calls = [m for m in messages if m.get("tool_calls")]
    assert len(calls) > 1000
    for message in calls:
        action = json.loads(message["tool_calls"][0]["function"]["arguments"]).get("action")
        text = _completion({"choices": [{"message": message}]}).text
        assert action_in(text, [action or "look"], tagged=True) == action


@pytest.mark.parametrize(
    ("response", "settings", "advice"),
    [
        (said("I shall wander."), {}, r"'I shall wander\.'.*Set prompt"),
        (said("I shall wander."), {"prompt": "tools"}, "not calling its tool"),
        (said(LOOK), {"parse": lambda reply, observation: None}, "given as parse"),
        (said(None, "length", reasoning="Well"), {"max_tokens": 9}, "Well.*at 9 tokens. Raise max_tokens"),
    ],
)
def test_a_run_stops_when_nearly_none_of_the_first_replies_holds_an_action(
    server, response, settings, advice
):
    first = iter([said(LOOK)] * 2)
    server.turn = staticmethod(lambda prompt: next(first, response))
    with pytest.raises(UsageError, match=f"of the first 50 replies.*{advice}"):
        diagnose("openai:tiny", perturbation="swap", episodes=20, concurrency=4, policy_args=settings)
    assert len(server.chats) < 60


@pytest.mark.parametrize(("actions", "settings"), [(5, {}), (0, {"opening_check": False})])
def test_a_weak_model_is_scored(server, actions, settings):
    first = iter([said(LOOK)] * actions)
    server.turn = staticmethod(lambda prompt: next(first, said("I shall wander.")))
    row = one_pair(policy_args=settings, concurrency=1, env_args={"max_episode_steps": 30})
    assert sum(row["counts"][side]["unparsed"] for side in ("original", "perturbed")) == 60 - actions


@pytest.mark.parametrize(
    "cut",
    [said("<think>Well", "length"), said(None, "length", reasoning="Well"), said("", "length")],
    ids=["marked", "apart", "hidden"],
)
@pytest.mark.parametrize(
    ("needed", "context", "settings", "rooms", "action"),
    [
        (3000, 99999, {}, [512, 2048, 4096], "look"),
        (9000, 99999, {}, [512, 2048, 4096, 8192], ""),
        (3000, 4000, {}, [512, 2048, 4096], ""),
        (3000, 99999, {"max_tokens": 512}, [512], ""),
        (3000, 99999, {"extra_body": {"max_tokens": 700}}, [700], ""),
    ],
)
def test_reasoning_gets_more_room_unless_the_user_set_a_limit(
    server, turn, cut, needed, context, settings, rooms, action
):
    def vet(body):
        if body["max_tokens"] > context:
            return 400, {"error": "The maximum context length is less than that."}
        return cut if body["max_tokens"] < needed else said(LOOK)

    server.vet = staticmethod(vet)
    reply = answer(turn, **settings)
    assert [chat["max_tokens"] for chat in server.chats[1:]] == rooms
    assert (reply.action, reply.cause, reply.too_long) == (action, None if action else "cut_off", False)
    assert reply.reply_tokens == 2 * sum(room <= context for room in rooms)


class Reasoner:
    """This stands in for a local model that has a context of 4,096 tokens."""

    concurrency, threaded, wants_gpu, trained, settings = 8, False, False, None, MappingProxyType({})

    def __init__(self, texts):
        self.texts, self.calls = texts, []

    def fits(self, query, reply_tokens):
        return reply_tokens < 4096

    def generate(self, queries, max_tokens, temperature, stops):
        self.calls.append((max_tokens, [query.seed for query in queries]))
        texts = [self.texts[query.seed] for query in queries]
        texts = [f"{text}</think>{LOOK}" if "Soon" in text and max_tokens > 512 else text for text in texts]
        return [Completion(text, 1, 1, None if LOOK in text else "cut_off") for text in texts]


def test_a_local_model_gets_room_only_for_reasoning_and_within_its_context(turn):
    backend = Reasoner([LOOK, "<think>Soon", "and on and on", "Thought: Never"])
    replies = LanguageModel("hf:any", {}, backend).answer([turn._replace(seed=seed) for seed in range(4)])
    assert [reply.action for reply in replies] == ["look", "look", "", ""]
    assert backend.calls == [(512, [0, 1, 2, 3]), (2048, [1, 3])]


def test_a_limit_is_a_setting_of_the_run_unless_the_run_is_older_than_that(server, tmp_path):
    one_pair(out=tmp_path)
    with pytest.raises(UsageError, match="most_tokens was 8192"):
        one_pair(out=tmp_path, policy_args={"max_tokens": 512})
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["policies"][0]["most_tokens"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert one_pair(out=tmp_path, episodes=2)["pairs"] == 2


def as_ollama(context, named):
    """Drop the oldest messages, and then the start of the last. The reply tells whether all was read."""

    def vet(body):
        sizes = [len(message["content"]) // 4 + 4 for message in body["messages"]]
        whole = sum(sizes) + 2 <= context
        while sum(sizes) > context and sizes[1:]:
            del sizes[0]
        status, reply = said("look" if whole else "inventory")
        reply["usage"]["prompt_tokens"] = min(context, sum(sizes))
        return status, reply | {"system_fingerprint": "fp_ollama" * named}

    return staticmethod(vet)


@pytest.mark.parametrize(("prompt", "named"), [("chat", True), ("react", True), ("chat", False)])
def test_a_prompt_that_the_server_cuts_silently_is_shortened_by_us(server, tmp_path, prompt, named):
    server.vet = as_ollama(1024, named)
    row = one_pair(policy_args={"prompt": prompt}, env_args={"max_episode_steps": 40}, out=tmp_path)
    (stored,) = stored_rows(tmp_path)
    assert stored["original"]["actions"] == stored["perturbed"]["actions"] == ["look"] * 40
    assert 0 < row["counts"]["perturbed"]["shortened"] < 40


def test_a_server_that_reads_everything_is_seldom_checked(server):
    for named, most in [(False, 0), (True, 4)]:
        server.vet, server.chats = as_ollama(99999, named), []
        row = one_pair(policy_args={"prompt": "chat"}, env_args={"max_episode_steps": 40}, concurrency=1)
        assert not row["counts"]["perturbed"]["shortened"] and len(server.chats) <= 81 + most


def test_a_server_that_cuts_even_the_first_prompt_stops_the_run(server):
    server.vet = as_ollama(100, True)
    with pytest.raises(UsageError, match="OLLAMA_CONTEXT_LENGTH"):
        one_pair()


def test_a_run_that_has_stopped_sends_no_more_requests(server, no_backoff):
    def stop(reply, observation):
        raise Unplayable("Stop.")

    requests = count(1)
    server.turn = staticmethod(lambda prompt: said(LOOK) if next(requests) == 5 else (503, {}))
    with pytest.raises(Unplayable):
        one_pair(policy_args={"parse": stop, "retries": 10**6})
    at_the_stop = next(requests)
    time.sleep(0.5)
    # The pair's other episode may have had one request on its way.
    assert at_the_stop > 5 and next(requests) - at_the_stop <= 2


def test_geminis_wait_is_honoured_with_jitter_that_is_not_the_global_generators(server, turn, monkeypatch):
    waits, before = [], random.getstate()
    monkeypatch.setattr("tenacity.nap.time.sleep", waits.append)
    detail = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "41.5s"}
    refusals = iter([(429, [{"error": {"code": 429, "details": [detail]}}])] * 3)
    server.turn = staticmethod(lambda prompt: next(refusals, said(LOOK)))
    assert answer(turn).action == "look" and random.getstate() == before
    assert len(set(waits)) == 3 and all(41.5 <= wait <= 56.5 for wait in waits)
