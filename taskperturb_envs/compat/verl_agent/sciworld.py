"""Build ScienceWorld environments for the forks of verl-agent that add them."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from taskperturb_envs.batches.batch import Batch, make_batch
from taskperturb_envs.compat.science_scores import shown_points
from taskperturb_envs.compat.verl_agent.envs import NO_STEP_LIMIT, Envs, RolloutInfo, read_builder_arguments
from taskperturb_envs.core.errors import UsageError, whole_number
from taskperturb_envs.core.splits import is_evaluation_split
from taskperturb_envs.envs.task_lists import step_limit
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.worlds.scienceworld import catalog

# A task's number is its place in the package's `get_task_names()`.
TASK_NAMES = sorted(catalog.VARIATIONS)
_LOG = logging.getLogger("taskperturb_envs")
_DETAILS = ("room", "inventory", "raw_score", "moves", "templates", "objects")


class SciWorldEnvs(Envs):
    def __init__(self, batch: Batch, is_train: bool, most_moves: int) -> None:
        super().__init__(batch, is_train)
        self._most_moves = most_moves

    def step(self, actions: Sequence[str]) -> tuple[list[str], list[float], list[bool], list[RolloutInfo]]:
        texts, rewards, _, infos = super().step(actions)
        for rollout in self.batch.rollouts:
            # Upstream's limit is on ticks, not on actions.
            if _details(rollout)["moves"] > self._most_moves:
                rollout.end("step_limit")
        return texts, rewards, [bool(rollout.ended) for rollout in self.batch.rollouts], infos

    @property
    def get_available_actions(self) -> list[str]:
        return list(map(_menu, self.batch.rollouts))

    get_admissible_commands = get_available_actions

    @property
    def get_possible_actions(self) -> list[list[str]]:
        return [list(rollout.observation["actions"]) for rollout in self.batch.rollouts]

    def _describe(self, rollout: Rollout) -> RolloutInfo:
        details, shown = _details(rollout), rollout.observation["task"]
        task, variation = catalog.parts(rollout.assignment.task_id)
        score = shown_points(rollout)
        valid = list(rollout.observation["actions"])
        return {
            "task_description": shown,
            "available_actions": _menu(rollout),
            "possible_actions": valid,
            "observation_text": rollout.observation["text"],
            "score": score,
            "task_score": score,
            "task_num": TASK_NAMES.index(task),
            "moves": details["moves"],
            "look": details["room"],
            "inv": details["inventory"],
            "taskDesc": f"Task description:\n{shown}",
            "valid": valid,
            "taskName": task,
            "variationIdx": variation,
        }


def build_sciworld_envs(
    seed: int = 0,
    env_num: int = 1,
    group_n: int = 1,
    task_nums: int | Sequence[int] | None = None,
    split: str | None = None,
    simplifications_preset: str | None = "",
    env_step_limit: int = 100,
    jar_path: str | None = None,
    variations_idx: Sequence[Sequence[int]] | None = None,
    **keywords: object,
) -> SciWorldEnvs:
    """Build a batch of ScienceWorld episodes.

    `variations_idx` lists each task's number and variation. Without it, `task_nums` and `split` choose.
    `resources_per_worker`, `is_train`, `env_kwargs` and any argument of `make_batch` can be given by name.
    """
    task_ids = [
        f"{_task_name(number)}/{variation}"
        for number, variation in (() if variations_idx is None else variations_idx)
    ]
    inferred = "is_train" not in keywords and _looks_like_validation(split, task_ids, group_n)
    is_train, settings = read_builder_arguments((), (), {"is_train": not inferred, **keywords})
    if inferred and settings.get("perturbation") and settings["rate"] == 0:
        _LOG.warning(
            "This batch has tasks from outside the train split, so it is taken for validation and is not "
            "perturbed. If it is for training, pass is_train=True."
        )
    if jar_path:
        raise UsageError(
            "jar_path is not offered, since a second goal needs the package's own jar. Pass None."
        )
    arguments: Any = {
        "split": split or ("train" if is_train else "test"),
        "simplifications": simplifications_preset,
        "actions": "valid",
        "max_episode_steps": NO_STEP_LIMIT,
    }
    if variations_idx is not None:
        arguments |= {"split": "all", "task_ids": list(dict.fromkeys(task_ids))}
    elif task_nums is not None:
        arguments["task_types"] = list(
            map(_task_name, task_nums if isinstance(task_nums, Sequence) else [task_nums])
        )
    most_moves = step_limit("env_step_limit", env_step_limit)
    arguments |= settings | {"details": _DETAILS}
    return SciWorldEnvs(
        make_batch("scienceworld", env_num, group_n, seed=seed, **arguments), is_train, most_moves
    )


def _looks_like_validation(split: str | None, task_ids: Sequence[str], group_n: int) -> bool:
    """Guess for a fork that passes no `is_train`: it validates in groups of one, outside train."""
    if not task_ids:
        return group_n == 1 and is_evaluation_split(split or "train")
    return group_n == 1 and not set(task_ids).issubset(catalog.task_ids("train"))


def _task_name(number: int) -> str:
    if whole_number("A task's number", number, 0) >= len(TASK_NAMES):
        raise UsageError(f"ScienceWorld's tasks have the numbers 0 to {len(TASK_NAMES) - 1}, not {number}.")
    return TASK_NAMES[number]


def _details(rollout: Rollout) -> Any:
    return rollout.details


def _menu(rollout: Rollout) -> str:
    """Word the valid actions exactly as the forks' prompts do, since their trained models expect it."""
    details = _details(rollout)
    return (
        f"Valid_actions: {details['templates']}, OBJ needs to be replaced with one of the following objects: "
        f"{details['objects']}\n example: <action>focus on door</action>"
    )
