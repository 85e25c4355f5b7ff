"""Probe and play a trained model, and its kept steps, on tasks that it was trained on and on others."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.world import Listing, searchable
from taskperturb_envs.envs.arguments import arguments_by_world, join_arguments
from taskperturb_envs.envs.env import known_arguments
from taskperturb_envs.envs.registration import make, world_entry
from taskperturb_envs.files.text import write_json
from taskperturb_envs.reporting.findings import cautions
from taskperturb_envs.reporting.names import Row
from taskperturb_envs.reporting.training import write_training_report
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.results.training_summaries import TrainingSummary
from taskperturb_envs.runs.diagnose import diagnose
from taskperturb_envs.runs.plan import draw_tasks
from taskperturb_envs.runs.probe import probe
from taskperturb_envs.storage.manifest import as_json
from taskperturb_envs.storage.run_folder import SUMMARY, RunFolder, lock_folder
from taskperturb_envs.training.example_file import ExampleFile
from taskperturb_envs.training.recipe import Recipe
from taskperturb_envs.training.screening import Screen, split_of

WORLD_ARGUMENTS = ("env", "data", "env_args", "step_limits")
"""The arguments of `train` that an evaluation shares with the generation of examples."""
_OF_TRAINING = ("split", "tasks", "holdout", "side")
_PROBED = ("shown_step_success", "original_step_success")
_PLAYED = ("shown_success", "original_success", "insensitivity")
_SEED = 0
"""Not the run's, so that runs with other seeds meet the same tasks and swaps."""


class _TaskSet(NamedTuple):
    """A task set is one world's tasks that the model was `trained_on`, or its unseen ones."""

    env: str
    arguments: Settings
    trained_on: bool


@dataclass(frozen=True)
class Evaluation:
    """An evaluation plans the probes and diagnoses that follow training.

    `taught` has the world, the id and the text of each task whose replies the model learned.
    """

    task_sets: Sequence[_TaskSet]
    tasks: int
    taught: Collection[tuple[str, str, str]]

    @classmethod
    def plan(cls, source: ExampleFile, recipe: Recipe, tasks: int, split: str, given: Settings) -> Evaluation:
        """Plan an evaluation in the worlds that the examples came from, unless others are `given`.

        A mistake shows here.
        """
        screen = Screen(source, recipe)
        stored = screen.worlds
        if source.prompter is None:
            raise UsageError(f"evaluate needs to know how {source.path} is worded. Give prompt too.")
        if not (env := given.get("env") or list(stored)):
            raise UsageError(f"evaluate needs to know the world of {source.path}. Give env too.")
        shared = join_arguments(given.get("env_args"), step_limits=given.get("step_limits"))
        trained, taught = _trained_tasks(screen, recipe.imitate)
        task_sets = []
        for name, asked in arguments_by_world(env, given.get("data"), None, shared).items():
            recorded, splits = stored.get(name, {}), trained.get(name, {})
            arguments = {k: v for k, v in (recorded | asked).items() if k not in _OF_TRAINING}
            has_splits = "split" in known_arguments(world_entry(name).world)
            unseen = _unseen(name, arguments | ({"split": split} if has_splits else {}), splits)
            if splits:
                # Other data may have other tasks under the same ids.
                origin = {key: recorded[key] for key in ("data", "split", "goals") if key in recorded}
                task_sets.append(_TaskSet(name, arguments | origin | {"tasks": sorted(splits)}, True))
            task_sets += [] if unseen is None else [_TaskSet(name, unseen, False)]
        for task_set in task_sets:
            draw_tasks({task_set.env: task_set.arguments}, tasks, _SEED, [])
        return cls(task_sets, tasks, taught)

    def add_to(self, summary: TrainingSummary, out: Path, keep: Sequence[int], progress: bool) -> None:
        """Run the evaluation, and rewrite the training run's summary and report with its results."""
        folders = {step: out / f"step-{step}" for step in keep} | {summary["steps"]: out}
        with lock_folder(out):
            summary["evaluation"] = [
                row for task_set in self.task_sets for row in self._rows(task_set, folders, out, progress)
            ]
            write_training_report(out, summary, out, exports=(out / "figures").exists())
            write_json(out / SUMMARY, summary)

    def _rows(
        self, task_set: _TaskSet, folders: Mapping[int, Path], out: Path, progress: bool
    ) -> Iterator[Any]:
        env, arguments, trained_on = task_set
        mark = derive_seed(json.dumps(as_json([env, arguments, self.tasks]), sort_keys=True))
        place = Path("evaluation", re.sub(r"\W+", "-", f"{env} {mark % 16**6:06x}"))
        policies = {f"step-{step}": f"hf:{folder.resolve()}" for step, folder in folders.items()}
        shared: Any = {"env": env, "env_args": arguments, "perturbation": "swap", "episodes": self.tasks}
        shared |= {"seed": _SEED, "progress": progress}
        probed: Sequence[Row] = probe(policies, **shared, out=out / place / "probe")["rows"]
        played: Sequence[Row] = diagnose(policies, **shared, out=out / place / "diagnose")["rows"]
        swaps = {
            (env, pair["task_id"], pair["perturbed"]["task"])
            for pair in RunFolder(out / place / "diagnose").rows()
            if pair["perturbed"]
        }
        for step, name in zip(folders, policies, strict=True):
            steps, episodes = (
                next(row for row in rows if row["policy"] == name) for rows in (probed, played)
            )
            yield {
                "step": step,
                "trained_on": trained_on,
                "trained_swaps": sum(swap in self.taught for swap in swaps) if trained_on else 0,
                **{key: episodes[key] for key in ("env", "data", "split", "pairs")},
                "decisive_steps": steps["decisive"]["shown_step_success_n"],
                **{key + end: steps["decisive"][key + end] for key in _PROBED for end in ("", "_ci")},
                **{key + end: episodes[key + end] for key in _PLAYED for end in ("", "_ci")},
                "cautions": cautions([episodes]) + cautions([steps]) * bool(steps["errors"]),
                "folder": place.as_posix(),
            }


def _trained_tasks(
    screen: Screen, imitate: bool
) -> tuple[dict[str, dict[str, str]], set[tuple[str, str, str]]]:
    """Return the split of each task that is trained on, by world and id, and `Evaluation.taught`."""
    splits: dict[str, dict[str, str]] = {}
    taught: set[tuple[str, str, str]] = set()
    for row in screen.admitted():
        env, task_id = str(row["env"]), str(row["task_id"])
        splits.setdefault(env, {})[task_id] = split_of(row)
        texts = ["task", *["perturbed_task"] * bool(imitate and row.get("perturbed_action"))]
        taught.update((env, task_id, str(row.get(name))) for name in texts)
    return splits, taught


def _unseen(env: str, arguments: Settings, trained: Mapping[str, str]) -> Settings | None:
    """Return the arguments for a split without the `trained` tasks, or None if it has no others."""
    with closing(make(env, arguments)) as opened:
        world = opened.world
        # A user's world may number the tasks of each split from 0.
        seen = {task_id for task_id, split in trained.items() if split in ("", "all", world.source.split)}
        if isinstance(world, Listing):
            seen = set(trained)
        if not any(map(searchable(world.task_ids).__contains__, seen)):
            return arguments
        others = [task_id for task_id in world.task_ids if task_id not in seen]
    return {**arguments, "tasks": others} if others else None
