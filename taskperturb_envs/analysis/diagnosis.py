"""The whole job in one call."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from taskperturb_envs.analysis.measures import summarize
from taskperturb_envs.core.errors import whole_number
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.policies.loading import PolicyArgument, load_policy
from taskperturb_envs.runs.pairs import Pair, play_task
from taskperturb_envs.runs.plan import DataArgument, Request, Stage, arguments_by_world, check_names, listed
from taskperturb_envs.runs.store import RunStore, manifest

DEFAULT_PERTURBATIONS = ("swap", "corrupt", "reword")
DEFAULT_EPISODES = 100


class FailedPairsWarning(UserWarning):
    """Some pairs ended in an error, and the measures leave them out."""


def diagnose(
    policy: PolicyArgument | Sequence[PolicyArgument],
    *,
    env: str | Sequence[str] = "alfworld",
    perturbation: PerturbationArgument = DEFAULT_PERTURBATIONS,
    data: DataArgument = None,
    split: str | None = None,
    episodes: int | str = DEFAULT_EPISODES,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Play each task with and without each perturbation, and return what `summary.json` holds.

    Args:
        policy: A function `(observation, history) -> action`, a reference policy's name, or
            "py:module:function". A list gives rows for each, as it does for `env` and `perturbation`.
        env: A world's short name.
        perturbation: "none", a family, a kind, or a user's object.
        data: "builtin" (the default), "official", a folder, or a mapping of those by world.
        split: As for `gym.make`.
        episodes: The most tasks to draw from each world, or "all".
        seed: Fixes the tasks, their perturbations, and the seeds that policies get.
        env_args: Any other `gym.make` arguments.
        out: A folder to store the run in. Nothing is written without one.
        progress: Whether to show a progress bar.
    """
    from tqdm import tqdm

    seed = whole_number("seed", seed, 0)
    policies = [load_policy(item) for item in listed(policy)]
    requests = [Request.of(item) for item in listed(perturbation)]
    check_names("policy", (item.name for item in policies))
    check_names("perturbation", (item.name for item in requests))
    with ExitStack() as stack:
        stages = []
        for name, arguments in arguments_by_world(listed(env), data, split, env_args or {}).items():
            stages.append(Stage.open(name, arguments, episodes, seed))
            stack.callback(stages[-1].env.close)
        store = None if out is None else RunStore(out, manifest(stages, requests, policies, episodes, seed))
        total = sum(len(stage.task_ids) for stage in stages) * len(requests) * len(policies)
        bar = stack.enter_context(tqdm(total=total, unit="pair", mininterval=0.5, disable=not progress))

        def pairs() -> Iterator[Pair]:
            for stage in stages:
                for task_id in stage.task_ids:
                    for pair in play_task(stage, task_id, requests, policies, seed):
                        if store:
                            store.add(pair)
                        bar.update()
                        yield pair

        summary = summarize(pairs())
    if store:
        store.finish(summary)
    if failed := [row for row in summary["rows"] if row["errors"]]:
        count = sum(row["errors"] for row in failed)
        message = (
            f"{count} of {total} pairs failed and are not measured. The first: {failed[0]['first_error']}"
        )
        warnings.warn(message, FailedPairsWarning, stacklevel=2)
    return summary
