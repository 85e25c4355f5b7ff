"""Note what a reader must know before quoting a summary's figures. Every export carries these."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from taskperturb_envs.reporting.names import Row
from taskperturb_envs.storage.resuming import changes_within
from taskperturb_envs.storage.run_folder import RunFolder


def run_notes(rows: Sequence[Row], runs: Sequence[RunFolder], of_joining: Iterable[str]) -> Iterator[str]:
    """Yield the notes on unverified texts, unfinished runs and changed settings.

    Call this once the runs have been read.
    """
    for name in dict.fromkeys(row["perturbation"] for row in rows if row["unverified"]):
        yield f"{name} is UNVERIFIED: the checks could not prove what its texts mean."
    for source in (world["source"] for run in runs for world in run.manifest["worlds"]):
        if "jar_not_played" in source:
            yield (
                f"ScienceWorld {source['scienceworld']} was played, and NOT the script's own "
                f"{source['jar_not_played']}. The figures may differ from those of that build."
            )
    for run in runs:
        if run.unfinished:
            yield (
                f"{run.folder} is UNFINISHED, with {run.rows_read} of {run.rows_planned} pairs. "
                "Short episodes end first, so these are no fair sample. The same command finishes it, with a "
                "larger token budget if it had one."
            )
    yield from of_joining
    for run in runs:
        yield from (f"{run.folder}: " * (len(runs) > 1) + note for note in changes_within(run.manifest))
    yield from dict.fromkeys(
        f"{name}: {noted[key]}"
        for run in runs
        for name, noted in run.manifest["notes"].items()
        for key in ("cannot_score", "warning")
        if key in noted
    )


def weight_notes(weights: Mapping[str, float], specialists: Mapping[str, str]) -> Iterator[str]:
    if weights:
        yield f"The overall score and the disparity use the weights {_listed(weights)}."
    if specialists:
        yield f"The generalisability cost uses the specialists {_listed(specialists)}."


def _listed(by_type: Mapping[str, object]) -> str:
    return ", ".join(f"{task_type}={value}" for task_type, value in by_type.items())
