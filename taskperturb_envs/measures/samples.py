"""Compute the measures of a probe's sampled first actions, and of the tasks that its replies restate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from taskperturb_envs.core.asking import is_ask
from taskperturb_envs.measures.estimates import estimate
from taskperturb_envs.measures.intervals import ClusteredMean
from taskperturb_envs.results.episodes import ProbeRecord, ProbeStep

SAMPLED = ("hit", "hit_baseline", "inquiry", "inquiry_baseline")
RESTATED = "restated_original"


class SampleTally:
    """This adds up Hit and Inquiry, which are the paper's measures, and `restated_original`."""

    def __init__(self) -> None:
        self._means: dict[str, ClusteredMean] = defaultdict(ClusteredMean)

    def add(
        self, cluster: str, original: ProbeRecord, perturbed: ProbeRecord, steps: Sequence[ProbeStep]
    ) -> None:
        usual = {sample["action"] for sample in original.get("reference_samples", ())}
        for end, record in (("", perturbed), ("_baseline", original)):
            for sample in record.get("samples", ()):
                asks = is_ask((action := sample["action"]) or "")
                self._means[f"hit{end}"].add(cluster, bool(action) and not asks and action in usual)
                if record.get("may_ask", True):
                    self._means[f"inquiry{end}"].add(cluster, asks)
        # A diverged step's history tells the original task, so to name it there is no guess.
        by_step = zip(perturbed.get("restated_original", ()), steps, strict=False)
        restated = [named for named, step in by_step if not step["diverged"]]
        for named in (*restated, *(sample["restated_original"] for sample in perturbed.get("samples", ()))):
            if named is not None:
                self._means[RESTATED].add(cluster, named)

    def result(self) -> dict[str, object]:
        row: dict[str, object] = {}
        for name in (*SAMPLED, RESTATED):
            row |= estimate(name, self._means[name], counted=True)
        return row
