"""This module keeps two versions of a user's policy or perturbation out of one run."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from typing import Any

from taskperturb_envs.core.errors import NoValidPerturbation, UsageError
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.registration import make
from taskperturb_envs.files.text import write_json
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.results.episodes import Manifest
from taskperturb_envs.runs.plan import Plan
from taskperturb_envs.storage.journal import Journal
from taskperturb_envs.storage.run_folder import MANIFEST

_LOG = logging.getLogger("taskperturb_envs")


def compare_policies(journal: Journal, plan: Plan, manifest: Manifest) -> None:
    """Record or refuse a policy that has changed since its run began.

    A policy may be mended and its run resumed. It never gets the figures of another, and its run cannot grow.
    """
    stored, folder = journal.run.manifest, journal.run.folder
    known = stored["policy_versions"]
    new = {
        name: now for name, now in manifest["policy_versions"].items() if now[0] not in known.get(name, now)
    }
    if new and (len(journal) == len(plan) or (journal.grows and journal.any_played)):
        raise UsageError(
            f"{folder} holds a run of another policy named {min(new)!r}: its code or its values "
            "differ. Choose another --out, or see the stored run with `taskperturb report`."
        )
    if new:
        known |= {name: known[name] * bool(journal) + now for name, now in new.items()}
        write_json(folder / MANIFEST, stored)
    if journal and (new or not stored["code"].items() <= manifest["code"].items()):
        _LOG.warning(
            "A policy or its source file has changed since. To play them all anew, choose another --out."
        )


def compare_perturbations(journal: Journal, plan: Plan, manifest: Manifest) -> None:
    """Refuse a perturbation whose fingerprint has changed, unless it still gives every stored pair's text."""
    stored, now = journal.run.manifest, manifest["perturbation_versions"]
    known = stored["perturbation_versions"]
    changed = {r.name: r for r in plan.requests if r.name in now and known.get(r.name) != r.version}
    if not changed:
        return
    with ExitStack() as stack:
        envs = [stack.enter_context(make(draw.name, draw.arguments)) for draw in plan.draws]
        for row in journal.run.rows():
            request = changed.get(row["perturbation"])
            if request and (difference := _difference(envs[plan.draw_of(row)], request, row)):
                raise UsageError(
                    f"{journal.run.folder} was played with another version of the perturbation "
                    f"{request.name!r}: on task {row['task_id']}, {difference}. "
                    "Restore it, or choose another --out."
                )
    stored["perturbation_versions"] = now
    write_json(journal.run.folder / MANIFEST, stored)


def _difference(env: TaskPerturbEnv, request: Request, row: Any) -> str | None:
    # Other skips, and errors, say nothing of what the perturbation gave.
    if not (row["perturbed"] or str(row["skipped"]).startswith("No valid form")):
        return None
    before = f"a {row['family']}, {row['perturbed']['task']!r}" if row["perturbed"] else "no valid form"
    try:
        shown = env.settle(row["seed"], row["task_id"], request.argument).applied.task
        after = f"a {request.family}, {shown.text!r}"
    except NoValidPerturbation:
        after = "no valid form"
    return None if before == after else f"it gave {before}, and now gives {after}"
