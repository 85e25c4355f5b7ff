"""Conversations as other projects record them, written without any of the code that reads them."""

import json
import re

import gymnasium as gym

RULES = 'You act in a house. Reply in this form: {"a": 1} is no action.\nThought: ...\nAction: ...'


def wins(count, env_id="TaskPerturb/ALFWorld-v0", split="train", **arguments):
    """Each win's task id, task, and steps of an observation and an action."""
    with gym.make(env_id, split=split, **arguments) as env:
        base = env.unwrapped
        for task_id in base.task_ids[:: max(1, len(base.task_ids) // count)][:count]:
            seen, _ = env.reset(seed=0, options={"task_id": task_id})
            steps, done = [], False
            while not done:
                action = base.world.demonstrate(base.episode.original_task.goal, seen, steps)[0]
                steps.append((seen, action))
                seen, _, won, cut, _ = env.step(action)
                done = won or cut
            if won:
                yield task_id, steps[0][0]["task"], steps


def old_dialect(text):
    text = re.sub(r"^move (.+) to (.+)$", r"put \1 in/on \2", text)
    return re.sub(r"You move the (.+?) to the", r"You put the \1 in/on the", text)


def trimmed(seen):
    text = "\n".join(seen["text"].split("\n\n")[1:]) if seen["text"].startswith("-=") else seen["text"]
    return old_dialect(re.sub(r"^You arrive at .*?\. ", "", text))


def eto(task_id, task, steps, thought=lambda step, task: f"This is step {step}."):
    turns = [("human", RULES), ("gpt", "OK")]
    for step, (seen, action) in enumerate(steps):
        reply = f"Thought: {thought(step, task)}\nAction: {old_dialect(action)}"
        turns += [("human", "Observation: " * bool(step) + trimmed(seen)), ("gpt", reply)]
    return {"id": 7, "conversations": [{"from": who, "value": text} for who, text in turns]}


def agenttraj(task_id, task, steps):
    turns = [("human", None, RULES), ("gpt", False, "OK. I'll follow your instructions.")]
    for step, (seen, action) in enumerate(steps):
        offered = "\nAVAILABLE ACTIONS: " + ",".join(map(old_dialect, seen["actions"]))
        reply = f"Thought:\nStep {step} is next.\n\nAction:\n{old_dialect(action)}"
        turns += [("human", None, trimmed(seen) + offered * (not step)), ("gpt", True, reply)]
    messages = [{"from": who, "loss": loss, "value": text} for who, loss, text in turns]
    return {"item_id": task_id.replace("/", "_"), "conversations": messages}


def agentinstruct(task_id, task, steps):
    turns = [("human", None, RULES), ("gpt", False, "OK. I'll follow your instructions.")]
    for step, (seen, action) in enumerate(steps):
        text = "Here is your task. " * (not step) + trimmed(seen)
        text += "\nAVAILABLE ACTIONS: " + "\n".join(map(old_dialect, seen["actions"])) + "\n"
        reply = "THOUGHT: I look around first.\n " * (not step) + f"ACTION: {old_dialect(action)}\n"
        turns += [("human", None, text), ("gpt", True, reply)]
    return {
        "id": "alfworld_3",
        "conversations": [dict(zip(("from", "loss", "value"), t, strict=True)) for t in turns],
    }


def tagged(task_id, task, steps):
    messages = [{"role": "system", "content": f"{RULES}\nGoal: {task}"}]
    for seen, action in steps:
        messages += [
            {"role": "user", "content": seen["text"]},
            {"role": "assistant", "content": f"<think>Go on.</think><action>{action}</action>"},
        ]
    return {"game_file": f"/data/json_2.1.1/train/{task_id}/game.tw-pddl", "messages": messages}


SHAPES = (eto, agenttraj, agentinstruct, tagged)


def messages_of(row):
    roles = {"human": "user", "gpt": "assistant", "system": "system"}
    turns = row.get("conversations", ())
    return row.get("messages") or [{"role": roles[t["from"]], "content": t["value"]} for t in turns]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def ids(played):
    return [task_id for task_id, _, _ in played]


def counts(tmp_path):
    return json.loads((tmp_path / "out" / "summary.json").read_text())["conversations"]
