"""The differences between policies."""

import pytest
from numpy.random import default_rng

from benchmarks.interval_coverage import cluster_sizes, difference_rates, false_findings
from taskperturb_envs.measures.comparisons import Comparisons
from tests.measures.test_diagnosis import pair


def played(policy, task, before, after, text="swapped", **changes):
    made = pair(task, before, after, policy=policy, variant=0, **changes)
    made["original"]["task"], made["perturbed"]["task"] = "first", text
    return made


def compared(pairs):
    comparisons = Comparisons()
    for own in pairs:
        comparisons.add(own)
    return comparisons.result()


def test_a_case_worked_by_hand():
    pairs = [played("a", task, "shown", "shown") for task in range(9)]
    pairs += [played("b", task, "shown" if task < 7 else "neither", "original") for task in range(8)]
    pairs.append(played("b", 8, "shown", "original", text="another swap"))
    (row,) = compared(pairs)
    expected = {
        **{"first": "a", "second": "b", "pairs": 8},
        **{"original_success_difference": 1 / 8, "original_success_difference_p": 1},
        **{"shown_success_difference": 1, "shown_success_difference_p": 2 / 2**8},
        **{"insensitivity_difference": -1, "insensitivity_difference_n": 7},
        **{"shown_success_difference_p_holm": 3 * 2 / 2**8, "insensitivity_difference_p_holm": 2 * 2 / 2**7},
    }
    assert {key: row[key] for key in expected} == expected


def test_a_difference_is_claimed_only_if_its_interval_excludes_zero_as_well():
    """One policy gains in many small clusters, and ties in two large ones."""
    pairs = []
    for task in range(8):
        pairs += [played("a", task, "shown", "shown"), played("b", task, "shown", "neither")]
    assert compared(pairs)[0]["shown_success_difference_significant"]
    pairs += [played(name, n, "shown", "shown", cluster=str(n % 2)) for name in "ab" for n in range(8, 60)]
    (row,) = compared(pairs)
    assert row["shown_success_difference_p_holm"] < 0.05 and row["shown_success_difference_ci"][0] < 0
    assert not row["shown_success_difference_significant"]


def test_seeds_that_repeat_a_result_add_no_evidence():
    pairs = [played("a", task, "shown", "shown") for task in range(12)]
    pairs += [played("b", task, "shown", "original" if task < 4 else "shown") for task in range(12)]
    (once,), (thrice,) = compared(pairs), compared(pairs * 3)
    assert thrice["pairs"] == 36
    for key in ("insensitivity_difference", "insensitivity_difference_p", "insensitivity_difference_ci"):
        assert thrice[key] == pytest.approx(once[key], abs=0.01)


def test_coverage_and_false_positives_in_real_clusters(real_data):
    sizes = cluster_sizes("alfworld", real_data("alfworld"), "all")
    covered, found = difference_rates(sizes, (0.5, 0.5), (0.6, 0.6), 3, default_rng(0))
    assert 0.92 <= covered <= 0.99 and 0.02 <= found <= 0.07
    assert max(false_findings(sizes, 0.6, default_rng(0), runs=100)) <= 0.07
