"""Report on ScienceWorld's installation, for `taskperturb data`."""

from __future__ import annotations

from pathlib import Path

from taskperturb_envs.core.errors import MissingExtra, UsageError
from taskperturb_envs.worlds.scienceworld import catalog
from taskperturb_envs.worlds.scienceworld.simulation.installation import find_java, find_package


def installed(data: str | Path | None) -> list[str]:
    """Return a line for the simulator, and one for Java."""
    if data is not None:
        catalog.check_data(data)
    counts = ", ".join(f"{len(catalog.task_ids(split))} {split}" for split in ("train", "valid", "test"))
    try:
        simulator = f"scienceworld {find_package().version}: {counts} tasks (the benchmark)"
    except MissingExtra as error:
        simulator = str(error)
    try:
        java = find_java()
    except MissingExtra as error:
        return [simulator, str(error)]
    return [simulator, f"Java {java.version}: {java.program}"]


def download(folder: Path | None, mirror: str | None, verify: bool) -> Path:
    raise UsageError(
        "ScienceWorld has nothing to download: its data is in its package. "
        'In your clone of taskperturb-envs, run: pip install ".[scienceworld]"'
    )
