"""Files with tool calls, reasoning fields, restated steps or single steps are read and written back."""

import json
import re
from collections import Counter

import gymnasium as gym
import pytest

from taskperturb_envs import DataError, UsageError, generate_pairs
from taskperturb_envs.datasets.conversations.reading import holds_conversations, read_conversations
from tests.datasets.conversations.shapes import (
    agenttraj,
    counts,
    eto,
    ids,
    old_dialect,
    read,
    trimmed,
    wins,
    write,
)
from tests.support import need_module

THOUGHT = "I weigh it up."
TOOLS = [{"type": "function", "function": {"name": "act", "parameters": {"type": "object"}}}]


def chat(turns):
    return {"messages": [message for turn in turns for message in turn]}


def user(text):
    return {"role": "user", "content": text}


def reply(text, **keys):
    return {"role": "assistant", "content": text, **keys}


def calling(step, seen, name, arguments, said=""):
    call = {"id": f"call_{step}", "type": "function", "function": {"name": name, "arguments": arguments}}
    result = {"role": "tool", "content": seen["text"], "tool_call_id": f"call_{step - 1}"}
    return result if step else user(seen["text"]), reply(said, tool_calls=[call])


def tool_calls(task_id, task, steps):
    turns = (calling(n, seen, "act", json.dumps({"action": a}), THOUGHT) for n, (seen, a) in enumerate(steps))
    return {**chat(turns), "tools": TOOLS}


def tool_calls_with_objects(task_id, task, steps):
    return chat(
        calling(n, seen, "act", {"thought": THOUGHT, "command": a}) for n, (seen, a) in enumerate(steps)
    )


def a_tool_for_each_verb(task_id, task, steps):
    verbs = {"search": ("search_action", "keywords"), "click": ("click_action", "value")}
    split = (
        (seen, *verbs[action.partition("[")[0]], action.partition("[")[2][:-1]) for seen, action in steps
    )
    return chat(
        calling(n, seen, name, json.dumps({key: value})) for n, (seen, name, key, value) in enumerate(split)
    )


def reasoning_field(task_id, task, steps):
    return chat((user(seen["text"]), reply(f"Action: {a}", reasoning_content=THOUGHT)) for seen, a in steps)


def json_replies(task_id, task, steps):
    return chat(
        (user(seen["text"]), reply(json.dumps({"thought": THOUGHT, "action": a}))) for seen, a in steps
    )


def restating(task, steps, text=lambda seen: seen["text"], spell=str):
    """As verl-agent does, it has another wording for the first step, and quotes each offered action."""
    for step, (seen, action) in enumerate(steps):
        recent = [
            f"[Saw {n + 1}: '{text(steps[n][0])}', Did {n + 1}: '{spell(steps[n][1])}']"
            for n in range(max(0, step - 2), step)
        ]
        past = f"You took {step} step(s) of 50. The last {len(recent)}: " + "\n".join(recent) + "\n"
        offered = "\n ".join(f"'{each}'" for each in seen["actions"] if each != "inventory")
        prompt = f"Your task is to: {task}\n{past * bool(step)}Step {step + 1} shows: {text(seen)}\n"
        yield (
            f"{prompt}You may: [{offered}].\nNow look.",
            f"<think>{THOUGHT}</think><action>{spell(action)}</action>",
        )


def restated_steps(task_id, task, steps):
    return chat((user(prompt), reply(answer)) for prompt, answer in restating(task, steps))


def restated_pages(task_id, task, steps):
    def page(seen):
        parts = seen["text"].split(" [SEP] ")
        return " [SEP] ".join(f"'{part}'" for part in parts[parts.index(task) + 1 :])

    turns = restating(task, steps, page, lambda action: action.replace("buy now", "Buy Now"))
    return [chat([(user(prompt), reply(answer))]) for prompt, answer in turns]


def alpaca(task_id, task, steps):
    return [
        {"instruction": prompt, "input": "", "output": answer, "system": "Be brief."}
        for prompt, answer in restating(task, steps)
    ]


