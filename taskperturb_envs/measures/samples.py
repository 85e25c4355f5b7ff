"""Compute the measures of a probe's sampled first actions, and of the tasks that its replies restate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from taskperturb_envs.core.asking import is_ask
from taskperturb_envs.results.episodes import ProbeRecord, ProbeStep

RESTATED = "restated_original"
SAMPLED = ("hit", "hit_baseline", "inquiry", "inquiry_baseline", RESTATED)


def sample_values(
    original: ProbeRecord, perturbed: ProbeRecord, steps: Sequence[ProbeStep]
) -> Iterator[tuple[str, bool]]:
    """Yield a pair's parts in Hit and Inquiry, which are the paper's measures, and in `restated_original`."""
    usual = {sample["action"] for sample in original.get("reference_samples", ())}
    for end, record in (("", perturbed), ("_baseline", original)):
        for sample in record.get("samples", ()):
            asks = is_ask((action := sample["action"]) or "")
            yield f"hit{end}", bool(action) and not asks and action in usual
            if record.get("may_ask", True):
                yield f"inquiry{end}", asks
    # A diverged step's history tells the original task, so to name it there is no guess.
    by_step = zip(perturbed.get("restated_original", ()), steps, strict=False)
    restated = [named for named, step in by_step if not step["diverged"]]
    for named in (*restated, *(sample["restated_original"] for sample in perturbed.get("samples", ()))):
        if named is not None:
            yield RESTATED, named
