"""This module has the order in which a batch goes through its tasks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from taskperturb_envs.core.seeding import derive_rng, derive_seed, in_random_order

_IDS_IN_FINGERPRINT = 4096


class TaskOrder:
    """This goes through the tasks in one shuffled pass after another.

    A place in it is a number, which a checkpoint can hold.
    """

    def __init__(self, task_ids: Sequence[str]) -> None:
        self.task_ids = task_ids
        self._pass: tuple[int, int] | None = None
        self._drawn: list[str] = []
        self._rest: Iterator[str] = iter(())

    def task_at(self, seed: int, place: int) -> str:
        number, index = divmod(place, len(self.task_ids))
        if self._pass != (seed, number):
            self._pass, self._drawn = (seed, number), []
            self._rest = in_random_order(self.task_ids, derive_rng(seed, "pass", number))
        while len(self._drawn) <= index:
            self._drawn.append(next(self._rest))
        return self._drawn[index]

    def fingerprint(self) -> int:
        """Return a fingerprint of a sample of the ids, since there can be millions."""
        ids = self.task_ids
        sample = range(0, len(ids), len(ids) // _IDS_IN_FINGERPRINT + 1)
        return derive_seed(len(ids), *(ids[index] for index in sample))