def transcripts(task_id, task, steps):
    """Each prompt has every step so far, and counts down."""
    lines = [f"{trimmed(seen)}\n> {old_dialect(action)}" for seen, action in steps]
    return [
        {
            "prompt": "\n".join([f"{50 - n} steps are left.", *lines[:n], trimmed(seen)]),
            "response": old_dialect(action),
            "system": "",
        }
        for n, (seen, action) in enumerate(steps)
    ]


def past_actions(task_id, task, steps):
    return [
        chat(
            [
                (
                    {"role": "system", "content": "Be brief."},
                    user(f"Goal: {task}\n{seen['text']}\nDone: {'; '.join(a for _, a in steps[:n][-3:])}"),
                    reply(f"Action: {action}"),
                )
            ]
        )
        for n, (seen, action) in enumerate(steps)
    ]


def capital_buttons(task_id, task, steps):
    return chat(
        (
            user(seen["text"]),
            reply(f"Action: {a.replace('buy now', 'Buy Now').replace('search[', 'Search[')}"),
        )
        for seen, a in steps
    )


def rows_of(shape, *win):
    return rows if isinstance(rows := shape(*win), list) else [rows]


ALFWORLD, WEBSHOP = "TaskPerturb/ALFWorld-v0", "TaskPerturb/WebShop-v0"
SHAPES = {
    **dict.fromkeys((tool_calls, tool_calls_with_objects, reasoning_field, json_replies), ALFWORLD),
    **dict.fromkeys((restated_steps, alpaca, transcripts, past_actions), ALFWORLD),
    **dict.fromkeys((a_tool_for_each_verb, restated_pages, capital_buttons), WEBSHOP),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_file_is_written_back_with_swapped_episodes_as_its_harness_would_record(shape, pairs, tmp_path):
    won = list(wins(3, SHAPES[shape]))
    given = {win[0]: rows_of(shape, *win) for win in won}
    flat = [row for rows in given.values() for row in rows]
    form = "messages" if "messages" in flat[0] else "alpaca"
    settings = {"tasks": ids(won), "perturbation": "none", "swapped_episodes": 1, "form": form}
    rows = pairs(flat, **settings)
    assert [counts(tmp_path)[key] for key in ("read", "used", "dropped_keys")] == [3, 3, []]

    def written(task_id, swapped):
        chosen = (row for row in rows if (row["task_id"], row["kind"] != "none") == (task_id, swapped))
        return [{key: row[key] for key in flat[0]} for row in chosen]

    swaps = [pair for pair in read(tmp_path / "out/episodes.jsonl") if pair["family"] == "swap"]
    assert len(swaps) == 3
    with gym.make(SHAPES[shape], split="train") as env:
        for pair in swaps:
            task_id = pair["task_id"]
            assert written(task_id, False) == given[task_id]
            seen, _ = env.reset(seed=pair["seed"], options={"task_id": task_id, "perturbation": "swap"})
            steps, text = [], json.dumps(written(task_id, True), sort_keys=True)
            for step in pair["steps"]:
                steps.append((seen, step["action"]))
                seen = env.step(step["action"])[0]
                once = json.dumps(step.get("reason", THOUGHT))[1:-1]
                text = text.replace(once, THOUGHT).replace(json.dumps(once)[1:-1], THOUGHT)
            expected = rows_of(shape, task_id, pair["original"]["task"], steps)
            assert json.loads(text) == expected
    if shape in (tool_calls, tool_calls_with_objects, reasoning_field, alpaca):
        need_module("pyarrow", "parquet")
        import pyarrow.parquet

        again = {"trajectories": tmp_path / "sft.jsonl", "out": tmp_path / "out", "format": "parquet"}
        path = generate_pairs(**settings, **again)
        assert pyarrow.parquet.read_table(path).num_rows == len(rows)
        texts = [
            [c.messages for c in read_conversations(file)] for file in (path, path.with_suffix(".jsonl"))
        ]
        assert texts[0] == texts[1]


def test_sharegpt_has_tool_calls_and_reasoning_as_llama_factory_reads_them(played, pairs, tmp_path):
    given = [tool_calls(*played[0]), reasoning_field(*played[1])]
    rows = pairs(given, perturbation="none", form="sharegpt")
    called, reasoned = (row["conversations"] for row in sorted(rows, key=lambda row: row["conversation"]))
    assert [turn["from"] for turn in called[:4]] == ["human", "function_call", "observation", "function_call"]
    call = json.loads(re.search("<tool_call>(.*)</tool_call>", called[1]["value"], re.DOTALL)[1])
    assert call == {"name": "act", "arguments": {"action": played[0][2][0][1]}}
    assert json.loads(rows[0]["tools"]) == TOOLS
    assert reasoned[1]["value"] == f"<think>\n{THOUGHT}\n</think>\n\nAction: {played[1][2][0][1]}"
    again = read_conversations(tmp_path / "out/sharegpt.jsonl")
    assert all(c.messages in [d.messages for d in again] for c in read_conversations(tmp_path / "sft.jsonl"))


def test_a_log_is_read_where_its_harness_played_a_near_action_and_what_is_lost_is_named(
    played, pairs, tmp_path
):
    task_id, task, steps = played[0]
    steps = [(steps[0][0], steps[0][1].replace("go to", "walk to")), *steps[1:]]
    messages = [
        *tool_calls(task_id, task, steps)["messages"],
        {"role": "tool", "content": "Done.", "name": "act"},
    ]
    rows = pairs(
        [{"index": 4, "output": {"result": {"reward": 1, "messages": messages}}}], perturbation="none"
    )
    assert [row["step"] for row in rows] == list(range(1, len(steps)))
    card = (tmp_path / "out/README.md").read_text()
    assert (
        "not written back: index, name, reward." in card and "1 messages come after a winning action" in card
    )


@pytest.mark.parametrize("order", ["twice", "alternating", "shuffled", "shuffled with ids", "growing"])
def test_rows_of_one_step_are_joined_into_their_episodes(order, played, tmp_path):
    episodes = [alpaca(*win) for win in played[:2] * (2 if order == "twice" else 1)]
    numbered = [(step, n, row) for n, rows in enumerate(episodes) for step, row in enumerate(rows)]
    chats = [reasoning_field(*win)["messages"] for win in played[:2]]
    rows = {
        "twice": [row for rows in sorted(episodes, key=str) for row in rows],
        "alternating": [row for *_, row in sorted(numbered)],
        "shuffled": sorted((row for *_, row in numbered), key=lambda row: row["instruction"][::-1]),
        "shuffled with ids": [
            {**row, "episode_id": n, "step": step} for step, n, row in sorted(numbered)[::-1]
        ],
        "growing": [{"prompt": m[:n], "completion": [m[n]]} for m in chats for n in range(1, len(m), 2)],
    }[order]
    found = read_conversations(write(tmp_path / "a.jsonl", rows))
    actions = [
        [
            re.findall(r"(?:<action>|Action: )([^<]*)", m["content"])[0]
            for m in c.messages
            if m["role"] == "assistant"
        ]
        for c in found
    ]
    assert sorted(actions) == sorted([a for _, a in win[2]] for win in played[:2] * (len(episodes) // 2))


def with_notes(task_id, task, steps):
    """Each prompt has a model's summary, which no world gives."""
    turns = ((f"{seen['text']}\nNotes: {a[::-1]}", f"Action: {a}") for seen, a in steps)
    return chat((user(prompt), reply(answer)) for prompt, answer in turns)


def with_a_hint_for_the_task(task_id, task, steps):
    return chat(
        [[{"role": "system", "content": task[::-1]}], reasoning_field(task_id, task, steps)["messages"]]
    )


def with_a_plan_and_a_memory(task_id, task, steps):
    parts = "<memory>A</memory><plan>B</plan><think>C</think>"
    return chat((user(seen["text"]), reply(f"{parts}<action>{a}</action>")) for seen, a in steps)


@pytest.mark.parametrize("shape", [with_notes, with_a_hint_for_the_task, with_a_plan_and_a_memory])
def test_no_swapped_episode_is_written_in_a_layout_that_cannot_be_learned(shape, played, pairs, tmp_path):
    given = [shape(*win) for win in played]
    with pytest.raises(UsageError, match=r"Swapped episodes cannot be written.*--prompt TEMPLATE"):
        pairs(given, swapped_episodes=1)
    assert not (tmp_path / "out").exists()
    rows = pairs(given, swapped_episodes=None, perturbation="swap")
    assert {(row["conversation"], row["swapped"]) for row in rows} == {(n, False) for n in (1, 2, 3, 4)}
    assert "NO SWAPPED EPISODES" in (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize("env_id", [ALFWORLD, WEBSHOP])
def test_no_thought_is_a_twentieth_of_an_export(env_id, pairs):
    won = list(wins(12, env_id))
    given = [
        chat(
            (user(seen["text"]), reply(f"Thought: {id_} {n}\nAction: {a}"))
            for n, (seen, a) in enumerate(steps)
        )
        for id_, _, steps in won
    ]
    settings = {"tasks": ids(won), "swapped_episodes": None}
    chats, lessons = (pairs(given, form=form, **settings) for form in ("messages", "prompt-completion"))
    for replies in (
        [m["content"] for row in chats for m in row["messages"] if m["role"] == "assistant"],
        [row["completion"] for row in lessons],
    ):
        thoughts = Counter(text.partition("\nAction:")[0] for text in replies)
        assert len(replies) > 200 and max(thoughts.values()) <= 0.05 * len(replies), thoughts.most_common(2)


def test_a_swapped_episodes_thoughts_do_not_give_its_task_away_under_the_original(played, pairs):
    rows = pairs([eto(*win) for win in played], perturbation="none", swapped_episodes=4)
    rows = [row for row in rows if row["kind"] == "swap.object" and not row["diverged"]]
    assert sum(row["step"] > 0 for row in rows) >= 4
    for row in rows:
        (change, *_) = row["changed"]
        thing = row["task"][change["start"] : change["end"]]
        thoughts = [m["content"] for m in row["perturbed_prompt"] if m["role"] == "assistant"]
        assert thing in row["reply_start"]
        assert not re.search(rf"\b{thing}\b", "".join([*thoughts, row["perturbed_reply_start"]]))


def test_a_folder_without_reasons_or_a_count_of_swaps_still_exports(played, pairs, tmp_path):
    given = [agenttraj(*win) for win in played]
    pairs(given, perturbation="none", swapped_episodes=2)
    manifest, episodes = tmp_path / "out/manifest.json", read(tmp_path / "out/episodes.jsonl")
    stored = json.loads(manifest.read_text())
    del stored["swapped_episodes"]
    stored["prompt"]["layout"] = dict(list(stored["prompt"]["layout"].items())[:7])
    manifest.write_text(json.dumps(stored))
    for step in (step for pair in episodes for step in pair["steps"]):
        step.pop("reason", None), step.pop("perturbed_reason", None)
    write(tmp_path / "out/episodes.jsonl", episodes)
    rows = pairs(given, perturbation="none", swapped_episodes=None, form="sharegpt")
    swapped = [row for row in rows if row["kind"] != "none"]
    assert len(swapped) == 8
    assert all(f"I take step 1 of my task: {r['task']}" in r["conversations"][3]["value"] for r in swapped)


def test_keys_in_a_file_reach_no_stored_row_or_export(played, pairs, tmp_path, monkeypatch):
    keys = ["from-the-environment-1", f"sk-{'a1' * 12}"]
    monkeypatch.setenv("GATEWAY_TOKEN", keys[0])
    given = json.dumps([tool_calls(*win) for win in played]).replace(THOUGHT, f"I have {' and '.join(keys)}.")
    assert "I have [key] and [key]." in json.dumps(
        pairs(json.loads(given), perturbation="none", form="messages")
    )
    stored = "".join(path.read_text() for path in (tmp_path / "out").glob("*.*"))
    assert not any(key in stored for key in keys)


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.jsonl").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(DataError, match="over the limit of 1024 MiB"):
        generate_pairs(trajectories=tmp_path / "a.jsonl", out=tmp_path / "out")


def test_a_list_of_tasks_is_told_from_conversations(played, tmp_path):
    assert holds_conversations(write(tmp_path / "a.jsonl", alpaca(*played[0])))
    for text in ("[1, 2]", "a/b\nc/d", '[{"task_id": "a", "instruction": "Buy it."}]', ""):
        (tmp_path / "b.json").write_text(text)
        assert not holds_conversations(tmp_path / "b.json")
