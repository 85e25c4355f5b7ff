"""This module holds what `diagnose_script` tells the drop-ins in a script's processes."""

from __future__ import annotations

import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

from taskperturb_envs.core.secrets import remember_keys_among
from taskperturb_envs.perturbations.selection import Selection

SETUP_VARIABLE, PASS_VARIABLE = "TASKPERTURB_SCRIPT_SETUP", "TASKPERTURB_PASS"
MADE = "made-an-environment"


@dataclass(frozen=True)
class Setup:
    """A setup says how a drop-in plays.

    With no `selection` it is upstream, where `ask[...]` means nothing.
    """

    selection: Selection | None
    seed: int
    env_args: tuple[tuple[str, object], ...] = ()
    folder: Path | None = None
    """Where episodes are written, under a diagnosis."""
    tasks: tuple[tuple[str, str], ...] = ()
    """The world and id of each task, if a diagnosis lists them."""
    site: tuple[int, str] | None = None
    """The port and the data of WebShop's site, if each pass has one."""

    def save(self, path: Path) -> None:
        import cloudpickle

        path.write_bytes(
            pickle.dumps(([str(Path(folder).absolute()) for folder in sys.path], cloudpickle.dumps(self)))
        )

    @staticmethod
    def load(path: Path) -> Setup:
        """Read a saved setup.

        A user's perturbation may be in a module that only the diagnosing process has on its path.
        """
        # A script may send an error's message as its action.
        remember_keys_among(sys.argv[1:])
        folders, content = pickle.loads(path.read_bytes())
        added = [folder for folder in folders if folder not in sys.path]
        sys.path += added
        try:
            setup: Setup = pickle.loads(content)
        finally:
            for folder in added:
                sys.path.remove(folder)
        return setup
