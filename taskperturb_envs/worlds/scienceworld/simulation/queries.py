"""Answer what upstream's API asks of a game beyond an episode's needs. Call these in `engine.game()`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from taskperturb_envs.worlds.scienceworld.simulation.simulator import Simulation


def read_score(game: Simulation) -> float:
    """Return the last goal's score before rounding, or -1 once it is lost."""
    check = game.checks[-1]
    return -1.0 if check.points < 0 else float(check.sequence.score())


def read_goal_progress(game: Simulation) -> str:
    return str(game.checks[-1].sequence.getProgressString())


def reopen_goals(game: Simulation) -> None:
    """Check decided goals on the next step too, as upstream does after an episode's end."""
    for check in game.checks:
        check.status = "open"


def read_table(game: Simulation, method: str) -> str:
    """Return the JSON that a method of the simulator's `AgentInterface` returns."""
    return str(getattr(game._interface, method)())


def read_simplifications(game: Simulation) -> str:
    """Return the simplifications in force, which for "easy" depend on the task."""
    return str(game._simulator.runner.getSimplificationsUsed())
