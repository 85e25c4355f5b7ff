"""Turn stored pairs into the rows of a summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

from taskperturb_envs.results.episodes import Replies, RunRow
from taskperturb_envs.results.summaries import RowLabels, Tokens

Place = tuple[str, str, str]
"""A world, its data and its split."""
DraftRow = dict[str, Any]
"""This is a row of a summary whose keys are still being added."""
UNPAIRED = 0
"""In a pair's identity, the change of an original episode that has no partner."""


class Measurer(Protocol):
    def add(self, pair: Any) -> None: ...

    def result(self) -> Any: ...


def watched(pairs: Iterable[Any], *watchers: Callable[[Any], None]) -> Iterator[Any]:
    """Show each pair to the watchers and pass it on, so that one reading of a run serves them all."""
    for pair in pairs:
        for watcher in watchers:
            watcher(pair)
        yield pair


def place_of(row: Mapping[str, Any]) -> Place:
    """Return the world, data and split of a pair or a row. Figures are never pooled across those."""
    return row["env"], row["data"], row["split"]


def original_of(pair: Mapping[str, Any]) -> Any:
    """Return a pair's original episode, which a skipped pair may have too, or None."""
    return pair["original"] or pair.get("unpaired_original")


def identity_of(pair: Mapping[str, Any]) -> tuple[int, int]:
    """Return a played pair's task, and its change.

    Two pairs are the same only if both are, whatever their seeds.

    An id can be a bare index, so the text tells one catalogue's task from another's.
    """
    task = hash((pair["task_id"], pair["variant"], original_of(pair)["task"]))
    return task, hash((pair["kind"], pair["perturbed"]["task"])) if pair["original"] else UNPAIRED


def summarize(pairs: Iterable[RunRow], measurer: Callable[[], Measurer]) -> list[Any]:
    """Return a row for each world, split, policy and perturbation.

    It reads the pairs once, and keeps none.
    """
    rows: dict[tuple[str, ...], tuple[RunRow, Unplayed, Measurer, set[int]]] = {}
    for pair in pairs:
        if (key := (*place_of(pair), pair["policy"], pair["perturbation"])) not in rows:
            rows[key] = pair, Unplayed(pair), measurer(), set()
        _, unplayed, played, tasks = rows[key]
        if not unplayed.add(pair):
            played.add(pair)
            tasks.add(hash(pair["task_id"]))
    places = list(dict.fromkeys(place_of(first) for first, *_ in rows.values()))
    in_order = sorted(rows.values(), key=lambda row: places.index(place_of(row[0])))
    return [
        {
            "policy": first["policy"],
            "privileged": first["privileged"],
            "family": first["family"],
            **unplayed.labels,
            "tasks": len(tasks),
            **played.result(),
        }
        for first, unplayed, played, tasks in in_order
    ]


class Unplayed:
    """This keeps the `labels` of one row of a summary, which count its skips and errors."""

    def __init__(self, first: RunRow) -> None:
        self.labels: RowLabels = {
            "env": first["env"],
            "data": first["data"],
            "split": first["split"],
            "perturbation": first["perturbation"],
            "unverified": False,
            "skipped": 0,
            "errors": 0,
            "first_skip": None,
            "first_error": None,
        }

    def add(self, pair: RunRow) -> bool:
        """Count the pair if it was skipped or ended in an error, and return whether it was."""
        labels = self.labels
        labels["unverified"] |= pair["unverified"]
        if pair["error"] is not None:
            labels["errors"] += 1
            labels["first_error"] = labels["first_error"] or pair["error"]
        elif pair["skipped"] is not None:
            labels["skipped"] += 1
            labels["first_skip"] = labels["first_skip"] or pair["skipped"]
        return pair["error"] is not None or pair["skipped"] is not None


def count_replies(counts: Counter[str], episode: Replies) -> None:
    for key in ("unparsed", "prompt_tokens", "reply_tokens"):
        counts[key] += episode[key]
    counts.update(episode.get("causes", {}), shortened=episode.get("shortened", 0))


class TokenCounter:
    """This adds up the tokens of a run's pairs, and counts an episode that several share once."""

    def __init__(self) -> None:
        self.total = Tokens(prompt_tokens=0, reply_tokens=0)
        self._counted: set[int] = set()

    def add(self, pair: Any) -> None:
        if not (original := original_of(pair)):
            return
        episodes = [pair["perturbed"]] * bool(pair["original"] and pair["family"] != "none")
        task = hash((place_of(pair), pair["run_seed"], pair["policy"], pair["task_id"]))
        if task not in self._counted:
            self._counted.add(task)
            episodes.append(original)
        for key in ("prompt_tokens", "reply_tokens"):
            self.total[key] += sum(episode[key] for episode in episodes)
