"""Vouching for a wording, many texts for a task, and the mark on whatever was not proved."""

import csv
import json
from dataclasses import replace

import gymnasium as gym
import pytest

from taskperturb_envs import DataError, NoValidPerturbation, diagnose, generate_pairs, probe, report, validate
from taskperturb_envs.extending import Edit
from taskperturb_envs.testing import Violation, check_perturbation
from tests.support import pinned, play, stored_rows
from tests.testing.faults import Mine, other
from tests.toy import bells

NEGATED = Mine("reword", lambda task: task.with_text("do not " + task.text))
COLOURS = ("yellow", "purple", "orange", "brown")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(*rows, header="task_id,family,text,kind,vouched,change"):
    with open("mine.csv", "w", newline="", encoding="utf-8") as file:  # noqa: PTH123
        csv.writer(file).writerows([header.split(","), *rows])
    return "mine.csv"


@pytest.mark.parametrize(
    ("family", "change", "unverified"),
    [
        ("reword", NEGATED.change, True),
        ("reword", lambda task: task.edited([Edit(0, 0, "do not ")]), True),
        ("reword", lambda task: replace(task, text=f"{task.text}, not"), True),
        ("reword", lambda task: task.with_mentions("colour", f"not {task.slots['colour']}"), True),
        ("corrupt", lambda task: task.with_text("ring the bell that looks like a lemon"), True),
        ("reword", lambda task: task.with_text(task.text.upper()), False),
        ("corrupt", lambda task: task.with_text(""), False),
        ("swap", lambda task: task.with_slot("colour", other(task)), False),
    ],
)
def test_a_text_is_proved_only_if_the_rules_can_read_all_of_it(family, change, unverified):
    assert bells(perturbation=Mine(family, change)).reset(seed=0)[1]["unverified"] is unverified


def test_the_mark_is_in_every_output(tmp_path):
    asked = {"env": "belfry", "perturbation": [NEGATED, "reword"]}
    for call, name in ((diagnose, "pairs"), (probe, "probes")):
        summary = call("expert", out=name, **asked)
        assert [row["unverified"] for row in summary["rows"]] == [True, False]
        assert summary["notes"] == ["mine is UNVERIFIED: the checks could not prove what its texts mean."]
        assert {
            (row["kind"] == "mine") == row["unverified"]
            for row in stored_rows(tmp_path / name, f"{name}.jsonl")
        } == {True}
        report(name)
        for file in ("report.html", "tables/summary.tex", "figures/outcomes-belfry.svg"):
            assert "mine (unverified)" in (tmp_path / name / file).read_text(encoding="utf-8")
        with (tmp_path / name / "tables/summary.csv").open() as file:
            assert [row["unverified"] for row in csv.DictReader(file)] == ["True", "False"]
    for form in ("two-prompt", "preference"):
        path = generate_pairs(**asked, form=form, out="data")
        assert {
            (row["kind"] == "mine") == row["unverified"] for row in stored_rows(path.parent, path.name)
        } == {True}
    assert "mine is UNVERIFIED" in (tmp_path / "data/README.md").read_text()
    assert validate("belfry", perturbation=NEGATED)["worlds"][0]["kinds"][1]["unverified"] == 4


def test_a_pair_of_the_first_release_is_unverified_unless_its_perturbation_was_built_in(tmp_path):
    diagnose("expert", env="belfry", perturbation=[NEGATED, "swap"], out="run")
    old = (
        {k: v for k, v in row.items() if k not in ("unverified", "variant")}
        for row in stored_rows(tmp_path / "run")
    )
    (tmp_path / "run/pairs.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in old))
    assert [(row["unverified"], row["pairs"]) for row in report("run")["rows"]] == [(True, 4), (False, 4)]


def contrasting(task, vouched=True):
    new = task.with_slot("colour", other(task))
    return new.with_text(f"sound the {other(task)} bell, not the {task.slots['colour']}", vouched=vouched)


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("reword", lambda task, vouched: task.with_text("ring the lemon bell", vouched=vouched)),
        ("corrupt", lambda task, vouched: task.with_text(f"{task.slots['colour']} or not?", vouched=vouched)),
        ("swap", contrasting),
    ],
)
def test_a_vouched_wording_passes_the_word_checks_and_is_unverified(family, change):
    with pytest.raises(NoValidPerturbation):
        bells(perturbation=Mine(family, lambda task: change(task, False))).reset()
    coverage = check_perturbation(Mine(family, lambda task: change(task, True)), "belfry", max_examples=8)
    assert coverage.unverified and not coverage.valid


