"""Diagnosing a script that was written for upstream."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from taskperturb_envs import UsageError, report
from taskperturb_envs.cli.main import main
from taskperturb_envs.runs.script.command import diagnose_script
from taskperturb_envs.runs.script.passes import ScriptFailed
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.world import ALFWorld
from tests.compat.support import ROOT, SCRIPTS, STARTUP, config_for
from tests.support import stored_rows
from tests.worlds.alfworld.games import problem, rules_of, write_game

NO_SWAP = 3
BARE_ROOM = problem({"desk 1": (1,), "shelf 1": (2,)}, {"mug 1": (["desk 1"], "pickupable")})


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.fixture
def agent(real_data, tmp_path):
    """Makes the command. Its games all ask for the mug on the shelf, and the last has nothing to swap."""
    rules = rules_of(real_data("alfworld-put"))
    games = [
        write_game(tmp_path / "valid_unseen", rules, f"{goals.task_type(goal)}-{number}/trial", **room)
        for goal in [goals.make_goal("pick_and_place_simple", "mug", "shelf")]
        for number, room in enumerate([{}, {}, {}, {"room": BARE_ROOM}])
    ]
    shared = {"config": config_for(tmp_path), "games": list(map(str, games)), "play": [0, 1]}
    shared |= {"log": str(tmp_path / "log"), "mended": str(tmp_path / "mended")}
    return lambda **own: [sys.executable, str(SCRIPTS / "household_agent.py"), json.dumps(shared | own)]


def passes_run(tmp_path):
    return (tmp_path / "log").read_text().split()


def test_the_command_gives_the_usual_summary_and_report(agent, tmp_path, capfd):
    out = tmp_path / "run"
    flags = ["--perturbation", "swap.object", "--perturbation", "corrupt.blank", "--out", str(out)]
    command = [*agent(child=True), "--", "--api-key", "sk-secret", "--max-tokens=5"]
    assert main(["diagnose", *flags, "--", *command]) == 0
    summary = json.loads((out / "summary.json").read_bytes())
    swap, blank = summary["rows"]
    assert (swap["pairs"], swap["shown_success"], swap["insensitivity"], blank["ask_rate"]) == (2, 1, 0, 1)
    assert summary["notes"] == [] and "household_agent.py" in capfd.readouterr().out
    assert report(out) == summary == diagnose_script(command, perturbation=flags[1:4:2], out=out)
    assert passes_run(tmp_path) == ["swap.object", "original", "corrupt.blank"]
    with pytest.raises(UsageError, match="other settings"):
        diagnose_script(agent(), perturbation=flags[1:4:2], out=out)


def test_episodes_pair_in_order_and_the_rest_are_counted(agent, tmp_path):
    command = agent(habit=True, play=[0, 0, 1, NO_SWAP], **{"swap.object": {"play": [NO_SWAP, 2, 0, 0, 0]}})
    summary = diagnose_script(command, perturbation="swap.object", out=tmp_path / "run")
    rows = stored_rows(tmp_path / "run")
    assert [(row["cluster"][-1], row["variant"], (row["skipped"] or "")[:10]) for row in rows] == [
        ("0", 0, ""),
        *(("1", 0, "No partner"), ("2", 0, "No partner"), ("3", 0, "No valid f")),
    ]
    assert [rows[0][own]["ended"] for own in ("original", "perturbed")] == ["terminated", "stopped_by_script"]
    (row,) = summary["rows"]
    assert (row["pairs"], row["skipped"], row["insensitivity"]) == (1, 3, 1)
    assert "may take its task from a file of its own" in summary["notes"][0]
    # The script's own success rate is over every task that it played.
    assert summary["originals"][0]["episodes"] == 3


def test_only_listed_tasks_count_and_those_left_out_are_named(agent, tmp_path, capfd):
    ids = [f"pick_and_place_simple-{number}/trial_1" for number in range(3)]
    settings = json.loads(agent()[-1])
    games = [Path(path).parent for path in settings["games"][:2]]
    games = [str(folder.rename(folder.with_name("trial_1")) / "game.tw-pddl") for folder in games]
    command, out = agent(games=games), tmp_path / "run"
    (listed := tmp_path / "tasks.txt").write_text("\n".join(ids[1:]))
    flags = ["--perturbation", "swap.object", "--tasks", str(listed), "--out", str(out)]
    assert main(["diagnose", *flags, "--", *command]) == 0
    assert [row["task_id"] for row in stored_rows(out)] == [ids[1]]
    for said in (capfd.readouterr().out, (out / "tables/main.csv").read_text()):
        assert f"NEVER PLAYED 1 of the 2 listed tasks: alfworld '{ids[2]}'" in said
    with pytest.raises(UsageError, match="other settings: tasks"):
        diagnose_script(command, perturbation="swap.object", tasks=ids[:2], out=out)
    with pytest.raises(UsageError, match="played none of the 1 listed tasks"):
        diagnose_script(command, tasks=ids[2:])
    assert passes_run(tmp_path) == ["swap.object", "original", "swap"]


def test_a_script_is_dealt_the_listed_games_from_whichever_split(real_data, tmp_path):
    folder = real_data("alfworld")
    listed = [ALFWorld(data=folder, split=split).task_ids[0] for split in ("valid", "test")]
    script = f"""
