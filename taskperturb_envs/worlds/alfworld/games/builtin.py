"""Generate household tasks, for work that needs no download. They are not the benchmark.

Any change to a draw here changes the tasks, and so needs a new `-vN`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf, log
from random import Random

from taskperturb_envs.core.errors import NoValidPerturbation, one_of
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.task import Goal
from taskperturb_envs.core.views import Source
from taskperturb_envs.core.world import split_holding
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.engine.dialects import CURRENT
from taskperturb_envs.worlds.alfworld.engine.game import Game
from taskperturb_envs.worlds.alfworld.engine.room import Room
from taskperturb_envs.worlds.alfworld.games.household import BATHROOM, BEDROOM, KITCHEN, LOUNGE
from taskperturb_envs.worlds.alfworld.games.layouts import ROOM_COUNT, furnished, kind_of
from taskperturb_envs.worlds.alfworld.planner import is_feasible
from taskperturb_envs.worlds.alfworld.proposals import has_alternative, weight

NO_ANNOTATIONS = "built-in rooms have no human annotations; ALFRED's come with the official data"
ROOMS = {"test": range(20), "valid": range(20, 40), "train": range(40, ROOM_COUNT), "all": range(ROOM_COUNT)}
_ALIASES = {"valid_seen": "valid", "valid_unseen": "test"}
# Tasks in each room, in the order of `goals.TASK_TYPES`: put, clean, heat, cool, two, look.
_TASK_COUNTS = {
    KITCHEN: (1, 3, 3, 4, 1, 0),
    BATHROOM: (4, 5, 0, 0, 3, 0),
    BEDROOM: (4, 0, 0, 0, 3, 5),
    LOUNGE: (4, 0, 0, 0, 3, 5),
}


class BuiltinGames:
    def __init__(self, split: str | None, listed: Sequence[str] | None = None) -> None:
        split = one_of("split", "test" if split is None else split, [*ROOMS, *_ALIASES])
        if listed and split == "all":
            split = split_holding(listed, {name: set(BuiltinGames(name).task_ids) for name in ROOMS})
        self.source = Source("builtin", split, {})
        self.task_ids: list[str] = sorted(
            f"{task_type}-{kind}-{number:03}/trial_{trial}"
            for number in ROOMS[_ALIASES.get(split, split)]
            for kind in [kind_of(number)]
            for task_type, trials in zip(goals.TASK_TYPES, _TASK_COUNTS[kind], strict=True)
            for trial in range(trials)
        )

    def game(self, task_id: str) -> Game:
        task_type, _, number = task_id.partition("/")[0].split("-")
        rng = Random(derive_seed("alfworld", task_id))
        while True:
            room = furnished(int(number), rng)
            for goal in _race(task_type, room, rng):
                if is_feasible(room, CURRENT, goal):
                    sentence = goals.worded(goal, rng.choice(goals.TEMPLATES[goal.form])).text
                    game = Game(f"built-in task {task_id}", room, goal, sentence, CURRENT, None)
                    if has_alternative(goal, game):
                        return game

    def annotations(self, task_id: str) -> list[str]:
        raise NoValidPerturbation(NO_ANNOTATIONS)


def _race(task_type: str, room: Room, rng: Random) -> Iterator[Goal]:
    """Draw the room's goals of this type by weight, without replacement."""
    form, action = goals.TASK_TYPES[task_type]
    places = room.visible_types("toggleable") if form == goals.LOOK else room.receptacle_types()
    # A swap must leave the original value, which flattens its weights. The root matches that.
    weights = {place: usual**0.5 for place in places if (usual := weight(action, place))}
    things, places, random = room.visible_types("pickupable"), list(weights), rng.random
    waits = [-log(1.0 - random()) / rate for rate in [*weights.values()] * len(things)]
    for _ in waits:
        first = waits.index(min(waits))
        waits[first] = inf
        yield goals.make_goal(task_type, things[first // len(places)], places[first % len(places)])
