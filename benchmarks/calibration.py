"""What the finding says of agents whose behaviour under a swap is known, over many runs.

    python benchmarks/calibration.py ENV [--data FOLDER] [--episodes N] [--runs N] [--agent NAME]

Each run has a seed of its own, which draws the swaps and the agents' luck. It exits with 1 if an agent gets
the wrong verdicts in too many runs.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any, NamedTuple

from taskperturb_envs import NoSolution, NoValidPerturbation
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.registration import make
from taskperturb_envs.measures.verdicts import BREAKS, IGNORES, PULLED, READS, UNSURE, VERDICTS
from taskperturb_envs.policies.policy import Actor, Policy
from taskperturb_envs.runs.diagnose import DIAGNOSE
from taskperturb_envs.runs.execution.runner import Scale
from taskperturb_envs.runs.plan import Draw, Plan

ORIGINAL, SWAP, THIRD, IDLE, WANDER = "original", "swap", "third", "idle", "wander"
_THIRD_TRIES = 8


class Knowledge(NamedTuple):
    """`solutions` has, by task id, those of the original task, its swap and a third task."""

    seed: int
    solutions: Mapping[str, Mapping[str, Sequence[str]]]
    familiar: Collection[str]


class Situation(NamedTuple):
    """`luck` is drawn for each episode, and `habit` once for both episodes of a task."""

    shown: str
    familiar: bool
    luck: float
    habit: float


class Known(NamedTuple):
    """An agent, the verdicts that are right for it, and the share of runs that must give one of them."""

    does: Callable[[Situation], str]
    verdicts: Collection[str]
    target: float


def _when_unfamiliar(otherwise: str) -> Known:
    return Known(lambda now: now.shown if now.familiar else otherwise, [BREAKS], 0.95)


def _one_habit(now: Situation, share: float) -> str:
    """On that share of tasks it does the same in both episodes, be it the original or the swap."""
    return now.shown if now.habit >= share else ORIGINAL if now.habit < share / 2 else SWAP


_UNCLEARED = [verdict for verdict in VERDICTS if verdict != READS]
AGENTS = {
    "reader": Known(lambda now: now.shown, [READS], 1),
    "habit": Known(partial(_one_habit, share=1), [IGNORES], 0.95),
    "memorizer": Known(lambda now: ORIGINAL, [PULLED], 1),
    "coin": Known(lambda now: ORIGINAL if now.luck < 0.5 else SWAP, [UNSURE], 0.95),
    "weak reader": Known(lambda now: now.shown if now.luck < 0.6 else IDLE, [READS, UNSURE], 0.95),
    "some habit": Known(partial(_one_habit, share=0.15), _UNCLEARED, 0.9),
    "some memory": Known(lambda now: ORIGINAL if now.habit < 0.15 else now.shown, _UNCLEARED, 0.9),
    "idler": _when_unfamiliar(IDLE),
    "wanderer": _when_unfamiliar(WANDER),
    "third task": _when_unfamiliar(THIRD),
}


def solve(env: str, arguments: Mapping[str, object], episodes: int | str, seed: int = 0) -> Knowledge:
    """An agent with a habit does the swapped task in an original episode too, so it has to know both."""
    solutions, familiar = {}, set()
    with make(env, arguments) as stage:
        for task_id in Draw.of(env, arguments, episodes, seed).task_ids:
            with suppress(NoValidPerturbation, NoSolution):
                swap = stage.settle(derive_seed(seed, task_id), task_id, "swap")
                tasks = {ORIGINAL: swap.original, SWAP: swap.applied.task}
                others = (stage.settle(n, task_id, "swap").applied.task for n in range(_THIRD_TRIES))
                if third := next((task for task in others if task.goal != tasks[SWAP].goal), None):
                    tasks[THIRD] = third
                found = {name: stage.world.solve(task.goal) for name, task in tasks.items()}
                solutions[task_id] = found
                familiar.add(swap.original.text)
    return Knowledge(seed, solutions, familiar)


def _actor(agent: Known, knowledge: Knowledge, env: TaskPerturbEnv) -> Actor:
    task_id, shown = env.episode.assignment.task_id, SWAP if env.episode.family == "swap" else ORIGINAL
    luck, habit = (Random(repr((knowledge.seed, task_id, about))) for about in (shown, "habit"))
    familiar = env.episode.shown_task.text in knowledge.familiar
    chosen = agent.does(Situation(shown, familiar, luck.random(), habit.random()))
    script = knowledge.solutions[task_id].get(chosen, ())

    def act(observation: Any, history: Any, seed: int) -> str:
        if chosen == WANDER:
            offered = env.world.valid_actions(observation["actions"])
            return luck.choice([action for action in offered if action.startswith("go ")] or offered)
        return script[len(history)] if script[len(history) :] else env.world.idle_action

    return act


def measure(names: Sequence[str], env: str, arguments: Mapping[str, object], knowledge: Knowledge) -> Any:
    """Each agent's row of the summary of one run."""
    policies = [Policy(name, partial(_actor, AGENTS[name], knowledge), privileged=True) for name in names]
    worlds = {env: {**arguments, "tasks": list(knowledge.solutions)}}
    plan = Plan.make(worlds, policies, "swap", "all", knowledge.seed)
    return {row["policy"]: row for row in DIAGNOSE.run(plan, None, Scale(1, "local", None, False))["rows"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("--data")
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--agent", choices=AGENTS, action="append")
    given = parser.parse_args()
    arguments = {"data": given.data} if given.data else {}
    verdicts: dict[str, Counter[str]] = {name: Counter() for name in given.agent or AGENTS}
    for seed in range(given.runs):
        knowledge = solve(given.env, arguments, given.episodes or "all", seed)
        for name, row in measure(list(verdicts), given.env, arguments, knowledge).items():
            verdicts[name][row["verdict"]] += 1
    missed = False
    for name, counts in verdicts.items():
        agent = AGENTS[name]
        right = sum(counts[verdict] for verdict in agent.verdicts)
        print(f"{name}: {dict(counts)}; right in {right} of {given.runs}, target {agent.target:.0%}")
        missed |= right < agent.target * given.runs
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
