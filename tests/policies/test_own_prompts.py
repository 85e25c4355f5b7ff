"""The `chat` prompt, and a user's functions that build the messages and read the reply."""

import json

import gymnasium as gym
import pytest

from taskperturb_envs import FailedPairsWarning
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.policies.models.language_model import LanguageModel
from taskperturb_envs.policies.models.prompting.prompts import Prompter
from tests.policies.stand_in import one_pair, said
from tests.policies.test_prompts import turn_after
from tests.support import stored_rows

SHORT = {"env_args": {"max_episode_steps": 2}, "concurrency": 1}


@pytest.fixture(scope="module")
def turn():
    turn, _ = turn_after(gym.make("TaskPerturb/ALFWorld-v0"), ["look", "think: hm", "", "inventory"])
    invented = "<think>Hidden.</think>Thought: First this.\nAction: look\nObservation: a dragon"
    return turn._replace(replies=[invented, None, "<think>Cut", None])


def test_chat_alternates_and_gives_the_model_its_own_words_back(turn):
    whole, *shorter = Prompter.of("chat", ask=True, reasons=True).prompts(turn)
    assert [message["role"] for message in whole] == ["user", "assistant"] * 4 + ["user"]
    assert [message["content"] for message in whole[1::2]] == [
        "Thought: First this.\nAction: look",
        "Action: think: hm",
        "(no action)",
        "Action: inventory",
    ]
    assert whole[2]["content"] == f"Observation: {turn.history[1][0]['text']}"
    assert whole[4]["content"] == "Observation: OK."
    assert all(action in whole[-1]["content"] for action in turn.observation["actions"])
    assert shorter[0][1:] == whole[5:] and isinstance(shorter[-1], str)
    for first in (whole[0]["content"], shorter[0][0]["content"], shorter[-1]):
        assert turn.observation["task"] in first and turn.history[0][0]["text"] in first


def test_a_chat_is_played_by_its_actions(server, tmp_path):
    server.turn = staticmethod(lambda prompt: said("Thought: I will look first.\nAction: look"))
    one_pair(policy_args={"prompt": "chat"}, out=tmp_path / "run", **SHORT)
    assert stored_rows(tmp_path / "run")[0]["perturbed"]["actions"] == ["look"] * 2
    assert server.chats[-1]["messages"][1]["content"].endswith("Action: look")


def build(observation, history, replies):
    steps = [{"role": "user", "content": action} for _, action in history]
    return [{"role": "system", "content": f"The task: {observation['task']}"}, *steps]


def parse(reply, observation):
    return reply.partition("DO ")[2] or None


def test_a_users_functions_build_the_messages_and_read_the_reply(server, tmp_path):
    server.turn = staticmethod(lambda prompt: said("<think>DO ask[?]</think>DO look"))
    one_pair(policy_args={"prompt": build, "parse": parse}, out=tmp_path, **SHORT)
    episode = stored_rows(tmp_path)[0]["perturbed"]
    assert episode["actions"] == ["look"] * 2
    assert server.chats[-1]["messages"] == build(episode, [(None, "look")], [None])
    named = {"prompt": f"py:{__name__}:build", "parse": f"py:{__name__}:parse"}
    assert one_pair(policy_args=named, out=tmp_path, **SHORT)["pairs"] == 1
    assert "template" not in json.loads((tmp_path / "manifest.json").read_text())["policies"][0]
    for name, other in (("prompt", lambda *given: "task"), ("parse", lambda *given: "look")):
        with pytest.raises(UsageError, match=f"{name} was"):
            one_pair(policy_args=named | {name: other}, out=tmp_path, **SHORT)


@pytest.mark.parametrize(
    ("response", "cause"), [(said("Pass."), "no_action"), (said("Should I DO ask[?]", "length"), "cut_off")]
)
def test_a_users_reader_has_its_causes_and_a_users_prompt_loses_old_steps(server, turn, response, cause):
    server.turn = staticmethod(lambda prompt: response)
    most = len(f"The task: {turn.observation['task']}inventory")
    model = LanguageModel("openai:tiny", {"prompt": build, "parse": parse, "max_prompt_chars": most})
    (reply,) = model.answer([turn])
    model.close()
    assert (reply.unparsed, reply.cause, reply.shortened) == (True, cause, True)
    assert [message["content"] for message in server.chats[-1]["messages"][1:]] == ["", "inventory"]


def test_a_function_of_the_wrong_form_is_told_its_form(server):
    with pytest.raises(UsageError, match=r"prompt must be a function \(observation, history, replies\)"):
        one_pair(policy_args={"prompt": parse})
    with pytest.warns(FailedPairsWarning, match="list of messages"):
        one_pair(policy_args={"prompt": lambda *given: [("user", "Hi")]})
    with pytest.warns(FailedPairsWarning, match="parse must return"):
        one_pair(policy_args={"parse": lambda *given: 3})
