"""Log insensitivity beside the success rates of verl-agent's validation manager."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from taskperturb_envs.compat.verl_agent.envs import Envs
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.measures.diagnosis import outcome_values

M = TypeVar("M")
# The trainer logs only the keys that have "success_rate" in them.
INSENSITIVITY = "insensitivity (not success_rate)"
INSENSITIVITY_N = "insensitivity_n (not success_rate)"
SHOWN_SUCCESS = "shown_success_rate"
_MEASURES = {SHOWN_SUCCESS: "shown_success", INSENSITIVITY: "insensitivity"}


def log_insensitivity(manager: M) -> M:
    """Make a validation manager play pairs, and add to what its `success_evaluator` reports. Returns it.

    The manager's own rates are then those of the original episodes alone.
    """
    target: Any = manager
    if not isinstance(envs := getattr(manager, "envs", None), Envs):
        raise UsageError("log_insensitivity takes a manager whose `envs` one of these builders has made.")
    envs.batch.paired = True
    evaluate, size = target.success_evaluator, envs.group_n
    originals = [index for index in range(envs.num_processes) if index // size % 2 == 0]

    def evaluate_pairs(**rollouts: Any) -> Mapping[str, NDArray[np.float64]]:
        infos = rollouts["total_infos"]
        if len(infos) != envs.num_processes:
            raise UsageError(f"Pairs need all {envs.num_processes} rollouts in order, not {len(infos)}.")
        usual = evaluate(**{key: [values[index] for index in originals] for key, values in rollouts.items()})
        played = envs.batch.rollouts
        pairs = [
            outcome_values(played[at + size].episode.family, played[at].record(), played[at + size].record())
            for at in originals
        ]
        found = {key: [pair[name] for pair in pairs if name in pair] for key, name in _MEASURES.items()}
        found[INSENSITIVITY_N] = [len(found[INSENSITIVITY])]
        # A measure that no pair counts toward is left out.
        return {**usual, **{key: np.array(values, np.float64) for key, values in found.items() if values}}

    target.success_evaluator = evaluate_pairs
    return manager
