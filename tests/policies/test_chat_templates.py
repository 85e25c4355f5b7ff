"""Every chat template that TRL ships: what is taught, scored and attended from is outside the reasoning."""

import datetime
import shutil
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from taskperturb_envs import probe
from taskperturb_envs.cli.main import main
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.policies.models.backend import Query
from taskperturb_envs.policies.models.language_model import LanguageModel
from taskperturb_envs.policies.models.local.chat_templates import model_text, set_template_defaults
from taskperturb_envs.policies.models.local.tokens import Exchange, tokenise
from taskperturb_envs.policies.models.parsing.replies import action_in
from taskperturb_envs.training import train
from tests.support import SMALL_MODEL, need_module, stored_rows
from tests.training import small

need_module("trl", "train")
import transformers  # noqa: E402
from transformers.utils import chat_template_utils  # noqa: E402

from taskperturb_envs.policies.models.local.hf import HFBackend  # noqa: E402

TEMPLATES = {
    path.stem: path.read_text(encoding="utf-8")
    for path in sorted(Path(find_spec("trl").origin).parent.glob("chat_templates/*.jinja"))
}
CHAT = [
    {"role": role, "content": content}
    for role, content in (("user", "Go far."), ("assistant", "Action: wait"), ("user", "Go on."))
]


@pytest.fixture(scope="module")
def backend():
    return HFBackend(SMALL_MODEL)


@pytest.fixture
def tokenizer(backend):
    return backend._tokenizer


def taught(tokenizer):
    """The model's text, and the reply that training teaches after it."""
    ((ids, reply, first, last),) = tokenise(tokenizer, [Exchange("Go on.", "<action>", "look", "</action>")])
    assert tokenizer.decode(ids[first:last]) == "look"
    return tokenizer.decode(ids[:reply]), tokenizer.decode(ids[reply:-1])


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_taught_reply_holds_its_action_and_is_what_is_scored(backend, tokenizer, name):
    tokenizer.chat_template = TEMPLATES[name]
    text, reply = taught(tokenizer)
    turn = text.partition("Go on.")[2] + reply
    assert text.count("Go on.") == 1 and turn.count("<think>") <= turn.count("</think>")
    assert action_in("<think>" * text.rstrip().endswith("<think>") + reply, (), tagged=True) == "look"
    assert backend._text(Query("Go on.", "<action>"), direct=True) + "look</action>" == text + reply
    assert all(message["content"] in model_text(tokenizer, CHAT) for message in CHAT)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_tools_result_is_shown_and_a_reply_opens_no_reasoning_block_twice(backend, tokenizer, name):
    tokenizer.chat_template = TEMPLATES[name]
    assert "A shelf." in model_text(tokenizer, [*CHAT[:2], {"role": "tool", "content": "A shelf."}])
    lead = "<think>\nWhy.\n</think>\n\nAction: "
    ((ids, *_),) = tokenise(tokenizer, [Exchange("Go on.", lead, "look", "")])
    text = tokenizer.decode(ids[:-1])
    assert "<think><think>" not in "".join(text.split()) and text.endswith("Why.\n</think>\n\nAction: look")
    assert backend._text(Query("Go on.", lead), direct=True) + "look" == text


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_prompt_that_has_its_template_is_not_wrapped_again(tokenizer, name):
    tokenizer.chat_template = TEMPLATES[name]
    wrapped = model_text(tokenizer, "Go on.")
    plain, again = tokenise(tokenizer, [Exchange(text, "", "look", "") for text in ("Go on.", wrapped)])
    assert plain == again
    assert model_text(tokenizer, chat := model_text(tokenizer, CHAT)) == chat


def test_a_prompt_that_only_looks_like_a_dialogue_is_wrapped(tokenizer):
    tokenizer.chat_template = "{% for m in messages %}User: {{ m.content }}\n{% endfor %}Assistant:"
    assert model_text(tokenizer, "Hello\nAssistant:") == "User: Hello\nAssistant:\nAssistant:"


@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("qwen3_thinking_2507", "\n</think>\n\n"),
        ("deepseek_r1_distill", "\n</think>\n\n"),
        ("glm4_7", "</think>"),
        ("qwen3", "<think>\n\n</think>\n\n"),
        ("gptoss", "<|channel|>final<|message|>"),
        ("qwen3_5_nothink", ""),
        ("mistral", ""),
        ("llama3_2", ""),
    ],
)
def test_the_reply_opens_as_the_models_own_answers_do(tokenizer, name, opening):
    tokenizer.chat_template = TEMPLATES[name]
    assert taught(tokenizer)[1] == f"{opening}<action>look</action>"


