"""This module finds the simplifications that ScienceWorld conversations were played under, by replay."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.world import World
from taskperturb_envs.datasets.conversations.harnesses import Harness
from taskperturb_envs.datasets.conversations.replaying import Replay, replay

_EASY = ("teleportAction", "openDoors", "selfWateringFlowerPots")
"""These are the parts of `easy` that an episode can show. Its last only takes actions away."""
_SHOWN = (*_EASY, "openContainers")


def find_simplifications(
    world_with: Callable[[str], World], harness: Harness, samples: Sequence[Replay], given: str
) -> str:
    """Return the `given` ones, with each added or removed that brings the world nearer to the samples."""

    @cache
    def nearness(simplifications: str) -> float:
        world, total = world_with(simplifications), 0.0
        for sample in samples:
            with suppress(UsageError):
                found = replay(world, harness, sample.task_id, sample.conversation, sample.stated_in, False)
                total += found.won + found.likeness if found else 0
        return total

    if all(sample.won and sample.exact for sample in samples):
        return given
    best = given
    for name in _SHOWN:
        names = set(_EASY if best == "easy" else filter(None, best.split(","))) ^ {name}
        best = max((best, ",".join(sorted(names))), key=nearness)
    # Most published conversations were played under `easy`, of which a few may show only a part.
    return best if best == given else max(("easy", best), key=nearness)
