"""List the valid actions of a state that an episode has left."""

from __future__ import annotations

from typing import NamedTuple

from taskperturb_envs.worlds.scienceworld.world import ScienceWorld


class Moment(NamedTuple):
    """A moment names a state of the world by how it was reached."""

    simplifications: str
    task_id: str
    actions: tuple[str, ...]


class Past:
    """This lists the valid actions of an earlier state, by playing to it in another world."""

    def __init__(self) -> None:
        self._world: ScienceWorld | None = None
        self._at: Moment | None = None

    def list_valid(self, wanted: Moment) -> list[str]:
        at, self._at = self._at, None
        if not (self._world and at and at.simplifications == wanted.simplifications):
            self.close()
            self._world = ScienceWorld(split="all", simplifications=wanted.simplifications)
        if not (at and at == wanted._replace(actions=wanted.actions[: len(at.actions)])):
            self._world.start([self._world.load(wanted.task_id, 0).goal], "")
            at = wanted._replace(actions=())
        for action in wanted.actions[len(at.actions) :]:
            self._world.step(action, "")
        self._at = wanted
        return list(self._world.valid_actions(()))

    def close(self) -> None:
        if self._world:
            self._world.close()
        self._world = self._at = None
