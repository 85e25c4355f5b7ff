"""This module checks that a folder is free for a training run, and makes that run's manifest."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.fingerprints import file_sha256
from taskperturb_envs.results.episodes import TrainingManifest
from taskperturb_envs.storage.manifest import new_manifest
from taskperturb_envs.storage.run_folder import MANIFEST, read_manifest
from taskperturb_envs.training.example_file import ExampleFile
from taskperturb_envs.training.recipe import Recipe

TRAIN, PAIRS, CORPUS = "train", "pairs", ".tokens.arrow"
_PACKAGES = ("torch", "transformers", "accelerate", "peft", "datasets")


def training_manifest(
    model: str,
    weights: str,
    reference_weights: str,
    source: ExampleFile,
    watched: ExampleFile | None,
    recipe: Recipe,
    arguments: Any,
) -> TrainingManifest:
    """Return a training run's manifest.

    The models and the examples are known by their content, so any of them can move.
    """
    settings = {
        "model": weights,
        "examples": file_sha256(source.path),
        "attention_examples": watched and file_sha256(watched.path),
        "prompt": source.prompter and asdict(source.prompter),
        **asdict(recipe),
        "reference": reference_weights if recipe.weight else None,
        "processes": arguments.world_size,
        "notes": {
            "model": model,
            "examples": str(source.path),
            "mixed_precision": arguments.mixed_precision,
            **({"reference": recipe.reference} if recipe.reference else {}),
        },
    }
    manifest: TrainingManifest = new_manifest(TRAIN, _PACKAGES, settings)
    return manifest


def check_free(out: Path) -> None:
    """Refuse a folder where saving a model could overwrite something else."""
    if (out / MANIFEST).exists():
        if (command := read_manifest(out)["command"]) != TRAIN:
            raise UsageError(f"{out} already holds a {command} run. Choose another --out.")
    elif others := sorted(p.name for p in out.iterdir() if p.name != PAIRS and not p.name.startswith(".")):
        raise UsageError(f"{out} already holds {others[0]}, but no training run. Choose another --out.")
