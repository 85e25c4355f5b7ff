"""Reach into ScienceWorld's simulator, for the releases in `installation.SUPPORTED_VERSIONS`.

Upstream's step ticks one goal, inside a loop. This module drives the same public parts in the same order, so
that any number of goals see every tick.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError

from taskperturb_envs.core.errors import EngineError
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.results.episodes import Status
from taskperturb_envs.worlds.scienceworld.alternatives import kin
from taskperturb_envs.worlds.scienceworld.house import ROOMS, tour
from taskperturb_envs.worlds.scienceworld.recipes import GoalRecipe, VariationSetup
from taskperturb_envs.worlds.scienceworld.simulation.jvm import START_SECONDS, Call, Jvm, thrown

GOLD_SECONDS = 300
_TASKS = "scienceworld.tasks"
# The agent in the simulator knows its task by this mark alone, so that no action can print the original.
_TASK_MARK = "<the shown task>"
_JAVA_BLANKS = "".join(map(chr, range(0x21)))
_RESET_REPLY = "You reset the goal progress and focus."
_EMPTY_REPLY = (
    "Unknown action.  Type 'help' for a list of actions, and 'objects' for a list of possible object "
    "referents. "
)


def step_seed(task_id: str, moves: int) -> int:
    """Seed a step, so that nothing but the episode's own moves decides where a bee flies."""
    return derive_seed(task_id, moves)


@dataclass
class Globals:
    """This has one game's share of the simulator's global values, and the Java objects that it keeps."""

    count: int = 0
    simplifications: str | None = None
    held: list[str] = field(default_factory=list)


class Simulator:
    """A simulator is a JVM whose games take turns.

    The simulator has three global values. Its generator is seeded for each step. Its count of objects, by
    which they are told apart, and its simplifications are each game's own, and are put in place by `turn`.
    """

    def __init__(self, java: str, jar: Path) -> None:
        self.jvm = jvm = Jvm(java, jar)
        with jvm.patient(START_SECONDS):
            self.runner = jvm.java_class("scienceworld.runtime.pythonapi.PythonInterface")()
        self.random = jvm.singleton("scala.util.Random")
        self.arrays = jvm.singleton("scala.Predef")
        self._ids = jvm.singleton("util.UniqueIdentifier")
        self._simplifier = jvm.singleton("main.scala.scienceworld.runtime.SimplifierProcessor")
        self._turn = Globals()
        self._tours_planned = False

    def load(self, original: GoalRecipe, simplifications: str) -> Globals:
        """Load a world into `runner`, and make it that world's turn."""
        self._turn.count = self._ids.count()
        self._turn = turn = Globals()
        self.jvm.held = turn.held
        with self.jvm.patient(START_SECONDS):
            problem = self.runner.load(original.task, original.variation, simplifications, False)
        if problem:
            raise EngineError(f"ScienceWorld cannot set up {original.task}/{original.variation}: {problem}")
        # What "easy" stands for depends on the task.
        turn.simplifications = self._simplifier.getSimplificationsUsed().replace(" ", "")
        return turn

    def turn(self, turn: Globals) -> None:
        if turn is not self._turn:
            # Until the change is whole it is no game's turn, so one that is cut short spoils none.
            last, self._turn = self._turn, Globals()
            last.count, _ = self.jvm.call_all((self._ids, "count"), (self._ids, "count_$eq", turn.count))
            self.jvm.held = turn.held
            if turn.simplifications != last.simplifications:
                with self.jvm.scope():
                    self._simplifier.parseSimplificationStr(turn.simplifications)
            self._turn = turn

    def plan_tours(self) -> None:
        """Tell the scripted agent how to search the house.

        It would list every walk, which takes seconds and more than the heap, and keep one for later games.
        """
        if not self._tours_planned:
            tours = self.jvm.singleton("scienceworld.goldagent.PathFinder").precomputedExhaustivePaths()
            for start in ROOMS:
                legs = [[f"open door to {room}", f"go to {room}"] for room in tour(start)]
                arrays = [self.jvm.array("java.lang.String", leg) for leg in legs]
                tours.update(start, self.jvm.array("[Ljava.lang.String;", arrays))
            self._tours_planned = True

    def answers(self) -> bool:
        if self.jvm.closed:
            return False
        try:
            self._ids.count()
        except EngineError:
            return False
        return True


@dataclass
class GoalCheck:
    """This tracks one goal, with a focus of its own, because meeting a subgoal can clear the focus."""

    sequence: Any
    focus: Any
    points: int = 0
    status: Status = "open"


