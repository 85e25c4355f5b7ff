"""Paired examples are right by the environment's own account."""

import json
import re
from contextlib import closing
from itertools import groupby

import gymnasium as gym
import pytest

from taskperturb_envs import diagnose, generate_pairs, probe
from taskperturb_envs.core.asking import is_ask
from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.datasets.examples import changes
from taskperturb_envs.envs.registration import WORLDS
from taskperturb_envs.worlds.alfworld import explorer
from tests.support import need_module, pinned, stored_rows

SAMPLES = {
    "alfworld": ("alfworld", None, {}, 25),
    "alfworld-real": ("alfworld", "alfworld", {"split": "test"}, 12),
    "alfworld-hurried": ("alfworld", None, {"max_episode_steps": 9}, 25),
    "webshop": ("webshop", None, {}, 8),
    "webshop-real": ("webshop", "webshop", {}, 8),
    "scienceworld": ("scienceworld", None, {"task_types": "lifespan-longest-lived"}, 1),
}


def examples(path):
    return stored_rows(path.parent, path.name)


def episodes(rows):
    return [list(own) for _, own in groupby(rows, lambda row: (row["task_id"], row["kind"]))]


@pytest.fixture(scope="module", params=SAMPLES)
def sample(request, real_data, tmp_path_factory):
    """An environment, and examples of it."""
    world, archive, arguments, count = SAMPLES[request.param]
    if world == "scienceworld":
        need_module("scienceworld", "scienceworld")
    arguments = {"split": "train", **arguments} | ({"data": str(real_data(archive))} if archive else {})
    path = generate_pairs(
        world, env_args=arguments, episodes=count, swapped_episodes=0, out=tmp_path_factory.mktemp("pairs")
    )
    rows = examples(path)
    # The tests loop over the rows of a family, so each family must be on most tasks.
    for family in ("swap", "corrupt", "reword"):
        assert len({row["task_id"] for row in rows if row["family"] == family}) >= 0.7 * count, family
    with closing(gym.make(WORLDS[world].env_id, **arguments)) as env:
        yield env, rows


def replay(env, rows, step, perturbed):
    """The observation and history before a step of one episode's rows."""
    first = rows[0]
    observation, _ = pinned(env, first["task_id"], first["kind"] if perturbed else None, first["seed"])
    history = []
    for row in rows[:step]:
        history.append((observation, row["action"]))
        observation = env.step(row["action"])[0]
    return observation, history


def wins(env, observation, history, action):
    """Take the action, and let the demonstrator play on."""
    world, goal = env.unwrapped.world, env.unwrapped.episode.counting_task.goal
    while True:
        history.append((observation, action))
        observation, _, terminated, truncated, info = env.step(action)
        if terminated or truncated or not (choices := world.demonstrate(goal, observation, history)):
            return info["shown_status"] == "met"
        action = choices[0]


def test_each_action_is_accepted_and_leads_on_to_a_win_of_its_own_task(sample):
    env, rows = sample
    for own in episodes(rows):
        assert [row["step"] for row in own] == list(range(len(own)))
        for row in own if own[0]["family"] == "swap" else own[-1:]:
            for side in ("", "perturbed_"):
                if (action := row[f"{side}action"]) is None:
                    continue
                observation, history = replay(env, own, row["step"], bool(side))
                assert observation["task"] == row[f"{side}task"]
                assert f"Current observation: {observation['text']}\n" in row[f"{side}prompt"]
                offered = env.unwrapped.world.valid_actions(observation["actions"])
                assert action in offered or action.startswith(("search[", "ask[", "open door", "go to"))
                assert wins(env, observation, history, action), (row["task_id"], row["step"], side)


def test_families_teach_the_new_task_asking_and_not_asking(sample):
    for row in sample[1]:
        new = row["perturbed_action"]
        assert not is_ask(row["action"])
        assert (new is not None and is_ask(new)) == (row["family"] == "corrupt")
        if row["family"] == "reword":
            assert (new, row["decisive"], row["diverged"]) == (row["action"], False, False)
        elif row["decisive"]:
            assert new != row["action"]


