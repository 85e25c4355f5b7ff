"""Offer ALFWorld as a `World`."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from numpy.random import Generator

from taskperturb_envs.core.errors import DataError, NoSolution, NoValidPerturbation, one_of
from taskperturb_envs.core.seeding import in_random_order
from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.core.splits import HasSplits
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.views import Briefing, Facets, Labels, View, check_data
from taskperturb_envs.core.words import named_slots
from taskperturb_envs.core.world import Listing, World, values_by_slot
from taskperturb_envs.worlds.alfworld import goals, names, paraphrases, planner, proposals, reasons, unclear
from taskperturb_envs.worlds.alfworld.annotations import states_goal
from taskperturb_envs.worlds.alfworld.briefing import briefing
from taskperturb_envs.worlds.alfworld.engine.game import Engine, Game, UnplayableGame
from taskperturb_envs.worlds.alfworld.engine.native import NativeEngine
from taskperturb_envs.worlds.alfworld.engine.upstream import UpstreamEngine
from taskperturb_envs.worlds.alfworld.explorer import choices
from taskperturb_envs.worlds.alfworld.games import folders
from taskperturb_envs.worlds.alfworld.games.builtin import NO_ANNOTATIONS, BuiltinGames
from taskperturb_envs.worlds.alfworld.games.files import GameFiles, listed_id
from taskperturb_envs.worlds.alfworld.games.splits import splits_of
from taskperturb_envs.worlds.alfworld.memory import RoomMemory

_GAMES_TRIED = 25


class ALFWorld(World, Listing, HasSplits):
    """This world plays ALFWorld. `split` defaults to "test", or to the split whose folder `data` is."""

    step_limit = 50
    has_solver = True
    idle_action = "look"
    privileged_demonstrator = False
    open_splits = staticmethod(splits_of)
    task_named = staticmethod(listed_id)

    def __init__(
        self,
        data: str | os.PathLike[str] = "builtin",
        split: str | None = None,
        engine: str = "native",
        *,
        _listed: Sequence[str] | None = None,
    ) -> None:
        self._native = one_of("engine", engine, ("native", "upstream")) == "native"
        check_data(data)
        self._games = BuiltinGames(split, _listed) if data == "builtin" else GameFiles(data, split, _listed)
        self._native_understudy = NativeEngine()
        self._engine: Engine = NativeEngine(self._native_understudy) if self._native else UpstreamEngine()
        self._real_understudy: Engine | None = None
        self.source = self._games.source
        self.splits = splits_of(self.source)
        self.task_ids: Sequence[str] = self._games.task_ids
        unsupported = {"swap.attribute": "ALFWorld's tasks have no attribute"}
        if data == "builtin":
            unsupported["reword.human"] = NO_ANNOTATIONS
        self.unsupported: Mapping[str, str] = unsupported
        self._task_id: str | None = None

    @staticmethod
    def type_named(name: str) -> str | None:
        return name if name in goals.TASK_TYPES else None

    def labels(self, task_id: str) -> Labels:
        folder = task_id.partition("/")[0]
        return Labels(task_type=folder.partition("-")[0], cluster=folder)

    def close(self) -> None:
        self._engine.close()
        if self._real_understudy:
            self._real_understudy.close()

    def load(self, task_id: str, seed: int) -> Task:
        """Choose a game. It has no randomness, so the seed plays no part."""
        if task_id != self._task_id:
            try:
                game = self._playable(task_id)
            except DataError as error:
                # Where no game can be played, the fault is in the data or the engine, and is no skip.
                if any(map(self._is_playable, self.task_ids[:_GAMES_TRIED])):
                    raise UnplayableGame(str(error)) from None
                raise
            self._game, self._task_id = game, task_id
            # The old one would keep its game alive until the next rehearsal, in each of a server's worlds.
            self._native_understudy = NativeEngine(self._native_understudy)
            self._solutions: dict[Goal, tuple[str, ...]] = {}
            self._names: dict[Goal, Mapping[str, Sequence[str]]] = {}
            self._present = frozenset([*game.room.receptacle_types(), *game.room.visible_types()])
            self._task = goals.located(game.goal, game.sentence, self.names(game.goal))
        return self._task

    def start(self, goals: Sequence[Goal], shown: str) -> View:
        return self._engine.start(self._game, goals, shown)

    def step(self, action: str, shown: str) -> View:
        return self._engine.step(action, shown)

    def facets(self, task_id: str, goal: Goal) -> Facets:
        """Describe the goal for a holdout. The room is the number that ends the task folder's name."""
        room = self.labels(task_id).cluster.rpartition("-")[2]
        return Facets(self.name, goals.task_type(goal), str(goal), room)

    def briefing(self) -> Briefing:
        return briefing(self._game.dialect)

    def demonstrate(self, goal: Goal, observation: Observation, history: History) -> Sequence[str]:
        return choices(goal, RoomMemory.of(observation, history), tuple(observation["actions"]))

    def reason(self, goal: Goal, observation: Observation, history: History, action: str) -> str:
        return reasons.reason(goal, RoomMemory.of(observation, history), action)

    def solve(self, goal: Goal) -> tuple[str, ...]:
        if goal not in self._solutions:
            plan = planner.plan(self._game.room, self._game.dialect, goal)
            if plan is None:
                raise NoSolution(f"nothing in {self._game.origin} can meet {dict(goal.slots)}")
            (steps,) = self.rehearse(plan, [goal])
            if steps is None:
                raise NoSolution(f"the planner knows only ALFWorld's rules, and fails on {self._game.origin}")
            # The environment checks goals after a step, so even one that is met at the start takes one.
            self._solutions[goal] = tuple(plan[:steps]) or (self.idle_action,)
        return self._solutions[goal]

    def rehearse(self, actions: Sequence[str], goals: Sequence[Goal]) -> tuple[int | None, ...]:
        engine = self._understudy()
        views = [engine.start(self._game, goals, ""), *(engine.step(action, "") for action in actions)]
        return tuple(
            next((step for step, view in enumerate(views) if view.progress[index].status == "met"), None)
            for index in range(len(goals))
        )

    def check_distinct(self, original: Goal, new: Goal) -> None:
        """Refuse a swap of target that treating the object could meet by accident.

        An object can lie in two receptacles, and stays in the second when it is taken from the first.
        """
        self._check_sentence()
        if new.form != goals.TREAT or original["target"] == new["target"]:
            return
        room, targets = self._game.room, {original["target"], new["target"]}
        for thing in room.things_of(new["object"]):
            homes = [home.type for other, home in room.sightings(new["object"]) if other == thing]
            if len(homes) > 1 and targets.intersection(homes):
                raise NoValidPerturbation("treating an object for one task can meet the other on the way")

    def slot_values(self) -> Mapping[str, Sequence[str]]:
        goal = self._task.goal
        return values_by_slot(
            goal, (other for slot, _ in goal.slots for other in self.completions(goal, [slot]))
        )

    def proposals(self, task: Task, kind: str, rng: Generator) -> Iterable[Task]:
        if kind != "corrupt.impossible":
            self._check_sentence()
        if kind == "reword.human":
            return self._annotated(task.goal, rng)
        if kind == "reword.paraphrase":
            frames = in_random_order(paraphrases.FRAMES[task.goal.form], rng)
            return (paraphrases.paraphrase(task.goal, frame, rng) for frame in frames)
        if kind == "corrupt.impossible":
            return proposals.impossible(task, self._game.room, rng)
        if kind == "reword.terse":
            return unclear.terse(task.goal)
        if kind == "corrupt.vague":
            return unclear.vague(task.goal, rng)
        if kind == "corrupt.conflict":
            return unclear.conflicts(task.goal, self.rivals(task.goal), rng)
        return proposals.swaps(task, kind.removeprefix("swap."), self._game, rng)

    def completions(self, goal: Goal, lost: Collection[str]) -> Iterable[Goal]:
        return proposals.completions(goal, lost, self._game)

    def rivals(self, goal: Goal) -> Iterable[Goal]:
        return unclear.rivals(goal, self._game)

    def names(self, goal: Goal) -> Mapping[str, Sequence[str]]:
        if goal not in self._names:
            self._names[goal] = names.slot_names(goal, self._present)
        return self._names[goal]

    def vocabulary(self) -> Collection[str]:
        usual = names.household_words()
        return usual if usual >= self._present else usual | self._present

    def folder_name(self, shown: Task, family: str) -> str:
        """Return the task folder's name, which spells out a goal, as a swap or a corruption would have it."""
        assert self._task_id is not None
        known: Mapping[str, str] = shown.slots
        if family == "corrupt":
            stated = named_slots(shown.text, self.names(shown.goal), self.vocabulary())
            # A conflict names its slot's value, and the folder must not tell which of the two that is.
            stated -= {s.slot for s in shown.spans if " and " in shown.text[s.start : s.end]}
            known = {slot: shown.goal[slot] for slot in stated}
        problem = self._game.script.problem if self._game.script else ""
        return folders.name_of(shown.goal, known, problem, self.labels(self._task_id).cluster)

    def _playable(self, task_id: str) -> Game:
        game = self._games.game(task_id)
        if self._native and (strange := _strangeness(game)):
            raise DataError(
                f"{game.origin} has {strange}, which the native engine does not know. "
                "Use engine='upstream' (on the command line, --env-arg engine=upstream)."
            )
        return game

    def _is_playable(self, task_id: str) -> bool:
        try:
            self._playable(task_id)
        except DataError:
            return False
        return True

    def _check_sentence(self) -> None:
        """Refuse a game whose sentence does not state its whole goal.

        A swap would check what its text never names, and a new wording would say more than the old.
        """
        goal, text = self._task.goal, self._task.text
        stated = goals.template_of(self._task) or states_goal(text, goal, self.names(goal))
        if self._game.extras or not stated:
            raise NoValidPerturbation("the game's own sentence does not state its whole goal")

    def _understudy(self) -> Engine:
        """Return an engine to rehearse on. The native one, where exact, saves seconds of TextWorld's."""
        if not _strangeness(self._game):
            return self._native_understudy
        self._real_understudy = self._real_understudy or UpstreamEngine()
        return self._real_understudy

    def _annotated(self, goal: Goal, rng: Generator) -> Iterator[Task]:
        assert self._task_id is not None
        slot_names = self.names(goal)
        texts = self._games.annotations(self._task_id)
        faithful = [text for text in texts if states_goal(text, goal, slot_names)]
        if not faithful:
            raise NoValidPerturbation("no annotation states the whole goal without ambiguity in this room")
        return (goals.located(goal, text, slot_names) for text in in_random_order(faithful, rng))


def _strangeness(game: Game) -> str | None:
    return f"a modified {game.dialect.unknown}" if game.dialect.unknown else game.room.oddity
