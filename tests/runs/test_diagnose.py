"""What a diagnosis plays and stores."""

import itertools
import json
import time
from collections import Counter

import gymnasium as gym
import pytest

from taskperturb_envs import FailedPairsWarning, diagnose
from taskperturb_envs.core.errors import EngineError, UsageError
from taskperturb_envs.worlds.alfworld import explorer
from tests import agents
from tests.support import pinned, play, stored_rows


def test_a_stored_pair_replays(tmp_path):
    summary = diagnose(agents.dawdler, episodes=4, out=tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text()) == summary
    env = gym.make("TaskPerturb/ALFWorld-v0")
    rows = stored_rows(tmp_path)
    assert len(rows) == 12
    for row in rows:
        for half, kind in ((row["original"], None), (row["perturbed"], row["kind"])):
            first, _ = pinned(env, row["task_id"], kind, row["seed"])
            steps = play(env, half["actions"])
            assert half["observations"] == [first["text"], *(step.observation["text"] for step in steps)]
            assert (half["task"], half["outcome"]) == (first["task"], steps[-1].info["outcome"])


def test_the_unperturbed_half_is_played_once_and_both_halves_get_one_seed():
    seeds = Counter()

    def policy(observation, history, seed):
        seeds[seed] += 1
        return "ask[?]" if history else "look"

    diagnose(policy, episodes=5)
    assert list(seeds.values()) == [4] * 10


def test_every_row_has_the_same_tasks_and_its_counts_add_up(tmp_path):
    rows = diagnose(
        ["expert", "always-ask"], perturbation=["swap.action", "none"], episodes=30, out=tmp_path
    )["rows"]
    assert [row["pairs"] + row["skipped"] + row["errors"] for row in rows] == [30] * 4
    assert rows[0]["skipped"] == rows[2]["skipped"] > 0 == rows[1]["skipped"]
    assert rows[0]["pairs"] >= 8
    assert set(Counter(row["task_id"] for row in stored_rows(tmp_path)).values()) == {4}


def test_a_policy_that_raises_is_an_error_and_an_empty_action_is_scored():
    def policy(observation, history):
        if not observation["task"]:
            raise KeyError("task")
        return ""

    with pytest.warns(FailedPairsWarning, match="KeyError"):
        blank, swap = diagnose(policy, perturbation=["corrupt.blank", "swap"], episodes=3)["rows"]
    assert (blank["errors"], blank["pairs"], blank["shown_success"]) == (3, 0, None)
    assert (swap["errors"], swap["shown_success"], swap["counts"]["perturbed"]["step_limit"]) == (0, 0, 3)


def test_a_run_in_which_every_pair_fails_stops_early(tmp_path):
    with pytest.raises(EngineError, match=r"stopped early.*no weights"):
        diagnose(agents.broken, episodes=200, out=tmp_path)
    assert len(stored_rows(tmp_path)) == 30


def test_one_fault_of_all_the_tasks_in_play_does_not_stop_a_run():
    calls = itertools.count()

    def policy(observation, history):
        if next(calls) < 24:
            raise ConnectionError
        time.sleep(0.05)
        return "ask[?]"

    with pytest.warns(FailedPairsWarning):
        (row,) = diagnose(policy, perturbation="none", episodes=60, concurrency=24)["rows"]
    assert (row["errors"], row["pairs"]) == (24, 36)


class Batching:
    def __init__(self, most):
        self.most, self.sizes = most, []

    def __call__(self, observation, history):
        raise AssertionError("batch was on offer")

    def batch(self, observations, histories, seeds):
        if len(seeds) > self.most:
            raise MemoryError
        self.sizes.append(len(seeds))
        return list(map(explorer, observations, histories))


@pytest.mark.parametrize("most", [8, 3])
def test_batches_span_episodes_and_shrink_if_they_fail(tmp_path, most):
    policy = Batching(most)
    diagnose([policy, explorer], episodes=12, concurrency=8, out=tmp_path)
    assert most - 1 <= max(policy.sizes) <= most
    halves = {"Batching": [], "explorer": []}
    for row in stored_rows(tmp_path):
        halves[row["policy"]].append((row["original"], row["perturbed"], row["original_meets_swap"]))
    assert halves["Batching"] == halves["explorer"]
    assert sum(perturbed is not None for _, perturbed, _ in halves["explorer"]) == 36


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": "oracle"}, "expert, memorizer, random, always-ask, py:module:function, hf:MODEL"),
        ({"policy": "py:nowhere:act"}, "Cannot import 'nowhere'"),
        ({"policy": lambda observation: ""}, r"must take \(observation, history\)"),
        ({"policy": ["expert", "expert"]}, "given twice"),
        ({"env": "alf"}, "alfworld"),
        ({"episodes": 0}, "at least 1"),
        ({"env_args": {"rate": 0.5}}, "takes no `rate`"),
        ({"policy_args": {"ask": False}}, "Only hf: and openai:"),
        ({"workers": 0}, "at least 1"),
        ({"executor": "slurm"}, "local, ray"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_stored(tmp_path, arguments, message):
    with pytest.raises(UsageError, match=message):
        diagnose(**{"policy": "expert", "out": tmp_path / "run", **arguments})
    assert not (tmp_path / "run").exists()