class Simulation:
    """A simulation is one variation's game, as upstream loads it. Java lets go of it when Python does."""

    def __init__(self, simulator: Simulator, original: GoalRecipe, simplifications: str) -> None:
        self._simulator, self._jvm, self._task_id = (
            simulator,
            simulator.jvm,
            f"{original.task}/{original.variation}",
        )
        self._turn, runner = simulator.load(original, simplifications), simulator.runner
        weakref.finalize(self, _release, weakref.ref(self._jvm), self._turn.held)
        maker = runner.taskMaker()
        only_now = [self._turn.held.pop()]
        self._families = {task: maker.getTask(task).get() for task in kin(original.task)}
        # With all 30 task types, it would take 12 MB for each game.
        self._jvm.release(only_now)
        self._interface = interface = runner.agentInterface().get()
        self._universe, self._agent = interface.universe(), interface.agent()
        self._parser, self._handler = interface.inputParser(), interface.actionHandler()
        self._new_focus = interface.objMonitor().monitoredObjects()
        self._agent.setTaskDescription(_TASK_MARK)
        self.description: str = interface.getTaskDescription()
        self.templates = self._lines(interface.getPossibleActions())
        self.checks: list[GoalCheck] = []
        self.moves = 0
        self._crash: str | None = None
        self._without_goals = len(self._turn.held)

    def take_turn(self) -> None:
        """Call this before reaching into the JVM, where another game may have played since."""
        self._simulator.turn(self._turn)

    def setup(self) -> VariationSetup:
        values: dict[str, str] = {}
        objects = []
        self.take_turn()
        with self._jvm.scope():
            for modifier in self._interface.task().taskModifiers():
                kind = modifier.getClass().getSimpleName()
                if kind == "TaskValueStr":
                    values.setdefault(modifier.key(), modifier.value())
                elif kind == "TaskObject":
                    objects.append(modifier.name())
        return VariationSetup(values, tuple(objects), self._describe)

    def begin(self, recipes: Sequence[GoalRecipe], shown: str) -> str:
        """Install the goals, and open as upstream does. No time passes, so it can be done again."""
        self.take_turn()
        self._jvm.release(self._turn.held, self._without_goals)
        monitor = self._jvm.java_class(f"{_TASKS}.goals.ObjMonitor")
        self.checks = [GoalCheck(self._task(recipe).goalSequence(), monitor(1)) for recipe in recipes]
        return self.step("look around", shown)

    def step(self, action: str, shown: str) -> str:
        command = action.strip(_JAVA_BLANKS).lower()
        if command == "task":
            return f"Task description:\n{shown}"
        if command == "help":
            return "\n\t".join(["Possible actions: ", *self.templates])
        if command == "objects":
            return "\n\t".join(["Possible object references: ", *self.objects()])
        self.take_turn()
        if self._crash is None:
            with self._jvm.scope():
                text = self._act(action)
        else:
            text = self._crash
            for check in self._open_checks():
                check.points, check.status = -100, "lost"
        return (
            text.replace(_TASK_MARK, _tidied(shown) if shown == self.description else shown) or _EMPTY_REPLY
        )

    def objects(self) -> tuple[str, ...]:
        """Return a name for each object in reach."""
        self._reseed()
        with self._jvm.scope():
            return self._lines(self._interface.getPossibleObjects())

    def valid_actions(self) -> tuple[str, ...]:
        self._reseed()
        with self._jvm.scope():
            return tuple(sorted(self._lines(self._interface.getValidActionObjectCombinations())))

    def room(self) -> str:
        self.take_turn()
        return self._crash or str(self._interface.freeActionLook())

    def inventory(self) -> str:
        self.take_turn()
        return self._crash or str(self._interface.freeActionInventory())

    def read_score(self) -> float:
        """Return the last goal's score before rounding, or -1 once it is lost."""
        check = self.checks[-1]
        return -1.0 if check.points < 0 else float(check.sequence.score())

    def read_goal_progress(self) -> str:
        return str(self.checks[-1].sequence.getProgressString())

    def reopen_goals(self) -> None:
        """Check decided goals on the next step too, as upstream does after an episode's end."""
        for check in self.checks:
            check.status = "open"

    def read_table(self, method: str) -> str:
        """Return the JSON that a method of the simulator's `AgentInterface` returns."""
        return str(getattr(self._interface, method)())

    def read_simplifications(self) -> str:
        """Return the simplifications in force, which for "easy" depend on the task."""
        return str(self._simulator.runner.getSimplificationsUsed())

    def gold_path(self, recipe: GoalRecipe, attempt: int) -> tuple[str, ...]:
        """Return the scripted agent's actions for a goal, win or lose. It uses up the game loaded last."""
        self.take_turn()
        runner, modifiers = self._simulator.runner, self._task(recipe).taskModifiers()
        self._simulator.plan_tours()
        self._simulator.random.setSeed(derive_seed(self._task_id, "gold", attempt))
        try:
            with self._jvm.patient(GOLD_SECONDS):
                path = self._families[recipe.task].mkGoldActionSequence(modifiers, runner)
        except Py4JJavaError:
            # The script takes for granted that it finds what it looks for.
            return ()
        return self._lines(path._2())

    def _act(self, action: str) -> str:
        # The parser lists all that its second argument holds, which is slow, and needs it only to teleport.
        reach = self._universe if "teleport" in action.lower() else self._agent
        _, parsed = self._jvm.call_all(self._seeding(), (self._interface, "processUserInput", action, reach))
        understood, reply, ambiguous, takes_time = self._jvm.call_all(
            (parsed, "_1"),
            (parsed, "_2"),
            (self._parser, "isInAmbiguousState"),
            (self._handler, "doQueuedActionsTakeTime"),
        )
        if not understood or ambiguous:
            return str(reply)
        text = ""
        try:
            text, focused = self._jvm.call_all(
                (self._handler, "runQueuedActions"), (self._new_focus, "nonEmpty")
            )
            self._share_focus(self._new_focus.head() if focused else None, reset=text == _RESET_REPLY)
            while self._tick(takes_time):
                self._agent.decrementWait()
                takes_time = True
        except Py4JJavaError as error:
            # Upstream answers the next action with the exception, and a lost goal.
            self._crash = thrown(error)
            self._score()
        return _tidied(text)

    def _share_focus(self, focused: Any, reset: bool) -> None:
        if focused is None and not reset:
            return
        self._new_focus.clear()
        for check in self._open_checks():
            check.focus.clearMonitoredObjects()
            if reset:
                check.sequence.reset()
            else:
                check.focus.addMonitor(focused)

    def _tick(self, takes_time: bool) -> bool:
        """Advance by one tick, and tell whether the agent is still waiting."""
        goals: list[Call] = [
            (check.sequence, "tick", check.focus, self._agent) for check in self._open_checks()
        ]
        time = [(self._universe, "clearTickProcessedRecursive", 0), (self._universe, "tick")]
        self._jvm.call_all(*goals, *(time if takes_time else ()))
        self.moves += takes_time
        return self._score(*goals)

    def _score(self, *first: Call) -> bool:
        """After the `first` calls, take in the scores. Returns True instead while the agent waits."""
        checks = self._open_checks()
        asked = [(check.sequence, method) for check in checks for method in ("score", "isCompleted")]
        waiting, *answers = self._jvm.call_all(*first, (self._agent, "isWaiting"), *asked)[len(first) :]
        if waiting and self._crash is None:
            return True
        for check, score, completed in zip(checks, answers[::2], answers[1::2], strict=True):
            check.points = round(100 * score)
            check.status = "lost" if check.points < 0 else "met" if completed else "open"
        return False

    def _open_checks(self) -> list[GoalCheck]:
        return [check for check in self.checks if check.status == "open"]

    def _reseed(self) -> None:
        self.take_turn()
        self._jvm.call_all(self._seeding())

    def _seeding(self) -> Call:
        return self._simulator.random, "setSeed", step_seed(self._task_id, self.moves)

    def _describe(self, recipe: GoalRecipe) -> str:
        self.take_turn()
        with self._jvm.scope():
            return str(self._task(recipe).description()).strip()

    def _task(self, recipe: GoalRecipe) -> Any:
        jvm, family = self._jvm, self._families[recipe.task]
        if not recipe.values:
            return family.setupGoals(recipe.variation)
        # Of two settings with one key, the first counts.
        first = [jvm.java_class(f"{_TASKS}.TaskValueStr")(key, value) for key, value in recipe.values]
        if substance := dict(recipe.values).get("objectName"):
            # A change of state takes its substance from the first modifier, which must be an object.
            nothing, nowhere = jvm.singleton("scala.None"), jvm.array("java.lang.String", [])
            thing = jvm.java_class(f"{_TASKS}.TaskObject")(substance, nothing, "", nowhere, 0, False, False)
            first.insert(0, thing)
        modifiers = jvm.array(f"{_TASKS}.TaskModifier", [*first, *family.getCombination(recipe.variation)])
        types = jvm.array("java.lang.Class", [modifiers.getClass(), jvm.java_class("java.lang.Integer").TYPE])
        private_setup = family.getClass().getDeclaredMethod("setupGoals", types)
        private_setup.setAccessible(True)
        return private_setup.invoke(family, jvm.array("java.lang.Object", [modifiers, recipe.variation]))

    def _lines(self, array: Any) -> tuple[str, ...]:
        """Fetch an array of strings in one call, where py4j would make one for each."""
        joined = self._simulator.arrays.genericWrapArray(array).mkString("\n")
        return tuple(joined.split("\n")) if joined else ()


def _release(jvm: weakref.ref[Jvm], held: list[str]) -> None:
    if running := jvm():
        running.release(held)


def _tidied(text: str) -> str:
    return " ".join(filter(None, text.strip(_JAVA_BLANKS).split(" ")))
