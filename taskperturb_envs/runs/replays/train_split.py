"""This module keeps a stored diagnosis's episodes out of training data unless their tasks are train tasks."""

from __future__ import annotations

from contextlib import closing, suppress
from typing import Any

from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.core.world import searchable
from taskperturb_envs.datasets.conversations.finding import with_tasks
from taskperturb_envs.envs.registration import make

_ARGUMENTS_OF_A_SPLIT = ("split", "tasks")


def within_train(env: str, arguments: dict[str, Any], won: set[str]) -> tuple[dict[str, Any] | None, int]:
    """Return arguments that play only train tasks, and how many of the `won` tasks that leaves out.

    The arguments are None if no task is left.
    """
    if not won or arguments.get("split") == "train":
        return arguments, 0
    others = {key: value for key, value in arguments.items() if key not in _ARGUMENTS_OF_A_SPLIT}
    # A folder of games need not have a train split, and nor need a user's world.
    with suppress(DataError, UsageError), closing(make(env, {**others, "split": "train"})) as train:
        world = train.world
        if inside := set(filter(searchable(world.task_ids).__contains__, won)):
            return with_tasks(others, sorted(inside), world), len(won - inside)
    return None, len(won)
