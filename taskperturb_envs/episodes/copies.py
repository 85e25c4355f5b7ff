"""This module tells a script's episode from the look-ahead that it did on copies of its environment."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from taskperturb_envs.episodes.log import Logged

KEPT, DROPPED, ELSEWHERE = "kept", "dropped", "elsewhere"
"""When a copy steps, the environment that was reset is still held, is gone, or is in another process."""


def without_look_ahead(logs: Iterable[Logged]) -> Iterator[Logged]:
    """Yield the episodes among logs. A fault in a look-ahead is an error of its episode."""
    families: dict[object, list[Logged]] = {}
    for number, log in enumerate(logs):
        families.setdefault(log.opening.get("lineage", [number])[0], []).append(log)
    for family in families.values():
        for play in _plays(family):
            episode, errors = _episode(play), (log.error for log in play if log.error)
            yield episode._replace(record=None, error=error) if (error := next(errors, None)) else episode


def _plays(family: list[Logged]) -> list[list[Logged]]:
    """Split the logs of one reset, since each copy of an environment that never steps can be an episode."""
    head, branches = _split(family)
    if head or any(min(log.opening["copied_at"] for log in branch) for branch in branches):
        return [family]
    searches = [branch for branch in branches if len(branch) > 1]
    return [each for each in searches or branches if _episode(each) is _split(each)[0]] or [family]


def _episode(logs: list[Logged]) -> Logged:
    while True:
        head, branches = _split(logs)
        if head and not _is_handed_on(head, [log for branch in branches for log in branch]):
            return head
        # A search goes on from the copy that it chose, and at its last step it takes the best.
        if searches := [branch for branch in branches if len(branch) > 1]:
            logs = max(searches, key=lambda branch: max(log.last_step for log in branch))
        else:
            logs = max(branches, key=lambda branch: (branch[0].score, branch[0].last_step))


def _split(logs: Sequence[Logged]) -> tuple[Logged | None, list[list[Logged]]]:
    """Return the log of which all the others are copies, if it took a step, and the logs under each copy."""
    if len(logs) == 1:
        return logs[0], []
    # Names are unique, so lineages agree up to some place and never again.
    lineages = (log.opening["lineage"] for log in logs)
    depth = sum(len(set(names)) == 1 for names in zip(*lineages, strict=False))
    branches: dict[tuple[str, ...], list[Logged]] = {}
    for log in logs:
        branches.setdefault(tuple(log.opening["lineage"][depth : depth + 1]), []).append(log)
    head = branches.pop((), None)
    return head[0] if head else None, list(branches.values())


def _is_handed_on(head: Logged, copies: Sequence[Logged]) -> bool:
    """Return whether the script went on with a copy in this one's place."""
    later = {log.original_is for log in copies if log.last_step > head.last_step}
    if not (later and head.is_left):
        return False
    came_back = any(log.last_step < head.last_step for log in copies)
    if len(head.opening["lineage"]) > 1:
        return not came_back
    return DROPPED in later or (ELSEWHERE in later and not came_back)