@pytest.mark.parametrize("name", [name for name, text in TEMPLATES.items() if "strftime_now" in text])
def test_todays_date_changes_no_prompt(tokenizer, monkeypatch, name):
    ours = {}
    tokenizer.chat_template = TEMPLATES[name]
    for day in (datetime.datetime(2099, 1, 2), datetime.datetime(2024, 7, 26)):
        monkeypatch.setattr(chat_template_utils, "datetime", SimpleNamespace(now=lambda day=day: day))
        ours[day] = model_text(tokenizer, CHAT)
    assert set(ours.values()) == {
        tokenizer.apply_chat_template(CHAT, tokenize=False, add_generation_prompt=True)
    }


@pytest.mark.parametrize("name", [name for name, text in TEMPLATES.items() if "enable_thinking" in text])
def test_a_setting_acts_as_it_does_in_transformers_and_the_latest_wins(tokenizer, name):
    for value in (True, False):
        tokenizer.chat_template = TEMPLATES[name]
        own = tokenizer.apply_chat_template(
            CHAT, tokenize=False, add_generation_prompt=True, enable_thinking=value
        )
        set_template_defaults(tokenizer, {"enable_thinking": not value})
        set_template_defaults(tokenizer, {"enable_thinking": value})
        assert tokenizer.apply_chat_template(CHAT, tokenize=False, add_generation_prompt=True) == own


def with_template(model, folder, name):
    (shutil.copytree(model, folder) / "chat_template.jinja").write_text(TEMPLATES[name], encoding="utf-8")
    return folder


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"enable_thinkng": False}, "spelling"),
        ({"enable_thinking": "false"}, "without quotes"),
        ("no", "JSON"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(tiny_model, tmp_path, settings, message):
    folder = with_template(tiny_model, tmp_path / "model", "qwen3")
    with pytest.raises(UsageError, match=message):
        LanguageModel(f"hf:{folder}", {"chat_template_kwargs": settings}).check(scoring=False)


def test_a_probe_of_a_chat_measures_the_same_with_the_block_closed_by_us_or_the_template(
    tiny_model, tmp_path
):
    folder = with_template(tiny_model, tmp_path / "model", "qwen3_5_think")
    found = []
    for thinking in (True, False):
        settings = {"prompt": "chat", "max_tokens": 1, "chat_template_kwargs": {"enable_thinking": thinking}}
        out = tmp_path / str(thinking)
        probe(f"hf:{folder}", perturbation="none", episodes=1, attention=True, policy_args=settings, out=out)
        found.append(stored_rows(out, "probes.jsonl")[0]["original"])
    assert [own["replies"][0].startswith("<think>") for own in found] == [True, False]
    assert found[0]["nlls"] == pytest.approx(found[1]["nlls"], abs=1e-3)
    tokens = [step["tokens"] for step in found[0]["attention"]]
    assert tokens[0]["history"] == 0 < tokens[1]["history"] and tokens[0]["task"] == tokens[1]["task"] > 0


def test_a_model_whose_template_opens_its_reasoning_learns_to_close_it_and_act(tmp_path):
    folder = small.save_model(tmp_path / "model", (*small.WORDS, "im_start", "im_end", "user", "assistant"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = TEMPLATES["qwen3_thinking_2507"]
    tokenizer.save_pretrained(small.save_model(folder, [f"word{n}" for n in range(len(tokenizer))]))
    pairs = small.write_pairs(tmp_path / "pairs", small.rows())
    train(folder, pairs, out=tmp_path / "out", weight=0, steps=60, learning_rate=1e-2)
    replies = LanguageModel(f"hf:{tmp_path / 'out'}", {}).answer(
        [small.turn(thing, ["go to shelf 2"]) for thing in small.THINGS]
    )
    assert all(reply.action.startswith("take") and "</think>" in reply.text for reply in replies)


def test_a_trained_folder_keeps_the_template_settings_of_its_training(tiny_model, tmp_path):
    folder = with_template(tiny_model, tmp_path / "model", "qwen3_5_think")
    pairs, out = small.write_pairs(tmp_path / "pairs", small.rows()), tmp_path / "out"
    command = ["train", f"--model={folder}", f"--examples={pairs}", f"--out={out}", "--steps=1", "--lora=2"]
    assert main([*command, "--chat-template-arg", "enable_thinking=false"]) == 0
    assert taught(HFBackend(str(out))._tokenizer)[0].endswith("</think>\n\n")
    thinking = HFBackend(str(out), chat_template_kwargs={"enable_thinking": True})
    assert taught(thinking._tokenizer)[0].endswith("<think>\n")
    with pytest.raises(UsageError, match="chat_template_kwargs was"):
        train(folder, pairs, out=out, steps=1, lora=2)
