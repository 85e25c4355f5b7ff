"""Map ScienceWorld's rooms and doors, which are the same in every variation."""

from __future__ import annotations

from collections import deque

_DOORS = (
    *(("hallway", room) for room in ("kitchen", "workshop", "art studio", "living room", "bedroom")),
    ("hallway", "greenhouse"),
    ("kitchen", "bathroom"),
    *(("outside", room) for room in ("kitchen", "greenhouse", "foundry")),
)
ROOMS = tuple(dict.fromkeys(room for door in _DOORS for room in door))


def tour(start: str) -> tuple[str, ...]:
    """Return the rooms entered on a shortest walk from `start` through all of them."""
    walks: deque[tuple[str, ...]] = deque([(start,)])
    reached = set()
    while len(set(walk := walks.popleft())) < len(ROOMS):
        for room in (a if b == walk[-1] else b for a, b in _DOORS if walk[-1] in (a, b)):
            if (state := (room, frozenset(walk))) not in reached:
                reached.add(state)
                walks.append((*walk, room))
    return walk[1:]
