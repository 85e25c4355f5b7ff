import json
import re

import pytest

from taskperturb_envs import DataError, UsageError, diagnose, generate_pairs, probe
from taskperturb_envs.datasets.conversations.finding import task_ids_in
from tests.datasets.conversations.shapes import (
    SHAPES,
    agenttraj,
    counts,
    eto,
    ids,
    messages_of,
    read,
    tagged,
    wins,
    write,
)
from tests.support import need_module


def text_of(messages):
    return "".join(message["content"] for message in messages)


def whole(row):
    return [
        *row["prompt"],
        {"role": "assistant", "content": row["reply_start"] + row["action"] + row["reply_end"]},
    ]


@pytest.mark.parametrize("shape", SHAPES)
def test_rows_keep_the_users_words_and_only_the_task_changes(shape, played, pairs, tmp_path):
    given = [shape(*win) for win in played]
    rows = pairs(given, swapped_episodes=1)
    assert counts(tmp_path) == {
        **dict.fromkeys(("read", "matched", "used"), len(given)),
        **{"other_observations": 0, "outside_train": 0, "layout_fit": 1, "unused": []},
        **{
            "layout_fault": None,
            "after_win": 0,
            "dropped_keys": sorted(given[0].keys() - {"conversations", "messages"}),
        },
    }
    own = [row for row in rows if not row["swapped"]]
    assert len(own) == 3 * sum(len(steps) for _, _, steps in played)
    for row in own:
        assert row["task_id"] == played[row["conversation"] - 1][0]
        assert whole(row) == messages_of(given[row["conversation"] - 1])[: len(row["prompt"]) + 1]
        changed = text_of(row["prompt"]).replace(row["task"], row["perturbed_task"])
        assert text_of(row["perturbed_prompt"]) == changed
        tasks = {
            text_of(row["prompt"])[s["start"] : s["end"]] for s in row["sections"] if s["part"] == "task"
        }
        assert tasks == {row["task"]}
    if shape is not tagged:
        assert not any(
            re.match("move ", row[key] or "") for row in rows for key in ("action", "perturbed_action")
        )


@pytest.mark.parametrize("shape", SHAPES)
def test_a_swapped_episode_is_what_the_users_harness_would_have_recorded(shape, played, pairs, tmp_path):
    import gymnasium as gym

    rows = pairs([shape(*win) for win in played], perturbation="none", swapped_episodes=1)
    last = {row["task_id"]: row for row in rows if row["swapped"]}
    assert len(last) == len(played)
    with gym.make("TaskPerturb/ALFWorld-v0", split="train") as env:
        for task_id, row in last.items():
            seen, _ = env.reset(seed=row["seed"], options={"task_id": task_id, "perturbation": "swap"})
            steps = []
            for step in (own for own in rows if own["swapped"] and own["task_id"] == task_id):
                steps.append((seen, action := re.sub(r"put (.*) in/on", r"move \1 to", step["action"])))
                seen, _, _, _, info = env.step(action)
            assert info["outcome"] == "shown"
            expected = text_of(messages_of(shape(task_id, row["task"], steps)))
            expected = expected.replace("THOUGHT: I look around first.\n ", "")
            around = re.split(r"This is step \d+\.|Step \d+ is next\.|Go on\.", expected)
            assert re.fullmatch("I [^\n]+".join(map(re.escape, around)), text_of(whole(row)))


def first_thought(words):
    return lambda step, task: words(task) if step == 0 else "I go on."


@pytest.mark.parametrize("kind", ["swap.object", "swap.target", "swap.action", "reword"])
def test_a_thought_that_quotes_the_task_is_rewritten(kind, played, pairs):
    rows = pairs(
        [eto(*win, first_thought(lambda task: f"I must {task} So I start.")) for win in played],
        perturbation=kind,
    )
    later = [row for row in rows if row["step"] and not row["diverged"]]
    assert later
    for row in later:
        assert row["perturbed_prompt"][3]["content"].startswith(f"Thought: I must {row['perturbed_task']} So")
        assert row["task"] not in text_of(row["perturbed_prompt"])


def with_thing(played, words):
    def thing(steps):
        return next(action.split()[1] for _, action in steps if action.startswith("take"))

    return [eto(*win, first_thought(lambda _, own=win: words.format(thing(own[2])))) for win in played]


def test_a_word_that_can_only_have_come_from_the_task_is_rewritten(played, pairs):
    rows = pairs(with_thing(played, "I need a {}."), perturbation="swap.object")
    seconds = [row for row in rows if row["step"] == 1]
    assert seconds
    for row in seconds:
        (change,) = row["changed"]
        new = row["perturbed_task"][change["perturbed_start"] : change["perturbed_end"]]
        assert not row["diverged"]
        assert f"I need a{'n' * (new[0] in 'aeiou')} {new}." in row["perturbed_prompt"][3]["content"]


