"""Finding the files from which a script takes its tasks."""

import gzip
import json
import pickle
import sys
from pathlib import Path

import pytest

from taskperturb_envs import UsageError, diagnose_script, report
from taskperturb_envs.cli.main import main
from taskperturb_envs.compat.webshop import WebAgentTextEnv
from taskperturb_envs.episodes.log import Logged
from taskperturb_envs.runs.script.delivery import holdings, why_undelivered

SHOPPER = """
import json, os, random
from web_agent_site.envs import WebAgentTextEnv
from task_list import TASKS
print(os.environ["TASKPERTURB_PASS"], file=open("passes.log", "a"))
results = json.load(open("results.json"))
env = WebAgentTextEnv(observation_mode="text", file_path="builtin")
for row in TASKS:
    env.reset(session=row["session_idx"])
    env.step(f"search[{row['task']} {random.random()}]")
    results.append(env.instruction_text)
json.dump(results, open("results.json", "w"))
open("last-weeks-results.json").read()
"""
TEXTS = [
    f'put the "caf\u00e9" {thing} in shelf & go.' for thing in ("mug", "pen", "cup", "egg", "pot", "box")
]


def played(texts, env="alfworld", splits=("test",)):
    openings = (
        {"original_task": text, "arguments": {"data": "games/mine.json"}, "split": splits[n % len(splits)]}
        for n, text in enumerate(texts)
    )
    return {(env, f"id-{n}"): [Logged(opening, None, None, True)] for n, opening in enumerate(openings)}


def finding(files, tasks=None, vouched=()):
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    tasks = tasks or played(TEXTS)
    return " ".join(why_undelivered(holdings(files, tasks), tasks, vouched).values())


def test_a_script_with_a_task_file_stops_after_one_pass_until_the_user_vouches(capfd):
    env = WebAgentTextEnv(observation_mode="text", file_path="builtin")
    tasks = [{"session_idx": n, "task": env.reset(session=n) and env.instruction_text} for n in range(4)]
    for name in ("tasks.json", "results.json", "last-weeks-results.json"):
        Path(name).write_text(json.dumps(tasks))
    Path("task_list.py").write_text("import json\nTASKS = json.load(open('tasks.json', 'r+'))")
    Path("agent.py").write_text(SHOPPER)
    command = [sys.executable, "agent.py"]
    assert main(["diagnose", "--", *command]) == 1
    (out,) = Path("runs").iterdir()
    (row,) = json.loads((out / "summary.json").read_bytes())["rows"]
    assert (row["verdict"], row["perturbation"], row["skipped"]) == ("not_delivered", "swap", 4)
    assert [row[key] for key in ("insensitivity", "ignored_change", "pull", "shown_success")] == [None] * 4
    for said in (capfd.readouterr().out, (out / "report.html").read_text()):
        assert "4 of the 4 tasks that it played from tasks.json. Have it take the task from the obs" in said
    assert report(out) == diagnose_script(command, out=out)

    Path("agent.py").write_text(SHOPPER.replace("row['task']", "env.instruction_text"))
    with pytest.raises(UsageError, match=r"not delivered, and agent\.py changed"):
        diagnose_script(command, out=out, vouch_for="tasks.json", same_model=True)
    Path("agent.py").write_text(SHOPPER)
    assert main(["diagnose", "--vouch-for", "tasks.json", "--", *command]) == 0
    assert Path("passes.log").read_text().split() == ["swap", "original", "reword"]
    summary = report(out)
    assert [(row["pairs"], row["verdict"]) for row in summary["rows"]] == [
        (4, "too_little_evidence"),
        (4, None),
    ]
    assert "vouched that the text of tasks.json never" in summary["notes"][0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps([f"You see a desk 1.\n\nYour task is to: {text}___0" for text in TEXTS])),
        ("twice.json", json.dumps(json.dumps([text.replace(" ", "\n") for text in TEXTS]))),
        ("a.csv", "\r\n".join(text.replace('"', '""').upper() for text in TEXTS).encode("utf-16")),
        ("a.html", " ".join(TEXTS).replace("&", "&amp;").replace('"', "&quot;")),
        ("a.pkl", pickle.dumps(TEXTS)),
        ("a.jsonl.gz", gzip.compress(json.dumps(TEXTS).encode(), mtime=0)),
        ("with-plans.py", repr([(text, "go to desk 1") for text in TEXTS])),
    ],
    ids=lambda value: value[:13] if isinstance(value, str) and len(value) < 14 else "",
)
def test_a_task_file_is_found_however_it_is_saved(name, content):
    assert f"6 of the 6 tasks that it played from {name}." in finding({name: content, "few.txt": TEXTS[0]})


def test_ids_examples_and_a_worlds_data_are_no_task_file():
    everything, examples = " ".join(TEXTS), "\n> go to desk 1\n".join(TEXTS[:3])
    assert not finding({"ids.json": json.dumps([task_id for _, task_id in played(TEXTS)])})
    assert not finding({"half.txt": " ".join(TEXTS[:3])})
    assert not finding({"prompts.txt": examples}, played(TEXTS[:3]))
    assert not finding(
        dict.fromkeys(("games/mine.json", "traj_data.json", "items_human_ins.json"), everything)
    )
    assert finding({"tasks.txt": TEXTS[0]}, played(TEXTS[:1]))


def test_a_file_for_each_task_or_for_one_split_is_found():
    files = {f"tasks/{n}.txt": text for n, text in enumerate(TEXTS)}
    assert "tasks/4.txt and 1 more" in finding(files) and not finding(files, vouched=["tasks"])
    assert "3 of the 3" in finding(
        {"test.txt": " ".join(TEXTS[::2])}, played(TEXTS, splits=("test", "valid"))
    )


def test_other_prices_and_reworded_instructions_still_match():
    wish = "i need a red shirt, and price lower than {}.00 dollars"
    assert finding({"shop.json": wish.format(30)}, played([wish.format(40)], "webshop"))
    openings = [f"Your task is to freeze {thing}" for thing in ("water", "soap", "lead", "tin")]
    tasks = played([f"{opening}. First, focus on the substance." for opening in openings], "scienceworld")
    reworded = " ".join(f"{opening} in the kitchen. Use the freezer." for opening in openings)
    assert finding({"test.jsonl": reworded}, tasks)
    assert not finding({"examples.txt": f"{reworded} > teleport to kitchen"}, tasks)
