"""This module joins the logged episodes in which a script or a server's client tried one task again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from taskperturb_envs.episodes.log import Logged, Opening


def settings_of(opening: Opening) -> dict[str, object]:
    """Return the arguments of a logged episode's environment that decide how it goes."""
    return {key: value for key, value in opening["arguments"].items() if key not in ("data", "split")}


def same_conditions(first: Logged, second: Logged) -> bool:
    """Return whether two episodes on one task id had one text and one set of rules."""
    # A reset that failed has no text.
    texts = {episode.opening["original_task"] for episode in (first, second)} - {""}
    return len(texts) <= 1 and settings_of(first.opening) == settings_of(second.opening)


def attempt_series(episodes: Iterable[Logged], retries: bool = True) -> list[list[Logged]]:
    """Sort one task's episodes into series, in which each began after the last step of the one before.

    Episodes that were played side by side are thus in different series. Without `retries`, only an
    episode that ended in an error has a next attempt.
    """
    series: list[list[Logged]] = []
    for episode in sorted(episodes, key=lambda logged: logged.opening["started"]):
        before = (
            each
            for each in series
            if (retries or each[-1].error)
            and each[-1].last_step <= episode.opening["started"]
            and each[-1].opening["split"] == episode.opening["split"]
            and same_conditions(each[-1], episode)
        )
        if chosen := min(before, key=lambda each: (not each[-1].error, each[-1].is_won), default=None):
            chosen.append(episode)
        else:
            series.append([episode])
    return series


def last_attempt(series: Sequence[Logged]) -> Logged:
    """Return a series as one episode, in the form of an agent's. An earlier error is no attempt."""
    last, earlier = series[-1], [attempt.record for attempt in series[:-1] if attempt.record]
    if last.record and earlier:
        return last._replace(record={**last.record, "earlier_attempts": earlier})
    return last


class Replays:
    """This tells a client that retries from one that plays its tasks in rounds, as a trainer does in epochs.

    The one plays again what it failed, and the other also what it solved.
    """

    def __init__(self) -> None:
        self._counts: Counter[tuple[int, bool, bool]] = Counter()

    def add(self, episodes: Iterable[Logged]) -> None:
        """Take in the episodes of one task under one perturbation. Groups tell nothing."""
        series = attempt_series(episode for episode in episodes if episode.record)
        if len(series) == 1:
            for turn, attempt in enumerate(series[0], 1):
                self._counts[turn, attempt.is_won, turn < len(series[0])] += 1

    def are_retries(self, episodes: Sequence[Logged]) -> bool:
        """Return whether one task's episodes are retries. With no win to go by, a train task's are not."""
        if len(attempt_series(episodes)) > 1:
            return False
        after_win, after_failure = self._replayed(won=True), self._replayed(won=False)
        if after_win is None:
            return not any(episode.opening.get("train") for episode in episodes)
        return 2 * after_win < (after_failure or 0)

    def _replayed(self, won: bool) -> float | None:
        """Return the share of wins, or of failures, that were played again, in all but the last round."""
        rounds = {turn for turn, _, replayed in self._counts if replayed}
        again, once = (
            sum(self._counts[turn, won, replayed] for turn in rounds) for replayed in (True, False)
        )
        return again / (again + once) if again + once else None
