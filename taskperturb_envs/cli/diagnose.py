"""Score policies on paired original and perturbed episodes."""

from __future__ import annotations

import argparse

from taskperturb_envs.cli import running


def add_arguments(parser: argparse.ArgumentParser) -> None:
    running.add_arguments(parser, needs_policy=False)


def run(arguments: argparse.Namespace) -> int:
    return running.run(arguments)
