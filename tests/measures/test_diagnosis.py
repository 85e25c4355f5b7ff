"""The measures, on pairs whose results are known."""

from random import Random

import pytest

from taskperturb_envs import diagnose
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.extending import register_world
from taskperturb_envs.reporting.diagnosis import PRESENTATION
from taskperturb_envs.reporting.findings import findings
from tests.toy import Bells


def pair(number, before, after, task_type="a", policy="general", mirror=False, **changes):
    def half(outcome, actions):
        counts = dict.fromkeys(("unparsed", "rejected", "prompt_tokens", "reply_tokens"), 0)
        ending = {"final_score": outcome == "shown", "asked": outcome == "asked", "shown_status": "open"}
        texts = {"task": "", "observations": [""] * (len(actions) + 1)}
        return {"outcome": outcome, "actions": actions, **texts, "ended": "terminated", **ending, **counts}

    return {
        **dict.fromkeys(("env", "data", "split", "kind"), "x"),
        **dict.fromkeys(("perturbation", "family"), "swap"),
        **{"policy": policy, "privileged": False, "unverified": False, "skipped": None, "error": None},
        **{
            "cluster": str(number),
            "task_id": str(number),
            "task_type": task_type,
            "original_meets_swap": mirror,
        },
        "original_cut_short": False,
        "run_seed": 0,
        "original": half(before, ["go", "take", "put"]),
        "perturbed": half(after, ["go", "take", "put"] if after == "original" else ["go", "open"]),
        **changes,
    }


PAIRS = [
    pair(0, "shown", "original"),
    pair(1, "shown", "shown"),
    pair(2, "shown", "asked"),
    pair(3, "neither", "shown", mirror=True),
    pair(4, "neither", "original", "b"),
    pair(5, "", "", error="timed out"),
    pair(6, "", "", skipped="no form"),
]


def test_a_case_worked_by_hand():
    (row,) = PRESENTATION.measure(PAIRS, {}, {}, {})
    expected = {
        **{"pairs": 5, "errors": 1, "skipped": 1, "original_success": 3 / 5, "shown_success": 2 / 5},
        **{"insensitivity": 1 / 3, "insensitivity_n": 3, "chance_insensitivity": 1 / 2, "ask_rate": 1 / 5},
        **{"only_original": 2, "only_shown": 1, "success_drop": 1 / 5, "success_drop_p": 1},
        **{"parted": 3, "first_difference_median": 1},
        **{"original_overall_score": 0.6, "original_disparity": ((0.15**2 + 0.6**2) / 2) ** 0.5},
    }
    assert {key: row[key] for key in expected} == pytest.approx(expected)
    assert [(group["task_type"], group["insensitivity"]) for group in row["by_task_type"]] == [
        ("a", 1 / 3),
        ("b", None),
    ]


@pytest.mark.parametrize("place", range(4))
def test_first_attempts_count_the_pairs_before_and_after_the_first_retry(place):
    pairs, retried = PAIRS[:3], pair(7, "shown", "shown")
    retried["perturbed"]["earlier_attempts"] = [pair(7, "shown", "original")["perturbed"]]
    (row,) = PRESENTATION.measure([*pairs[:place], retried, *pairs[place:]], {}, {}, {})
    first = row["first_attempts"]
    assert (row["shown_success"], row["insensitivity"]) == (2 / 4, 1 / 4)
    assert (first["shown_success"], first["insensitivity"], first["insensitivity_n"]) == (1 / 4, 2 / 4, 4)


def test_weights_and_specialists():
    pairs = [*PAIRS, pair(0, "shown", "shown", "a", "for a"), pair(4, "shown", "neither", "b", "for b")]
    row = PRESENTATION.measure(pairs, {"a": 1, "b": 2}, {"a": "for a", "b": "for b"}, {})[0]
    assert row["original_overall_score"] == pytest.approx(0.75 / 3)
    assert (row["original_generalisability_cost"], row["shown_generalisability_cost"]) == (1.25 / 2, 0.5 / 2)
    with pytest.raises(UsageError, match="Missing: b"):
        PRESENTATION.measure(pairs, {"a": 1}, {}, {})
    with pytest.raises(UsageError, match="Choose from: a, b"):
        PRESENTATION.measure(pairs, {}, {"c": "for a"}, {})


@register_world
class ManyBells(Bells):
    def __init__(self):
        super().__init__(task_ids=[f"{colour}/{n}" for colour in ("yellow", "purple") for n in range(400)])

    def load(self, task_id, seed):
        return super().load(task_id.partition("/")[0], seed)


def test_a_reader_that_guesses_between_two_answers_is_not_called_insensitive():
    def guesser(observation, history, seed):
        # Having guessed, it leaves the other bell alone.
        return "wait" if history else Random(f"{seed}{observation['task']}").choice(observation["actions"])

    summary = diagnose([guesser, "memorizer"], env="manybells", perturbation="swap", episodes="all")
    row = summary["rows"][0]
    for measure in ("insensitivity", "chance_insensitivity"):
        assert row[f"{measure}_ci"][0] < 0.5 < row[f"{measure}_ci"][1]
    guessed, memorized = findings(summary["rows"], PRESENTATION.finding)
    assert "insensitive" not in guessed and "is task-insensitive" in memorized
