"""This module checks the names in a holdout against a world."""

from __future__ import annotations

from taskperturb_envs.core.errors import UsageError, one_of
from taskperturb_envs.core.world import World
from taskperturb_envs.envs.listing import check_task_type
from taskperturb_envs.perturbations.holdout import Holdout, check_paper_has

KNOWN_WORLDS: dict[str, None] = {}
"""The short names that a holdout may use. A worker is told those of the worlds that it does not play."""


def check_holdout(holdout: Holdout, world: World) -> None:
    """Refuse a misspelt name, which would hold nothing out.

    The results would then pass for out-of-distribution ones.
    """
    if holdout.is_papers:
        check_paper_has(world.name)
    domains = dict.fromkeys([*KNOWN_WORLDS, world.name])
    for name in holdout.names("domain"):
        one_of("held-out domain", name, domains)
    for name in holdout.names("task"):
        domain, colon, task_type = name.partition(":")
        if not colon or domain not in domains:
            _check_type(world, name)
        elif domain == world.name:
            _check_type(world, task_type)


def _check_type(world: World, task_type: str) -> None:
    try:
        check_task_type(world, task_type, f"task type of {world.name}:")
    except UsageError as error:
        raise UsageError(f"{error} For another world's type, write WORLD:TYPE.") from None
