"""The time and memory of large batches, against upstream where it can run. Linux only.

    python benchmarks/batches.py alfworld FOLDER
    python benchmarks/batches.py webshop FOLDER
    python benchmarks/batches.py scienceworld

Times are CPU time, of Python and any JVMs together. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter, process_time

import gymnasium as gym
from scienceworld_speed import TASKS, megabytes

from taskperturb_envs import make_batch
from taskperturb_envs.worlds.scienceworld.catalog import parts

SWAPPED = {"split": "train", "perturbation": "swap"}
_START = """
import sys, gymnasium, taskperturb_envs
arguments = {"data": sys.argv[2], "split": "train", "perturbation": "swap", "rate": 0.25}
if sys.argv[1] == "batch":
    taskperturb_envs.make_batch("webshop", 32, 8, **arguments).reset(seed=0)
else:
    gymnasium.make("TaskPerturb/WebShop-v0", **arguments).reset(seed=0)
"""


def check(what: str, value: float, *, least: float = 0, most: float = float("inf")) -> bool:
    met = least <= value <= most
    target = f"at least {least:,}" if least else f"at most {most:,}"
    print(f"{what}: {value:,.1f} ({target}: {'met' if met else 'MISSED'})", flush=True)
    return met


def wander(offered: Sequence[str], slot: int, step: int) -> str:
    """An offered action that differs between the slots of a group."""
    return offered[(7 * step + slot) % len(offered)].replace("<query>", f"shirt {slot}") if offered else ""


def play(name: str, folder: Path, steps: int) -> None:
    envs = make_batch(name, 32, 8, data=folder, rate=0.25, **SWAPPED)
    observations, _ = envs.reset(seed=0)
    for step in range(steps):
        actions = [wander(offered, slot, step) for slot, offered in enumerate(observations["actions"])]
        observations, *_ = envs.step(actions)
    print(f"open files: {len(list(Path('/proc/self/fd').iterdir()))}")


def alfworld(folder: Path) -> list[bool]:
    start = process_time()
    play("alfworld", folder, 50)
    ours, peak = process_time() - start, megabytes(os.getpid(), "VmHWM")

    from alfworld.agents.environment import get_environment

    stock_class = get_environment("AlfredTWEnv")
    config = {
        "dataset": {"data_path": str(folder / "json_2.1.1" / "train"), "num_train_games": -1},
        "env": {
            "task_types": [1, 2, 3, 4, 5, 6],
            "goal_desc_human_anns_prob": 0,
            "domain_randomization": False,
            "expert_type": "handcoded",
        },
        "general": {"training_method": "dqn"},
        "rl": {"training": {"max_nb_steps_per_episode": 50}},
    }
    start = process_time()
    games = stock_class(config, train_eval="train")
    listing, tried = process_time() - start, 4
    for slot in range(tried):
        stock = games.init_env(batch_size=1)
        stock.seed(slot)
        _, infos = stock.reset()
        for step in range(50):
            *_, infos = stock.step([wander(infos["admissible_commands"][0], slot, step)])
        stock.close()
    playing = (process_time() - start - listing) / tried
    print(f"256 slots: {ours:.2f} s. One of upstream's: {listing:.2f} s to list, {playing:.2f} s to play")
    print(f"times less CPU, if upstream lists the games only once: {(listing + 256 * playing) / ours:,.0f}")
    return [
        check("times less CPU", 256 * (listing + playing) / ours, least=1000),
        check("MB", peak, most=300),
    ]


def webshop(folder: Path) -> list[bool]:
    def start_process(what: str) -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, "-c", _START, what, str(folder)], check=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    one, batch = (min(start_process(what) for _ in range(5)) for what in ("one", "batch"))
    print(f"from a new process to the first observations: one {one:.2f} s, 256 slots {batch:.2f} s")
    play("webshop", folder, 15)
    peak, start = megabytes(os.getpid(), "VmHWM"), process_time()
    gym.make("TaskPerturb/WebShop-v0", data=folder, **SWAPPED)
    made = process_time()
    make_batch("webshop", 32, 8, data=folder, **SWAPPED)
    print(
        f"making alone: one {1000 * (made - start):.0f} ms, 256 slots {1000 * (process_time() - made):.0f} ms"
    )
    return [check("times the start of one", batch / one, most=3), check("MB", peak, most=400)]


def seconds_with(jvms: set[int]) -> float:
    ticks = sum(sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) for pid in jvms)
    return process_time() + ticks / os.sysconf("SC_CLK_TCK")


def scienceworld() -> list[bool]:
    """Each side plays the same solutions twice. The first pass includes the JIT compilers' work."""
    from scienceworld import ScienceWorldEnv

    task_ids = [TASKS[group % len(TASKS)] for group in range(16)]
    envs, ours, theirs = make_batch("scienceworld", 16, 8, rate=0.25, **SWAPPED), [], []
    for _ in range(2):
        envs.reset(seed=0, options={"task_ids": task_ids})
        found = [slot.env.solution("original") for slot in envs.rollouts[::8]]
        solutions = [solution for solution in found for _ in range(8)]
        jvms = {slot.env.world.engine.pid for slot in envs.rollouts}
        start, clock = seconds_with(jvms), perf_counter()
        for step in range(max(map(len, solutions))):
            # Under a swap, the episode can outlast the original's solution. Asking ends it.
            envs.step([solution[step] if step < len(solution) else "ask[]" for solution in solutions])
        steps = sum(action != "ask[]" for slot in envs.rollouts for action in slot.actions)
        print(f"{steps} steps, {steps / (perf_counter() - clock):.0f} a second by the clock", flush=True)
        ours.append(steps / (seconds_with(jvms) - start))
    peak = sum(megabytes(pid, "VmHWM") for pid in (os.getpid(), *jvms))
    envs.close()

    stock = ScienceWorldEnv(envStepLimit=10**6)
    jvm = {stock._gateway.java_process.pid}
    for _ in range(2):
        seconds = 0.0
        for task_id, solution in zip(task_ids, found, strict=True):
            stock.load(*parts(task_id))
            stock.reset()
            start = seconds_with(jvm)
            for action in solution:
                stock.step(action)
            seconds += seconds_with(jvm) - start
        theirs.append(sum(map(len, found)) / seconds)
    for name, own, other in zip(("first", "second"), ours, theirs, strict=True):
        print(f"{name} pass: {own:.1f} steps a CPU-second, stock {other:.1f}, ratio {own / other:.1f}")
    return [
        check("times stock's steps a CPU-second", ours[1] / theirs[1], least=12),
        check(f"MB, with {len(jvms)} JVMs", peak, most=2000),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    worlds = parser.add_subparsers(required=True)
    for benchmark in (alfworld, webshop, scienceworld):
        own = worlds.add_parser(benchmark.__name__)
        own.set_defaults(run=benchmark)
        if benchmark is not scienceworld:
            own.add_argument("folder", type=Path)
    given = vars(parser.parse_args())
    sys.exit(not all(given.pop("run")(**given)))