from alfworld.agents.environment import AlfredTWEnv
games = AlfredTWEnv({config_for(folder)!r}, "eval_out_of_distribution")
env = games.init_env(1)
for _ in range(games.num_games):
    env.reset()
    env.step(["look"])
"""
    command = [sys.executable, "-c", script]
    assert diagnose_script(command, perturbation="none", tasks=listed, out=tmp_path)["notes"] == []
    assert sorted(row["task_id"] for row in stored_rows(tmp_path)) == sorted(listed)


@pytest.mark.parametrize(("interrupt", "raised"), [(False, ScriptFailed), (True, KeyboardInterrupt)])
def test_a_broken_pass_keeps_its_episodes_and_alone_runs_again(agent, tmp_path, interrupt, raised):
    out, command = tmp_path / "run", agent(original={"stop_in": 1, "interrupt": interrupt})
    with pytest.raises(raised):
        diagnose_script(command, perturbation="swap.object", out=out)
    partial = report(out)
    assert partial["rows"][0]["pairs"] == 1 and "UNFINISHED, with 1 of 2" in partial["notes"][0]
    (tmp_path / "mended").touch()
    (row,) = diagnose_script(command, perturbation="swap.object", out=out)["rows"]
    assert (row["pairs"], row["skipped"], row["shown_success"]) == (2, 0, 1)
    assert passes_run(tmp_path) == ["swap.object", "original", "original"]


def test_a_script_that_looks_up_the_games_folder_fails_at_once_and_is_told_why(agent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (copy := Path("alfworld/agents/environment")).mkdir(parents=True)
    for folder in (copy, *copy.parents[:2]):
        (folder / "__init__.py").touch()
    game = json.loads(agent()[-1])["games"][0]
    script = f"""
import alfworld.agents.environment, os
print(os.environ["TASKPERTURB_PASS"], file=open("log", "a"))
games = alfworld.agents.environment.AlfredTWEnv({config_for("nowhere")!r}, "eval_out_of_distribution")
games.game_files = [{game!r}]
_, info = games.init_env(1).reset()
{{"pick_and_place_simple-0/trial": "easy"}}["/".join(info["extra.gamefile"][0].split("/")[-3:-1])]
"""
    with pytest.raises(
        ScriptFailed, match=r"swap pass.*extra\.gamefile.*REPLACED.* alfworld/agents/environment"
    ):
        diagnose_script([sys.executable, "-c", script], perturbation=["reword", "swap"])
    assert passes_run(tmp_path) == ["swap"]


def test_a_script_in_the_other_dialect_is_told_so(agent, real_data, tmp_path):
    game = write_game(tmp_path / "moved", rules_of(real_data("alfworld-move")))
    (row,) = diagnose_script(agent(games=[str(game)], play=[0]), perturbation="none")["rows"]
    assert (row["original_success"], row["dialect"], row["counts"]["original"]["rejected"]) == (
        0,
        "move X to Y",
        2,
    )


def test_a_game_that_cannot_be_played_is_counted(agent, tmp_path):
    agent_settings = json.loads(agent()[-1])
    games = [agent_settings["games"][0], str(write_game(tmp_path / "unknown"))]
    script = f"""
