"""Check every one of ScienceWorld's 30 task types on the real simulator.

    python benchmarks/scienceworld_sweep.py [--check NAME]... [--task TYPE]... [--split SPLIT] [--seed N]

repeat  A fresh process with an empty cache finds the same solution, and plays the same episode.
stock   The stock package, with the same hashes and seeds, gives the same observations and scores.

It plays one variation of each type, and exits with 1 if a check fails. `taskperturb validate` checks
the perturbations.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any
from unittest import mock

import gymnasium as gym

from taskperturb_envs import NoSolution
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.files.cache import CACHE_VARIABLE
from taskperturb_envs.worlds.scienceworld.catalog import VARIATIONS, parts
from taskperturb_envs.worlds.scienceworld.simulation.jvm import SAME_HASHES
from taskperturb_envs.worlds.scienceworld.simulation.simulator import step_seed

ENV_ID = "TaskPerturb/ScienceWorld-v0"
DETAILS = ("room", "inventory", "raw_score", "moves")
CHECKS = ("repeat", "stock")
# They take no time, so a solution still wins after them.
ASIDES = ("help", "objects", " Task ", "the task", "inventory", "no such action", "")
_FRESH = """
import json, sys, gymnasium, taskperturb_envs
env = gymnasium.make(sys.argv[1], split=sys.argv[3])
seen = [env.reset(seed=0, options={"task_id": sys.argv[2]})]
seen += [env.step(action) for action in json.load(sys.stdin)]
try:
    print(json.dumps([seen, env.unwrapped.solution()]))
except taskperturb_envs.NoSolution:
    print(json.dumps([seen, []]))
"""


class Failed(Exception):
    pass


def solution(env: Any) -> list[str]:
    try:
        return env.unwrapped.solution()
    except NoSolution:
        return []


def check_repeat(env: Any, task_id: str) -> str:
    """Here the solution is found first, after other episodes. There it is found last."""
    seen = [env.reset(seed=0, options={"task_id": task_id})]
    found = solution(env)
    actions = [*ASIDES, *(found or ["wait"])]
    seen += [env.step(action) for action in actions]
    with tempfile.TemporaryDirectory() as cache:
        fresh = subprocess.check_output(
            [sys.executable, "-c", _FRESH, ENV_ID, task_id, seen[0][1]["split"]],
            input=json.dumps(actions).encode(),
            env=os.environ | {CACHE_VARIABLE: cache},
        )
    if json.loads(fresh) != json.loads(json.dumps([seen, found])):
        raise Failed("the episode or the solution differs in a fresh process")
    return f"{len(actions)} steps"


@contextmanager
def stock_env() -> Iterator[Any]:
    from scienceworld import ScienceWorldEnv

    with mock.patch.dict(os.environ, JAVA_TOOL_OPTIONS=" ".join(SAME_HASHES)):
        stock = ScienceWorldEnv(envStepLimit=10**6)
    try:
        yield stock
    finally:
        stock.close()
        stock._gateway.java_process.communicate()
        stock._obj_tree_tempdir.cleanup()


def compare_with_stock(
    env: Any, stock: Any, task_id: str, actions: Iterable[str], simplifications: str = ""
) -> int:
    """Return how many steps were equal. `env` must give all `DETAILS`."""
    random = getattr(getattr(stock._gateway.jvm.scala.util, "Random$"), "MODULE$")
    stock.load(*parts(task_id), simplifications)
    # Listing the valid actions is most of stock's time, so that is compared on the last step alone.
    with mock.patch.object(stock, "get_valid_action_object_combinations", list):
        text, theirs = stock.reset()
        observation, ours = env.reset(seed=0, options={"task_id": task_id})
        _compare(stock.get_task_description(), observation["task"], "the description")
        _compare(tuple(stock.get_possible_actions()), observation["actions"], "the templates")
        _compare((text, theirs["score"]), (observation["text"], ours["raw_score"]), "the reset")
        steps = 0
        for action in actions:
            random.setSeed(step_seed(task_id, theirs["moves"]))
            text, _, done, theirs = stock.step(action)
            observation, _, terminated, truncated, ours = env.step(action)
            _compare(
                [text, done, *(theirs[key] for key in ("look", "inv", "score", "moves"))],
                [observation["text"], terminated, *(ours[key] for key in DETAILS)],
                f"step {steps}, {action!r}",
            )
            steps += 1
            if terminated or truncated:
                break
    random.setSeed(step_seed(task_id, theirs["moves"]))
    valid = env.unwrapped.world.valid_actions(observation["actions"])
    _compare(stock.get_valid_action_object_combinations(), list(valid), "the valid actions")
    return steps


def random_actions(env: Any, seed: str, count: int) -> Iterator[str]:
    """Valid actions, each chosen in the state that the last one left. A focus would end the episode."""
    rng = derive_rng(seed)
    for _ in range(count):
        valid = [action for action in env.unwrapped.world.valid_actions(()) if not action.startswith("focus")]
        verb = rng.choice(sorted({action.split()[0] for action in valid}))
        yield str(rng.choice([action for action in valid if action.split()[0] == verb]))


def check_stock(env: Any, stock: Any, task_id: str) -> str:
    env.reset(seed=0, options={"task_id": task_id})
    steps = compare_with_stock(env, stock, task_id, [*ASIDES, *solution(env)])
    steps += compare_with_stock(env, stock, task_id, random_actions(env, task_id, 10))
    return f"{steps} steps"


def _compare(theirs: object, ours: object, what: str) -> None:
    if theirs != ours:
        raise Failed(f"{what}: stock gave {theirs!r}, and the environment {ours!r}")


def sweep(checks: Sequence[str], types: Sequence[str], split: str, seed: int) -> bool:
    passed: Counter[str] = Counter()
    failures = 0
    with gym.make(ENV_ID, split=split) as env, stock_env() as stock:
        detailed = gym.make(ENV_ID, split=split, details=DETAILS)
        run = {
            "repeat": lambda task_id: check_repeat(env, task_id),
            "stock": lambda task_id: check_stock(detailed, stock, task_id),
        }
        drawn = islice(env.unwrapped.world.sample(derive_rng(seed)), len(VARIATIONS))
        task_ids = sorted(task_id for task_id in drawn if parts(task_id)[0] in types)
        for task_id in task_ids:
            for check in checks:
                try:
                    result = f"ok, {run[check](task_id)}"
                    passed[check] += 1
                except Failed as failure:
                    result = f"FAILED: {failure}"
                    failures += 1
                print(f"{task_id} {check}: {result}", flush=True)
        detailed.close()
    for check in checks:
        print(f"{check}: {passed[check]} of {len(task_ids)} task types")
    return not failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="append", choices=CHECKS)
    parser.add_argument("--task", action="append", choices=list(VARIATIONS), metavar="TYPE")
    parser.add_argument("--split", default="test")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    sys.exit(not sweep(given.check or CHECKS, given.task or list(VARIATIONS), given.split, given.seed))
