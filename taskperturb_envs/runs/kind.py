"""A kind of run knows how its command's manifest is written and how its rows are played."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from taskperturb_envs.core.errors import FailedPairsWarning, as_list, switch
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.perturbations.task_file import TaskFile
from taskperturb_envs.policies.policy import Policy
from taskperturb_envs.reporting.report import Presentation, Report
from taskperturb_envs.results.episodes import Manifest, Settings
from taskperturb_envs.results.summaries import RowLabels
from taskperturb_envs.runs.execution.runner import Scale, complete_run
from taskperturb_envs.runs.execution.task_runner import TaskRunner
from taskperturb_envs.runs.output import Out, output_folder
from taskperturb_envs.runs.plan import Plan
from taskperturb_envs.storage.manifest import new_manifest
from taskperturb_envs.storage.resuming import ambient_servers
from taskperturb_envs.storage.run_folder import REPORT, SUMMARY, RunFolder, lock_folder

_PACKAGES = ("gymnasium", "numpy", "alfworld", "textworld", "scienceworld", "torch", "transformers", "peft")


@dataclass(frozen=True)
class RunKind:
    """This is a kind of run.

    `name` is the command's, as a manifest has it, and `runner` plays one task's rows in any worker.
    """

    name: str
    runner: type[TaskRunner]

    def manifest(self, plan: Plan, **others: object) -> Manifest:
        settings = {
            "policies": list(map(_policy_record, plan.policies))
            or [{"name": plan.played_by, "privileged": False}],
            "policy_versions": {p.name: [p.version] for p in plan.policies if p.version},
            "worlds": plan.records,
            "code": {policy.name: policy.code for policy in plan.policies if policy.code},
            **({"rows": len(plan)} if any(request.variant for request in plan.requests) else {}),
        }
        return run_manifest(self.name, plan.seeds, plan.episodes, plan.requests, **settings | others)

    @contextmanager
    def play(
        self, plan: Plan, manifest: Manifest, out: Out, scale: Scale, same_model: bool = False
    ) -> Iterator[RunFolder]:
        """Play what the folder lacks, and keep it locked while the caller writes the rest."""
        with output_folder(out, manifest, same_model) as folder, lock_folder(folder):
            yield complete_run(self.runner, plan, manifest, folder, scale, same_model)


@dataclass(frozen=True)
class ScoredKind(RunKind):
    """This kind of run scores policies. With `needs_nll`, a language model is also asked to score actions."""

    presentation: Presentation
    needs_nll: bool = False

    def run(self, plan: Plan, out: Out, scale: Scale, same_model: bool = False, **recorded: object) -> Any:
        """Finish the run, and return its summary. A folder that is complete is left as it is."""
        notes = {policy.name: policy.batch.check(self.needs_nll) for policy in plan.policies if policy.batch}
        if unsolved := dict.fromkeys(draw.name for draw in plan.draws if not draw.has_solver):
            idle = {"warning": f"It needs a solver, and only waits in {', '.join(unsolved)}, which has none."}
            notes |= {policy.name: idle for policy in plan.policies if policy.privileged}
        if servers := ambient_servers(policy.name for policy in plan.policies if policy.version):
            recorded["servers"] = servers
        notes |= {p.name: {**notes.get(p.name, {}), "origin": p.origin} for p in plan.policies if p.origin}
        manifest = self.manifest(plan, notes=notes, **recorded)
        with self.play(plan, manifest, out, scale, switch("same_model", same_model)) as run:
            built = Report(self.presentation, [run])
            if out is not None and not all((run.folder / name).exists() for name in (REPORT, SUMMARY)):
                built.write(run.folder, with_summary=not built.unfinished)
        warn_of_errors(built.summary["rows"], "are not measured", stacklevel=4)
        return built.summary


def run_manifest(
    command: str,
    seed: int | Sequence[int],
    episodes: int | str,
    requests: Sequence[Request],
    **others: object,
) -> Manifest:
    """Return the manifest of a run that has these settings, and no policy or world unless `others` say so."""
    seeds, named = as_list(seed), [request for request in requests if not request.variant]
    files = {r.name: r.version for r in named if isinstance(r.argument, TaskFile)}
    settings = {
        "seed": seeds[0],
        **({"seeds": seeds} if len(seeds) > 1 else {}),
        "episodes": episodes,
        "perturbations": [request.name for request in named],
        "perturbation_versions": {r.name: r.version for r in named if r.version and r.name not in files},
        **{"policies": [], "policy_versions": {}, "worlds": [], "code": {}, "notes": {}},
        **({"task_files": files} if files else {}),
    }
    manifest: Manifest = new_manifest(command, _PACKAGES, settings | others)
    return manifest


def _policy_record(policy: Policy) -> Settings:
    spec = {} if policy.spec in (None, policy.name) else {"spec": policy.spec}
    return {"name": policy.name, "privileged": policy.privileged, **spec, **policy.labels, **policy.settings}


def warn_of_errors(rows: Sequence[RowLabels], loss: str, stacklevel: int) -> None:
    if failed := [row for row in rows if row["errors"]]:
        count = sum(row["errors"] for row in failed)
        message = f"{count} pairs failed and {loss}. The first: {failed[0]['first_error']}"
        warnings.warn(message, FailedPairsWarning, stacklevel=stacklevel)
