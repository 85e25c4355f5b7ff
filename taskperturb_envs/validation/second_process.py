"""This module plays episodes again in a fresh process, where sets of strings come out in another order."""

from __future__ import annotations

import logging
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from taskperturb_envs.core.errors import NoSolution, NoValidPerturbation
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.sides import KNOWN_WORLDS
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.validation.examine import Subject, options_for
from taskperturb_envs.validation.findings import Broken, Finding
from taskperturb_envs.validation.play_rules import contrast
from taskperturb_envs.validation.playthrough import Playthrough

_LOG = logging.getLogger("taskperturb_envs")
_PROGRAM = "import sys, taskperturb_envs.validation.second_process as module; module.serve(sys.argv[1])"
_STEPS = 3
_serving = False
EPISODES_OF_A_KIND = 3


class Pinned(NamedTuple):
    subject: Subject | None
    task_id: str
    seed: int


def find_unrepeatable(
    env: TaskPerturbEnv, opener: Callable[[], TaskPerturbEnv], episodes: Sequence[Pinned]
) -> list[Finding] | None:
    """Return the episodes that go otherwise in an environment that `opener` makes in another process.

    None, with a warning, if there can be no such process.
    """
    # The child imports the user's module, which may run a check as it is imported.
    if _serving or not episodes:
        return []
    try:
        theirs = _in_child(opener, episodes)
    except Exception as error:
        _LOG.warning("Episodes were not repeated in another process, since none could be set up: %s", error)
        return None
    findings = []
    for (subject, task_id, seed), there in zip(episodes, theirs, strict=True):
        if (here := _start_of(env, Pinned(subject, task_id, seed))) != there:
            detail = f"two processes gave {contrast(here, there)} Does it depend on `hash`, or a set's order?"
            name = subject.name if subject else NONE
            findings.append(Finding.of(name, task_id, seed, Broken("repeatable", detail)))
    return findings


def opener_of(base: TaskPerturbEnv) -> Callable[[], TaskPerturbEnv]:
    """Return what makes the same environment, without its wrappers, in another process."""
    return partial(TaskPerturbEnv, **base.spec.kwargs) if base.spec else lambda: base


def serve(folder: str) -> None:
    global _serving
    _serving = True
    opener, episodes, names = pickle.loads(Path(folder, "question").read_bytes())
    KNOWN_WORLDS.update(names)
    with closing(opener()) as env:
        Path(folder, "answer").write_bytes(pickle.dumps([_start_of(env, episode) for episode in episodes]))


def _in_child(opener: Callable[[], TaskPerturbEnv], episodes: Sequence[Pinned]) -> list[Any]:
    import cloudpickle

    variables = {
        "PYTHONHASHSEED": "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "question").write_bytes(cloudpickle.dumps((opener, episodes, KNOWN_WORLDS)))
        command = [sys.executable, "-c", _PROGRAM, folder]
        child = subprocess.run(command, env=os.environ | variables, capture_output=True, check=False)
        if child.returncode:
            raise ChildProcessError(child.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        return list(pickle.loads(Path(folder, "answer").read_bytes()))


def _start_of(env: TaskPerturbEnv, episode: Pinned) -> list[Any]:
    """Return an episode's first steps, and its solution."""
    try:
        played = Playthrough(env, episode.seed, options_for(episode.subject, episode.task_id))
        solution: list[str] = []
        with suppress(NoSolution):
            solution = played.solution("shown")
        return [*map(tuple, played.then(solution[:_STEPS]).frames), solution]
    except (NoValidPerturbation, Broken) as failure:
        return [str(failure)]
