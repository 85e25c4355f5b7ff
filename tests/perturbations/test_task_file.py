"""Tasks from a user's file: how it is read, what its rows can mean, and how a run treats it."""

import csv
import json
import pickle
import tracemalloc

import gymnasium as gym
import pytest

from taskperturb_envs import NoValidPerturbation, PerturbTask, diagnose, report
from taskperturb_envs.cli.main import main
from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.core.limits import LARGEST_TASK_FILE, LONGEST_TASK
from taskperturb_envs.perturbations.task_file import read_task_file
from tests.support import need_module, pinned, play, stored_rows
from tests.toy import bells

HEADER = "task_id,family,text\n"
TEXT = 'Ring the "yellow" bell; café, now'
CELL = '"Ring the ""yellow"" bell; café, now"'
CSV = f"{HEADER}yellow,reword,{CELL}\n"
JSON = json.dumps({"task_id": "yellow", "family": "reword", "text": TEXT})


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(*rows):
    with open("mine.csv", "w", newline="", encoding="utf-8") as file:  # noqa: PTH123
        csv.writer(file).writerows([HEADER.strip().split(","), *rows])
    return "mine.csv"


def saved(tmp_path, content):
    path = tmp_path / "mine.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


SAVED = {
    **{name: CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "cp1252")},
    "utf-16-be": f"\ufeff{CSV}".encode("utf-16-be"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "decomposed": CSV.replace("é", "e\u0301"),
    "semicolons": f"sep=;\nTask ID;Family;TEXT;\nyellow;Reword;{CELL};\n;;;\n",
    "tabs": f"text\tnote\ttask_id\tfamily\n{TEXT}\t\t yellow \treword",
    "titles": f'Our "best" text, 2nd try\n,,\n\n{CSV}\n{HEADER}',
    "fenced": f"Here you are:\n```csv\n{CSV}```\n",
    "no-break spaces": CSV.replace(" ", "\xa0"),
    "jsonl": f"\n{JSON}\r\n\r\n",
    "titled jsonl": f"text\n{JSON}",
    "json": json.dumps([json.loads(JSON)], indent=2),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    path = saved(tmp_path, content)
    assert bells(perturbation=path).reset()[0]["task"] == TEXT
    (file,), (plain,) = read_task_file(str(path)), read_task_file(written(("yellow", "reword", TEXT)))
    assert file.fingerprint == plain.fingerprint


def test_an_id_that_was_saved_as_a_number_is_the_same_id(tmp_path):
    rows = (json.dumps({"task_id": n, "family": "swap", "text": "x"}) for n in (7, 12.0, "30.0"))
    assert list(read_task_file(str(saved(tmp_path, "\n".join(rows))))[0].rows) == ["7", "12", "30"]


def test_a_guess_at_the_encoding_is_told(tmp_path, caplog):
    read_task_file(str(saved(tmp_path, CSV.encode("cp1252"))))
    assert "Windows-1252. Check line 2" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\ntask_id,family,words\nyellow,reword,x", "Line 2 .* no 'text' column"),
        ("task_id,family,text,Text\n", "Line 1 .* more than one 'text'"),
        ("yellow,reword,x", "Line 1 .* should be a header"),
        (HEADER, "has no rows"),
        (f"{CSV}\ngreen,reword,x", "Line 4 .* Unknown task id 'green'"),
        (f'{HEADER}purple,swap,"a\nb"\npurple,swap,c', "Line 4 .* repeats the task id 'purple' of line 2"),
        (f"{HEADER}yellow,rewrite,x", "Line 2 .* swap, corrupt, reword"),
        (f"{HEADER}yellow,reword", "Line 2 .* empty text"),
        (f"{HEADER}yellow,reword,ring, please", "Line 2 .* more cells"),
        (f'{HEADER}yellow,reword,"open\npurple,reword,x', "Line 2 .* not CSV"),
        (f"{HEADER}yellow,reword,{'x' * (LONGEST_TASK + 1)}", "Line 2 .* limit is 10,000"),
        (f"{HEADER}yellow,reword,{'x' * 200_000}", "Line 2 .* too long"),
        (CSV.encode() + b"\x81", "Line 3 .* UTF-8"),
        (b"PK\x03\x04", "Save it as CSV"),
        (f'{JSON}\n{{"task_id": "purple", "family": "swap"}}', "Line 2 .* no 'text'"),
        (f"{JSON}\n{JSON[:-5]}", "Line 2 .* not valid JSON"),
        (f"{JSON[1:]}\n{JSON}", "Line 1 "),
        ('{"task_id": "yellow", "family": "swap", "text": null}', "Line 1 .* null as its text"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        bells(perturbation=saved(tmp_path, content))


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"Cannot read .*absent\.csv"):
        bells(perturbation="absent.csv")
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(LARGEST_TASK_FILE + 1)
    with pytest.raises(DataError, match="limit of 64 MiB"):
        bells(perturbation="huge.csv")
    with pytest.raises(DataError, match="has no swap row"):
        bells(perturbation=written(("yellow", "reword", TEXT)) + ":swap")


@pytest.mark.parametrize(
    ("start", "unit", "message"),
    [
        ("", ",", "Line 1 .* should be a header"),
        (HEADER, ",", "Line 2 .* over the limit .* for a row"),
        (HEADER, '"a\nb",', "Line 2 .* over the limit .* for a row"),
        (HEADER, "\r", "over the limit of 1,100,000 lines"),
        ('{"task_id": [', "[],", "Line 1 .* over the limit"),
        ('{"task_id": ', "[", "Line 1 .* not valid JSON"),
    ],
    ids=["commas", "row", "quoted", "lines", "lists", "nested"],
)
def test_a_file_of_separators_takes_a_few_times_its_size(tmp_path, monkeypatch, start, unit, message):
    monkeypatch.setattr("taskperturb_envs.files.records.LONGEST_ROW", 200_000)
    size = 4_000_000
    path = saved(tmp_path, start + unit * (size // len(unit)))
    monkeypatch.setattr("taskperturb_envs.perturbations.task_file.LARGEST_TASK_FILE", 2 * size)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=message):
            read_task_file(str(path))
        assert tracemalloc.get_traced_memory()[1] < 6 * size
    finally:
        tracemalloc.stop()


def test_rows_are_read_across_the_stretches_that_the_decoder_sees(tmp_path, monkeypatch):
    monkeypatch.setattr("taskperturb_envs.files.records.LONGEST_ROW", len(JSON))
    rows = [JSON.replace('"yellow",', f'"{number}",') for number in range(50)]
    (file,) = read_task_file(str(saved(tmp_path, "\n".join(rows))))
    assert [(row.line, row.text) for (row,) in file.rows.values()] == [(n + 1, TEXT) for n in range(50)]


def on_yellow(family, text):
    env = bells(colours=("yellow", "purple", "orange"))
    pinned(env, "yellow", written(("yellow", family, text)))
    return env


@pytest.mark.parametrize(
    ("family", "text", "action"),
    [
        ("swap", "Sound the ORANGE one.", "ring orange"),
        ("swap", "the purple bell", "ring purple"),
        ("corrupt", "ring that bell", "ask[which?]"),
        ("reword", "the yellow bell", "ring yellow"),
    ],
)
def test_a_row_pays_for_what_it_shows(family, text, action):
    observation, reward, *_ = on_yellow(family, text).step(action)
    assert (observation["task"], reward) == (text, 1)


@pytest.mark.parametrize(
    ("family", "text", "reason"),
    [
        ("swap", "ring the silver bell", "none of the swaps"),
        ("swap", "ring the purple bell and the yellow one", "none of the swaps"),
        ("swap", "ring the purple or orange bell", "fits both"),
        ("corrupt", "ring the purple bell", "a task that can be done"),
        ("corrupt", "yellow?", "can still be recovered"),
        ("reword", "ring the purple bell", "colour cannot be recovered"),
        ("reword", "ring the yellow bell, only the yellow one", "is the original"),
    ],
)
def test_a_row_that_breaks_its_familys_rule_is_refused(family, text, reason):
    with pytest.raises(NoValidPerturbation, match=f"line 2: .*{reason}"):
        on_yellow(family, text)


@pytest.mark.parametrize(("world", "kind"), [("ALFWorld", "swap"), ("WebShop", "swap.attribute")])
@pytest.mark.parametrize("frame", ["{}", "Kindly, {}"])
def test_a_written_swap_gets_the_goal_of_the_worlds_own(world, kind, frame):
    env = gym.make(f"TaskPerturb/{world}-v0")
    refused = 0
    for seed in range(20):
        _, info = env.reset(seed=seed, options={"perturbation": kind})
        solution = env.unwrapped.solution("shown")
        path = written((info["task_id"], "swap", frame.format(info["shown_task"])))
        try:
            pinned(env, info["task_id"], path, seed + 1)
        except NoValidPerturbation:
            refused += 1
            continue
        assert play(env, solution)[-1].info["outcome"] == "shown"
        assert bool(env.unwrapped.episode.shown_task.spans) == (frame == "{}")
    # Free text with "x-large" also names "large".
    assert refused <= (0 if frame == "{}" else 4)


def test_a_swap_that_also_names_something_else_is_refused():
    env = gym.make("TaskPerturb/ALFWorld-v0", perturbation="swap.target")
    _, info = env.reset(seed=0)
    path = written((info["task_id"], "swap", f"{info['shown_task']} Then move it to the piano or ottoman."))
    with pytest.raises(NoValidPerturbation, match="also names 'ottoman'"):
        pinned(env, info["task_id"], path)


def test_exchanged_boxes_are_a_swap_and_no_rewording():
    need_module("scienceworld", "scienceworld")
    with gym.make("TaskPerturb/ScienceWorld-v0", split="train", task_types="test-conductivity") as env:
        _, info = pinned(env, "test-conductivity/0", "swap.target")
        goals = env.unwrapped.episode.goals
        path = written(*((info["task_id"], family, info["shown_task"]) for family in ("swap", "reword")))
        pinned(env, info["task_id"], f"{path}:swap")
        assert env.unwrapped.episode.goals == goals
        with pytest.raises(NoValidPerturbation, match="that of a swap"):
            pinned(env, info["task_id"], f"{path}:reword")


def test_an_environment_draws_among_the_files_rows_and_keeps_them(tmp_path):
    path = written(("yellow", "swap", "purple!"), ("yellow", "reword", "yellow!"))
    env = PerturbTask(bells(), path)
    (tmp_path / path).unlink()
    env = pickle.loads(pickle.dumps(env))
    drawn = {(info["perturbation"], obs["task"]) for obs, info in (env.reset(seed=s) for s in range(20))}
    assert drawn == {("mine.csv:swap", "purple!"), ("mine.csv:reword", "yellow!")}


def test_a_diagnosis_has_a_row_for_each_family_and_says_unverified(tmp_path, capsys):
    path = written(("brown", "swap", "purple!"), ("brown", "reword", "brown!"), ("orange", "swap", "grey!"))
    command = "diagnose --env belfry --policy memorizer --episodes 2 --workers 2 --out run --perturbation"
    assert main([*command.split(), path]) == 0
    rows = json.loads((tmp_path / "run/summary.json").read_bytes())["rows"]
    keys = ("perturbation", "pairs", "skipped", "insensitivity", "unverified")
    assert [tuple(row[key] for key in keys) for row in rows] == [
        ("mine.csv:reword", 1, 1, None, True),
        ("mine.csv:swap", 1, 1, 1, True),
    ]
    assert any("line 4" in (row["skipped"] or "") for row in stored_rows(tmp_path / "run"))
    for shown in (capsys.readouterr().out, (tmp_path / "run/report.html").read_text(encoding="utf-8")):
        assert "mine.csv:swap is UNVERIFIED" in shown


def test_two_versions_of_a_file_are_never_mixed():
    def run(text, out):
        diagnose("expert", env="belfry", perturbation=written(("brown", "reword", text)), out=out)

    run("brown!", "first")
    run(" brown! ", "first")
    with pytest.raises(UsageError, match="task_files"):
        run("brown?", "first")
    run("brown?", "second")
    with pytest.raises(UsageError, match="different versions"):
        report(["first", "second"], out="both")
