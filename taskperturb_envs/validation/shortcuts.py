"""This module audits whether a classifier that sees only the text can tell a swap from an original.

It is a logistic regression on words and pairs of words, written in NumPy because scikit-learn and SciPy
would be most of the base install.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.core.words import words
from taskperturb_envs.results.summaries import ShortcutAudit
from taskperturb_envs.validation.findings import SwapTexts

MOST_AUC = 0.6
MOST_SAMPLES = 3000
SHORTCUT, UNCLEAR, NONE_FOUND, TOO_FEW = "shortcut", "unclear", "none found", "too few"
_FEWEST_SAMPLES, _FEWEST_SUBJECTS = 30, 10
_FOLDS, _DEALS, _RESAMPLES, _ITERATIONS = 5, 3, 400, 100

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]


def audit(samples: Sequence[SwapTexts]) -> ShortcutAudit:
    """Return the AUC on held-out tasks, with a 95% interval. A shortcut needs all of it above the limit.

    A swap of one task is often the original of another. So texts are dealt into folds by what they ask for,
    in whichever role, and a pair is trained on only if neither of its texts is held out.
    """
    texts = [text for sample in samples for text in (sample.original, sample.shown)]
    names = [name for sample in samples for name in (sample.original_subject, sample.shown_subject)]
    distinct, subjects = np.unique(names, return_inverse=True)
    if len(samples) < _FEWEST_SAMPLES or len(distinct) < _FEWEST_SUBJECTS:
        return {"pairs": len(samples), "auc": None, "auc_ci": None, "verdict": TOO_FEW}
    swapped = np.tile([False, True], len(samples))
    rows, columns = _features(texts)
    rng, scores = derive_rng("shortcuts"), np.zeros(len(texts))
    for _ in range(_DEALS):
        folds = (rng.permutation(len(distinct)) % _FOLDS)[subjects]
        for fold in range(_FOLDS):
            trained = (folds != fold).reshape(-1, 2).all(axis=1).repeat(2)
            scores += (folds == fold) * _fitted_scores(rows, columns, swapped, trained)
    ranks = np.unique(scores.round(9), return_inverse=True)[1]
    auc = _auc(ranks, swapped, np.ones(len(texts)))
    resampled = [
        _auc(ranks, swapped, counts[subjects].astype(float))
        for counts in rng.multinomial(len(distinct), [1 / len(distinct)] * len(distinct), _RESAMPLES)
    ]
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    verdict = SHORTCUT if low > MOST_AUC else UNCLEAR if auc > MOST_AUC else NONE_FOUND
    return {"pairs": len(samples), "auc": auc, "auc_ci": [min(low, auc), max(high, auc)], "verdict": verdict}


def _features(texts: Sequence[str]) -> tuple[Indices, Indices]:
    """Return the places of the ones in a matrix with a row for each text. Column 0 is the intercept."""
    numbers: dict[object, int] = {(): 0}
    rows: list[int] = []
    columns: list[int] = []
    for row, text in enumerate(texts):
        said = words(text)
        features = dict.fromkeys([(), *said, *pairwise(said)])
        rows += [row] * len(features)
        columns += [numbers.setdefault(feature, len(numbers)) for feature in features]
    return np.array(rows), np.array(columns)


def _fitted_scores(
    rows: Indices, columns: Indices, labels: NDArray[np.bool_], trained: NDArray[np.bool_]
) -> Floats:
    """Return every text's logit, after Nesterov's descent on the `trained` ones with a unit L2 penalty."""
    width, kept = int(columns.max()) + 1, trained[rows]
    kept_rows, kept_columns = rows[kept], columns[kept]
    # A diagonal bound on the curvature, under which a full step never overshoots.
    curvature = 1 + np.bincount(kept_columns, np.bincount(rows)[kept_rows], width) / 4
    weights = ahead = np.zeros(width)
    for step in range(_ITERATIONS):
        logits = np.bincount(kept_rows, ahead[kept_columns], len(labels))
        errors = (1 + np.tanh(logits / 2)) / 2 - labels
        moved = ahead - (np.bincount(kept_columns, errors[kept_rows], width) + ahead) / curvature
        weights, ahead = moved, moved + step / (step + 3) * (moved - weights)
    return np.bincount(rows, weights[columns], len(labels)).astype(float)


def _auc(ranks: Indices, swapped: NDArray[np.bool_], weights: Floats) -> float:
    """Return the chance that a swapped text ranks above an original. A tie counts as half."""
    originals, swaps = np.bincount(ranks, weights * ~swapped), np.bincount(ranks, weights * swapped)
    comparisons = originals.sum() * swaps.sum()
    return float(swaps @ (originals.cumsum() - originals / 2) / comparisons) if comparisons else 0.5
