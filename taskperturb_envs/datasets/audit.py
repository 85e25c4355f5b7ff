"""This module checks stored paired data against a holdout."""

from __future__ import annotations

import os
from functools import cache
from typing import Literal, cast

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.splits import Splits
from taskperturb_envs.core.views import Facets
from taskperturb_envs.datasets.overlap import open_splits
from taskperturb_envs.datasets.stored import Demonstration
from taskperturb_envs.perturbations.holdout import KEPT, Holdout, HoldoutArgument
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.results.training_summaries import AuditFinding
from taskperturb_envs.storage.run_folder import RunFolder

_Count = Literal["original_held", "perturbed_held"]


class Audit:
    """An audit counts the held-out tasks in stored pairs, so it does not depend on how they were drawn."""

    def __init__(self, holdout: Holdout) -> None:
        self._rules = holdout.rules
        self.findings: list[AuditFinding] = [
            {"holdout": str(rule), "pairs": 0, "original_held": 0, "perturbed_held": 0, "first": None}
            for rule in holdout.rules
        ]

    def add(self, pair: Demonstration) -> None:
        for rule, finding in zip(self._rules, self.findings, strict=True):
            finding["pairs"] += 1
            for episode, kind, count in (
                (pair["original"], NONE, "original_held"),
                (pair["perturbed"], str(pair["kind"]), "perturbed_held"),
            ):
                if episode and rule.holds(Facets(**episode["facets"]), kind):
                    finding[cast(_Count, count)] += 1
                    finding["first"] = finding["first"] or f"{pair['task_id']}: {episode['task']}"


def audit_pairs(folder: str | os.PathLike[str], holdout: HoldoutArgument) -> list[AuditFinding]:
    """Count, for each part of the holdout, the pairs of a folder that show a held-out task or wording.

    Each finding has `holdout`, `pairs`, `original_held`, `perturbed_held` and the `first` such task.
    """
    run, parsed = RunFolder(folder), Holdout.parse(holdout, KEPT if holdout else None)
    if "prompt" not in run.manifest or parsed is None:
        raise UsageError("An audit takes a folder that `taskperturb pairs` wrote, and a holdout.")
    audit, worlds = Audit(parsed), {world["env"]: world for world in run.manifest["worlds"]}
    splits = cache(lambda env: open_splits(worlds[env]))
    for pair in run.rows():
        if pair["steps"]:
            for episode in filter(None, (pair["original"], pair["perturbed"])):
                facets = episode["facets"]
                # Not every release stored what the paper's split of WebShop goes by.
                if parsed.is_papers and facets["domain"] == "webshop" and "category" not in facets:
                    facets["category"] = cast(Splits, splits(pair["env"])).category(Facets(**facets))
            audit.add(pair)
    return audit.findings
