"""Time a step against the stock package, and follow memory over many resets. Linux only.

    python benchmarks/scienceworld_speed.py [speed] [memory]

Times are processor time, of Python and its JVM together, so other work on the machine does not count.
"""

from __future__ import annotations

import argparse
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym

from taskperturb_envs import NoSolution
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.worlds.scienceworld.catalog import parts

ENV_ID = "TaskPerturb/ScienceWorld-v0"
TASKS = (
    "freeze/0",
    "use-thermometer/0",
    "power-component/0",
    "test-conductivity/0",
    "find-animal/0",
    "grow-plant/0",
    "chemistry-mix-paint-tertiary-color/0",
    "lifespan-longest-lived/0",
    "inclined-plane-determine-angle/0",
)
RESETS = 200


def processor_seconds(jvm: int) -> float:
    fields = Path(f"/proc/{jvm}/stat").read_text().split()
    return time.process_time() + (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int, field: str = "VmRSS") -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def speed() -> None:
    """Play each task's solution on each side. The first pass warms up the JIT compilers."""
    from scienceworld import ScienceWorldEnv

    stock, env = ScienceWorldEnv(envStepLimit=10**6), gym.make(ENV_ID, split="all")
    stock_jvm, engine = stock._gateway.java_process.pid, env.unwrapped.world.engine
    seconds: Counter[str] = Counter()
    counts: Counter[str] = Counter()

    @contextmanager
    def timed(name: str, jvm: int, count: int = 1) -> Iterator[None]:
        before = processor_seconds(jvm)
        yield
        seconds[name] += processor_seconds(jvm) - before
        counts[name] += count

    def play(name: str, step: Callable[[str], Any], jvm: int, actions: Sequence[str]) -> None:
        with timed(name, jvm, len(actions)):
            for action in actions:
                step(action)

    for _ in range(2):
        seconds.clear()
        counts.clear()
        for task_id in TASKS:
            env.reset(seed=0, options={"task_id": task_id, "perturbation": "swap"})
            actions = env.unwrapped.solution("original")
            play("step, two goals", env.step, engine.pid, actions)
            with timed("reset", engine.pid):
                env.reset(seed=0, options={"task_id": task_id})
            play("step, one goal", env.step, engine.pid, actions)
            stock.load(*parts(task_id))
            with timed("reset, stock", stock_jvm):
                stock.reset()
            play("step, stock", stock.step, stock_jvm, actions)
    each = {name: seconds[name] / counts[name] for name in sorted(counts)}
    for name, cost in each.items():
        ratio = each[f"{name.partition(',')[0]}, stock"] / cost
        print(f"{name:16} {1000 * cost:6.1f} ms  {ratio:4.1f} times stock's speed  ({counts[name]} timed)")
    ours, theirs = (megabytes(jvm, "VmHWM") for jvm in (engine.pid, stock_jvm))
    print(f"peak of the JVM: {ours:.0f} MB, stock {theirs:.0f} MB")
    env.close()


def memory() -> None:
    """Reset on tasks of every type and take a few steps. Every 20th time, also find the solution."""
    with gym.make(ENV_ID, split="all") as env:
        world = env.unwrapped.world
        for done, task_id in enumerate(islice(world.sample(derive_rng("memory")), RESETS), 1):
            env.reset(seed=0, options={"task_id": task_id})
            for action in ("open door to hallway", "go to hallway", "wait1"):
                env.step(action)
            if done % 20 == 0:
                try:
                    env.unwrapped.solution()
                except NoSolution as error:
                    print(f"{task_id}: {error}")
                jvm, python = megabytes(world.engine.pid), megabytes(os.getpid())
                print(f"after {done:3} resets: {jvm + python:.0f} MB (JVM {jvm:.0f}, Python {python:.0f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="speed | memory")
    chosen = parser.parse_args().parts or ["memory", "speed"]
    if unknown := set(chosen) - {"memory", "speed"}:
        parser.error(f"unknown part {unknown.pop()!r}")
    for part in chosen:
        {"memory": memory, "speed": speed}[part]()
