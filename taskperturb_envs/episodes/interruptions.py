"""This module tells the served episodes that a server's end cut off from those that clients left open."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from taskperturb_envs.episodes.log import Logged

RUNNING, STOPPED, DIED = "running", "stopped", "died"
_CUT_OFF = "The server ended, or lost the session, while this episode was in play. Play the task again."
_MANY_STEPS = 10


class Interruptions:
    """This judges the open episodes of a folder, once it has been shown all of its episodes.

    `servers` has each server's state, and `refused` the sessions in which a client could not go on.
    """

    def __init__(self, servers: Mapping[str, str], refused: Collection[str]) -> None:
        self._servers, self._refused = servers, refused
        self.longest = 1
        self._last_start: Counter[str | None] = Counter()
        self._last_played_out: Counter[str | None] = Counter()
        self._first_left: dict[tuple[str | None, int], int] = {}

    def add(self, episode: Logged) -> None:
        if not episode.record:
            return
        server, started = episode.opening.get("server"), episode.opening["started"]
        self.longest = max(self.longest, steps := len(episode.record["actions"]))
        self._last_start[server] = max(self._last_start[server], started)
        if episode.whole or steps >= _MANY_STEPS:
            self._last_played_out[server] = max(self._last_played_out[server], started)
        if episode.is_left:
            left = 0 if episode.whole else episode.last_step
            self._first_left[server, steps] = min(self._first_left.get((server, steps), left), left)

    def judged(self, episodes: Sequence[Logged]) -> Iterator[Logged]:
        """Yield one task's episodes under one perturbation, with an error for each that was cut off."""
        for episode in episodes:
            is_cut_off = not episode.whole and self._is_cut_off(episode, episodes)
            yield episode._replace(record=None, error=_CUT_OFF) if is_cut_off else episode

    def _is_cut_off(self, episode: Logged, others: Sequence[Logged]) -> bool:
        server = episode.opening.get("server")
        if episode.opening.get("session") in self._refused:
            return True
        if not (server and episode.record) or (state := self._servers.get(server, DIED)) == RUNNING:
            return False
        # The longest episodes are at the client's limit, if it went on from one, or closed any unfinished.
        has_limit = 0 in self._first_left.values() or any(
            self._first_left.get((each, self.longest), last) < last for each, last in self._last_start.items()
        )
        is_at_limit = has_limit and len(episode.record["actions"]) == self.longest
        if is_at_limit or self._last_played_out[server] > episode.last_step:
            return False
        is_rerun = any(
            other.opening.get("server") != server and other.opening["started"] > episode.last_step
            for other in others
        )
        return state == DIED or (has_limit and is_rerun)