@pytest.mark.parametrize(
    ("family", "change", "rule"),
    [
        (
            "swap",
            lambda task: task.with_slot("colour", "silver").with_text("silver", vouched=True),
            "solvable",
        ),
        ("swap", lambda task: task.with_text("another", vouched=True), "goal-changes"),
        ("corrupt", lambda task: task.with_text(f"{task.text}, or not", vouched=True), "no-leak"),
        ("reword", contrasting, "same-goal"),
    ],
)
def test_vouching_skips_no_check_by_play(family, change, rule):
    with pytest.raises(NoValidPerturbation):
        bells(perturbation=Mine(family, change)).reset()
    with pytest.raises(Violation) as caught:
        check_perturbation(Mine(family, change), "belfry", max_examples=4)
    assert caught.value.rule == rule


def test_a_files_vouched_swap_gets_the_goal_that_it_names_or_states():
    env = gym.make("TaskPerturb/ALFWorld-v0")
    for seed in range(10):
        _, info = env.reset(seed=seed, options={"perturbation": "swap.object"})
        episode, solution = env.unwrapped.episode, env.unwrapped.solution("shown")
        old, new = episode.original_task.slots["object"], episode.shown_task.slots["object"]
        for text, change in (
            (f"{info['shown_task']} Not the {old}.", ""),
            ("you know which", f"object={new}"),
        ):
            path = written((info["task_id"], "swap", text, "", "yes", change))
            assert pinned(env, info["task_id"], path)[1]["unverified"]
            assert play(env, solution)[-1].info["outcome"] == "shown"
    assert validate(perturbation=path)["passed"]
    with pytest.raises(NoValidPerturbation, match=r"`change` column.*object"):
        pinned(env, info["task_id"], written((info["task_id"], "swap", "you know which", "", "yes", "")))


def paraphrases():
    rows = [(c, "reword", f"{c}, {n}", "terse", "", "") for c in COLOURS for n in ("now", "please")]
    rows += [("brown", "reword", f"the {c} bell", "synonym", "TRUE", "") for c in ("tan", "umber", "sepia")]
    return written(*rows, rows[0], ("purple", "swap", "brown!", "", "", ""))


def test_each_kind_of_a_file_has_a_row_in_which_every_text_is_played(tmp_path):
    summary = diagnose("expert", env="belfry", perturbation=paraphrases(), out="run", workers=2)
    assert [
        (row["perturbation"], row["pairs"], row["skipped"], row["clusters"]) for row in summary["rows"]
    ] == [
        ("mine.csv:swap", 1, 3, 1),
        ("mine.csv:synonym", 3, 3, 1),
        ("mine.csv:terse", 8, 0, 4),
    ]
    path = tmp_path / "run/pairs.jsonl"
    assert len({row["perturbed"]["task"] for row in stored_rows(path.parent) if row["perturbed"]}) == 12
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    assert "UNFINISHED, with" in report("run")["notes"][-1]
    assert diagnose("expert", env="belfry", perturbation="mine.csv", out="run") == summary
    assert path.read_bytes() == whole
    kinds = validate("belfry", perturbation="mine.csv:reword")["worlds"][0]["kinds"]
    assert [(row["kind"], row["unverified"]) for row in kinds[1:]] == [
        ("mine.csv:synonym", 3),
        ("mine.csv:terse", 8),
    ]


def test_an_environment_draws_among_the_texts_of_a_kind():
    env = gym.make("TaskPerturb/Belfry-v0", perturbation=f"{paraphrases()}:synonym")
    assert len({env.reset(seed=seed)[0]["task"] for seed in range(30)}) == 3


def test_json_may_say_true_or_null(tmp_path):
    row = {"task_id": "brown", "family": "reword", "text": "tan", "vouched": True, "kind": None}
    (tmp_path / "mine.jsonl").write_text(json.dumps(row))
    assert gym.make("TaskPerturb/Belfry-v0", perturbation="mine.jsonl").reset()[0]["task"] == "tan"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [("brown", "reword", "a", "k", "", ""), ("brown", "swap", "b", "k", "", "")],
            "Line 3 .* one family",
        ),
        ([("brown", "reword", "a", "", "maybe", "")], "Line 2 .* true or false"),
    ],
)
def test_a_bad_kind_or_flag_is_refused_with_its_line(rows, message):
    with pytest.raises(DataError, match=message):
        gym.make("TaskPerturb/Belfry-v0", perturbation=written(*rows))
