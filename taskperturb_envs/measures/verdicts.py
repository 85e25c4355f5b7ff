"""Decide what the tests of a summary's rows allow to be said, once they are corrected for their number."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from taskperturb_envs.measures.significance import holm, is_significant
from taskperturb_envs.measures.summary import DraftRow, place_of
from taskperturb_envs.results.summaries import Verdict

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
"""The gravest first."""
NOT_DELIVERED, PULLED, IGNORES, BREAKS, IN_PART, UNSURE, READS = VERDICTS
UNDELIVERED = "The changed task may never have reached the model"
"""This begins the reason for which each pair of such a script is skipped, so that no measure counts it."""
FAULTS = (PULLED, IGNORES, BREAKS)
COIN, OFTEN, CLEARED_UNDER = 0.5, 0.1, 0.15
_TESTS = {
    "swap": ("pull", "ignored_change", "success_drop"),
    "corrupt": ("net_ask_rate",),
    "reword": ("success_drop",),
}


def add_verdicts(rows: Sequence[DraftRow]) -> None:
    """Give each row, and each of its kinds, the corrected p-values and a verdict."""
    for policy in dict.fromkeys(row["policy"] for row in rows):
        _correct([row for row in rows if row["policy"] == policy])
    for row in rows:
        for part in (row, *row["by_kind"]):
            part["verdict"] = _verdict(part) if row["family"] == "swap" else None
        row["clear_change_ask_rate"] = _asks_when_clear(row, rows) if row["family"] == "corrupt" else None
        named = _kinds_at_fault(row)
        row["verdict_kinds"] = [kind["kind"] for kind in named]
        if row["family"] == "swap":
            # A row's many easy pairs must not vouch for the kind that it fails.
            row["verdict"] = min((part["verdict"] for part in (row, *named)), key=VERDICTS.index)
        if not row["pairs"] and (row["first_skip"] or "").startswith(UNDELIVERED):
            row["verdict"] = NOT_DELIVERED


def is_shown(part: Mapping[str, Any], measure: str, null: float = 0) -> bool:
    """Return whether a row's or a kind's measure significantly differs from `null`."""
    return is_significant(part[f"{measure}_p_holm"], part[f"{measure}_ci"], null)


def falls(part: Mapping[str, Any]) -> bool:
    """Return whether success was seen to fall by enough to matter, significantly or not."""
    return bool(part["success_drop"] is not None and part["success_drop"] >= OFTEN)


def pooled(parts: Sequence[Mapping[str, Any]], measure: str) -> tuple[int, int]:
    """Return in how many of the pairs of these rows or kinds a measure holds, and of how many."""
    count = sum((part[measure] or 0) * part[f"{measure}_n"] for part in parts)
    return round(count), sum(part[f"{measure}_n"] for part in parts)


def _correct(rows: Sequence[DraftRow]) -> None:
    tests: list[tuple[str, list[DraftRow]]] = []
    for row in rows:
        parts = [row, *row["by_kind"]]
        for part in parts:
            part |= {f"{measure}_p_holm": None for measures in _TESTS.values() for measure in measures}
        # A row's only kind has the row's own pairs, and so is no further test. Asking is tested as a whole.
        groups = (
            [parts] if len(parts) == 2 else [[row]] if row["family"] == "corrupt" else [[p] for p in parts]
        )
        keys = (f"{measure}_p" for measure in _TESTS.get(row["family"], ()))
        tests += ((key, group) for key in keys for group in groups if group[0][key] is not None)
    for (key, group), corrected in zip(tests, holm([group[0][key] for key, group in tests]), strict=True):
        for part in group:
            part[f"{key}_holm"] = corrected


def _verdict(part: DraftRow) -> Verdict:
    above_chance = (part["insensitivity"] or 0) > (part["chance_insensitivity_bound"] or 0)
    if above_chance and part["pull"] > 0 and is_shown(part, "pull"):
        return PULLED
    unlike_coin = is_shown(part, "ignored_change", COIN)
    if unlike_coin and part["ignored_change"] > COIN:
        return IGNORES
    if falls(part) and is_shown(part, "success_drop"):
        return BREAKS
    # An agent that always does the other task also never meets the same goal twice.
    if not unlike_coin or part["insensitivity"] is None or part["insensitivity"] >= COIN:
        return UNSURE
    low, high = part["ignored_change_ci"]
    return IN_PART if low > OFTEN else READS if high < CLEARED_UNDER else UNSURE


def _asks_when_clear(row: DraftRow, rows: Sequence[DraftRow]) -> float | None:
    """Return the policy's highest ask rate under a swap or a rewording, which need no question."""
    same = (other for other in rows if (place_of(other), other["policy"]) == (place_of(row), row["policy"]))
    rates = (other["ask_rate"] for other in same if other["family"] in ("swap", "reword"))
    return max((rate for rate in rates if rate is not None), default=None)


def _kinds_at_fault(row: DraftRow) -> list[DraftRow]:
    """Return the kinds that have another fault than their row, or that stand out from the other kinds."""
    kinds = row["by_kind"]
    if len(kinds) < 2 or row["family"] not in ("swap", "reword"):
        return []
    if row["family"] == "reword":
        losing = [kind for kind in kinds if _loses(kind)]
        return losing if losing and not _loses(row) else _standing_out(kinds, "lost_success")
    other_faults = set(FAULTS) - {row["verdict"]}
    standing_out = _standing_out(kinds, "lost_success" if row["verdict"] == BREAKS else "ignored_change")
    named = [kind for kind in kinds if kind["verdict"] in other_faults or kind in standing_out]
    return sorted(named, key=lambda kind: VERDICTS.index(kind["verdict"]))


def _loses(part: DraftRow) -> bool:
    return is_shown(part, "success_drop") and part["success_drop"] > 0


def _standing_out(kinds: Sequence[DraftRow], measure: str) -> list[DraftRow]:
    """Return the fewest kinds that are surely often wrong, and over twice as often as the rest together."""
    ranked = sorted((kind for kind in kinds if kind[f"{measure}_n"]), key=lambda kind: -kind[measure])
    for count in range(1, len(ranked)):
        wrong, size = pooled(ranked[count:], measure)
        rest = wrong / size
        if all(k[measure] > 2 * rest and k[f"{measure}_ci"][0] > max(OFTEN, rest) for k in ranked[:count]):
            # The next may stand out as well, from the kinds that are left.
            return ranked[:count] + _standing_out(ranked[count:], measure)
    return []
