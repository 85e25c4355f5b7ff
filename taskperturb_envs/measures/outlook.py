"""Tell whether the tasks that a run left out could settle a finding that has too little evidence."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from taskperturb_envs.measures.intervals import projected_interval
from taskperturb_envs.measures.summary import DraftRow, Place, place_of
from taskperturb_envs.measures.verdicts import CLEARED_UNDER, COIN, OFTEN, UNSURE, falls
from taskperturb_envs.results.episodes import RunRow


class Outlook:
    """An outlook notes which tasks were drawn.

    `sizes` has the number of tasks in each split, where it is known.
    """

    def __init__(self, sizes: Mapping[Place, int]) -> None:
        self._sizes = sizes
        self._clusters: dict[Place, dict[str, str]] = defaultdict(dict)

    def add(self, pair: RunRow) -> None:
        self._clusters[place_of(pair)][pair["task_id"]] = pair["cluster"]

    def add_to(self, rows: Sequence[DraftRow]) -> None:
        """Give each row `tasks_left`, and each row and kind that has too little evidence `could_settle`."""
        for row in rows:
            drawn, size = self._clusters[place_of(row)], self._sizes.get(place_of(row))
            row["tasks_left"] = left = None if size is None else max(0, size - len(drawn))
            for part in (row, *row["by_kind"]):
                undecided = left is not None and part["verdict"] == UNSURE
                part["could_settle"] = _could_settle(part, drawn, left or 0) if undecided else None


def _could_settle(part: DraftRow, clusters: Mapping[str, str], left: int) -> bool:
    """Return whether the same rates would give a verdict, once `left` more tasks were played."""
    share, growth = part["ignored_change"], 1 + left / len(clusters)
    if not left or share is None:
        return bool(left)
    drop, (least_drop, _) = part["success_drop"], part["success_drop_ci"]
    if falls(part) and (drop - least_drop) / math.sqrt(growth) < drop:
        return True
    if share in (0, 1):
        # Only new clusters narrow such an interval. A task is in one about as often as a drawn one is alone.
        sizes = list(Counter(clusters.values()).values())
        growth = 1 + left * sizes.count(1) / len(clusters) / len(sizes)
    low, high = projected_interval(share, part["ignored_change_ci"], growth)
    return high < CLEARED_UNDER or low > COIN or (low > OFTEN and high < COIN)
