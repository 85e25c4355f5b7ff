"""Bringing what an earlier release stored into today's shape. It is done once, as a run is opened."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from taskperturb_envs.perturbations.selection import BUILT_IN
from taskperturb_envs.results.episodes import EpisodeRecord, Manifest

_EPISODES = ("original", "perturbed", "unpaired_original")


def row_migration(manifest: Manifest) -> Callable[[Any], None]:
    """The function that updates, in place, a row of the run with this manifest."""
    # A model's settings hold the sentence that permits asking, or None.
    never_told = {policy.get("name") for policy in manifest["policies"] if policy.get("ask", "") is None}

    def migrate(row: Any) -> None:
        row.setdefault("variant", 0)
        row.setdefault("run_seed", manifest["seed"])
        # The first release proved only its own perturbations.
        row.setdefault("unverified", str(row["perturbation"]) not in BUILT_IN)
        if "original_meets_swap" in row and "original_cut_short" not in row:
            # Of the first release's worlds, only ScienceWorld can lose one goal alone.
            lost = (
                row["env"] == "scienceworld" and row["original"] and row["original"]["shown_status"] == "lost"
            )
            row["original_cut_short"] = bool(lost)
        for key in _EPISODES:
            if not isinstance(episode := row.get(key), dict):
                continue
            if episode.get("earlier_attempts") and not episode.get("actions"):
                row[key] = episode = _last_real_attempt(episode)
                if key == "original" and row["family"] == "swap" and episode["outcome"] != "shown":
                    # Its actions were never tried on the swap, so they may have met it.
                    row["original_cut_short"] = True
            if str(row["policy"]) in never_told:
                episode["may_ask"] = False

    return migrate


def _last_real_attempt(episode: Any) -> EpisodeRecord:
    """An agent's reset with no step after it was once scored as its last attempt."""
    if not (attempts := [attempt for attempt in episode["earlier_attempts"] if attempt["actions"]]):
        attempts = [episode]
    *earlier, last = attempts
    tokens = {key: episode[key] for key in ("prompt_tokens", "reply_tokens")}
    record: EpisodeRecord = last | tokens | {"earlier_attempts": earlier}
    return record
