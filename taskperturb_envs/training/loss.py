"""This module defines Task-Perturbed NLL, from section 5 of arXiv:2606.26918."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from taskperturb_envs.core.errors import UsageError, at_least

if TYPE_CHECKING:
    from torch import Tensor

PAPER_WEIGHT, EPS = 0.3, 1e-3
_ROUNDING = 1e-4
"""A model begins level with itself as its reference, and rounding must not decide where it is pushed."""


def task_perturbed_nll(
    loss: Tensor,
    original: Tensor,
    perturbed: Tensor,
    *,
    reference_original: Tensor,
    reference_perturbed: Tensor,
    weight: float = PAPER_WEIGHT,
    eps: float = EPS,
) -> Tensor:
    """Return `loss + weight * mean(floor)`, which keeps a model as sensitive to its task as a reference is.

    For each example, `ratio = perturbed / (original + eps)`, and
    `floor = max(0, log(the reference's ratio) - log(ratio))`.

    Args:
        loss: The plain fine-tuning loss.
        original: For each example, the response's NLL under its own task. Leave out the tokens in which it
            restates that task.
        perturbed: The NLL of the same tokens when the prompt has another task.
        reference_original: `original`, by a frozen reference model.
        reference_perturbed: `perturbed`, by that model.
        weight: 0 gives plain fine-tuning.
        eps: It also bounds the floor's slope at `1 / eps`: below it, the logarithm of a perturbed NLL goes
            on as a straight line.
    """
    nlls = (original, perturbed, reference_original, reference_perturbed)
    if original.ndim != 1 or any(nll.shape != original.shape for nll in nlls):
        raise UsageError(
            "The four NLLs must each hold one number for each of the same examples, "
            f"but have shapes {', '.join(str(tuple(nll.shape)) for nll in nlls)}."
        )
    if not at_least("eps", eps, 0):
        raise UsageError("eps must be above 0.")
    wanted = log_ratios(reference_original, reference_perturbed, eps).detach()
    found = floors(log_ratios(original, perturbed, eps), wanted.to(original.device))
    return loss + at_least("weight", weight, 0) * found.sum() / max(1, len(found))


def log_ratios(original: Tensor, perturbed: Tensor, eps: float = EPS) -> Tensor:
    """Return the logarithm of each example's ratio, which is finite however small its NLLs are."""
    original, perturbed = (nll if nll.element_size() >= 4 else nll.float() for nll in (original, perturbed))
    above = perturbed.clamp_min(eps).log().where(perturbed >= eps, math.log(eps) - 1 + perturbed / eps)
    return above - (original + eps).log()


def floors(found: Tensor, wanted: Tensor) -> Tensor:
    """Return by how much each of a model's log ratios falls short of the reference's."""
    shortfall = (wanted - found).relu()
    return shortfall * (shortfall > _ROUNDING)
