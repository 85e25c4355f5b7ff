import json
import re

import pytest

from taskperturb_envs import generate_pairs, probe
from taskperturb_envs.datasets.conversations.matching import fixed_words
from taskperturb_envs.worlds.scienceworld import descriptions
from tests.datasets.conversations.shapes import counts, messages_of, read, wins, write
from tests.datasets.conversations.test_pairs import text_of, whole
from tests.support import need_module


def table(real_data, name):
    need_module("pyarrow", "parquet")
    import pyarrow.parquet

    return pyarrow.parquet.read_table(real_data("trajectories") / name).to_pylist()


@pytest.mark.parametrize("ids", [True, False])
def test_every_webshop_conversation_of_agenttraj_matches(ids, real_data, tmp_path):
    given = table(real_data, "agenttraj_webshop_393.parquet")
    file = write(tmp_path / "sft.jsonl", [row if ids else {**row, "item_id": None} for row in given])
    rows = read(
        generate_pairs(
            trajectories=file,
            data=real_data("webshop"),
            perturbation="swap",
            swapped_episodes=0,
            split="all",
            out=tmp_path / "out",
        )
    )
    assert (counts(tmp_path)["used"], counts(tmp_path)["layout_fit"]) == (393, 1)
    for row in rows:
        own = given[row["conversation"] - 1]
        assert whole(row) == messages_of(own)[: len(row["prompt"]) + 1]
        assert not ids or own["item_id"] == f"webshop_{row['task_id']}"
        assert row["task"] in row["prompt"][2]["content"]
        limits = {row[key].partition("price lower")[2] for key in ("task", "perturbed_task")}
        assert len(limits) == 1 or row["kind"] == "swap.object"
        assert row["diverged"] or row["task"] not in text_of(row["perturbed_prompt"])
    searched_again = [row for row in rows if row["step"] == 1 and not row["diverged"]]
    assert len(searched_again) >= 20
    for row in searched_again:
        page, other = row["prompt"][-1]["content"], row["perturbed_prompt"][-1]["content"]
        assert other == page.replace(row["task"], row["perturbed_task"])


def test_a_real_agents_alfworld_wins_are_found_without_ids_in_the_other_dialect(real_data, tmp_path):
    logs = json.loads((real_data("trajectories") / "adapt_alfworld.json").read_text())
    games = {name: log for own in logs.values() if isinstance(own, dict) for name, log in own.items()}
    given = {}
    for name, log in games.items():
        if isinstance(log, dict) and log.get("reward"):
            lines = (line.strip().removeprefix(">").strip() for line in log["trace"].splitlines())
            turns = [log["problem"], *filter(None, lines)]
            roles = ["user", "assistant"] * len(turns)
            given[name] = {
                "messages": [{"role": r, "content": t} for r, t in zip(roles, turns, strict=False)]
            }
    file = write(tmp_path / "sft.jsonl", given.values())
    rows = read(
        generate_pairs(
            trajectories=file,
            data=real_data("alfworld-move"),
            env_args={"max_episode_steps": 200},
            perturbation="swap",
            swapped_episodes=0,
            split="all",
            out=tmp_path / "out",
        )
    )
    assert counts(tmp_path)["used"] == len(given) > 100, counts(tmp_path)
    assert len({row["conversation"] for row in rows}) >= 100
    assert all(
        row["task_id"].partition("/")[0] == list(given)[row["conversation"] - 1].partition("/")[0]
        for row in rows
    )


def test_scienceworld_conversations_of_an_older_version_are_found_by_their_ids(real_data, tmp_path):
    need_module("scienceworld", "scienceworld")
    given = table(real_data, "agenttraj_sciworld_20.parquet")
    given = [given[0], given[3], given[7]]
    file = write(tmp_path / "sft.jsonl", given)
    rows = read(
        generate_pairs(
            trajectories=file, perturbation="swap", swapped_episodes=0, split="all", out=tmp_path / "out"
        )
    )
    assert counts(tmp_path)["matched"] == 3
    assert counts(tmp_path)["simplifications"] == "easy"
    assert len({row["conversation"] for row in rows}) > 1
    for row in rows:
        assert whole(row) == messages_of(given[row["conversation"] - 1])[: len(row["prompt"]) + 1]
        assert row["perturbed_prompt"][2] != row["prompt"][2]
        assert "celsius" not in row["perturbed_prompt"][2]["content"]


