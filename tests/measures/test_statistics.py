from itertools import product

import pytest
from numpy.random import default_rng

from benchmarks.interval_coverage import cluster_sizes, coverage
from taskperturb_envs.measures.intervals import ClusteredMean, difference_interval, student_t
from taskperturb_envs.measures.significance import sign_flip_p


def mean_of(clusters):
    mean = ClusteredMean()
    for name, values in enumerate(clusters):
        for value in values:
            mean.add(str(name), value)
    return mean


@pytest.mark.parametrize(
    ("freedom", "tabled"), [(1, 12.706), (2, 4.303), (5, 2.571), (30, 2.042), (1000, 1.962)]
)
def test_students_t_matches_the_tables(freedom, tabled):
    assert student_t(freedom) == pytest.approx(tabled, abs=1e-3)


def test_without_clusters_the_intervals_are_the_usual_ones():
    assert mean_of([[1]] * 300 + [[0]] * 700).interval() == pytest.approx([0.2724, 0.3291], abs=2e-4)
    assert mean_of([[2], [4], [6], [8]]).unbounded_interval() == pytest.approx([0.891, 9.109], abs=1e-3)


def test_none_and_all_keep_a_width_that_repeats_within_a_cluster_do_not_narrow():
    low, high = mean_of([[0]] * 20).interval()
    assert low == 0 and 0.15 < high < 0.2
    assert mean_of([[1] * 50] * 20).interval() == pytest.approx([1 - high, 1])
    assert mean_of([[1] * 50]).interval() == [0, 1]
    assert difference_interval(*[mean_of([[0]] * 20)] * 2) == pytest.approx([-high, high])


@pytest.mark.parametrize("share", [0.1, 0.5])
@pytest.mark.parametrize(("world", "archive"), [("alfworld", "alfworld"), ("webshop", "webshop")])
def test_the_interval_covers_a_known_insensitivity_in_real_clusters(real_data, world, archive, share):
    sizes = cluster_sizes(world, real_data(archive), "all")
    assert 0.92 <= coverage(sizes, share, 0.6, default_rng(0)) <= 0.99


@pytest.mark.parametrize("differences", [[1] * 9 + [-1], [3, -1, 2, 0, 2, 5, -2], [1, -1], []])
def test_the_paired_test_equals_counting_every_flip(differences):
    flips = [sum(map(int.__mul__, signs, differences)) for signs in product((1, -1), repeat=len(differences))]
    assert sign_flip_p(differences) == pytest.approx(
        sum(abs(f) >= abs(sum(differences)) for f in flips) / len(flips)
    )


def test_weights_move_a_mean_only_if_they_differ():
    plain, equal, uneven = ClusteredMean(), ClusteredMean(), ClusteredMean()
    for task, value, plays in [*[("a", 0, 4)] * 3, ("a", 1, 4), ("b", 1, 1), ("c", 1, 1)]:
        plain.add(task, value)
        equal.add(task, value, 1 / 3)
        uneven.add(task, value, 1 / plays)
    assert (equal.mean(), equal.interval()) == (plain.mean(), plain.interval())
    assert uneven.interval()[0] < uneven.mean() == 0.75 < uneven.interval()[1]
