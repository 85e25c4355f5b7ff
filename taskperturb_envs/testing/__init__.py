"""This package has checks that play a perturbation or a world, and Hypothesis strategies for your tests."""

from taskperturb_envs.testing.checks import check_perturbation, check_world
from taskperturb_envs.testing.strategies import action_sequences, perturbations, tasks
from taskperturb_envs.validation.findings import Violation

__all__ = ["Violation", "action_sequences", "check_perturbation", "check_world", "perturbations", "tasks"]
