"""A script's stored passes never stand for another script, and its command is never stored."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from taskperturb_envs import ScriptFailed, UsageError, diagnose_script, report
from taskperturb_envs.cli.main import main
from taskperturb_envs.core.fingerprints import file_sha256
from taskperturb_envs.perturbations.selection import Selection
from taskperturb_envs.runs.script.inputs import input_versions
from taskperturb_envs.runs.script.naming import command_words, program_name
from taskperturb_envs.runs.script.passes import Pass
from taskperturb_envs.runs.script.setup import Setup

AGENT = """
import os, sys, helper
from web_agent_site.envs import WebAgentTextEnv
print(os.environ["TASKPERTURB_PASS"], file=open("passes.log", "a"))
open("prompt.txt").read()
open(f"results-{sys.argv[-1]}.json", "w")
helper.check(os.environ["TASKPERTURB_PASS"])
env = WebAgentTextEnv(observation_mode="text", file_path="builtin")
env.reset(session=0)
env.step(f"search[{env.instruction_text}]")
env.step(f"search[Bad key {sys.argv[-1]} or {os.environ.get('MY_KEY')}]")
"""


@pytest.fixture
def agent():
    Path("agent.py").write_text(AGENT)
    Path("helper.py").write_text("def check(name): pass")
    Path("prompt.txt").write_text("Shop well.")
    return [sys.executable, "agent.py"]


def passes_run():
    return Path("passes.log").read_text().split()


def test_a_fixed_crash_and_a_new_key_need_same_model_and_no_word_is_stored(agent, capfd):
    def command(key):
        options = ["--url", "https://me:hush-url@host/v1", "-H", "X-Auth: hush-header", '{"a": "hush-json"}']
        return ["--", "env", f"MY_KEY=hush-{key}-env-0123456789", *agent, *options, f"hush-{key}-0123456789"]

    Path("helper.py").write_text("def check(name): assert name != 'original'")
    diagnose = ["diagnose", "--perturbation", "swap"]
    assert main([*diagnose, *command("old")]) == 2
    Path("helper.py").write_text("def check(name): pass")
    assert main([*diagnose, *command("old")]) == 2
    said = capfd.readouterr().err
    assert "helper.py changed" in said
    assert main([*diagnose, "--same-model", *command("new")]) == 0
    (out,) = Path("runs").iterdir()
    assert passes_run() == ["swap", "original", "original"]
    assert "its command, helper.py CHANGED" in (out / "report.html").read_text()
    assert main([*diagnose, "--out", str(out), *command("new")]) == 0
    assert main([*diagnose, "--out", str(out), *command("other")]) == 2
    Path("prompt.txt").write_text("Shop badly.")
    assert main([*diagnose, "--out", str(out), *command("new")]) == 2
    said += "".join(capfd.readouterr())
    assert "its command changed" in said and "prompt.txt changed" in said and "hush" not in said
    assert [path for path in out.rglob("*") if path.is_file() and b"hush" in path.read_bytes()] == []


def test_runs_of_other_commands_or_files_are_not_pooled_and_old_runs_resume(agent):
    command = [*agent, "--model_key", "small"]
    summary = diagnose_script(command, perturbation="none", out="a")

    def policies(edit, **keywords):
        """Join the run with a copy that stands for another seed's."""
        shutil.copytree("a", "b", dirs_exist_ok=True)
        Path("b/pairs.jsonl").write_text(
            Path("a/pairs.jsonl").read_text().replace('"run_seed":0', '"run_seed":1')
        )
        edit(manifest := json.loads(Path("a/manifest.json").read_bytes()))
        Path("b/manifest.json").write_text(json.dumps(manifest | {"seed": 1}))
        return len(report(["a", "b"], out="both", **keywords)["rows"])

    def as_words(*words):
        return lambda manifest: manifest["policies"][0].update(command=[*agent, "--model_key", *words])

    assert (policies(as_words("small")), policies(as_words("large"))) == (1, 2)
    assert policies(as_words("large"), same_model=True) == 1
    assert policies(lambda manifest: manifest["notes"]["agent.py"].update(fingerprint="other")) == 2

    manifest = json.loads(Path("a/manifest.json").read_bytes())
    Path("a/manifest.json").write_text(json.dumps(manifest | {"perturbation_versions": {"mine": "older"}}))
    with pytest.raises(UsageError, match="the perturbation mine changed"):
        diagnose_script(command, perturbation="none", out="a")

    # An earlier release stored the command's words, and only the SHA-256 of the files that it named.
    as_words("small")(manifest)
    Path("a/manifest.json").write_text(json.dumps(manifest | {"notes": {}}))
    Path("a/passes/0-original/1/opened").unlink()
    Path("a/passes/0-original/finished").write_text(file_sha256(Path("agent.py")))
    assert report("a") == summary == diagnose_script(command, perturbation="none", out="a")
    Path("agent.py").write_text(f"{AGENT}# edited")
    with pytest.raises(UsageError, match=r"agent\.py changed"):
        diagnose_script(command, perturbation="none", out="a")


def test_a_scripts_inputs_are_the_files_that_any_of_its_processes_reads_and_none_writes():
    Path("run.sh").write_text(f"echo $$ > made-by-shell.txt; '{sys.executable}' main.py; exit 1")
    Path("main.py").write_text("""
import json, os, pathlib, subprocess, sys, cached
open("made-by-shell.txt").read()
open("read-plus.txt", "r+").read()
with open("updated.txt", "r+") as file: file.write(str(os.getpid()))
open("renamed.txt").read(); open("draft", "w").close(); os.replace("draft", "renamed.txt")
pathlib.Path("appended.txt").read_text()
subprocess.run([sys.executable, "-c", "open('of-a-child.txt'); open('appended.txt', 'a')"])
open(os.path.join(os.path.dirname(os.environ["TASKPERTURB_SCRIPT_RECORD"]), "episode.jsonl"), "a")
""")
    for name in ("read-plus", "updated", "renamed", "appended", "of-a-child"):
        Path(f"{name}.txt").touch()
    Path("cached.py").touch()
    script_pass = Pass.under(Path("run"), 0, "original")
    for _ in range(2):
        with pytest.raises(ScriptFailed, match="status 1"):
            script_pass.run(["sh", "run.sh"], Setup(Selection.parse(None), 0))
    for attempt in script_pass.opened():
        assert {*input_versions([attempt])} == {
            "run.sh",
            "main.py",
            "cached.py",
            "read-plus.txt",
            "of-a-child.txt",
        }


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("env KEY=hush.py python -u agent.py --token hush.sh", "agent.py"),
        ("sh -c 'KEY=hush python agent.py'", "sh"),
        ("env python3.10 -u -m agents.main -m hush", "agents.main"),
        ("env python -c pass -m hush", "env"),
        ("bin/tool -m hush", "tool"),
    ],
)
def test_a_script_is_named_by_its_program_alone(agent, command, name):
    assert program_name(command_words(command)) == name


@pytest.mark.parametrize("command", ["KEY=hush python agent.py", ["python agent.py hush"], "python 'hush"])
def test_a_command_that_cannot_run_is_not_repeated(command):
    with pytest.raises(UsageError) as raised:
        diagnose_script(command)
    assert "hush" not in str(raised.value)


def test_a_run_of_all_three_families_keeps_them_by_default():
    for keywords in ({"perturbation": ["swap", "corrupt", "reword"]}, {}):
        with pytest.raises(ScriptFailed, match="status 1 in the swap pass"):
            diagnose_script(["false"], out="run", **keywords)
    assert "corrupt" in json.loads(Path("run/manifest.json").read_bytes())["perturbations"]
