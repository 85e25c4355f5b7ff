"""The real data that tests run on: the maintainers' archives, or a download of ALFWorld's games."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

from taskperturb_envs.worlds.alfworld.engine import dialects
from taskperturb_envs.worlds.alfworld.games.files import GAME, ROOT, TRAJECTORY, official_folder
from tests.support import need
from tests.worlds.alfworld.games import rules_of

# Both are read on import, before the tests hide the user's folders or leave the working directory.
_NAMED = os.environ.get("TASKPERTURB_TEST_DATA")
ARCHIVES = Path(_NAMED).resolve() if _NAMED else None
DOWNLOAD = official_folder().resolve()

_VALIDATION = ("valid_seen", "valid_unseen")
_DOWNLOADED_SPLITS = {"alfworld": _VALIDATION, "alfworld-move": _VALIDATION, "alfworld-train": ("train",)}


def provide(name, root, archives=ARCHIVES, download=DOWNLOAD):
    """Return a folder under `root` with the data of that name, or skip the test.

    "alfworld" is the validation games in either dialect. Only a folder of archives that lacks one fails CI.
    """
    if archives:
        name = "alfworld-put" if name == "alfworld" else name
        path = archives / f"{name}.tar.xz"
        need(path.exists(), f"needs {path}")
        if not (root / name).exists():
            with tarfile.open(path) as archive:
                # Debian 12's Python has no filters.
                archive.extraction_filter = getattr(tarfile, "data_filter", None)
                archive.extractall(root)
        return root / name
    if name not in _DOWNLOADED_SPLITS:
        pytest.skip(f"needs the archive {name} in TASKPERTURB_TEST_DATA")
    splits = [download / ROOT / split for split in _DOWNLOADED_SPLITS[name]]
    if not all(map(_has_current_games, splits)):
        pytest.skip(f"needs the current games in {download}, from taskperturb data --env alfworld --download")
    # Tests get a copy, so that none of them can write in the user's folder.
    for game in (game for split in splits for game in split.glob(f"*/*/{GAME}")):
        trial = root / name / game.parent.relative_to(download)
        trial.mkdir(parents=True)
        for file in (GAME, TRAJECTORY):
            shutil.copyfile(game.with_name(file), trial / file)
    return root / name


def _has_current_games(split):
    """An older download has the `put` dialect, on which tests that expect `move` would fail."""
    return any(split.glob(f"*/*/{GAME}")) and (
        dialects.identify(*rules_of(split)).put_command == dialects.CURRENT.put_command
    )
