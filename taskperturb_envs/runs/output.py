"""This module chooses which folder a run is stored in."""

from __future__ import annotations

import json
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Final

from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.results.episodes import Manifest
from taskperturb_envs.storage.manifest import differences
from taskperturb_envs.storage.resuming import moved_servers
from taskperturb_envs.storage.run_folder import MANIFEST, SUMMARY, RunFolder, lock_folder

_LOG = logging.getLogger("taskperturb_envs")
_CODE: Final = ("code", "policy_versions", "perturbation_versions")


class UnderRuns:
    """This is the newest unfinished run under `runs/` with the same settings and code, or a new folder.

    It is a path once `choose` has been called.
    """

    def choose(self, manifest: Manifest, same_model: bool = False) -> Path:
        self._path = _unfinished(manifest, same_model) or _claim_new()
        return self._path

    def __fspath__(self) -> str:
        return str(self._path)


Out = str | os.PathLike[str] | None


@contextmanager
def output_folder(out: Out, manifest: Manifest, same_model: bool = False) -> Iterator[Path]:
    """Yield the folder to store a run in, which is a temporary one if there is no `out`."""
    if out is None:
        with tempfile.TemporaryDirectory() as spare:
            yield Path(spare)
    else:
        yield out.choose(manifest, same_model) if isinstance(out, UnderRuns) else Path(out).expanduser()


def _unfinished(manifest: Manifest, same_model: bool) -> Path | None:
    for path in sorted(Path("runs").glob(f"*/{MANIFEST}"), reverse=True):
        # A folder that is damaged, or that another command is writing to, is passed over.
        with suppress(DataError, UsageError):
            stored = RunFolder(path.parent).manifest
            same_code = all(stored[key].items() <= manifest[key].items() for key in _CODE)
            # A script chooses its own worlds, so they are no settings of its run.
            settings = stored if manifest["worlds"] else {**stored, "worlds": [], "rows": 0}
            if not same_code or differences(settings, manifest):
                continue
            with lock_folder(path.parent):
                if _is_finished(path.parent, retries=bool(manifest["worlds"])):
                    continue
            if same_model or not moved_servers(stored, manifest):
                return path.parent
            _LOG.warning(
                "%s is unfinished, but was played on another server. To resume it, give --same-model "
                "--out %s.",
                path.parent,
                path.parent,
            )
    return None


def _is_finished(folder: Path, retries: bool) -> bool:
    """Return whether a stored run has nothing left to play.

    With `retries`, a pair that ended in an error is still to be played.
    """
    try:
        rows = json.loads((folder / SUMMARY).read_bytes())["rows"]
        return not (retries and any(row["errors"] for row in rows))
    except FileNotFoundError:
        return False
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return True


def _claim_new() -> Path:
    """Make a new folder under `runs/`.

    Only one command can make a folder, so two that start together never share one.
    """
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        path = Path("runs", f"{stamp}-{number}" if number > 1 else stamp)
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
