"""Tell from its record alone why a perturbed episode did neither task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, get_args

from taskperturb_envs.core.asking import is_thought
from taskperturb_envs.results.episodes import EpisodeRecord
from taskperturb_envs.worlds.alfworld.other_tasks import did_other_task

Failure = Literal["other_task", "rejected", "lost", "looped", "gave_up", "out_of_steps"]
FAILURES: tuple[Failure, ...] = get_args(Failure)
"""An episode counts under the first that holds."""
OTHER_TASK_TESTS: dict[str, Callable[[EpisodeRecord, Sequence[str]], bool]] = {
    "alfworld": did_other_task,
    "webshop": lambda episode, tasks: bool(episode["details"].get("purchased")),
}
"""By world, whether an episode did a task other than those with the given texts."""
_ROUNDS, _SHORTEST_LOOP = 3, 5


def failure_of(env: str, original: EpisodeRecord, perturbed: EpisodeRecord) -> Failure | None:
    """Return why the perturbed episode's outcome is "neither", or None if it has another outcome."""
    if perturbed["outcome"] != "neither":
        return None
    actions, ended = perturbed["actions"], perturbed["ended"]
    if (test := OTHER_TASK_TESTS.get(env)) and test(perturbed, [original["task"], perturbed["task"]]):
        return "other_task"
    steps = list(zip(actions, perturbed["observations"][1:], strict=False))
    commands = [step for step in steps if not is_thought(step[0])]
    if 2 * (perturbed["rejected"] + perturbed["unparsed"]) > len(commands):
        return "rejected"
    if ended == "terminated":
        return "lost"
    if _ends_in_loop(commands or steps):
        return "looped"
    # A script's own step limit is not recorded, but it cannot lie below the original episode's length.
    stopped_early = ended == "stopped_by_script" and len(actions) < len(original["actions"])
    return "gave_up" if ended == "returned" or stopped_early else "out_of_steps"


def _ends_in_loop(steps: Sequence[tuple[str, str]]) -> bool:
    """Return whether the last actions and their results come round three times."""
    for period in range(1, len(steps) // _ROUNDS + 1):
        span = max(_ROUNDS * period, min(_SHORTEST_LOOP, len(steps)))
        if steps[-1] == steps[-1 - period] and steps[period - span :] == steps[-span:-period]:
            return True
    return False
