"""Compute a benchmark's usual figures, from each original episode once, whatever its perturbations."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from taskperturb_envs.measures.estimates import estimate
from taskperturb_envs.measures.intervals import ClusteredMean
from taskperturb_envs.measures.summary import original_of, place_of
from taskperturb_envs.results.episodes import EpisodeRecord, Pair

_LABELS = ("env", "data", "split", "policy", "privileged")


class _Means:
    def __init__(self) -> None:
        self._means = {name: ClusteredMean() for name in ("success", "mean_score", "best_score")}

    def add(self, cluster: str, episode: EpisodeRecord, weight: float) -> None:
        values = episode["outcome"] == "shown", episode["final_score"], episode["shown_score"]
        for mean, value in zip(self._means.values(), values, strict=True):
            mean.add(cluster, value, weight)

    def result(self) -> dict[str, object]:
        row: dict[str, object] = {"episodes": self._means["success"].count}
        for name, mean in self._means.items():
            row |= estimate(f"original_{name}", mean)
        return row


class _PolicyOriginals:
    def __init__(self, first: Any) -> None:
        self._labels = {key: first[key] for key in _LABELS}
        self._played: dict[int, bool] = {}
        self._tasks: set[int] = set()
        self._all = _Means()
        self._groups: dict[str, dict[Any, _Means]] = {
            key: defaultdict(_Means) for key in ("task_type", "seed")
        }

    def add(self, pair: Pair) -> None:
        # A task file's further texts share one original episode, where a script's further episodes do not.
        task = hash((pair["run_seed"], pair["task_id"], 0 if pair["unverified"] else pair["variant"]))
        if not self._played.setdefault(task, False) and (episode := original_of(pair)):
            self._played[task] = True
            self._tasks.add(hash(pair["task_id"]))
            by_type, by_seed = self._groups.values()
            for means in (self._all, by_type[pair["task_type"]], by_seed[pair["run_seed"]]):
                means.add(
                    pair["cluster"], episode, 1 if pair["unverified"] else pair.get("original_weight", 1)
                )

    def result(self) -> dict[str, object]:
        return {
            **self._labels,
            "tasks": len(self._tasks),
            "left_out": len(self._played) - sum(self._played.values()),
            **self._all.result(),
            **{
                f"by_{key}": [{key: value, **groups[value].result()} for value in sorted(groups)]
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
