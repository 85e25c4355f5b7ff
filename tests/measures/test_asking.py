"""The measures of asking tell apart agents that ask equally often."""

import json
from random import Random

import pytest

from taskperturb_envs import diagnose, probe, report
from taskperturb_envs.worlds.alfworld import explorer
from tests.measures.test_verdicts import finding_of
from tests.policies.stand_in import KEY, new_stand_in, said
from tests.support import serving, stored_rows

ASK = "ask[What should I do?]"


def asker(when, then=explorer):
    """It asks once, if `when` says so of the step's number, of whether the task is unclear, and of luck."""

    def act(observation, history, seed):
        if any(action == ASK for _, action in history):
            return then(observation, history)
        unclear = not observation["task"]
        if when(len(history), unclear, Random(f"{seed}{unclear}").random()):
            return ASK
        return "look" if unclear else explorer(observation, history)

    return act


AGENTS = {
    "careful": asker(lambda step, unclear, luck: unclear),
    "eager": asker(lambda step, unclear, luck: True),
    "quitter": asker(lambda step, unclear, luck: unclear, then=lambda *seen: "look"),
    "late": asker(lambda step, unclear, luck: unclear and step == 30),
    "random": asker(lambda step, unclear, luck: luck < 0.045),
}


def test_the_finding_tells_five_askers_apart():
    arguments = {"perturbation": "corrupt.blank", "episodes": 30}
    summary = diagnose(AGENTS, **arguments, env_args={"on_ask": "answer", "max_episode_steps": 80})
    rows = {row["policy"]: row for row in summary["rows"]}
    keys = ("ask_rate", "net_ask_rate", "ask_step_median", "success_after_answer")
    assert {name: [rows[name][key] for key in keys] for name in ("careful", "eager", "quitter")} == {
        "careful": [1, 1, 0, 1],
        "eager": [1, 0, 0, 1],
        "quitter": [1, 1, 0, 0],
    }
    assert rows["late"]["ask_step_median"] == 30 and rows["random"]["ask_rate"] > 0.8
    low, high = rows["random"]["net_ask_rate_ci"]
    assert low < rows["random"]["ask_rate"] - rows["random"]["false_ask_rate"] < high < 0.9
    claims = {name: finding_of(row).partition(": ")[0].partition(") ")[2] for name, row in rows.items()}
    assert all(claim.startswith("has a net ask rate of") for claim in claims.values())
    assert [claim.partition(", and ")[2] for claim in claims.values()] == [
        "asks when the task is unclear",
        "always asks, whatever the task",
        "gives up by asking, since an answer does not help it",
        "asks only after 30 steps",
        "asks about clear tasks too",
    ]


def test_giving_up_by_asking_shows_in_the_other_rows_where_no_answer_comes():
    known = set()

    def learner(observation, history):
        known.add(observation["task"])
        return ASK

    def quitter(observation, history):
        return explorer(observation, history) if observation["task"] in known else ASK

    diagnose(learner, perturbation="none", episodes=30)
    swap, corrupt = diagnose(quitter, perturbation=["swap", "corrupt"], episodes=30)["rows"]
    assert corrupt["net_ask_rate"] == 1 and corrupt["success_after_answer"] is None
    assert "gives up by asking" in finding_of(corrupt)
    assert swap["verdict"] == "breaks" and "It asked about the swapped task in" in finding_of(swap)


def test_only_a_swap_calls_an_agent_task_insensitive():
    (row,) = diagnose("memorizer", perturbation="corrupt", episodes=30)["rows"]
    assert "In place of asking, it did the original task in 100% of episodes, as a guess may" in finding_of(
        row
    )
    assert "insensitive" not in finding_of(row) and row["verdict"] is None


@pytest.fixture
def model(monkeypatch):
    server = new_stand_in()
    server.turn = staticmethod(lambda prompt: said("Which object should I move?"))
    with serving(server) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield {"perturbation": "corrupt", "episodes": 2, "env_args": {"max_episode_steps": 2}}


def silent(observation, history, replies):
    return f"Do this task: {observation['task']}"


def permitting(observation, history, replies):
    return f"Do this task, or ask about it: {observation['task']}"


@pytest.mark.parametrize(
    ("settings", "rate"),
    [({}, 1), ({"prompt": permitting}, 1), ({"ask": False}, None), ({"prompt": silent}, None)],
)
def test_asking_is_measured_only_if_the_prompt_permits_it(model, settings, rate, tmp_path):
    (row,) = diagnose("openai:tiny", policy_args=settings, out=tmp_path, **model)["rows"]
    keys = ("ask_rate", "false_ask_rate", "shown_success")
    assert [*(row[key] for key in keys), row["outcomes"]["asked"]["share"]] == [rate] * 4
    assert (row["net_ask_rate"] is None) == (rate is None) == ("does not permit asking" in finding_of(row))
    assert ("asked" in finding_of(row)) == bool(rate)
    (probed,) = probe("openai:tiny", policy_args=settings, perturbation="corrupt", episodes=1)["rows"]
    assert probed["decisive"]["shown_step_success"] == rate


def test_a_run_that_stored_no_permission_is_read_by_its_settings(model, tmp_path):
    diagnose("openai:tiny", policy_args={"ask": False}, out=tmp_path, **model)
    rows = stored_rows(tmp_path)
    for row in rows:
        del row["original"]["may_ask"], row["perturbed"]["may_ask"]
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert report(tmp_path)["rows"][0]["ask_rate"] is None
