"""How long it takes to find the games of ALFWorld conversations that have no ids.

It writes a win of each train game as ETO does, with trimmed observations and in the first dialect, and then
times the search alone. Upstream has nothing to compare it with.

    python benchmarks/conversations.py --data official
"""

import argparse
import json
import re
import tempfile
import time
from pathlib import Path

import gymnasium as gym

import taskperturb_envs  # noqa: F401
from taskperturb_envs.datasets.conversations.finding import describe_counts, find_wins
from taskperturb_envs.datasets.conversations.reading import read_conversations


def conversation(env, task_id):
    base, (seen, _) = env.unwrapped, env.reset(seed=0, options={"task_id": task_id})
    turns, history, over = [("human", "Solve the task."), ("gpt", "OK")], [], False
    while not over and (choices := base.world.demonstrate(base.episode.original_task.goal, seen, history)):
        text = re.sub(r"^-=.*\n\n|^You arrive at .*?\. ", "", seen["text"]).replace("\n\n", "\n")
        action = re.sub(r"^move (.*) to", r"put \1 in/on", choices[0])
        turns += [
            ("human", "Observation: " * bool(history) + text),
            ("gpt", f"Thought: On.\nAction: {action}"),
        ]
        history.append((seen, choices[0]))
        seen, _, ended, cut, info = env.step(choices[0])
        over = ended or cut
    if history and info["outcome"] == "shown":
        return {"conversations": [{"from": who, "value": text} for who, text in turns]}
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", default="builtin")
    parser.add_argument("--conversations", type=int, default=3500)
    args, written = parser.parse_args(), {}
    with gym.make("TaskPerturb/ALFWorld-v0", data=args.data, split="train") as env:
        for task_id in env.unwrapped.task_ids:
            if len(written) < args.conversations and (row := conversation(env, task_id)):
                written[task_id] = row
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "sft.json").write_text(json.dumps(list(written.values())))
        began = time.process_time()
        found = find_wins(path, read_conversations(path), "alfworld", {"data": args.data})
        seconds = time.process_time() - began
    own = sum(win.task_id == list(written)[win.conversation.number - 1] for win in found.wins)
    print(*describe_counts(found.counts), sep="\n")
    print(f"{own:,} are given the game that they were written from. It took {seconds:.0f} s of CPU.")


if __name__ == "__main__":
    main()
