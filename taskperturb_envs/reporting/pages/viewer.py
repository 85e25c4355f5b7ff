"""Choose the pairs that a report's viewer shows: as many as fit, spread over every kind and outcome."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable
from difflib import SequenceMatcher
from itertools import zip_longest

from taskperturb_envs.measures.diagnosis import first_difference
from taskperturb_envs.measures.failures import failure_of
from taskperturb_envs.measures.summary import place_of
from taskperturb_envs.measures.verdicts import BREAKS, FAULTS
from taskperturb_envs.reporting.findings import main_failure
from taskperturb_envs.reporting.names import Row

_MOST_BYTES = 10_000_000
_MOST_ALIKE = 50
_LONGEST_TEXT = 3000
_LABELS = ("env", "policy", "perturbation", "family", "kind", "task_type", "task_id", "data", "split")


class Viewer:
    """A viewer keeps a sample of a run's pairs for the page.

    `caption` gives what stands beside one episode's actions: an `opening`, `notes` and a `verdict`.
    """

    def __init__(self, caption: Callable[[Row, Row], tuple[str, list[str], str]]) -> None:
        self._caption = caption
        self._groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._most_alike, self._bytes = _MOST_ALIKE, 0
        self.offered = 0

    def entries(self) -> list[str]:
        """Return each kept pair as JSON that is safe inside a script element.

        The groups take turns, insensitive ones first.
        """
        groups = [self._groups[key] for key in sorted(self._groups, key=lambda key: key[0] != "original")]
        return [entry for entries in zip_longest(*groups) for entry in entries if entry]

    def opening(self, headline: Row) -> tuple[int, Row]:
        """Return the entry that best shows what a row's finding says, and its place among the `entries`."""
        outcomes, verdict = headline.get("outcomes", {}), headline.get("verdict")
        kinds = headline.get("verdict_kinds", ())
        # The finding is about the first kind that it names, or else about the whole row.
        part = next((kind for kind in headline.get("by_kind", ()) if kind["kind"] in kinds[:1]), headline)
        if verdict == BREAKS or (kinds and headline["family"] == "reword"):
            wanted = "neither" if part["failures_n"] >= (part["ask_rate"] or 0) * part["pairs"] else "asked"
        elif verdict in FAULTS or kinds:
            wanted = "original"
        else:
            wanted = max(outcomes, key=lambda outcome: outcomes[outcome]["share"] or 0, default="probed")
        failure = main_failure(part) if wanted == "neither" else ""

        def fit(entry: Row) -> tuple[bool, ...]:
            same = (entry[key] == headline[key] for key in ("policy", "env", "data", "split", "perturbation"))
            alike = entry["kind"] == part.get("kind"), entry["outcome"] == wanted, entry["failure"] == failure
            return *same, "halves" in entry, *alike, entry.get("original_outcome") == "shown"

        return max(enumerate(map(json.loads, self.entries())), key=lambda numbered: fit(numbered[1]))

    def offer(self, pair: Row) -> None:
        self.offered += 1
        labels = *place_of(pair), pair["policy"], pair["perturbation"], pair["kind"]
        group = self._groups[(_outcome(pair), _failure(pair), *labels)]
        if len(group) >= self._most_alike:
            return
        group.append(json.dumps(_entry(pair, self._caption), separators=(",", ":")).replace("<", "\\u003c"))
        self._bytes += len(group[-1])
        while self._bytes > _MOST_BYTES:
            largest = max(reversed(self._groups.values()), key=len)
            self._bytes -= len(largest.pop())
            self._most_alike = max(1, len(largest))


def _outcome(pair: Row) -> str:
    if pair["original"] is None:
        return "error" if pair["error"] is not None else "skipped"
    return str(pair["perturbed"].get("outcome", "probed"))


def _failure(pair: Row) -> str:
    failed = _outcome(pair) == "neither"
    return (failed and failure_of(pair["env"], pair["original"], pair["perturbed"])) or ""


def _entry(pair: Row, caption: Callable[[Row, Row], tuple[str, list[str], str]]) -> Row:
    entry = {key: pair[key] or "" for key in _LABELS} | {
        "outcome": _outcome(pair),
        "failure": _failure(pair),
        "unverified": pair["unverified"],
    }
    if pair["original"] is None:
        return entry | {"reason": _cut(pair["error"] or pair["skipped"] or "")}
    episodes, halves = (pair["original"], pair["perturbed"]), []
    for episode, task in zip(
        episodes, _mark_changes(*(episode["task"] for episode in episodes)), strict=True
    ):
        opening, notes, verdict = caption(pair, episode)
        texts = {"actions": episode["actions"], "replies": episode["replies"] or (), "notes": notes}
        shortened = {key: [_cut(text or "") for text in each] for key, each in texts.items()}
        halves.append({**shortened, "opening": _cut(opening), "verdict": verdict, "task": task})
    parts = first_difference(*(episode["actions"] for episode in episodes))
    return entry | {"parts": parts, "halves": halves, "original_outcome": pair["original"].get("outcome")}


def task_texts(entry: Row) -> dict[str, str]:
    halves = zip(("original_task", "shown_task"), entry["halves"], strict=True)
    return {name: "".join(text for text, _ in half["task"]) for name, half in halves}


def _mark_changes(first: str, second: str) -> tuple[list[tuple[str, bool]], ...]:
    """Split each of two texts into stretches, and say of each whether the other text lacks it."""
    a, b = (re.findall(r"\w+|\W", text) for text in (first, second))
    blocks = SequenceMatcher(None, a, b, autojunk=False).get_opcodes()
    return (
        [("".join(a[i:j]), tag != "equal") for tag, i, j, _, _ in blocks if j > i],
        [("".join(b[i:j]), tag != "equal") for tag, _, _, i, j in blocks if j > i],
    )


def _cut(text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"a text is stored as a {type(text).__name__}")
    extra = len(text) - _LONGEST_TEXT
    return text if extra <= 0 else f"{text[:_LONGEST_TEXT]} [{extra} more characters in the stored run]"
