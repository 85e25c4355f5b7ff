"""This module brings what an earlier release stored into today's shape, once, as a run is opened."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from taskperturb_envs.core.asking import is_thought
from taskperturb_envs.core.secrets import command_hash
from taskperturb_envs.perturbations.kinds import BY_NAME
from taskperturb_envs.perturbations.selection import BUILT_IN
from taskperturb_envs.results.episodes import EpisodeRecord, Manifest
from taskperturb_envs.results.training_summaries import PairsSummary

_FIRST_PROVED = BUILT_IN.difference(BY_NAME)
_EPISODES = ("original", "perturbed", "unpaired_original")
_HINGE = ("margin", "rows")


def migrate_manifest(manifest: Any) -> None:
    """Update the manifest of any command in place.

    A run that is not `screened` began before data was kept to the train split, and goes on as it began.
    """
    if manifest["command"] == "train":
        for key, value in {"fsdp": False, "split": "all", "screened": False}.items():
            manifest.setdefault(key, value)
        if not manifest.get("weight"):
            for key in _HINGE:
                manifest.pop(key, None)
        # Earlier releases recorded a dtype only if one was given.
        halved = manifest.get("lora") and manifest.get("trainer_args", {}).get("bf16")
        manifest["dtype"] = manifest.get("dtype") or ("bfloat16" if halved else "float32")
        return
    if manifest["command"] == "pairs":
        manifest["screened"] = "swapped_episodes" in manifest
    # The first release took fingerprints only of source files.
    manifest.setdefault("policy_versions", {})
    manifest.setdefault("perturbation_versions", {})
    with suppress(LookupError, TypeError, AttributeError):
        for policy in manifest["policies"]:
            # A script's command was stored as its words. One with a hidden word now matches no command.
            if isinstance(policy.get("command"), list):
                policy["command"] = command_hash(policy["command"], policy["name"])
    # A manifest that has not this shape is reported by whichever command needs its worlds.
    with suppress(LookupError, TypeError, AttributeError):
        for world in manifest["worlds"]:
            # The first release stored only the labels, and the split's goes on to describe any holdout.
            world.setdefault("given", {"data": world["data"], "split": world["split"].partition(" (")[0]})
            arguments = world["arguments"]
            listed = world["env"] == "webshop" and world["data"] != "builtin" and "tasks" in arguments
            if listed and arguments.get("engine") != "upstream":
                # Earlier releases took WebShop's listed numbers for synthetic goals, with no such argument.
                arguments.setdefault("goals", world["source"]["goals"])


def has_hinge(manifest: Mapping[str, object]) -> bool:
    """Return whether a training run's loss is the hinge that came before Task-Perturbed NLL."""
    return "margin" in manifest


def with_hinge_of(stored: Mapping[str, object], wanted: Mapping[str, object]) -> Mapping[str, object]:
    """Return the `wanted` settings with any hinge of a stored run, so that it can still be evaluated."""
    kept = (*_HINGE, "replacement", "reference") if has_hinge(stored) else ()
    return {**wanted, **{key: stored.get(key) for key in kept}}


def is_unrecorded(setting: str, *values: object) -> bool:
    """Return whether a run lacks this setting because it is of the first release.

    That recorded no fingerprint of some of ALFWorld's files, and no bound on a reply's further room.
    """
    return setting.endswith(("source.traj_data_sha256", "most_tokens")) and None in values


def comparable(settings: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """Return settings as they are to be compared with the `other` ones.

    Earlier releases recorded an `hf:` policy's dtype as "auto", which stands for what it means in the other.
    """
    if "weights" not in settings or "dtype" not in settings:
        return settings
    dtype = other.get("auto_dtype", other.get("dtype")) if settings["dtype"] == "auto" else settings["dtype"]
    return settings | {"dtype": dtype, "auto_dtype": None}


def unwatched_script_files(mark: str, command: Sequence[str]) -> dict[str, str]:
    """Return the SHA-256 of each Python file in a script's command, which a pass's mark once held."""
    files = (word for word in command if word.endswith(".py") and os.path.isfile(word))  # noqa: PTH113
    return dict(zip(files, mark.split(), strict=False))


def unscreened_swap_count(manifest: Mapping[str, Any], other_rows: int, tasks: int) -> int:
    """Return the swapped episodes for each task of paired data that is not `screened`.

    Its manifest has only the number of rows, and only if a task had several of one perturbation.
    """
    if "swapped-episodes" not in manifest["perturbations"]:
        return 0
    return max(1, int(manifest.get("rows", 0) - other_rows) // tasks)


def migrate_pairs_summary(summary: PairsSummary) -> None:
    """Update the summary of paired data in place. The first release proved only its own perturbations."""
    for row in summary["rows"]:
        row.setdefault("unverified", row["perturbation"] not in _FIRST_PROVED)


def row_migration(manifest: Manifest) -> Callable[[Any], None]:
    """Return the function that updates, in place, a row of the run with this manifest."""
    # A model's settings hold the sentence that permits asking, or None.
    never_told = {policy.get("name") for policy in manifest["policies"] if policy.get("ask", "") is None}

    def migrate(row: Any) -> None:
        row.setdefault("variant", 0)
        row.setdefault("run_seed", manifest["seed"])
        # The first release proved only its own perturbations.
        row.setdefault("unverified", str(row["perturbation"]) not in _FIRST_PROVED)
        if "original_meets_swap" in row and "original_cut_short" not in row:
            # Of the first release's worlds, only ScienceWorld can lose one goal alone.
            lost = (
                row["env"] == "scienceworld" and row["original"] and row["original"]["shown_status"] == "lost"
            )
            row["original_cut_short"] = bool(lost)
        for key in _EPISODES:
            if not isinstance(episode := row.get(key), dict):
                continue
            if manifest["command"] == "probe":
                # The first release stored a thought as the answer.
                episode["actions"] = [None if a and is_thought(a) else a for a in episode["actions"]]
            if episode.get("earlier_attempts") and not episode.get("actions"):
                row[key] = episode = _last_real_attempt(episode)
                if key == "original" and row["family"] == "swap" and episode["outcome"] != "shown":
                    # Its actions were never tried on the swap, so they may have met it.
                    row["original_cut_short"] = True
            if manifest["command"] == "diagnose":
                episode.setdefault("rejected", 0)
            if str(row["policy"]) in never_told:
                episode["may_ask"] = False

    return migrate


def _last_real_attempt(episode: Any) -> EpisodeRecord:
    """Return an agent's episode without a last reset that no step followed, which was once scored."""
    if not (attempts := [attempt for attempt in episode["earlier_attempts"] if attempt["actions"]]):
        attempts = [episode]
    *earlier, last = attempts
    tokens = {key: episode[key] for key in ("prompt_tokens", "reply_tokens")}
    record: EpisodeRecord = last | tokens | {"earlier_attempts": earlier}
    return record
