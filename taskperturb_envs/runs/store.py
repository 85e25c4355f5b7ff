"""A run's folder."""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.policies.policy import Policy
from taskperturb_envs.runs.pairs import Pair
from taskperturb_envs.runs.plan import Request, Stage

FORMAT_VERSION = 1
MANIFEST, PAIRS, SUMMARY = "manifest.json", "pairs.jsonl", "summary.json"
_PACKAGES = ("taskperturb-envs", "gymnasium", "numpy", "alfworld", "textworld")


class RunStore:
    """Creating one claims the folder. It never writes over a run."""

    def __init__(self, folder: str | os.PathLike[str], manifest: Mapping[str, Any]) -> None:
        self.folder = Path(folder).expanduser()
        taken = UsageError(f"{self.folder} already holds a run. Choose another --out, or remove that one.")
        if any((self.folder / name).exists() for name in (MANIFEST, PAIRS, SUMMARY)):
            raise taken
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._create(MANIFEST, _document(manifest))
        except OSError as error:
            if (self.folder / MANIFEST).exists() and isinstance(error, FileExistsError):
                raise taken from None
            raise UsageError(
                f"Cannot store a run in {self.folder}: {error.strerror}. Choose another --out."
            ) from None

    def add(self, pair: Pair) -> None:
        with (self.folder / PAIRS).open("a", encoding="utf-8") as file:
            file.write(json.dumps({"format_version": FORMAT_VERSION, **pair}) + "\n")

    def finish(self, summary: Mapping[str, Any]) -> None:
        self._create(SUMMARY, _document(summary))

    def _create(self, name: str, text: str) -> None:
        with (self.folder / name).open("x", encoding="utf-8") as file:
            file.write(text)


def manifest(
    stages: Sequence[Stage],
    requests: Sequence[Request],
    policies: Sequence[Policy],
    episodes: int | str,
    seed: int,
) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version(), **{name: _version(name) for name in _PACKAGES}},
        "seed": seed,
        "episodes": episodes,
        "perturbations": [request.name for request in requests],
        "policies": [{"name": policy.name, "privileged": policy.privileged} for policy in policies],
        "worlds": [_world(stage) for stage in stages],
    }


def _world(stage: Stage) -> dict[str, Any]:
    world, spec = stage.base.world, stage.env.spec
    assert spec is not None
    return {
        "env": stage.name,
        "id": spec.id,
        "data": world.source.data,
        "split": world.source.split,
        "source": dict(world.source.details),
        "arguments": dict(stage.arguments),
        "max_episode_steps": spec.max_episode_steps,
        "tasks_in_split": len(world.task_ids),
        "tasks_drawn": len(stage.task_ids),
    }


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _document(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=2, default=str) + "\n"
