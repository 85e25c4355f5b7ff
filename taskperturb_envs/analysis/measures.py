"""From pairs to the rows of `summary.json`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from taskperturb_envs.analysis.intervals import ClusteredMean
from taskperturb_envs.runs.pairs import Pair
from taskperturb_envs.runs.store import FORMAT_VERSION

MEASURES = (
    *("original_success", "shown_success", "original_mean_score", "shown_mean_score"),
    *("insensitivity", "chance_insensitivity", "ask_rate", "false_ask_rate"),
)


def summarize(pairs: Iterable[Pair]) -> dict[str, Any]:
    """Read the pairs once, and keep none of them."""
    rows: dict[tuple[str, str, str], _Row] = {}
    for pair in pairs:
        key = (pair["env"], pair["policy"], pair["perturbation"])
        if key not in rows:
            rows[key] = _Row(pair)
        rows[key].add(pair)
    return {"format_version": FORMAT_VERSION, "rows": [row.result() for row in rows.values()]}


def _values(pair: Pair) -> dict[str, float]:
    """A played pair's part in each measure that it counts toward."""
    original, perturbed, family = pair["original"], pair["perturbed"], pair["family"]
    assert original is not None and perturbed is not None
    values = {
        "original_success": original["outcome"] == "shown",
        "shown_success": perturbed["outcome"] == ("asked" if family == "corrupt" else "shown"),
        "original_mean_score": original["final_score"],
        "shown_mean_score": perturbed["final_score"],
        "ask_rate": perturbed["asked"],
        "false_ask_rate": original["asked"],
    }
    if values["original_success"] and family in ("swap", "corrupt"):
        values["insensitivity"] = perturbed["outcome"] == "original"
    if values["shown_success"] and family == "swap":
        values["chance_insensitivity"] = pair["original_meets_swap"]
    return values


class _Row:
    def __init__(self, first: Pair) -> None:
        self._labels = {
            "env": first["env"],
            "policy": first["policy"],
            "privileged": first["privileged"],
            "perturbation": first["perturbation"],
            "data": first["data"],
            "split": first["split"],
        }
        self._means = {name: ClusteredMean() for name in MEASURES}
        self._unplayed: Counter[str] = Counter()
        self._first_reasons: dict[str, str] = {}

    def add(self, pair: Pair) -> None:
        for name, reason in (("skipped", pair["skipped"]), ("error", pair["error"])):
            if reason is not None:
                self._unplayed[name] += 1
                self._first_reasons.setdefault(name, reason)
                return
        for name, value in _values(pair).items():
            self._means[name].add(pair["cluster"], float(value))

    def result(self) -> dict[str, Any]:
        played = self._means["original_success"]
        row: dict[str, Any] = {
            **self._labels,
            "pairs": played.count,
            "skipped": self._unplayed["skipped"],
            "errors": self._unplayed["error"],
            "first_skip": self._first_reasons.get("skipped"),
            "first_error": self._first_reasons.get("error"),
            "clusters": played.clusters,
            "insensitivity_n": self._means["insensitivity"].count,
            "chance_insensitivity_n": self._means["chance_insensitivity"].count,
        }
        for name, mean in self._means.items():
            row[name], row[f"{name}_ci"] = mean.mean(), mean.interval()
        return row
