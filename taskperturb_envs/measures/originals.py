"""Compute a benchmark's usual figures, from each original episode once, whatever its perturbations."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from taskperturb_envs.measures.estimates import Means
from taskperturb_envs.measures.summary import original_of, place_of
from taskperturb_envs.results.episodes import Pair

_LABELS = ("env", "data", "split", "policy", "privileged")
_MEASURES = ("original_success", "original_mean_score", "original_best_score")


def _figures(means: Means) -> dict[str, object]:
    return {"episodes": means["original_success"].count, **means.estimates(_MEASURES)}


class _PolicyOriginals:
    def __init__(self, first: Any) -> None:
        self._labels = {key: first[key] for key in _LABELS}
        self._played: dict[int, bool] = {}
        self._tasks: set[int] = set()
        self._all = Means()
        self._groups: dict[str, dict[Any, Means]] = {key: defaultdict(Means) for key in ("task_type", "seed")}

    def add(self, pair: Pair) -> None:
        # A task file's further texts share one original episode, where a script's further episodes do not.
        task = hash((pair["run_seed"], pair["task_id"], 0 if pair["unverified"] else pair["variant"]))
        if not self._played.setdefault(task, False) and (episode := original_of(pair)):
            self._played[task] = True
            self._tasks.add(hash(pair["task_id"]))
            results = episode["outcome"] == "shown", episode["final_score"], episode["shown_score"]
            values = dict(zip(_MEASURES, results, strict=True))
            by_type, by_seed = self._groups.values()
            weight = 1 if pair["unverified"] else pair.get("original_weight", 1)
            for means in (self._all, by_type[pair["task_type"]], by_seed[pair["run_seed"]]):
                means.add(pair["cluster"], values, weight)

    def result(self) -> dict[str, object]:
        return {
            **self._labels,
            "tasks": len(self._tasks),
            "left_out": len(self._played) - sum(self._played.values()),
            **_figures(self._all),
            **{
                f"by_{key}": [{key: value, **_figures(groups[value])} for value in sorted(groups)]
                for key, groups in self._groups.items()
            },
        }


class Originals:
    def __init__(self) -> None:
        self._places: dict[tuple[str, ...], dict[str, _PolicyOriginals]] = defaultdict(dict)

    def add(self, pair: Pair) -> None:
        rows = self._places[place_of(pair)]
        if pair["policy"] not in rows:
            rows[pair["policy"]] = _PolicyOriginals(pair)
        rows[pair["policy"]].add(pair)

    def result(self) -> list[dict[str, object]]:
        return [row.result() for rows in self._places.values() for row in rows.values()]