@pytest.mark.parametrize("words", ["I need {} 1.", "I need {}s."])
def test_any_other_mention_of_the_original_makes_later_rows_diverged(words, played, pairs):
    rows = pairs(with_thing(played, words), perturbation="swap.object")
    assert {(row["step"] > 0, row["diverged"]) for row in rows} == {(False, False), (True, True)}
    assert all(row["perturbed_prompt"][3:] == row["prompt"][3:] for row in rows)


def test_what_cannot_be_used_is_counted_with_its_line_and_reason(played, pairs, tmp_path):
    good, unknown, other_room, lost = (eto(*win) for win in played[:4])
    unknown["conversations"][2]["value"] = "Your task is to: walk the dog."
    other_room["conversations"][4]["value"] = "Observation: On the moon 1, you see a flag 1."
    del lost["conversations"][-2:]
    tools = {"messages": [{"role": "assistant", "content": None, "tool_calls": [{}]}]}
    rows = pairs([unknown, good, other_room, lost, tools, {"text": "hello"}], perturbation="none")
    assert {row["conversation"] for row in rows} == {2}
    found = counts(tmp_path)
    assert (found["read"], found["matched"], found["used"]) == (6, 2, 1)
    reasons = {own["line"]: own["reason"] for own in found["unused"]}
    for line, words in {1: "no task", 3: "observations", 4: "not win", 5: "tool call", 6: "no list"}.items():
        assert words in reasons.pop(line)
    assert not reasons
    assert "does not win its task when it is replayed (line 4)" in (tmp_path / "out/README.md").read_text()


def test_a_wrong_id_is_put_right_and_a_task_keeps_all_its_conversations(played, pairs):
    again = agenttraj(played[1][0], *played[0][1:])
    again["conversations"][3]["loss"] = False
    rows = pairs([agenttraj(*played[0]), again], form="prompt-completion-chat", perturbation="none")
    assert {row["task_id"] for row in rows} == {played[0][0]}
    steps = list(range(len(played[0][2])))
    assert [row["step"] for row in rows] == steps + steps[1:]


def test_a_worked_example_thoughts_and_refused_actions_stay_in_the_prompt(played, pairs):
    example, own = eto(*played[1])["conversations"], eto(*played[0])["conversations"][2:]
    refused = [
        ("gpt", "think: Let me see."),
        ("human", "OK."),
        ("gpt", "Action: fly"),
        ("human", "Nothing happens."),
    ]
    own[1:1] = [{"from": who, "value": text} for who, text in refused]
    rows = pairs([{"conversations": example + own}], perturbation="swap")
    assert {row["task_id"] for row in rows} == {played[0][0]}
    assert [row["step"] for row in rows[:2]] == [0, 2]
    assert whole(rows[-1]) == messages_of({"conversations": example + own})


def test_sharegpt_gives_back_each_conversation_and_reads_again(played, pairs, tmp_path):
    given = [agenttraj(*win) for win in played]
    pairs(given, swapped_episodes=2)
    settings = {
        "swapped_episodes": 2,
        "out": tmp_path / "out",
        "tasks": ids(played),
        "form": "sharegpt",
        "format": "json",
    }
    file = generate_pairs(trajectories=tmp_path / "sft.jsonl", **settings)
    rows = json.loads(file.read_text())
    own = {row["conversation"]: row["conversations"] for row in rows if row["kind"] == "none"}
    assert own == {number: row["conversations"] for number, row in enumerate(given, 1)}
    kinds = sorted(row["kind"].partition(".")[0] for row in rows)
    assert kinds == sorted(["none", "reword", "swap", "swap"] * len(given))
    assert len({row["id"] for row in rows}) == len(rows)


def test_every_way_of_saving_gives_the_same_rows(played, pairs, tmp_path):
    need_module("pyarrow", "parquet")
    import pyarrow.parquet

    given = [agenttraj(*win) for win in played[:2]]
    expected = pairs(given, perturbation="swap")
    (tmp_path / "a.json").write_text(json.dumps(given, indent=2), encoding="utf-16", newline="\r\n")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(given), tmp_path / "b.parquet")
    for name in ("a.json", "b.parquet"):
        settings = {
            "trajectories": tmp_path / name,
            "perturbation": "swap",
            "swapped_episodes": 0,
            "out": tmp_path / name[0],
        }
        assert read(generate_pairs(**settings)) == expected
        assert (
            pyarrow.parquet.read_table(generate_pairs(**settings, format="parquet")).to_pylist() == expected
        )
        assert (
            pyarrow.parquet.read_table(generate_pairs(**settings, format="parquet", form="sharegpt")).num_rows
            == 2
        )


def test_tasks_outside_the_train_split_are_left_out_unless_they_are_named(played, pairs, tmp_path):
    given = [agenttraj(*played[0]), agenttraj(*next(wins(1, split="test")))]
    rows = pairs(given, perturbation="none", tasks=None, swapped_episodes=1)
    assert {row["task_id"] for row in rows} == {played[0][0]}
    assert "1 left out: it is of a task outside the train split" in (tmp_path / "out/README.md").read_text()
    rows = pairs(given, perturbation="none", split="all", tasks=None, out=tmp_path / "all")
    assert {row["conversation"] for row in rows} == {1, 2}
    assert "OUTSIDE THE TRAIN SPLIT" in (tmp_path / "all/README.md").read_text()
    assert len(task_ids_in(tmp_path / "sft.jsonl", "alfworld", {})) == 2


