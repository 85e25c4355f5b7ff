"""A run grows in its folder, and keeps within a budget of tokens."""

import json

import pytest

from taskperturb_envs import UsageError, agent, diagnose, probe
from taskperturb_envs.cli.main import main
from taskperturb_envs.worlds.alfworld import explorer
from tests.policies.stand_in import KEY, new_stand_in, said
from tests.support import serving, stored_rows

SMALL = {"perturbation": "swap", "episodes": 3, "env_args": {"max_episode_steps": 4}}
EPISODE_TOKENS = 4 * (7 + 2)


@pytest.fixture
def calls(monkeypatch):
    """The paid calls to a model that only looks around."""
    server, made = new_stand_in(), []
    server.turn = staticmethod(lambda prompt: made.append(prompt) or said("<action>look</action>"))
    with serving(server) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield made


def files(folder):
    paths = [*folder.glob("*.jsonl"), folder / "summary.json", *folder.glob("tables/*")]
    manifest = json.loads((folder / "manifest.json").read_bytes())
    return {path.name: path.read_bytes() for path in paths}, {**manifest, "created": None}


@pytest.mark.parametrize(
    ("more", "new_episodes"),
    [
        ({"episodes": 5}, 4),
        ({"perturbation": ["corrupt", "swap"]}, 3),
        ({"seed": [0, 1]}, 6),
        ({"policy": ["expert", "openai:tiny"]}, 0),
        ({"policy": {"openai:tiny": "openai:tiny", "other": "openai:tiny"}}, 6),
        ({"split": ["test", "valid"]}, 6),
    ],
)
def test_a_grown_run_plays_only_what_is_new_and_ends_as_a_fresh_one(calls, tmp_path, more, new_episodes):
    diagnose("openai:tiny", **SMALL, out=tmp_path / "grown")
    calls.clear()
    larger = {"policy": "openai:tiny", **SMALL, **more}
    summary = diagnose(**larger, out=tmp_path / "grown")
    assert len(calls) == 4 * new_episodes
    assert summary == diagnose(**larger, out=tmp_path / "fresh")
    assert files(tmp_path / "grown") == files(tmp_path / "fresh")


def test_a_model_joins_reference_policies_and_a_probe_grows_too(calls, tmp_path):
    probe("expert", perturbation="swap", episodes=1, out=tmp_path / "grown")
    for name in ("grown", "fresh"):
        probe(["expert", "openai:tiny"], perturbation="swap", episodes=2, out=tmp_path / name)
    assert files(tmp_path / "grown") == files(tmp_path / "fresh")


@pytest.mark.parametrize(
    "change",
    [
        {"episodes": 2},
        {"perturbation": "corrupt"},
        {"seed": [1, 0]},
        {"policy": "expert"},
        {"episodes": 5, "policy_args": {"prompt": "react"}},
        {"episodes": 5, "env_args": {"max_episode_steps": 5}},
    ],
)
def test_a_run_that_would_lose_or_mix_its_rows_is_refused_and_left_alone(calls, tmp_path, change):
    diagnose("openai:tiny", **SMALL, out=tmp_path)
    before = files(tmp_path)
    with pytest.raises(UsageError, match="other settings"):
        diagnose(**{"policy": "openai:tiny", **SMALL, **change}, out=tmp_path)
    assert files(tmp_path) == before


def test_other_code_under_the_same_name_cannot_grow_a_run(tmp_path):
    diagnose({"mine": explorer}, **SMALL, out=tmp_path)
    before = files(tmp_path)
    with pytest.raises(UsageError, match="another policy named 'mine'"):
        diagnose({"mine": lambda observation, history: "look"}, **SMALL | {"episodes": 5}, out=tmp_path)
    assert files(tmp_path) == before


@pytest.mark.parametrize("scale", [{}, {"workers": 2}])
def test_a_run_stops_within_its_budget_wastes_no_call_and_resumes(calls, tmp_path, caplog, scale):
    whole, budget = {**SMALL, "episodes": 20, **scale}, 11 * EPISODE_TOKENS
    summary = diagnose("openai:tiny", **whole, token_budget=budget, out=tmp_path / "cut")
    assert sum(summary["tokens"].values()) == 10 * EPISODE_TOKENS == 9 * len(calls)
    assert "UNFINISHED" in summary["notes"][0] and f"about {40 * EPISODE_TOKENS:,} needed" in caplog.text
    assert (tmp_path / "cut/report.html").exists() and not (tmp_path / "cut/summary.json").exists()
    diagnose("openai:tiny", **whole, token_budget=budget, out=tmp_path / "cut")
    assert len(stored_rows(tmp_path / "cut")) == 5
    diagnose("openai:tiny", **whole, out=tmp_path / "cut")
    assert len(calls) == 40 * 4
    diagnose("openai:tiny", **whole, out=tmp_path / "fresh")
    assert files(tmp_path / "cut") == files(tmp_path / "fresh")


def test_an_agents_reported_tokens_count_toward_the_budget():
    @agent
    def spender(env):
        env.reset()
        env.report(prompt_tokens=50)
        env.step("look")

    summary = diagnose(spender, perturbation="swap", episodes=10, token_budget=350)
    assert summary["tokens"]["prompt_tokens"] == 300


def test_the_progress_bar_shows_the_tokens_used_and_the_projected_total(calls, tmp_path, capsys):
    words = "diagnose --policy openai:tiny --perturbation swap --episodes 6 --env-arg max_episode_steps=4"
    assert main([*words.split(), "--token-budget", "150", "--out", str(tmp_path)]) == 0
    assert f"{4 * EPISODE_TOKENS} tokens of about {12 * EPISODE_TOKENS}" in capsys.readouterr().err