from tests.compat.support import batch_of
env = batch_of({games!r})
for _ in range(2):
    env.reset()
    env.step(["look"])
"""
    (row,) = diagnose_script([sys.executable, "-c", script], perturbation="swap")["rows"]
    assert (row["pairs"], row["errors"]) == (1, 0) and row["skipped"] and "modified" in row["first_skip"]


def test_a_task_file_gives_each_of_its_texts_a_pass(agent, tmp_path):
    file = tmp_path / "tasks.csv"
    rows = [
        f"pick_and_place_simple-{n}/trial,swap,mine,put a {text}."
        for n, text in ((0, "book in shelf"), (0, "mug in drawer"))
    ]
    file.write_text("\n".join(["task_id,family,kind,text", *rows]))
    diagnose_script(agent(), perturbation=str(file), out=tmp_path / "run")
    shown = [row["perturbed"] and row["perturbed"]["task"] for row in stored_rows(tmp_path / "run")]
    assert shown == ["put a book in shelf.", None, "put a mug in drawer."]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", sys.executable, "-c", "import alfworld.agents.environment"], "never made an environment"),
        (["--", "no-such-program"], "Cannot run 'no-such-program'"),
        (["--"], "Give the script's command"),
        (["--vouch-for", "."], "goes only with a script"),
        (["--vouch-for", "nothing.json", "--", "python"], "There is no nothing.json to vouch for"),
        (["--episodes", "3", "--", "python"], "--episodes does not go with a script"),
        (["--env-arg", "split=train", "--", "python"], "Choose from: severity"),
    ],
)
def test_a_command_that_cannot_be_diagnosed_says_why(tmp_path, capsys, words, message):
    assert main(["diagnose", "--out", str(tmp_path), *words]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "summary.json").exists()


def test_a_webshop_script_gets_the_catalogue_that_its_clone_names(real_data, tmp_path, monkeypatch):
    clone = tmp_path / "webshop/web_agent_site"
    (clone / "envs").mkdir(parents=True)
    (clone / "envs/__init__.py").write_text("import torch_of_2022")
    (clone / "utils.py").write_text(
        f"DEFAULT_FILE_PATH = {str(real_data('webshop') / 'items_shuffle_1000.json')!r}"
    )
    monkeypatch.chdir(tmp_path)
    script = """
from webshop.web_agent_site.envs import WebAgentTextEnv
env = WebAgentTextEnv(observation_mode="text", human_goals=True)
env.reset(0)
for action in (f"search[{env.instruction_text}]", "click[b09mw563kn]", "click[blue]", "click[buy now]"):
    env.step(action)
"""
    (row,) = diagnose_script([sys.executable, "-c", script], perturbation="swap.object")["rows"]
    assert (row["env"], row["pairs"], row["original_success"], row["shown_success"]) == ("webshop", 1, 1, 0)


def test_the_names_lead_here_without_upstream_and_an_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    (tmp_path / "alfworld").mkdir()
    script = """
import sys, sitecustomize, alfworld.agents.environment.alfred_tw_env, alfworld.agents.modules.generic
import web_agent_site.envs.web_agent_text_env, scienceworld
print(alfworld.ALFWORLD_DATA, sitecustomize.__file__, "taskperturb_envs" in sys.modules)
scienceworld.ScienceWorldEnv
"""
    variables = {"PYTHONPATH": os.pathsep.join(map(str, [STARTUP, tmp_path])), "ALFWORLD_DATA": "games"}
    command = [sys.executable, "-S", "-c", script]
    result = subprocess.run(command, cwd=STARTUP, env=variables, capture_output=True, text=True)
    assert result.stdout.split() == ["own", "games", str(tmp_path / "sitecustomize.py"), "False"]
    assert "cannot import taskperturb-envs" in result.stderr
