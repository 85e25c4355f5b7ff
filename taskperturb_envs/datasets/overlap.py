"""This module audits every export for the goals of validation and test tasks."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from taskperturb_envs.core.splits import HasSplits, Splits, Stated
from taskperturb_envs.core.views import Facets, Source
from taskperturb_envs.datasets.examples import SWAPPED
from taskperturb_envs.datasets.stored import Demonstration
from taskperturb_envs.envs.env import world_class
from taskperturb_envs.envs.registration import world_entry
from taskperturb_envs.envs.sides import KNOWN_WORLDS
from taskperturb_envs.results.episodes import WorldRecord
from taskperturb_envs.results.training_summaries import OverlapFinding

_OWN_WORLD = "the world does not say which tasks are in which split"


class OverlapAudit:
    """This audit reads what was stored, so it does not depend on how the tasks were drawn.

    Close it after use.
    """

    def __init__(self, worlds: Iterable[WorldRecord]) -> None:
        self._splits = {world["env"]: open_splits(world) for world in worlds}
        self._counted: set[tuple[str, str]] = set()
        self.findings: dict[str, OverlapFinding] = {
            env: {
                "env": env,
                "train_tasks": 0,
                "overlapping_train_tasks": 0,
                "pairs_left_out": 0,
                "unchecked": splits.unchecked if splits else _OWN_WORLD,
            }
            for env, splits in self._splits.items()
        }

    def is_train(self, env: str, task_id: str) -> bool | None:
        """Return whether a task is in the train split, or None if the world cannot tell."""
        splits = self._splits[env]
        return splits.is_train(task_id) if splits else None

    def admits(self, pair: Demonstration) -> bool:
        """Count a stored pair, and say whether it may be trained on."""
        env, task_id, episodes = pair["env"], pair["task_id"], (pair["original"], pair["perturbed"])
        splits, finding = self._splits[env], self.findings[env]
        stated = [Stated(Facets(**episode["facets"]), episode["task"]) for episode in episodes if episode]
        if not (splits and len(stated) == 2 and splits.is_train(task_id)):
            return True
        original, changed = reversed(stated) if pair["perturbation"] == SWAPPED else stated
        if (env, task_id) not in self._counted:
            self._counted.add((env, task_id))
            finding["train_tasks"] += 1
            finding["overlapping_train_tasks"] += splits.is_evaluated(original)
        leaks = splits.leaks(original, changed, pair["family"])
        finding["pairs_left_out"] += leaks
        return not leaks

    def close(self) -> None:
        for splits in filter(None, self._splits.values()):
            splits.close()


def open_splits(world: WorldRecord) -> Splits | None:
    if world["env"] not in KNOWN_WORLDS:
        # This process has not registered the user's world.
        return None
    make = world_class(world_entry(world["env"]).world)
    kind = make.func if isinstance(make, partial) else make
    if isinstance(kind, type) and issubclass(kind, HasSplits):
        return kind.open_splits(Source(world["data"], world["split"], world["source"]))
    return None
