"""The main table, and what every exported table and figure says of itself."""

import builtins
import csv
import json
import os
from statistics import mean

import pytest

from taskperturb_envs import FailedPairsWarning, diagnose, report
from taskperturb_envs.cli.main import main
from taskperturb_envs.reporting.names import short_labels
from taskperturb_envs.worlds.alfworld import explorer
from taskperturb_envs.worlds.webshop import explorer as shopper
from tests.support import stored_rows

COMMAND = (
    "diagnose --policy A=expert --policy B=memorizer --env alfworld --env webshop --perturbation swap "
    "--split valid --split test --seed 0 --seed 1 --episodes 3 --env-arg max_episode_steps=12"
)


def table(folder, name):
    with (folder / f"tables/{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def exports(folder):
    return {path.name: path.read_text() for own in ("tables", "figures") for path in folder.glob(f"{own}/*")}


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    assert main([*COMMAND.split(), "--out", str(folder)]) == 0
    return folder


def test_the_main_table_is_laid_out_as_papers_print_it(paper):
    lines, pairs = table(paper, "main"), stored_rows(paper)
    assert [(line["tasks"], line["policy"]) for line in lines] == [
        (tasks, policy) for tasks in ("original", "swap") for policy in "AB"
    ]
    types = ("Pick", "Look", "Clean", "Heat", "Cool", "Pick2", "All")
    columns = [f"ALFWorld (built-in data) {split} {own}" for split in ("seen", "unseen") for own in types]
    columns += [
        f"WebShop (built-in data) {s} {own}" for s in ("valid", "test") for own in ("Score", "Success")
    ]
    head = (paper / "tables/main.md").read_text().splitlines()[0]
    assert head.strip("| ").split(" | ") == ["policy", *columns]
    own = [p for p in pairs if (p["env"], p["split"], p["policy"]) == ("webshop", "test", "B")]
    score = mean(pair["perturbed"]["final_score"] for pair in own)
    assert 0 < score < 1 and float(lines[3][columns[-2]]) == pytest.approx(score)
    assert (lines[0][columns[6]], lines[0][f"{columns[6]}_n"], lines[3][columns[6]]) == ("1.0", "6", "0.0")
    assert "seen 3;" in lines[0]["notes"] and "Seeds 0, 1 are pooled" in lines[0]["notes"]


def test_a_perturbed_figure_stands_beside_the_original_success_of_its_own_pairs(tmp_path):
    def no_cooler(observation, history):
        return "look" if "cool" in observation["task"] else explorer(observation, history)

    summary = diagnose(no_cooler, perturbation=["none", "swap.action"], episodes=30, out=tmp_path)
    before, after = (summary["rows"][1][f"{half}_success"] for half in ("original", "shown"))
    assert before != summary["originals"][0]["original_success"]
    assert f"| {100 * after:.1f} ({100 * before:.1f}) |\n" in (tmp_path / "tables/main.md").read_text()
    assert float(table(tmp_path, "main")[1]["ALFWorld (built-in data) unseen All_original"]) == before


def test_no_table_or_figure_holds_the_path_of_the_data(real_data, tmp_path):
    data = real_data("alfworld-move")
    diagnose("memorizer", data=data, perturbation="swap", episodes=3, out=tmp_path)
    files = exports(tmp_path)
    assert not [name for name, text in files.items() if data.parent.name in text]
    assert all(
        "alfworld-move" in files[name] for name in ("summary.csv", "summary.tex", "outcomes-alfworld.svg")
    )
    assert short_labels(["/a/x/games", "/a/y/games + /b/shop", "builtin"]) == {
        "/a/x/games": "x/games",
        "/a/y/games + /b/shop": "y/games + shop",
        "builtin": "builtin",
    }


def test_seeds_stay_available_and_each_split_has_its_comparison(paper):
    summary = json.loads((paper / "summary.json").read_bytes())
    assert [(own["seed"], own["pairs"]) for own in summary["rows"][0]["by_seed"]] == [(0, 3), (1, 3)]
    assert [
        (own["env"], own["split"], own["insensitivity_difference"]) for own in summary["comparisons"]
    ] == [(env, split, -1) for env in ("alfworld", "webshop") for split in ("valid", "test")]
    assert len(table(paper, "by-seed")) == 16 and len(table(paper, "comparisons")) == 4


def test_unwinnable_goals_count_in_the_benchmarks_own_figures(real_data, tmp_path):
    given = {"env": "webshop", "data": real_data("webshop"), "tasks": [269, 0, 1]}
    summary = diagnose(shopper, perturbation=["swap", "corrupt"], out=tmp_path / "all", **given)
    assert [row["skipped"] for row in summary["rows"]] == [1, 1]
    assert 0 < summary["originals"][0]["original_best_score"] < 1
    assert summary["originals"] == diagnose(shopper, perturbation="none", **given)["originals"]
    # Another policy's run lacks that goal, so neither is scored on it.
    diagnose("expert", perturbation=["swap", "corrupt"], out=tmp_path / "two", **given)
    kept = [json.dumps(pair) for pair in stored_rows(tmp_path / "two") if pair["task_id"] != "269"]
    (tmp_path / "two/pairs.jsonl").write_text("\n".join(kept))
    joined = report([tmp_path / "all", tmp_path / "two"], out=tmp_path / "both")
    assert [row["episodes"] for row in joined["originals"]] == [2, 2]


def test_a_kind_plays_no_task_that_it_skips_and_the_table_says_so(tmp_path):
    (row,) = diagnose("expert", perturbation="swap.action", episodes=10, out=tmp_path)["rows"]
    assert 0 < row["skipped"] < 10
    assert f"leave out {row['skipped']} of 10 episodes" in table(tmp_path, "main")[0]["notes"]


def test_no_export_outlives_its_pairs_or_drops_a_note(tmp_path, monkeypatch):
    def fickle(observation, history):
        if stop := os.environ.get("STOP"):
            raise getattr(builtins, stop)
        return "ask[?]"

    given = {"perturbation": "corrupt.blank", "episodes": 4, "out": tmp_path}
    diagnose(fickle, **given)
    finished, lines = exports(tmp_path), (tmp_path / "pairs.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "pairs.jsonl").write_bytes(b"".join(lines[:2]))
    report(tmp_path)
    assert all("UNFINISHED, with 2 of 4" in text for text in exports(tmp_path).values())

    (tmp_path / "tables/mine.csv").write_text("kept")
    monkeypatch.setenv("STOP", "KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        diagnose(fickle, **given)
    assert exports(tmp_path) == {"mine.csv": "kept"}
    monkeypatch.setenv("STOP", "TimeoutError")
    with pytest.warns(FailedPairsWarning):
        diagnose(fickle, **given)
    assert {name for name, text in exports(tmp_path).items() if "ERRORS in 2 of 4" not in text} == {
        "mine.csv"
    }
    monkeypatch.delenv("STOP")
    diagnose(fickle, **given)
    assert exports(tmp_path) == finished | {"mine.csv": "kept"}


def test_every_export_says_that_a_text_is_unverified(tmp_path):
    diagnose("expert", perturbation="none", episodes=1, out=tmp_path / "first")
    (first,) = stored_rows(tmp_path / "first")
    (file := tmp_path / "mine.csv").write_text(
        f"task_id,family,text\n{first['task_id']},reword,please {first['original']['task']}"
    )
    diagnose(explorer, perturbation=str(file), out=tmp_path / "run")
    found = exports(tmp_path / "run")
    assert {"main.tex", "outcomes-alfworld.svg"} < found.keys()
    assert all("UNVERIFIED:" in text for text in found.values())


def test_weights_are_recorded_with_what_they_changed(tmp_path):
    diagnose("expert", perturbation="none", episodes=2, out=tmp_path / "run")
    weights = {pair["task_type"]: 2.0 + n for n, pair in enumerate(stored_rows(tmp_path / "run"))}
    flags = [f"--weight={name}={weight}" for name, weight in weights.items()]
    assert main(["report", str(tmp_path / "run"), *flags]) == 0
    assert json.loads((tmp_path / "run/summary.json").read_bytes())["weights"] == weights
    assert flags[0].removeprefix("--weight=") in table(tmp_path / "run", "survey")[0]["notes"]
    assert report(tmp_path / "run")["weights"] == {} and "notes" not in table(tmp_path / "run", "survey")[0]
