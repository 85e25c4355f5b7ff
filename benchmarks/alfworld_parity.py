"""Compare the native engine with stock TextWorld, state by state.

    python benchmarks/alfworld_parity.py FOLDER [--package-dialect] [--swaps] [--sample N]

It exits with 1 on any difference.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

import gymnasium as gym
from tqdm import tqdm

from taskperturb_envs.worlds.alfworld.engine.dialects import split_grammar
from taskperturb_envs.worlds.alfworld.games.files import GAME, sorted_games, split_folders
from taskperturb_envs.worlds.alfworld.world import ALFWorld

FREE_STEPS = 14
HARMLESS = ("look", "inventory", "help", "examine")


def game_paths(folder: Path, sample: int | None) -> list[Path]:
    paths = [path for _, path, _ in sorted_games(list(split_folders(folder).values()))]
    return Random(0).sample(paths, min(sample or len(paths), len(paths)))


def copied(path: Path, root: Path, package_dialect: bool) -> Path:
    """The game alone under `root`, and if asked, with the `alfworld` package's domain and grammar."""
    game = json.loads(path.read_bytes())
    if package_dialect:
        from alfworld.info import ALFRED_PDDL_PATH, ALFRED_TWL2_PATH

        sentence = split_grammar(game["grammar"])[1]
        game["pddl_domain"] = Path(ALFRED_PDDL_PATH).read_text()
        game["grammar"] = Path(ALFRED_TWL2_PATH).read_text().replace("UNKNOWN GOAL", sentence.rstrip("."))
    copy = root.joinpath("valid_unseen", *path.parts[-3:-1], GAME)
    copy.parent.mkdir(parents=True)
    copy.write_text(json.dumps(game))
    return copy


def stock_engine() -> Any:
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld import EnvInfos
    from textworld.envs import PddlEnv

    return AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))


def compare(stock: Any, path: Path, seen: Counter[str], script: Sequence[str] | None = None) -> str | None:
    """The first difference on the game, or None. `seen` counts states by verb."""
    world = ALFWorld(path)
    (task_id,) = world.task_ids
    task, rng = world.load(task_id, 0), Random(task_id)
    stock.load(json.loads(path.read_bytes()))
    state, view = stock.reset(), world.start([task.goal], task.text)
    played: list[str] = []

    def commands() -> Iterator[str]:
        """The solution with harmless and invalid commands between its steps, then free play past the win."""
        for command in world.solve(task.goal):
            yield _any_of([c for c in state.admissible_commands if c.startswith(HARMLESS)], played, rng)
            yield command
        seen["won"] += state.won
        for _ in range(FREE_STEPS):
            yield _any_of(state.admissible_commands, played, rng)

    upcoming = commands() if script is None else iter(script)
    while True:
        ours = (view.text, view.actions, view.progress[0].status == "met")
        theirs = (state.feedback, tuple(state.admissible_commands), state.won)
        if ours != theirs:
            return f"{task_id} after {played}:\n  native {ours}\n  stock  {theirs}"
        seen["states"] += 1
        if (command := next(upcoming, None)) is None:
            return None
        played.append(command)
        state, view = stock.step(command)[0], world.step(command, task.text)
        seen["invalid" if state.feedback == "Nothing happens." else command.split()[0]] += 1


def _any_of(offered: Sequence[str], played: Sequence[str], rng: Random) -> str:
    # By verb first, or nearly every command would be `go to`.
    verb = rng.choice(sorted({command.split()[0] for command in offered}))
    command = rng.choice([command for command in offered if command.split()[0] == verb])
    if rng.random() < 0.2:
        # Repeating an old command tests that it is no longer accepted.
        return rng.choice([command.upper(), f" {command}\n", f"{command}.", "", "help", *played[-3:]])
    return command


def confirm_swap(env: gym.Env[Any, str], task_id: str) -> str | None:
    """Play the swap's solution in `env`, whose engine is TextWorld, and say what is wrong with it."""
    _, info = env.reset(seed=0, options={"task_id": task_id, "perturbation": "swap"})
    for action in env.get_wrapper_attr("solution")("shown"):
        info = env.step(action)[4]
    statuses = (info["shown_status"], info["original_status"])
    return None if statuses == ("met", "open") else f"{task_id}, {info['shown_task']}: {statuses}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--package-dialect", action="store_true", help="use the package's domain and grammar")
    parser.add_argument(
        "--swaps", action="store_true", help="confirm a swap's solution in place of comparing"
    )
    parser.add_argument("--sample", type=int, help="how many games (default: all)")
    arguments = parser.parse_args()
    stock, faults = stock_engine(), 0
    seen: Counter[str] = Counter()
    for path in tqdm(game_paths(arguments.folder, arguments.sample), disable=None):
        with tempfile.TemporaryDirectory() as root:
            copy = copied(path, Path(root), arguments.package_dialect)
            if arguments.swaps:
                with gym.make("TaskPerturb/ALFWorld-v0", data=root, engine="upstream") as env:
                    fault = confirm_swap(env, "/".join(copy.parts[-3:-1]))
            else:
                fault = compare(stock, copy, seen)
        seen["games"] += 1
        if fault:
            faults += 1
            print(fault, flush=True)
    print(f"{faults} faults; {dict(seen.most_common())}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
