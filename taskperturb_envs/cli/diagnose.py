"""Score policies on paired original and perturbed episodes."""

from __future__ import annotations

import argparse
import sys
import warnings
from datetime import datetime
from itertools import chain, count
from pathlib import Path

from taskperturb_envs.analysis.diagnosis import (
    DEFAULT_EPISODES,
    DEFAULT_PERTURBATIONS,
    FailedPairsWarning,
    diagnose,
)
from taskperturb_envs.cli import options
from taskperturb_envs.cli.table import summary_table
from taskperturb_envs.policies.reference import REFERENCE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"--env, --perturbation and --policy repeat. Their defaults are {options.DEFAULT_ENV}, the three "
        "families, and the four reference policies. --data defaults to builtin."
    )
    parser.add_argument("--policy", action="append", help=f"{', '.join(REFERENCE)} or py:module:function")
    options.add_play_arguments(parser)
    parser.add_argument(
        "--episodes",
        default=DEFAULT_EPISODES,
        type=lambda text: int(text) if text.isdecimal() else text,
        metavar="N|all",
        help=f"the most tasks to draw from each world (default: {DEFAULT_EPISODES})",
    )
    parser.add_argument("--out", type=Path, help="a folder for the run (default: a new one under runs/)")


def run(arguments: argparse.Namespace) -> int:
    out = arguments.out or _new_folder()
    with warnings.catch_warnings():
        # The table says the same.
        warnings.simplefilter("ignore", FailedPairsWarning)
        rows = diagnose(
            arguments.policy or list(REFERENCE),
            env=arguments.env or options.DEFAULT_ENV,
            perturbation=arguments.perturbation or DEFAULT_PERTURBATIONS,
            data=options.data_argument(arguments.data),
            split=arguments.split,
            episodes=arguments.episodes,
            seed=arguments.seed,
            env_args=options.env_arguments(arguments.env_arg),
            out=out,
            progress=True,
        )["rows"]
    print(f"{summary_table(rows)}\n\nStored in {out}")
    for row in rows:
        if not row["pairs"] and (row["errors"] or not any(other["pairs"] for other in rows)):
            reason = row["first_error"] or row["first_skip"]
            print(f"taskperturb diagnose: error: {row['policy']} played no pair. {reason}", file=sys.stderr)
            return 1
    return 0


def _new_folder() -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    names = chain([stamp], (f"{stamp}-{number}" for number in count(2)))
    return next(folder for name in names if not (folder := Path("runs", name)).exists())
