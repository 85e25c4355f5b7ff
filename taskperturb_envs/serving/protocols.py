"""Supply what each protocol takes for granted, where the user has not said."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from taskperturb_envs.core.errors import UsageError, as_list
from taskperturb_envs.envs.registration import WORLDS
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.results.episodes import Settings

AGENTGYM, OPENENV, SITE = "agentgym", "openenv", "site"
MOST_SESSIONS = {AGENTGYM: 250_000, OPENENV: 512, SITE: 250_000}
"""Each of OpenEnv's has a connection and a thread."""
_MOST_MOVES = 100
_NO_LIMIT = 1000
"""The site, and AgentGym's WebShop and ScienceWorld, count no steps. Something must bound a session."""


def protocol_arguments(protocol: str, name: str, given: dict[str, object]) -> dict[str, object]:
    """Complete the world's arguments, so that the protocol's numbers and replies can all be served."""
    if protocol == AGENTGYM and name not in WORLDS:
        raise UsageError(f"AgentGym has no routes for {name}. Serve it with --protocol {OPENENV}.")
    if protocol == SITE and name != "webshop":
        raise UsageError(f"Only WebShop has a site. Serve {name} with another --protocol.")
    if protocol == OPENENV or name == "alfworld":
        return given
    arguments = given if "tasks" in given else {"split": "all", **given}
    if name == "scienceworld":
        if given.get("reward", "score") != "score":
            raise UsageError(
                "AgentGym's ScienceWorld client takes the score as its reward. Leave `reward` out."
            )
        details = ",".join([*filter(None, as_list(given.get("details"))), "raw_score", "moves"])
        return {**arguments, "details": details}
    return arguments


def limited(protocol: str, name: str, arguments: Settings) -> tuple[Settings, Callable[[Rollout], bool]]:
    """Add the protocol's step limit to the arguments, and return its test for being out of moves.

    A limit of the user's replaces both.
    """
    uncounted = protocol != OPENENV and name != "alfworld" and "max_episode_steps" not in arguments

    def is_out_of_moves(rollout: Rollout) -> bool:
        by_moves = uncounted and name == "scienceworld" and rollout.assignment.step_limit == _NO_LIMIT
        return by_moves and cast(int, rollout.details["moves"]) > _MOST_MOVES

    return {**arguments, "max_episode_steps": _NO_LIMIT} if uncounted else arguments, is_out_of_moves
