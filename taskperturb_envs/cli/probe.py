"""Replay trajectories with only the task replaced, and see whether the next action changes."""

from __future__ import annotations

import argparse
from pathlib import Path

from taskperturb_envs.cli import running


def add_arguments(parser: argparse.ArgumentParser) -> None:
    running.add_arguments(parser, needs_policy=True)
    parser.add_argument(
        "--trajectories",
        type=Path,
        metavar="RUN",
        help="a stored diagnosis whose successful episodes are replayed (default: the demonstrator's)",
    )


def run(arguments: argparse.Namespace) -> int:
    return running.run(arguments, arguments.trajectories)
