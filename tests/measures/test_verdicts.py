"""What the finding says of agents whose behaviour is known."""

import re

import pytest

from benchmarks.calibration import AGENTS, measure, solve
from examples.habit_agent import habit_agent
from taskperturb_envs import diagnose
from taskperturb_envs.measures.significance import holm
from taskperturb_envs.reporting.diagnosis import PRESENTATION
from taskperturb_envs.reporting.findings import findings
from taskperturb_envs.worlds.alfworld import explorer
from tests.measures.test_diagnosis import pair
from tests.support import need_module

SAID = {
    "reader": "reads the task under swap",
    "habit": "ignores the change under swap",
    "memorizer": "with a pull toward the original task",
    "coin": "too little evidence|too few pairs to rule out chance",
    "third task": r"breaks under swap.* it did a third task",
}


def finding_of(row):
    return findings([row], PRESENTATION.finding)[0]


def row_of(pairs, size=None):
    sizes = {} if size is None else {("x", "x", "x"): size}
    return PRESENTATION.measure(pairs, {}, {}, sizes)[0]


@pytest.mark.parametrize(("env", "idling"), [("alfworld", "went round in a loop"), ("webshop", "rejected")])
def test_known_agents_get_their_verdicts(env, idling):
    expected = SAID | {"idler": f"breaks under swap.* {idling}"}
    rows = measure(list(expected), env, {}, solve(env, {}, 50))
    for name, said in expected.items():
        row, finding = rows[name], finding_of(rows[name])
        assert row["verdict"] in AGENTS[name].verdicts and re.search(said, finding), finding
        assert (
            f"{row['original_success']:.0%} of the original tasks and {row['shown_success']:.0%}" in finding
        )
        assert f"on {env}'s test split ({row['tasks']} tasks" in finding
    assert [rows[name]["ignored_change"] for name in ("reader", "habit", "memorizer")] == [0, 1, 1]
    low, high = rows["coin"]["ignored_change_ci"]
    assert 0.1 < low < 0.5 < high < 0.9
    assert "nothing of other tasks" in finding_of(rows["reader"])


def test_a_habit_is_no_pull_where_a_wrong_choice_ends_the_episode():
    """ScienceWorld ends an original episode before it shows that the agent was doing the swap."""
    need_module("scienceworld", "scienceworld")
    arguments = {"task_types": "lifespan-longest-lived-then-shortest-lived"}
    row = measure(["habit"], "scienceworld", arguments, solve("scienceworld", arguments, 4))["habit"]
    assert (row["insensitivity"], row["chance_insensitivity"]) == (1, 0)
    assert (row["chance_insensitivity_bound"], row["ignored_change"]) == (1, 1)


def test_a_reader_is_cleared_on_enough_pairs_and_not_on_ten():
    (few,), (enough,) = (diagnose("expert", perturbation="swap", episodes=n)["rows"] for n in (10, None))
    assert (few["verdict"], enough["verdict"]) == ("too_little_evidence", "reads")
    said = finding_of(few)
    assert f"up to {few['ignored_change_ci'][1]:.0%} of swaps is not ruled out" in said
    assert few["could_settle"] and f"could settle it: {few['tasks_left']} are left" in said


@pytest.mark.parametrize(
    ("clusters", "size", "said"),
    [
        (range(12), 12, "Every task of this split was drawn"),
        (range(12), 14, "the 2 tasks that are left of this split would not settle it"),
        (range(12), 100, "could settle it: 88 are left"),
        ([0, 1, 2] * 4, 1000, "would not settle it"),
        (range(12), None, "if it has any"),
    ],
)
def test_the_finding_says_whether_more_tasks_could_settle_it(clusters, size, said):
    pairs = [pair(n, "shown", "shown", cluster=str(cluster)) for n, cluster in enumerate(clusters)]
    assert said in finding_of(row_of(pairs, size))


def test_a_large_fall_on_few_pairs_is_headed_by_the_fall():
    outcomes = [("shown", "neither")] * 9 + [("shown", "shown")] * 4 + [("neither", "neither")]
    row = row_of([pair(n, *both, cluster=str(n // 3)) for n, both in enumerate(outcomes)])
    assert row["verdict"] == "too_little_evidence"
    assert "fell from 93% to 29%" in finding_of(row).partition(": ")[0]
    assert "too little evidence" not in finding_of(row)


@pytest.mark.parametrize(("failed", "verdict"), [(39, "reads"), (40, "breaks")])
def test_a_significant_fall_breaks_from_ten_points_on(failed, verdict):
    row = row_of([pair(n, "shown", "neither" if n < failed else "shown") for n in range(400)])
    assert row["success_drop_p_holm"] < 0.001 and row["verdict"] == verdict


def test_each_kind_is_described_by_its_own_verdict():
    kinds = {"easy": "shown", "hard": "original", "odd": "neither"}
    pairs = [pair(f"{k}{n}", "shown", after, kind=k) for k, after in kinds.items() for n in range(30)]
    pairs += [pair(f"x{n}", "neither", "shown", mirror=True, kind="easy") for n in range(30)]
    pairs += [pair(f"y{n}", "neither", "shown", kind="easy") for n in range(30)]
    row = row_of(pairs)
    said = finding_of(row)
    assert row["verdict"] == "pulled_to_original" and row["verdict_kinds"] == ["hard", "odd"]
    assert (
        "pull toward the original task: under hard it solved 100%" in said and "It breaks under odd" in said
    )

    few = [pair(n, "shown", "original" if n < 12 else "shown", kind="easy") for n in range(200)]
    row = row_of(few + [pair(f"z{n}", "shown", "original", kind="hard") for n in range(4)])
    said = finding_of(row)
    assert row["verdict"] == "pulled_to_original" and row["verdict_kinds"] == ["hard"]
    assert "original task: under swap it solved" in said and "It fell from 100% to 0% under hard" in said


def test_an_agent_that_always_cools_ignores_the_change():
    def cooler(observation, history):
        task = re.sub(r"\b(clean|heat|hot)\b", "cool", observation["task"])
        return explorer({**observation, "task": task}, history)

    (row,) = diagnose(cooler, perturbation="swap.action", episodes=80)["rows"]
    assert (row["insensitivity"], row["chance_insensitivity"], row["ignored_change"]) == (1, 1, 1)
    assert "ignores the change under swap.action" in finding_of(row)


def test_the_finding_names_the_one_kind_in_which_the_fault_lies(real_data):
    summary = diagnose(habit_agent, data=real_data("alfworld-move"), perturbation="swap", episodes="all")
    (row,) = summary["rows"]
    assert row["insensitivity"] < 0.15 and row["verdict_kinds"] == ["swap.action"]
    assert re.search(r"under swap.action: .* original task in (\d+) of the \1 pairs", finding_of(row))
    assert summary["example"]["kind"] == "swap.action" and summary["example"]["outcome"] == "original"


def test_many_easy_pairs_do_not_vouch_for_a_kind_with_few():
    pairs = [pair(n, "shown", "shown", kind="easy") for n in range(100)]
    pairs += [pair(n, "shown", "original", kind="hard") for n in range(100, 105)]
    row = row_of(pairs)
    assert row["verdict"] == "too_little_evidence" and "fell from 100% to 0% under hard" in finding_of(row)


def test_a_verdict_does_not_depend_on_the_other_policies():
    def first_row(policies):
        return row_of([pair(n, "shown", "original", policy=name) for name in policies for n in range(7)])

    assert first_row("a") == first_row("abc") and first_row("a")["verdict"] == "pulled_to_original"
    assert holm([0.01, 0.04, 0.03, 0.005, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])
