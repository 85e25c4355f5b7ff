"""A win of a task that someone else played."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from taskperturb_envs.datasets.conversations.replaying import Replay


class Recording(NamedTuple):
    """A stored episode that won its original task. A `conversation` keeps its own observations."""

    actions: Sequence[str]
    observations: Sequence[str]
    privileged: bool
    conversation: Replay | None = None
