"""`--out`, and what `report` makes of it."""

import json
import shutil

import gymnasium as gym
import pytest

from taskperturb_envs import DataError, report
from taskperturb_envs.cli.main import main
from taskperturb_envs.core.seeding import derive_seed
from tests.serving.support import habit, served
from tests.support import need_module, pinned, stored_rows

need_module("uvicorn", "serve")
MEASURES = ("pairs", "skipped", "errors")


def play_habit(client, numbers, task_ids=None):
    for number in numbers:
        client.reset(number)
        client.play(habit(number, task_ids))
    client.post("close")


def test_report_pairs_served_episodes_as_a_diagnosis_would(tmp_path):
    out, task_ids = tmp_path / "model-a", gym.make("TaskPerturb/ALFWorld-v0").unwrapped.task_ids[::40]
    (listed := tmp_path / "tasks.txt").write_text("\n".join(task_ids))
    flags = "--tasks", listed, "--out", out
    with served("--max-loaded 1", *flags) as plain, served("--perturbation swap", *flags) as swapped:
        with pytest.raises(DataError, match="no episode yet"):
            report(out)
        first, second = plain.client(), plain.client()
        for number in range(0, 6, 2):
            first.reset(number), second.reset(number + 1)
            plans = [habit(number + n, task_ids) for n in range(2)]
            # Each waits on disk while the other steps.
            first.step(plans[0][0])
            second.play(plans[1])
            first.play(plans[0][1:])
        play_habit(swapped.client(), range(6), task_ids)
        assert plain.stop() == 0 and f"taskperturb report {out}" in plain.process.stdout.read()
    assert main(["report", str(out)]) == 0 and (out / "report.html").exists()
    (row,) = json.loads((out / "summary.json").read_bytes())["rows"]
    assert (row["policy"], row["perturbation"], *map(row.get, MEASURES)) == ("model-a", "swap", 6, 0, 0)
    pairs = stored_rows(out / "paired")

    diagnosis = tmp_path / "diagnosis"
    main(f"diagnose --policy memorizer --perturbation swap --tasks {listed} --out {diagnosis}".split())

    def facts(pair):
        halves = [[pair[half][key] for key in ("task", "outcome")] for half in ("original", "perturbed")]
        return pair["task_id"], pair["seed"], pair["kind"], pair["original_meets_swap"], halves

    assert sorted(map(facts, pairs)) == sorted(map(facts, stored_rows(diagnosis)))
    assert pairs[0].keys() <= stored_rows(diagnosis)[0].keys()
    assert {pair["perturbed"]["outcome"] for pair in pairs} == {"original"}
    joined = report([out, diagnosis], out=tmp_path / "both")
    assert {row["policy"] for row in joined["rows"]} == {"model-a", "memorizer"}


def test_a_running_server_is_reported_with_all_that_it_has_so_far(tmp_path):
    with served("--out", tmp_path) as server:
        play_habit(server.client(), [0, 1])
        (row,) = report(tmp_path)["rows"]
        assert (row["perturbation"], *map(row.get, MEASURES)) == ("none", 2, 0, 0)

        play_habit(server.client("perturbation=corrupt"), [0, 2])
        server.client().reset(3)
        (never_closed := server.client()).reset(1, perturbation="corrupt")
        never_closed.step("look")
        summary = report(tmp_path)
    (row,) = summary["rows"]
    assert (row["perturbation"], *map(row.get, MEASURES)) == ("corrupt", 2, 1, 0)
    assert "less often unperturbed" in row["first_skip"]
    assert any("1 of 5 episodes were neither finished nor closed" in note for note in summary["notes"])


def test_an_original_that_meets_the_served_swap_is_told(tmp_path, real_data):
    data, out = tmp_path / "data", tmp_path / "out"
    games = real_data("alfworld")
    task_ids = gym.make("TaskPerturb/ALFWorld-v0", data=games).unwrapped.task_ids
    (game,) = games.glob(f"*/valid_unseen/{next(own for own in task_ids if own.startswith('pick_and'))}")
    shutil.copytree(game, copy := data.joinpath(*game.parts[-3:]))
    env = gym.make("TaskPerturb/ALFWorld-v0", data=data)
    with served("--data", data, "--out", out) as server:
        client = server.client()
        client.reset(0, perturbation="swap", seed=7)
        client.step("look")
        task_id = client.reset(0)["task_type"]
        pinned(env, task_id, "swap", derive_seed(7, task_id))
        client.play(env.unwrapped.solution())
    content = (copy / "game.tw-pddl").read_bytes()
    (copy / "game.tw-pddl").write_bytes(content + b" ")
    with pytest.raises(DataError, match="that has changed"):
        report(out)
    (copy / "game.tw-pddl").write_bytes(content)
    report(out)
    assert [pair["original_meets_swap"] for pair in stored_rows(out / "paired")] == [True]
    shutil.rmtree(data)
    assert report(out)["rows"][0]["pairs"] == 1


def test_a_folder_is_never_mixed(tmp_path, capsys):
    task_id = gym.make("TaskPerturb/ALFWorld-v0").unwrapped.task_ids[0]
    (texts := tmp_path / "texts.csv").write_text(f"task_id,family,text\n{task_id},corrupt,do it\n")
    flags = f"--perturbation {texts} --out {tmp_path / 'a'}"
    with served(flags) as server:
        play_habit(server.client(), [0, 1])
        play_habit(server.client("rate=0"), [0])
    (row,) = report(tmp_path / "a")["rows"]
    assert (row["family"], *map(row.get, MEASURES)) == ("corrupt", 1, 1, 0)
    texts.write_text(f"task_id,family,text\n{task_id},corrupt,do that\n")
    main(["diagnose", "--episodes", "1", "--out", str(tmp_path / "b")])
    for own, message in [
        (flags, "another version of"),
        (f"--split valid --out {tmp_path / 'a'}", "split was 'test'"),
        (f"--out {tmp_path / 'b'}", "command was 'diagnose'"),
    ]:
        assert main(["serve", "--port", "0", *own.split()]) == 2
        assert message in capsys.readouterr().err


def test_a_folder_that_cannot_be_written_ends_the_recording_and_no_episode(tmp_path):
    with served("--out", tmp_path) as server:
        (tmp_path / "episodes").touch()
        client = server.client()
        client.reset(0)
        assert client.play(habit(0))[-1]["reward"] == 1
        assert server.health()["status"] == "not recording"
        assert server.stop() == 2 and "Recording ended early" in server.errors
