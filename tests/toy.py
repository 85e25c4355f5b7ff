"""A world small enough to reason about, in which goals have partial scores and can be lost."""

import gymnasium as gym

from taskperturb_envs.core.errors import EngineError, NoSolution
from taskperturb_envs.core.seeding import shuffled
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.world import MET, OPEN, Labels, Progress, Source, View, World
from taskperturb_envs.envs.env import TaskPerturbEnv

TEMPLATE = "ring the {colour} bell, only the {colour} one"


def bell_task(colour):
    return Task.render(Goal.of("ring", colour=colour), TEMPLATE)


class Bells(World):
    """`touch X` is half of a goal, `ring X` meets it, `break X` loses it, and `shake` rings every bell."""

    source = Source("toy", "test", {})
    step_limit = 10
    idle_action = "wait"
    unsupported = {}  # noqa: RUF012

    def __init__(self, colours=("yellow", "purple"), task_ids=None):
        self.colours, self.task_ids = colours, task_ids or colours

    def labels(self, task_id):
        return Labels("ring", task_id)

    def load(self, task_id, seed):
        return bell_task(task_id)

    def start(self, goals, shown):
        self._goals = goals
        return self.step("wait", shown)

    def step(self, action, shown):
        if action == "crash":
            raise EngineError("The bells fell down.")
        actions = tuple(f"ring {colour}" for colour in self.colours)
        return View(f"Task: {shown}", actions, tuple(_progress(action, goal) for goal in self._goals))

    def solve(self, goal):
        if goal["colour"] not in self.colours:
            raise NoSolution("there is no such bell")
        return f"touch {goal['colour']}", f"ring {goal['colour']}"

    def rehearse(self, actions, goals):
        return tuple(
            next((i for i, action in enumerate(actions, 1) if _progress(action, goal) == MET), None)
            for goal in goals
        )

    def proposals(self, task, kind, rng):
        colours = {"swap.object": self.colours, "corrupt.impossible": ["silver"]}.get(kind, [])
        return [task.with_slot("colour", colour) for colour in shuffled(colours, rng)]

    def completions(self, goal, lost):
        return [bell_task(colour).goal for colour in self.colours if lost or colour == goal["colour"]]

    def names(self, goal):
        return {"colour": [goal["colour"]]}

    def vocabulary(self):
        return self.colours


def _progress(action, goal):
    verb, _, colour = ("ring", "", goal["colour"]) if action == "shake" else action.partition(" ")
    results = {"touch": Progress(0.5, "open"), "ring": MET, "break": Progress(0.0, "lost")}
    return results.get(verb, OPEN) if colour == goal["colour"] else OPEN


def bells(world=Bells, **arguments):
    return gym.wrappers.TimeLimit(TaskPerturbEnv(world, **arguments), world.step_limit)
