"""Find the checkpoints that a pattern names, and read the method and step of one that `train` wrote."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.fingerprints import fingerprint
from taskperturb_envs.results.episodes import Settings

LONGEST_SHOWN = 12
"""The most characters of a setting that a method's name shows."""
_PREFIX = "hf:"
_CHECKPOINT = re.compile(r"(?:step|checkpoint)-(\d+)")
_CONFIGS = ("config.json", "adapter_config.json")
_NOT_OF_THE_METHOD = (
    *("format_version", "command", "created", "versions", "resumed", "notes", "screened"),
    *("seed", "keep", "attention_every", "attention_examples"),
)
_OF_THE_DRAW = ("episodes", "perturbations", "swapped_episodes")


def matching_models(spec: object) -> dict[str, str] | None:
    """Return the policies that `hf:PATTERN` names, or None if `spec` has no `*`.

    Each is under the end of its path, from the first part with a `*`. Numbers in paths sort as numbers.
    """
    if not (isinstance(spec, str) and spec.startswith(_PREFIX) and "*" in spec):
        return None
    pattern = Path(spec.removeprefix(_PREFIX)).expanduser()
    fixed = next(place for place, part in enumerate(pattern.parts) if "*" in part)
    ending = "/".join(pattern.parts[fixed:])
    found = Path(*pattern.parts[:fixed]).glob("*".join(map(glob.escape, re.split(r"\*+", ending))))
    if not (folders := [path for path in found if any((path / name).exists() for name in _CONFIGS)]):
        raise UsageError(f"No model's folder matches {pattern}. `train --keep N` saves one as step-N.")
    folders.sort(key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)))
    return {"/".join(path.parts[fixed:]): f"{_PREFIX}{path}" for path in folders}


def origin_of(spec: object, arguments: Settings) -> Settings:
    """Return the `method` and `step` of a policy that `train` wrote, or nothing for any other.

    Its `recipe` has all that two models must share to be one method's seeds: how they were trained, and the
    `arguments` that they are played with.
    """
    if not (isinstance(spec, str) and spec.startswith(_PREFIX)):
        return {}
    folder = Path(spec.removeprefix(_PREFIX)).expanduser().resolve()
    kept = _CHECKPOINT.fullmatch(folder.name)
    run = folder.parent if kept and not (folder / "manifest.json").exists() else folder
    if (manifest := _stored(run / "manifest.json")).get("command") != "train":
        return {}
    recipe = {key: value for key, value in manifest.items() if key not in _NOT_OF_THE_METHOD}
    if drawn := _stored(run / "pairs" / "manifest.json"):
        # The run generated its examples, and so each seed has others.
        worlds = [[world[key] for key in ("env", "data", "split", "arguments")] for world in drawn["worlds"]]
        recipe["examples"] = fingerprint([worlds, *map(drawn.get, _OF_THE_DRAW)])
    recipe |= {f"played with {key}": value for key, value in arguments.items()}
    loss = "hinge" if "margin" in manifest else "task-perturbed"
    return {
        "method": f"{loss} {manifest['weight']:g}" if manifest["weight"] else "plain",
        "step": int(kept[1]) if kept and run != folder else _stored(run / "summary.json").get("steps"),
        "recipe": {key: _recorded(value) for key, value in recipe.items()},
    }


def _recorded(value: object) -> object:
    """Return a number or a short word as it is. Anything else may be secret, and gives its fingerprint."""
    is_plain = isinstance(value, int | float | None) or (
        isinstance(value, str) and len(value) <= LONGEST_SHOWN
    )
    return value if is_plain else fingerprint(value)


def _stored(path: Path) -> Mapping[str, Any]:
    """Return a JSON object, or an empty one. Another tool's model may have any file under this name."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}
