"""The native engine's speed against stock TextWorld on the same games, and its memory.

    python benchmarks/alfworld_speed.py FOLDER

Times are CPU time. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import process_time

import gymnasium as gym
from alfworld_parity import game_paths, stock_engine

from taskperturb_envs.worlds.alfworld import explorer

ENV_ID = "TaskPerturb/ALFWorld-v0"
REPEATS = 20


def speed(folder: Path, games: int) -> tuple[float, float]:
    """How many times faster a reset and a step are. Both engines play the explorer's actions."""
    env, stock = gym.make(ENV_ID, data=folder, split="all"), stock_engine()
    ours, theirs, steps = [0.0, 0.0], [0.0, 0.0], 0
    env.reset(seed=0, options={"perturbation": "swap"})
    for path in game_paths(folder, games):
        task_id = "/".join(path.parts[-3:-1])
        start = process_time()
        env.reset(seed=0, options={"task_id": task_id, "perturbation": "swap"})
        ours[0] += process_time() - start

        observation, history, over = env.reset(options={"task_id": task_id})[0], [], False
        while not over:
            history.append((observation, explorer(observation, history)))
            observation, _, terminated, truncated, _ = env.step(history[-1][1])
            over = terminated or truncated
        steps += len(history)
        other = next(own for own in env.get_wrapper_attr("task_ids") if own != task_id)
        for _ in range(REPEATS):
            # The engine remembers the steps of its latest game, which would flatter a repeat.
            env.reset(options={"task_id": other})
            env.reset(options={"task_id": task_id})
            start = process_time()
            for _, action in history:
                env.step(action)
            ours[1] += (process_time() - start) / REPEATS

        start = process_time()
        stock.load(json.loads(path.read_bytes()))
        stock.reset()
        loaded = process_time()
        for _, action in history:
            stock.step(action)
        theirs[0] += loaded - start
        theirs[1] += process_time() - loaded
    print(f"reset: {ours[0] / games * 1e3:.1f} ms with swap, stock {theirs[0] / games:.2f} s")
    print(f"step: {ours[1] / steps * 1e6:.1f} µs, stock {theirs[1] / steps * 1e3:.0f} ms")
    return theirs[0] / ours[0], theirs[1] / ours[1]


def memory(folder: Path) -> list[float]:
    """Peak megabytes after 1,000 and 10,000 episodes."""
    env = gym.make(ENV_ID, data=folder, split="all", perturbation=["swap", "corrupt", "reword"])
    peaks = []
    for episode in range(1, 10_001):
        env.reset(seed=episode)
        for action in env.get_wrapper_attr("solution")():
            env.step(action)
        if episode in (1_000, 10_000):
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return peaks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--games", type=int, default=20)
    arguments = parser.parse_args()
    # First, and in a process of its own, so that TextWorld is not counted.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        early, late = pool.submit(memory, arguments.folder).result()
    reset, step = speed(arguments.folder, arguments.games)
    print(f"reset is {reset:.0f} times faster (target 200), and step {step:.0f} times (target 2,000)")
    print(
        f"memory: {early:.1f} MB after 1,000 episodes, {late:.1f} MB after 10,000 (target: flat, under 150)"
    )
    return int(reset < 200 or step < 2000 or late > min(150, 1.05 * early))


if __name__ == "__main__":
    sys.exit(main())
