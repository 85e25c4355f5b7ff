"""List and download ALFWorld's data, for `taskperturb data`."""

from __future__ import annotations

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from requests import HTTPError

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.files.download import Archive, downloading_into, fetch, unpack
from taskperturb_envs.worlds.alfworld.games.builtin import BuiltinGames
from taskperturb_envs.worlds.alfworld.games.files import (
    FOLDERS,
    ROOT,
    NoGames,
    official_folder,
    sorted_games,
    split_folders,
)

_RELEASES = "https://github.com/alfworld/alfworld/releases/download"
# The annotations and the games. Upstream's other archives are for its vision agents and its game generator.
ARCHIVES = (
    Archive(
        f"{_RELEASES}/0.2.2/json_2.1.1_json.zip",
        "25171f16e20ad7b048c47275c45b0babf3aa1cbab29cec97387922350a9844bc",
    ),
    Archive(
        f"{_RELEASES}/0.4.0/json_2.1.2_tw-pddl.zip",
        "eea90499df27b9cb3147d1d1927264146d38194b575e25f70a82875545742dcb",
    ),
)
NEWER_GAMES = Archive(
    f"{_RELEASES}/0.4.2/json_2.1.3_tw-pddl.zip",
    "5df77ea759f2211a4106082839ddbbb790f1ba4e7d097ed732cf453f72aa36cf",
)
"""What upstream's main branch downloads. It is taken where the older archive of games is not on offer."""
OFFICIAL_COUNTS = {"train": 3553, "valid_seen": 140, "valid_unseen": 134}


def installed(data: str | Path | None) -> list[str]:
    """Return a line for each source. Only data that was asked for by name is an error to lack."""
    lines = []
    if data in (None, "builtin"):
        counts = ", ".join(f"{len(BuiltinGames(split).task_ids)} {split}" for split in FOLDERS)
        lines.append(f"builtin: {counts} tasks (generated, not the benchmark)")
    if data != "builtin":
        folder = official_folder() if data in (None, "official") else Path(str(data)).expanduser()
        label = f"official ({folder})" if folder == official_folder() else str(folder)
        try:
            lines.append(f"{label}: {_counts(folder)}")
        except NoGames:
            if data is not None:
                raise
            lines.append(f"{label}: not installed; run `taskperturb data --env alfworld --download`")
    ready = all(find_spec(package) for package in ("alfworld", "textworld", "fast_downward"))
    return [
        *lines,
        "upstream engine: " + ("installed" if ready else 'not installed; pip install ".[alfworld]"'),
    ]


def download(folder: Path | None, mirror: str | None, verify: bool) -> Path:
    """Put `json_2.1.1` in `folder`. It appears whole or not at all, and never replaces one that is there."""
    folder = (folder or official_folder()).expanduser()
    if (folder / ROOT).exists():
        raise DataError(
            f"{folder / ROOT} exists already, and was left as it is. "
            f"`taskperturb data --env alfworld --data {folder}` shows what it holds. "
            "For a new copy, move it away or give another --out."
        )
    with downloading_into(folder) as work:
        _install(folder, work, mirror, verify)
    return folder


def _install(folder: Path, work: Path, mirror: str | None, verify: bool) -> None:
    unpacked = work / "unpacked"
    shutil.rmtree(unpacked, ignore_errors=True)
    unpacked.mkdir(parents=True)

    def add(archive: Archive) -> None:
        url = f"{mirror.rstrip('/')}/{archive.name}" if mirror else archive.url
        unpack(fetch(Archive(url, archive.sha256 if verify else None), work), unpacked)

    annotations, games = ARCHIVES
    add(annotations)
    try:
        add(games)
    except DataError as error:
        if not isinstance(error.__context__, HTTPError):
            raise
        print(
            f"{games.name} is not on offer ({error.__context__}). Trying {NEWER_GAMES.name}, which is "
            "untested: no game of it has been compared with TextWorld.",
            file=sys.stderr,
        )
        add(NEWER_GAMES)
    try:
        _counts(unpacked / ROOT)
    except DataError as error:
        shutil.rmtree(work)
        raise DataError(f"The archives do not hold ALFWorld's games, and were discarded. {error}") from None
    (unpacked / ROOT).rename(folder / ROOT)


def _counts(folder: Path) -> str:
    parts = []
    for name, path in split_folders(folder).items():
        count = sum(1 for _ in sorted_games([path]))
        expected = OFFICIAL_COUNTS.get(name, count)
        parts.append(f"{count} {name}" + ("" if count == expected else f" (the benchmark has {expected})"))
    return f"{', '.join(parts)} games"
