import html
import json
from urllib.parse import quote

import pytest

from taskperturb_envs.core.secrets import hide_secrets, remember_secret

KEY = 'sk-a/b+c"d\\e&f=0123'
ESCAPES = {
    "raw": str,
    "json": lambda key: json.dumps(key)[1:-1].replace("/", "\\/"),
    "json twice": lambda key: json.dumps(json.dumps(key)[1:-1])[1:-1],
    "code points": lambda key: "".join(f"\\u{ord(character):04X}" for character in key),
    "repr": lambda key: repr(key)[1:-1],
    "url": lambda key: quote(key, safe=""),
    "html": html.escape,
}


@pytest.mark.parametrize("variable", ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "HF_TOKEN"])
@pytest.mark.parametrize("escape", ESCAPES)
def test_a_key_in_the_environment_is_hidden_however_it_is_escaped(monkeypatch, variable, escape):
    monkeypatch.setenv(variable, f"{KEY}\n")
    assert hide_secrets(f"Bad key {ESCAPES[escape](KEY)}.") == "Bad key [key]."


def test_a_remembered_key_is_hidden_whole_though_another_begins_it():
    remember_secret("remembered-1")
    remember_secret("remembered-1-and-more")
    assert hide_secrets("remembered-1-and-more, remembered-1") == "[key], [key]"


@pytest.mark.parametrize("dummy", ["", "x", "EMPTY", "ollama", "placeholder"])
def test_a_dummy_key_leaves_text_alone(monkeypatch, dummy):
    monkeypatch.setenv("OPENAI_API_KEY", dummy)
    text = "examine box 1: it is EMPTY but for a placeholder from ollama"
    assert hide_secrets(text) == text


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        (f"with sk-proj-{'a1' * 12}.", "with [key]."),
        (f"Authorization: Bearer {'a1' * 12}", "Authorization: Bearer [key]"),
        ("https://me:hush@host:80/v1", "https://[key]@host:80/v1"),
        ("a desk-with-2-drawers-and-a-lamp at http://host:80/a@b", None),
    ],
)
def test_a_key_of_a_known_form_is_hidden_wherever_it_came_from(text, hidden):
    assert hide_secrets(text) == (hidden or text)
