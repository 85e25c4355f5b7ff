"""The manual's code and commands run, and its links lead somewhere."""

import re
import runpy
import shlex
import sys
from inspect import signature
from pathlib import Path

import pytest

from taskperturb_envs.cli.commands import COMMANDS
from taskperturb_envs.cli.main import command_parser, main, split_script
from tests.datasets.conversations.shapes import agenttraj, wins, write
from tests.support import SMALL_MODEL, need_module

ROOT = Path(__file__).parent.parent
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
EXTRAS = {
    "scienceworld": ("scienceworld", "scienceworld"),
    "fix-training-data": ("trl", "train"),
    "training": ("trl", "train"),
    "train-with-rl": ("trl", "train"),
    "reproduce-the-paper": ("trl", "train"),
    "other-environments": ("minigrid", "dev"),
}
# What makes the paper's runs brief. A demonstrator needs more than two steps, so its probes keep their limit.
BRIEFER = {
    r"--epochs \d+|--keep [1-9]\d*|--env-arg max_episode_steps=30|bf16=True,": "",
    r"(?<=--samples )\d+": "1",
    r"(?<=max_steps=)200|(?<=accumulation_steps=)32": "1",
    r"(?<=num_generations=)8|(?<=batch_size=)8|(?<=\"max_episode_steps\": )30": "2",
    r"save_steps=50": "max_completion_length=4, use_cpu=True, bf16=False",
    r'(?<=holdout="paper",\n    episodes=)"all"': "4",
}
LOOP = re.compile(r"^( *)for (\w+) in (.*); do\n((?s:.*?))^\1done\n", re.MULTILINE)
# These have tests of their own, against a local mirror, server or second process.
ONLY_PARSED = re.compile("--download|openai:|accelerate| -- |taskperturb serve")


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def unrolled(script):
    """A shell's loops, written out for their first two values. Of seeds, one will do."""

    def each(loop):
        values = loop[3].split()[: 1 if loop[2] == "seed" else 2]
        return "".join(unrolled(loop[4].replace(f"${loop[2]}", value)) for value in values)

    return LOOP.sub(each, script)


def commands(page):
    lines = unrolled("".join(blocks(page, "sh"))).replace("\\\n", "").splitlines()
    return [found for line in lines if (found := re.match(r".*?\btaskperturb(?:_envs)? (.*)", line))]


def pages(having=lambda page: True):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if having(page)], ids=lambda page: page.name
    )


@pytest.fixture
def localised(page, request, tmp_path, monkeypatch):
    """Puts a tiny model, and the real data, in the place of those that a snippet names."""
    if page.stem in EXTRAS:
        need_module(*EXTRAS[page.stem])
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")

    def local(snippet):
        real_data = request.getfixturevalue("real_data")
        if "--data official" in snippet:
            monkeypatch.setenv("ALFWORLD_DATA", str(real_data("alfworld-move")))
        if page.stem == "reproduce-the-paper":
            games = "alfworld-move" if snippet.startswith("diagnose") else "alfworld-train"
            monkeypatch.setenv("ALFWORLD_DATA", str(real_data(games)))
            for pattern, brief in BRIEFER.items():
                snippet = re.sub(pattern, brief, snippet)
        if "alfworld_sft.json" in snippet:
            monkeypatch.setenv("ALFWORLD_DATA", str(real_data("alfworld-train")))
            played = wins(2, data=real_data("alfworld-train"))
            write(tmp_path / "alfworld_sft.json", [agenttraj(*win) for win in played])
        snippet = re.sub("path/to/folder", lambda _: real_data("webshop").as_posix(), snippet)
        return re.sub(
            rf"{SMALL_MODEL}|\bMODEL\b", lambda _: request.getfixturevalue("tiny_model").as_posix(), snippet
        )

    return local


@pages(lambda page: blocks(page, "python") and page.stem != "tutorial")
def test_a_pages_python_runs(page, localised):
    names = {"__name__": "page"}
    for block in blocks(page, "python"):
        exec(compile(localised(block), page.name, "exec"), names)


def test_the_tutorial_prints_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, names = ROOT / "docs/tutorial/tutorial.md", {}
    for block, printed in zip(blocks(page, "python"), blocks(page, "text"), strict=True):
        exec(block, names)
        assert capsys.readouterr().out == printed


@pages(commands)
def test_a_pages_commands_run(page, localised):
    for found in commands(page):
        given = command_parser().parse_args(split_script(shlex.split(found[1], comments=True))[0])
        if ONLY_PARSED.search(found[0]):
            continue
        brief = {}
        if given.command == "train":
            brief = {"--steps": "2", "--batch-size": "2"}
        elif "episodes" in signature(COMMANDS[given.command].call).parameters:
            brief = {"--episodes": "2"} | ({"--workers": "1"} if "workers" in given else {})
        words = shlex.split(localised(found[1]), comments=True)
        # A flag that takes one value may not be given twice.
        words = [brief.get(before, word) for before, word in zip(["", *words], words, strict=False)]
        words += [word for flag in brief.items() for word in flag]
        if "hf:" in found[1]:
            words += ["--policy-arg", "max_tokens=4"]
            words += ["--env-arg", "max_episode_steps=2"] * (given.command != "probe")
        assert main(words) == 0, found[0]
    if page.stem == "reproduce-the-paper":
        written = "".join(
            path.read_text(encoding="utf-8") for path in Path("runs").glob("*/figures/curves-*")
        )
        for words in ("Hit", "NLL gap", "attention on the format", "plain", "task-perturbed 0.3"):
            assert words in written
        assert Path("runs/table-1/tables/samples.md").exists()
        assert Path("runs/table-2/tables/comparisons.md").exists()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages()
def test_a_pages_links_and_scripts_exist(page):
    text = page.read_text(encoding="utf-8")
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{link}#{anchor}"
    scripts = re.findall(r"\b(?:benchmarks|examples|tests)/[\w/]+\.py", text)
    assert [script for script in scripts if not (ROOT / script).exists()] == []


def test_the_manual_has_under_32000_words():
    assert 0 < sum(len(page.read_text(encoding="utf-8").split()) for page in MANUAL) < 32_000


# The ReAct agent needs a server and the study a model, so each has a test of its own.
@pytest.mark.parametrize(
    "example",
    sorted(
        set(ROOT.glob("examples/*.py")) - {ROOT / "examples/react_reflexion.py", ROOT / "examples/study.py"}
    ),
    ids=lambda path: path.name,
)
def test_an_example_runs(example, tmp_path, monkeypatch, capsys):
    if re.search(r"^import (torch|transformers|trl)", example.read_text(encoding="utf-8"), re.MULTILINE):
        need_module("trl", "train")
    if example.stem == "babyai":
        need_module("minigrid", "dev")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [example.name])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out
