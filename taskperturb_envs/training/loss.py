"""This module defines the Task-Perturbed NLL loss. The formula is ours, as the study's was not available."""

from __future__ import annotations

from typing import TYPE_CHECKING

from taskperturb_envs.core.errors import UsageError, at_least

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_WEIGHT, DEFAULT_MARGIN = 1.0, 5.0


def task_perturbed_nll(
    reply_nll: Tensor,
    action_nll: Tensor,
    perturbed_action_nll: Tensor,
    *,
    tokens: Tensor | float,
    weight: float = DEFAULT_WEIGHT,
    margin: float = DEFAULT_MARGIN,
) -> Tensor:
    """Return the NLL of the replies, plus a hinge regulariser on the gap that a perturbed task makes.

    (sum(reply_nll) + weight * sum(max(0, margin - (perturbed_action_nll - action_nll)))) / tokens

    Args:
        reply_nll: The NLL of every row's reply under its original prompt, by row or by token.
        action_nll: For each row that gets the regulariser, the summed NLL of the action's own tokens under
            the original prompt. Leave out the tags and the end of text, or a model can meet the margin by
            forgetting how to reply.
        perturbed_action_nll: The same rows and tokens, under the perturbed prompt.
        tokens: The reply tokens of the whole optimiser step, so that its batches' losses add up.
        weight: 0 gives plain fine-tuning.
        margin: The gap in nats, beyond which a row is left alone.
    """
    if action_nll.ndim != 1 or action_nll.shape != perturbed_action_nll.shape:
        raise UsageError(
            "action_nll and perturbed_action_nll must hold one sum for each of the same rows, "
            f"but have shapes {tuple(action_nll.shape)} and {tuple(perturbed_action_nll.shape)}."
        )
    shortfall = (at_least("margin", margin, 0) - (perturbed_action_nll - action_nll)).relu()
    return (reply_nll.sum() + at_least("weight", weight, 0) * shortfall.sum()) / tokens
