"""This module has hypothesis strategies. Each takes an environment from `gym.make`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from taskperturb_envs.core.errors import MissingExtra, NoSolution, NoValidPerturbation, UsageError, one_of
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.perturbations.kinds import DRAWN
from taskperturb_envs.perturbations.validity import RULES as FAMILIES
from taskperturb_envs.validation.playthrough import PRYING, Env, Move, Playthrough

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_LONGEST_LEAD, _LONGEST_WALK, _LONGEST_JUNK = 4, 8, 40


def require_hypothesis() -> None:
    """Raise unless Hypothesis is installed.

    This is not done on import, since a check of one pinned task runs without it.
    """
    try:
        import hypothesis  # noqa: F401
    except ImportError as error:
        raise MissingExtra.needed_by("taskperturb_envs.testing", "test", error) from error


def tasks(env: Env) -> SearchStrategy[str]:
    """Return a strategy for the ids of the environment's split."""
    return among(task_ids_of(env))


def perturbations(env: Env, *families: str) -> SearchStrategy[str]:
    """Return a strategy for the built-in kinds that the world offers, of all families or those given.

    A task may refuse one. The kinds that are drawn only by name are not among them.
    """
    wanted = [one_of("family", family, FAMILIES) for family in families] or FAMILIES
    unsupported = base_of(env).world.unsupported
    if kinds := [kind for kind in DRAWN if kind.partition(".")[0] in wanted and kind not in unsupported]:
        return among(kinds)
    raise NoValidPerturbation(f"This world offers no kind of {' or '.join(wanted)}.")


def action_sequences(env: Env, task_id: str, seed: int = 0) -> SearchStrategy[list[str]]:
    """Return a strategy for a solution's start, then offered actions, requests for the task and any text.

    It never asks. Drawing plays the unperturbed task, so reset `env` afterwards.
    """

    def played(moves: list[Move]) -> list[str]:
        walk = Playthrough(env, seed, {"task_id": task_id, "perturbation": None})
        solution: list[str] = []
        with suppress(NoSolution):
            solution = walk.solution("original")
        return walk.wander(moves, solution).actions

    return walks().map(played)


def walks() -> SearchStrategy[list[Move]]:
    require_hypothesis()
    from hypothesis import strategies as st

    move = st.integers(0, 999) | st.sampled_from(PRYING) | st.text(st.characters(), max_size=_LONGEST_JUNK)
    return st.builds(_walk, st.integers(0, _LONGEST_LEAD), st.lists(move, max_size=_LONGEST_WALK))


def _walk(lead: int, moves: list[int | str]) -> list[Move]:
    return [*[None] * lead, *moves]


def among(choices: Sequence[str]) -> SearchStrategy[str]:
    """Return a strategy for one of the choices. `sampled_from` would copy millions of WebShop's ids."""
    require_hypothesis()
    from hypothesis import strategies as st

    return st.integers(0, len(choices) - 1).map(choices.__getitem__)


def task_ids_of(env: Env) -> Sequence[str]:
    base = base_of(env)
    if task_ids := (base.task_ids if base.holdout else base.world.task_ids):
        return task_ids
    raise UsageError(f"No task is in split {base.split}. Change the holdout or the split.")


def base_of(env: object) -> TaskPerturbEnv:
    if not isinstance(getattr(env, "unwrapped", None), TaskPerturbEnv):
        raise UsageError(
            f"Expected one environment from gym.make('TaskPerturb/...'), not {env!r}. "
            "To check another one, give task_key and success."
        )
    return cast(TaskPerturbEnv, cast(Env, env).unwrapped)
