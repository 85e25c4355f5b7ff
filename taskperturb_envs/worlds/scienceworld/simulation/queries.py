"""What upstream's API can ask of a game, beyond what an episode needs. Call these inside `engine.game()`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from taskperturb_envs.worlds.scienceworld.simulation.simulator import Game


def read_score(game: Game) -> float:
    """The last goal's score before rounding, or -1 once it is lost."""
    check = game.checks[-1]
    return -1.0 if check.points < 0 else float(check.sequence.score())


def read_goal_progress(game: Game) -> str:
    return str(game.checks[-1].sequence.getProgressString())


def reopen_goals(game: Game) -> None:
    """Check decided goals on the next step too, as upstream does after an episode's end."""
    for check in game.checks:
        check.status = "open"


def read_table(game: Game, method: str) -> str:
    """The JSON that a method of the simulator's `AgentInterface` returns."""
    return str(getattr(game._interface, method)())


def read_simplifications(game: Game) -> str:
    """Those in force, which for "easy" depend on the task."""
    return str(game._simulator.runner.getSimplificationsUsed())
