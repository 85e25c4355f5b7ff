"""The shortcut audit finds a biased sampler, and no bias in a fair one."""

from collections import defaultdict
from itertools import product

import gymnasium as gym
import numpy as np
import pytest

from taskperturb_envs.validation import shortcuts
from taskperturb_envs.validation.examine import sample_of
from taskperturb_envs.validation.findings import SwapTexts
from taskperturb_envs.validation.shortcuts import audit
from tests.support import need_module, valid_forms


def drawn(count, seed, bias=0.0):
    """A swap changes the place, and with the chance `bias` to one that no original has."""
    rng = np.random.default_rng(seed)
    samples = []
    for _ in range(count):
        thing, (old, new) = rng.integers(12), rng.permutation(8)[:2]
        texts = [f"put thing{thing} in place{p}" for p in (old, 8 if rng.random() < bias else new)]
        samples.append(SwapTexts(texts[0], texts[0], texts[1], texts[1]))
    return samples


def test_a_biased_sampler_is_caught_near_its_true_auc():
    result = audit(drawn(500, 0, bias=0.6))
    assert result["verdict"] == "shortcut"
    assert result["auc"] == pytest.approx(0.8, abs=0.05)


def test_a_fair_sampler_is_not_accused_however_small_the_sample():
    verdicts = [audit(drawn(count, seed))["verdict"] for count in (30, 60) for seed in range(10)]
    assert "shortcut" not in verdicts and "none found" in verdicts
    assert audit(drawn(29, 0, bias=1)) == {"pairs": 29, "auc": None, "auc_ci": None, "verdict": "too few"}


def test_swaps_that_are_other_tasks_originals_read_as_chance():
    """Folds by the original alone would train on a held-out text as a swap, and give an AUC near 0."""
    rng = np.random.default_rng(0)
    pairs = (rng.permutation(40)[:2] for _ in range(600))
    samples = [SwapTexts(f"buy brand{a}", str(a), f"buy brand{b}", str(b)) for a, b in pairs]
    assert audit(samples)["auc"] == pytest.approx(0.5, abs=0.05)


def test_the_classifier_and_the_auc_agree_with_scikit_learn():
    need_module("sklearn", "dev")
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score

    texts = [text for sample in drawn(200, 0, bias=0.3) for text in (sample.original, sample.shown)]
    labels, trained = np.tile([False, True], 200), np.arange(400) < 300
    rows, columns = shortcuts._features(texts)
    matrix = np.zeros((400, columns.max() + 1))
    matrix[rows, columns] = 1
    model = LogisticRegression(fit_intercept=False).fit(matrix[trained], labels[trained])
    scores = shortcuts._fitted_scores(rows, columns, labels, trained)
    assert scores == pytest.approx(model.decision_function(matrix), abs=0.05)
    ranks = np.unique(scores.round(1), return_inverse=True)[1]
    assert shortcuts._auc(ranks, labels, np.ones(400)) == pytest.approx(roc_auc_score(labels, ranks))


@pytest.mark.parametrize(
    ("world", "archive", "pairs", "seeds"),
    [
        ("ALFWorld", None, {"swap.object": 190, "swap.target": 160, "swap.action": 60}, 1),
        # There are few real games, and one draw's AUC on them is off by about 0.04.
        ("ALFWorld", "alfworld-move", {"swap.object": 250, "swap.target": 220, "swap.action": 100}, 4),
        ("WebShop", None, {"swap": 195}, 1),
        ("WebShop", "webshop", {"swap": 190}, 1),
    ],
)
def test_no_built_in_swap_gives_itself_away(world, archive, pairs, seeds, real_data):
    env = gym.make(f"TaskPerturb/{world}-v0", data=real_data(archive) if archive else "builtin", split="all")
    task_ids, samples = env.unwrapped.task_ids, defaultdict(list)
    for kind, seed in product(pairs, range(seeds)):
        for _ in valid_forms(env, kind, task_ids[:: len(task_ids) // 200], seed, at_least=pairs[kind]):
            episode = env.unwrapped.episode
            samples[kind, seed].append(sample_of(episode.original_task, episode.shown_task))
    for kind in pairs:
        assert np.mean([audit(samples[kind, seed])["auc"] for seed in range(seeds)]) <= 0.6, kind
