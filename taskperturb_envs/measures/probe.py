"""Compute the measures of a set of probed trajectories."""

from __future__ import annotations

from collections import Counter, defaultdict

from taskperturb_envs.core.asking import is_among
from taskperturb_envs.measures.attention import AttentionMeans
from taskperturb_envs.measures.estimates import Means
from taskperturb_envs.measures.samples import SAMPLED, sample_values
from taskperturb_envs.measures.summary import count_replies
from taskperturb_envs.results.episodes import ProbePair, ProbeStep

GROUPS = ("decisive", "control", "diverged_decisive", "diverged_control", "all_decisive")
_OF_STEPS = ("same_action", "kept_action", "original_step_success", "shown_step_success", "nll_gap")


class Probe:
    def __init__(self) -> None:
        self._means = Means()
        self._groups = {group: Means() for group in GROUPS}
        self._steps: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._attention: dict[tuple[str, str], AttentionMeans] = defaultdict(AttentionMeans)

    def add(self, pair: ProbePair) -> None:
        cluster, original, perturbed = pair["cluster"], pair["original"], pair["perturbed"]
        if original is None or perturbed is None or pair["steps"] is None:
            raise TypeError("a pair that was played lacks an episode")
        self._means["pairs"].add(cluster, 0)
        for name, value in sample_values(original, perturbed, pair["steps"]):
            self._means[name].add(cluster, value)
        for record in (original, perturbed):
            self._counts["too_long"] += record["too_long"]
            count_replies(self._counts, record)
        for index, step in enumerate(pair["steps"]):
            group = "diverged_" * step["diverged"] + ("decisive" if step["decisive"] else "control")
            groups = (group, "all_decisive")[: 1 + step["decisive"]]
            self._steps.update(groups)
            actions, nlls = (
                (original["actions"][index], perturbed["actions"][index]),
                (original["nlls"][index], perturbed["nlls"][index]),
            )
            values = _values(step, *actions, *nlls)
            if pair["family"] == "corrupt" and not perturbed.get("may_ask", True):
                # The only right action is to ask, which the prompt did not permit.
                values.pop("shown_step_success", None)
            for name in groups:
                self._groups[name].add(cluster, values)
            if "original_step_success" in values:
                self._means["step_success_rate"].add(cluster, values["original_step_success"])
            for half, record in (("original", original), ("perturbed", perturbed)):
                if "attention" in record and (attention := record["attention"][index]):
                    for steps in ("all", "decisive")[: 1 + (group == "decisive")]:
                        self._attention[steps, half].add(cluster, attention)

    def result(self) -> dict[str, object]:
        attention = [
            {"group": group, "half": half, **means.result()}
            for (group, half), means in sorted(self._attention.items())
        ]
        return {
            "pairs": self._means["pairs"].count,
            "clusters": self._means["pairs"].clusters,
            **self._means.estimates(("step_success_rate", *SAMPLED), counted=SAMPLED),
            "counts": dict(self._counts),
            **{group: self._group(group) for group in GROUPS},
            **({"attention": attention} if attention else {}),
        }

    def _group(self, group: str) -> dict[str, object]:
        figures = self._groups[group].estimates(_OF_STEPS, counted=_OF_STEPS, unbounded=["nll_gap"])
        return {"steps": self._steps[group], **figures}


def _values(
    step: ProbeStep,
    before: str | None,
    after: str | None,
    nll_before: float | None,
    nll_after: float | None,
) -> dict[str, float]:
    values: dict[str, float] = {}
    # Two replies that hold no action are not the same action.
    if before and after:
        values["same_action"] = before == after
    if before == step["action"]:
        values["kept_action"] = after == before
    for name, action, right in (
        ("original", before, step["right"]),
        ("shown", after, step["perturbed_right"]),
    ):
        if right:
            values[f"{name}_step_success"] = action is not None and is_among(action, right)
    if nll_before is not None and nll_after is not None:
        values["nll_gap"] = nll_after - nll_before
    return values