def test_the_prompts_differ_in_the_task_alone_and_neither_quotes_the_other(sample):
    def parts(row, side):
        prompt = row[f"{side}prompt"]
        tasks = [s for s in row[f"{side}sections"] if s["part"] == "task"]
        assert {prompt[s["start"] : s["end"]] for s in tasks} <= {row[f"{side}task"]}
        edges = [0, *(edge for s in tasks for edge in (s["start"], s["end"])), len(prompt)]
        return [prompt[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]

    for row in sample[1]:
        if row["family"] != "reword":
            assert row["task"] not in row["perturbed_prompt"]
        if row["family"] == "swap":
            assert row["perturbed_task"] not in row["prompt"]
            assert parts(row, "") == parts(row, "perturbed_")


def test_scienceworlds_demonstrator_is_privileged_and_alfworlds_is_not(sample):
    expected = {"alfworld": {False}, "scienceworld": {True}}
    env, privileged = sample[1][0]["env"], {row["privileged"] for row in sample[1]}
    assert privileged == expected[env] if env in expected else False in privileged


def test_changed_spans_turn_one_task_into_the_other(sample):
    for row in sample[1]:
        text = row["task"]
        for span in reversed(row["changed"]):
            new = row["perturbed_task"][span["perturbed_start"] : span["perturbed_end"]]
            text = text[: span["start"]] + new + text[span["end"] :]
        assert text == row["perturbed_task"]


def test_a_changed_span_is_whole_words_and_names_its_slot():
    assert changes("put a mug in cabinet.", "put a mud pie in cabinet.", [("object", 6, 9)]) == [
        {"slot": "object", "start": 6, "end": 9, "perturbed_start": 6, "perturbed_end": 13}
    ]


def test_there_is_no_new_action_where_too_few_steps_are_left(tmp_path):
    path = generate_pairs(
        perturbation="swap", swapped_episodes=0, env_args={"max_episode_steps": 6}, episodes=40, out=tmp_path
    )
    lost = [row for row in examples(path) if row["perturbed_action"] is None]
    assert any(row["diverged"] for row in lost)


def test_decisive_and_diverged_are_the_probes(tmp_path):
    rows = examples(generate_pairs(episodes=15, seed=3, swapped_episodes=0, out=tmp_path / "pairs"))
    probe("random", split="train", episodes=15, seed=3, out=tmp_path / "probe")
    steps = [step for pair in stored_rows(tmp_path / "probe", "probes.jsonl") for step in pair["steps"]]
    keys = ("action", "decisive", "diverged")
    assert [[row[key] for key in keys] for row in rows] == [[step[key] for key in keys] for step in steps]
    swapped = [row["decisive"] for row in rows if row["family"] == "swap" and not row["diverged"]]
    assert 0 < sum(swapped) < len(swapped) / 2


def stumbler(observation, history):
    return "dance" if len(history) == 1 else explorer(observation, history)


def test_a_runs_successes_give_examples_without_their_rejected_actions(tmp_path):
    diagnose(stumbler, perturbation="none", split="valid", episodes=6, seed=4, out=tmp_path / "run")
    rows = examples(
        generate_pairs(
            trajectories=tmp_path / "run", split="valid", swapped_episodes=0, out=tmp_path / "pairs"
        )
    )
    played = {pair["task_id"]: pair["original"]["actions"] for pair in stored_rows(tmp_path / "run")}
    assert {row["task_id"] for row in rows} == set(played)
    for row in rows:
        assert row["action"] == played[row["task_id"]][row["step"]] != "dance"
        assert (row["split"], row["privileged"]) == ("valid", False)
        assert ("Action 2: dance" in row["prompt"]) == (row["step"] in (2, 3))
    summary = json.loads((tmp_path / "pairs/summary.json").read_text())
    assert summary["left_out"]["rejected_action"] == 18


def test_an_experts_episodes_are_privileged_and_a_run_without_successes_is_refused(tmp_path):
    for policy in ("expert", "always-ask"):
        diagnose(policy, perturbation="none", split="train", episodes=2, out=tmp_path / policy)
    rows = examples(generate_pairs(trajectories=tmp_path / "expert", swapped_episodes=0, out=tmp_path / "a"))
    assert {row["privileged"] for row in rows} == {True}
    with pytest.raises(UsageError, match="no successful episode"):
        generate_pairs(trajectories=tmp_path / "always-ask", out=tmp_path / "b")


def test_long_prompts_lose_the_same_old_steps_and_keep_the_task(tmp_path):
    settings = {"perturbation": "reword", "prompt": "react", "episodes": 12, "swapped_episodes": 0}
    whole = examples(generate_pairs(**settings, out=tmp_path / "whole"))
    rows = examples(generate_pairs(**settings, max_prompt_chars=2000, out=tmp_path / "cut"))
    assert len(rows) == len(whole) and max(len(row["prompt"]) for row in whole) > 2000
    for row in rows:
        assert max(len(row["prompt"]), len(row["perturbed_prompt"])) <= 2000
        assert f"Here is your task: {row['task']}" in row["prompt"]
        steps = (
            re.findall(r"^> (?:go|open|take) .*", row[key], re.M) for key in ("prompt", "perturbed_prompt")
        )
        assert next(steps) == next(steps)
    with pytest.raises(DataError, match="prompts are too long"):
        generate_pairs(**settings, max_prompt_chars=50, out=tmp_path / "none")
    assert not (tmp_path / "none/examples.jsonl").exists()


def test_a_pair_that_ends_early_does_not_shorten_the_tasks_next(tmp_path):
    """A recorded agent can win the swapped task on its way."""
    path = generate_pairs(perturbation=["swap", "reword"], swapped_episodes=0, episodes=1, out=tmp_path)
    whole = examples(path)
    swap, reword = stored_rows(tmp_path, "episodes.jsonl")
    del swap["steps"][2:]
    (tmp_path / "episodes.jsonl").write_text(f"{json.dumps(swap)}\n{json.dumps(reword)}\n")
    path.unlink()
    generate_pairs(perturbation=["swap", "reword"], episodes=1, out=tmp_path)
    assert whole != examples(path) == [row for row in whole if row["family"] == "reword" or row["step"] < 2]
