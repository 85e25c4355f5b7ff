"""This module runs WebShop's site beside one pass of a script."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from taskperturb_envs.core.errors import UsageError, port_number
from taskperturb_envs.core.views import data_label
from taskperturb_envs.envs.arguments import DataArgument
from taskperturb_envs.runs.script.setup import SETUP_VARIABLE, Setup

READY, FINISHED = "ready", "finished"


def site_of(port: int | None, data: DataArgument) -> tuple[int, str] | None:
    if port is None:
        if data is not None:
            raise UsageError("--data goes with --site-port. Any other script chooses its own data.")
        return None
    catalogue = data.get("webshop") if isinstance(data, Mapping) else data
    return port_number("site_port", port, 1), data_label(catalogue or "official")


@contextmanager
def running_site(setup: Setup, spare: Path) -> Iterator[Callable[[], object]]:
    """Serve the setup's site, if it has one. Yield what tells it that the script has finished."""
    if setup.site is None:
        yield lambda: None
        return
    # Whatever has the script's own setup file is ended with the script.
    setup.save(path := spare / "site")
    command, pipes = [sys.executable, "-m", "taskperturb_envs.compat.site_process"], subprocess.PIPE
    environment = {**os.environ, SETUP_VARIABLE: str(path), "PYTHONIOENCODING": "utf-8:replace"}
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, env=environment, encoding="utf-8") as process:
        assert process.stdin and process.stdout
        try:
            first = process.stdout.readline()
        except BaseException:
            process.kill()
            raise
        if first.strip() != READY:
            raise UsageError((first + process.stdout.read()).strip() or "WebShop's site did not start.")
        try:
            yield lambda: process.stdin and process.stdin.write(FINISHED)
        finally:
            process.communicate()
    if process.returncode:
        raise UsageError("WebShop's site died during the pass. Run the same command again.")