def test_stored_episodes_outside_the_train_split_are_left_out_unless_they_are_named(played, tmp_path):
    ((tested, _, _),) = wins(1, split="test")
    diagnose("expert", perturbation="none", tasks=[played[0][0], tested], out=tmp_path / "both")
    rows = read(generate_pairs(trajectories=tmp_path / "both", out=tmp_path / "a"))
    assert {(row["task_id"], row["swapped"]) for row in rows} == {(played[0][0], False), (played[0][0], True)}
    assert "1 tasks outside the train split are left out" in (tmp_path / "a/README.md").read_text()
    diagnose("expert", perturbation="none", episodes=2, out=tmp_path / "test")
    with pytest.raises(UsageError, match=r"All 2 tasks .* outside the train split"):
        generate_pairs(trajectories=tmp_path / "test", out=tmp_path / "b")
    rows = read(generate_pairs(trajectories=tmp_path / "test", split="test", out=tmp_path / "b"))
    assert len({row["task_id"] for row in rows}) == 2


def test_a_holdout_keeps_its_conversations_out(pairs, tmp_path):
    given = [agenttraj(*win) for win in wins(16)]
    pairs(given, perturbation="swap", swapped_episodes=1, holdout="task", tasks=None)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert {own["reason"] for own in counts(tmp_path)["unused"]} == {
        "is of a task on the other side of the holdout"
    }
    assert summary["audit"][0]["pairs"] and not summary["audit"][0]["first"]


def test_a_probe_replays_conversations(played, tmp_path):
    file = write(tmp_path / "sft.jsonl", [agenttraj(*win) for win in played])
    (row,) = probe("expert", trajectories=file, perturbation="swap", out=tmp_path / "out")["rows"]
    assert (row["pairs"], row["errors"]) == (len(played), 0)
    probed = {
        own["task_id"]: [step["action"] for step in own["steps"]]
        for own in read(tmp_path / "out/probes.jsonl")
    }
    assert probed == {task_id: [action for _, action in steps] for task_id, _, steps in played}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        ('{"messages": []}\n{"messages": [', "Line 2 .* not valid JSON"),
        ('[{"messages": []},\n{"messages": []},', "never closed"),
        ('{"a":' * 100_000, "nested too deeply"),
        ('{"prompt": "a"}', "no list of messages"),
        ('{"messages": [{"role": "user", "content": "Your task is to: sing."}]}', "states no task.*--data"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_used_says_why(text, message, tmp_path):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(DataError, match=message):
        generate_pairs(trajectories=tmp_path / "a.json", split="valid", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_conversations_take_no_other_prompt(played, pairs):
    with pytest.raises(UsageError, match="keep their own prompts"):
        pairs([eto(*played[0])], prompt="react")


def test_listed_tasks_are_paired_in_whichever_split(tmp_path):
    ((task_id, _, _),) = wins(1, split="test")
    rows = read(generate_pairs(tasks=[task_id], perturbation="swap", out=tmp_path))
    assert {row["task_id"] for row in rows} == {task_id}


def shopping(task_id, task, steps):
    """As AgentInstruct writes it, from a server that drew a higher price limit."""
    turns = [("human", "You are web shopping."), ("gpt", "Ok.")]
    for seen, action in steps:
        buttons = [own[6:-1] for own in seen["actions"] if own.startswith("click")]
        offered = json.dumps({"has_search_bar": action.startswith("search"), "clickables": buttons})
        page = re.sub(r"lower than \d+\.00", "lower than 990.00", seen["text"])
        turns += [
            ("human", f"Observation:\n{page}\n\nAvailable Actions:\n{offered}"),
            ("gpt", f"Action:\n{action}"),
        ]
    return {"id": "webshop_0", "conversations": [{"from": who, "value": text} for who, text in turns]}


def test_webshop_conversations_keep_their_price_limit_and_their_list_of_buttons(pairs, tmp_path):
    bought = list(wins(3, "TaskPerturb/WebShop-v0"))
    rows = pairs(
        [shopping(*win) for win in bought],
        tasks=ids(bought),
        perturbation=["swap.attribute", "reword"],
        swapped_episodes=1,
    )
    assert (counts(tmp_path)["used"], counts(tmp_path)["layout_fit"]) == (3, 1)
    assert {row["task_id"] for row in rows} == set(ids(bought))
    assert len({(row["task_id"], row["family"], row["swapped"]) for row in rows}) == 9
    for row in (row for row in rows if not row["swapped"]):
        assert "990" in row["task"] and "990" in row["perturbed_task"]
        assert row["diverged"] or row["task"] not in text_of(row["perturbed_prompt"])
    assert all('"clickables": [' in row["prompt"][-1]["content"] for row in rows if row["swapped"])