def test_a_scienceworld_conversation_that_opens_with_the_task_alone_is_found_without_an_id(tmp_path):
    need_module("scienceworld", "scienceworld")
    ((task_id, task, steps),) = wins(1, "TaskPerturb/ScienceWorld-v0", task_types="find-plant")
    turns = [("human", "You are in a house."), ("gpt", "OK")]
    for step, (seen, action) in enumerate(steps):
        text = f"Observation: {seen['text']}" if step else f"Task Description:\n{task}"
        turns += [("human", text), ("gpt", f"Thought: On.\nAction: {action}")]
    file = write(tmp_path / "sft.jsonl", [{"conversations": [{"from": a, "value": b} for a, b in turns]}])
    rows = read(
        generate_pairs(
            trajectories=file,
            perturbation="none",
            swapped_episodes=1,
            env_args={"task_types": "boil,find-plant"},
            out=tmp_path / "out",
        )
    )
    assert {row["task_id"] for row in rows} == {task_id}
    assert (counts(tmp_path)["other_observations"], counts(tmp_path)["layout_fit"]) == (0, 1)
    assert rows[-1]["swapped"]
    assert rows[-1]["prompt"][2]["content"] == f"Task Description:\n{rows[-1]['task']}"


@pytest.mark.parametrize(("kind", "decisive"), [("swap.object", True), ("corrupt", True), ("reword", False)])
def test_a_probe_takes_a_search_for_the_original_as_decisive(kind, decisive, real_data, tmp_path):
    file = write(tmp_path / "sft.jsonl", table(real_data, "agenttraj_webshop_393.parquet")[:6])
    probe("memorizer", trajectories=file, data=real_data("webshop"), perturbation=kind, out=tmp_path / "out")
    assert [row["steps"][0]["decisive"] for row in read(tmp_path / "out/probes.jsonl")] == [decisive] * 6


def test_the_words_by_which_a_scienceworld_type_is_known_are_in_all_its_variations(real_data):
    types = read(real_data("scienceworld-recorded") / "descriptions.jsonl")
    assert len(types) == 30
    for recorded in types:
        (phrases,) = {tuple(fixed_words(descriptions.read(text))) for text in set(recorded["descriptions"])}
        assert phrases, recorded["task"]


def test_simplifications_are_found_by_replay_whatever_the_order_of_objects(tmp_path):
    need_module("scienceworld", "scienceworld")
    arguments = {"task_types": "use-thermometer", "simplifications": "openDoors,openContainers"}
    ((task_id, task, steps),) = wins(1, "TaskPerturb/ScienceWorld-v0", **arguments)
    turns = []
    for step, (seen, action) in enumerate(steps):
        text = re.sub(
            r"(?<=containing )[^()]+", lambda found: ", ".join(found[0].split(", ")[::-1]), seen["text"]
        )
        turns += [("human", f"Observation: {text}" if step else task), ("gpt", f"Action: {action}")]
    assert "an orange, a banana" in str(turns) or "a banana, a red apple" in str(turns)
    file = write(tmp_path / "sft.jsonl", [{"conversations": [{"from": a, "value": b} for a, b in turns]}])
    settings = {"perturbation": "none", "swapped_episodes": 0, "env_args": {"task_types": "use-thermometer"}}
    rows = read(generate_pairs(trajectories=file, out=tmp_path / "out", **settings))
    assert [(row["task_id"], row["action"]) for row in rows] == [(task_id, action) for _, action in steps]
    assert set(counts(tmp_path)["simplifications"].split(",")) == {"openDoors", "openContainers"}
    assert (counts(tmp_path)["other_observations"], counts(tmp_path)["layout_fault"]) == (0, None)


def test_agentbenchs_log_gives_its_wins_back_as_tool_calls(real_data, tmp_path):
    file = real_data("trajectories") / "agentbench_alfworld_qwen-8b.jsonl"
    settings = {"data": real_data("alfworld-put"), "split": "all", "perturbation": "none", "form": "messages"}
    rows = read(generate_pairs(trajectories=file, out=tmp_path / "out", **settings))
    logs = [row["output"]["result"] for row in read(file)]
    given_back = [row for row in rows if row["kind"] == "none"]
    assert len(given_back) == 9 and len(rows) > 4 * len(given_back)
    whole_logs = 0
    for row in given_back:
        log, messages = logs[row["conversation"] - 1], row["messages"]
        assert log["reward"] == 1
        unweighted = [{key: value for key, value in m.items() if key != "weight"} for m in messages]
        assert unweighted == log["messages"][: len(messages)]
        whole_logs += len(messages) == len(log["messages"]) - 1
    # One ends in actions that were not on offer, which are not taught.
    assert whole_logs == 8


def test_swapped_episodes_spell_actions_as_agenttraj_does(real_data, tmp_path):
    file = write(tmp_path / "sft.jsonl", table(real_data, "agenttraj_webshop_393.parquet")[:8])
    path = generate_pairs(trajectories=file, data=real_data("webshop"), split="all", out=tmp_path / "out")
    actions = {row[key] or "" for row in read(path) for key in ("action", "perturbed_action")}
    assert {action for action in actions if "buy now" in action.lower()} == {"click[Buy Now]"}
    assert sum(row["swapped"] and row["action"] == "click[Buy Now]" for row in read(path)) > 8
