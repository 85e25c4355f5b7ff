"""Several runs in one report."""

import pytest

from taskperturb_envs import diagnose, report
from taskperturb_envs.worlds.alfworld.world import ALFWorld
from tests.support import stored_rows


@pytest.fixture
def run(tmp_path):
    def play(name, policy="memorizer", **given):
        diagnose(policy, **{"perturbation": "swap", "episodes": 4, **given}, out=tmp_path / name)
        return tmp_path / name

    return play


def joined(*runs, **given):
    return report(runs, out=runs[0].parent / "joined", **given)


def first_tasks(count):
    return ALFWorld().task_ids[:count]


def test_separate_runs_give_the_figures_of_one_run(run):
    policies, given = ["expert", "memorizer"], {"tasks": first_tasks(4), "env_args": {"max_episode_steps": 9}}
    together = report(run("all", policies, seed=[0, 1], **given))
    summary = joined(*(run(f"{own}{seed}", own, seed=seed, **given) for own in policies for seed in (0, 1)))
    assert [row["pairs"] for row in together["rows"]] == [8, 8]
    for key in ("rows", "originals", "comparisons"):
        assert summary[key] == together[key]


def test_two_lists_of_one_length_are_not_pooled(run):
    summary = joined(run("a", tasks=first_tasks(4)[:2]), run("b", tasks=first_tasks(4)[2:]))
    assert [(row["policy"], row["pairs"]) for row in summary["rows"]] == [
        ("a/memorizer", 2),
        ("b/memorizer", 2),
    ]
    assert "task list" in summary["notes"][1]


def test_worlds_stand_side_by_side_and_another_step_limit_is_named(run):
    short = run("short", "expert", env_args={"max_episode_steps": 9})
    summary = joined(run("both", env=["webshop", "alfworld"]), short)
    assert [(row["env"], row["policy"]) for row in summary["rows"]] == [
        ("webshop", "memorizer"),
        ("alfworld", "memorizer"),
        ("alfworld", "expert"),
    ]
    (note,) = summary["notes"]
    assert (
        note.startswith("DIFFERENT SETTINGS on alfworld") and "max_episode_steps was 50, and is now 9" in note
    )


@pytest.mark.parametrize(
    "other", [{"env_args": {"max_episode_steps": 9}}, {"step_limits": {"pick_and_place_simple": 3}}]
)
def test_one_policy_under_other_limits_is_not_pooled(run, other):
    summary = joined(run("a"), run("b", seed=1, **other))
    assert [row["policy"] for row in summary["rows"]] == ["a/memorizer", "b/memorizer"]
    assert any("is not pooled" in note for note in summary["notes"])


def test_different_swaps_of_one_task_are_not_the_same_pair(run):
    given = {"tasks": first_tasks(8), "episodes": "all"}
    runs = run("a", **given), run("b", "expert", seed=1, **given)
    texts = [{(row["task_id"], row["perturbed"]["task"]) for row in stored_rows(own)} for own in runs]
    summary, same = joined(*runs), len(texts[0] & texts[1])
    assert 0 < same < 8 and sum(row["pairs"] for row in summary["comparisons"]) == same
    assert f"On {8 - same} tasks the policies were shown DIFFERENT TEXTS" in summary["notes"][0]


def test_runs_on_two_servers_are_pooled_only_as_the_same_model(run, monkeypatch):
    def ask(observation, history):
        return "ask[?]"

    runs = []
    for seed in (1, 2):
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1/{seed}")
        runs.append(run(str(seed), ask, seed=seed))
    assert [row["policy"] for row in joined(*runs)["rows"]] == ["1/ask", "2/ask"]
    summary = joined(*runs, same_model=True)
    assert [row["pairs"] for row in summary["rows"]] == [8]
    assert "served at http://127.0.0.1/1 and http://127.0.0.1/2" in summary["notes"][-1]
