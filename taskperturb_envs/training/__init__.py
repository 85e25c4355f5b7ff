"""This package holds the loss and the trainers. Importing this loads no torch."""

from taskperturb_envs.datasets.audit import audit_pairs
from taskperturb_envs.training.loss import task_perturbed_nll
from taskperturb_envs.training.train import train

__all__ = ["audit_pairs", "task_perturbed_nll", "train"]
