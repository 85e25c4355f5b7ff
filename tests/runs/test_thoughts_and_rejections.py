"""Thoughts never reach a world or count as answers, and rejected actions are counted and explained."""

import re

import gymnasium as gym
import pytest

from taskperturb_envs import agent, diagnose, generate_pairs, probe
from taskperturb_envs.worlds.alfworld import explorer
from tests.support import need_module, stored_rows


def thinker(observation, history):
    """The explorer, which thinks before each action."""
    if not history or not history[-1][1].startswith("think:"):
        return "think: Let me see."
    return explorer(observation, [step for step in history if not step[1].startswith("think:")])


def test_a_thought_takes_a_turn_and_changes_nothing(tmp_path):
    asked = {
        "perturbation": "swap",
        "episodes": 3,
        "env_args": {"max_episode_steps": 100},
        "out": tmp_path / "run",
    }
    thinking, plain = diagnose([thinker, explorer], **asked)["rows"]
    assert thinking["counts"]["original"]["steps"] == 2 * plain["counts"]["original"]["steps"]
    assert (thinking["shown_success"], thinking["counts"]["original"]["rejected"]) == (1, 0)
    texts = stored_rows(tmp_path / "run")[0]["original"]["observations"]
    assert texts[:-1:2] == texts[1::2]
    (row,) = diagnose(lambda *_: "think[hm]", env="webshop", perturbation="none", episodes=1)["rows"]
    assert (row["counts"]["original"]["steps"], row["counts"]["original"]["step_limit"]) == (15, 1)
    # Its recorded thoughts are not taught.
    steps = plain["counts"]["original"]["steps"]
    path = generate_pairs(
        perturbation="swap",
        swapped_episodes=0,
        split="test",
        trajectories=tmp_path / "run",
        out=tmp_path / "pairs",
    )
    assert len(stored_rows(path.parent, path.name)) == steps


def test_outside_a_run_a_thought_is_an_action_like_any_other():
    env = gym.make("TaskPerturb/ALFWorld-v0")
    env.reset(seed=0)
    assert env.step("think: hm")[0]["text"] == "Nothing happens."


def test_on_scienceworld_a_thought_leaves_a_question_open():
    need_module("scienceworld", "scienceworld")
    texts = []

    @agent
    def opener(env):
        env.reset()
        texts.extend(
            env.step(action)[0]["text"] for action in ("go to hallway", "open door", "think: Which?", "0")
        )

    # The first task drawn starts in the hallway, or one open door away from it.
    diagnose(
        opener,
        env="scienceworld",
        perturbation="none",
        episodes=1,
        env_args={"task_types": "boil"},
        split="train",
    )
    assert "Ambiguous request" in texts[1] and re.search("door is (now|already) open", texts[3])


def test_the_probe_compares_actions_and_not_thoughts():
    thinking, plain, dreamer = probe(
        [thinker, explorer, lambda *_: "think: hm"], perturbation="swap", episodes=15
    )["rows"]
    assert thinking["decisive"] == plain["decisive"] and plain["decisive"]["same_action"] == 0
    assert dreamer["decisive"]["same_action"] is None


def test_a_probe_says_when_too_few_steps_are_right_to_tell(tmp_path):
    for name, policy in {"lost": lambda *_: "inventory", "memorizer": "memorizer"}.items():
        probe({name: policy}, env="belfry", perturbation="swap", out=tmp_path / name)
        page = (tmp_path / name / "report.html").read_text(encoding="utf-8")
        assert ("too few steps right to tell" in page, "kept its action" in page) == (
            name == "lost",
            name != "lost",
        )


def in_the_old_dialect(observation, history):
    return re.sub(r"move (.+) to (.+)", r"put \1 in/on \2", explorer(observation, history))


@pytest.mark.parametrize("policy", [in_the_old_dialect, explorer])
def test_rejected_actions_are_counted_and_the_dialect_is_named(policy, tmp_path):
    (row,) = diagnose(policy, perturbation="swap", episodes=10, out=tmp_path)["rows"]
    assert row["pairs"] == 10
    refusals = sum(
        pair["original"]["observations"].count("Nothing happens.")
        for pair in stored_rows(tmp_path)
        if pair["original"]
    )
    assert row["counts"]["original"]["rejected"] == refusals and (refusals > 100) == (policy is not explorer)
    headline = re.search("<h1>(.*)</h1>", (tmp_path / "report.html").read_text(encoding="utf-8"))[1]
    assert (f"rejected {refusals} of" in headline and "`move X to Y`" in headline) == (policy is not explorer)
