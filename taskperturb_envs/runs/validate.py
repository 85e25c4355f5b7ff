"""This module has the command `validate`, which runs every check on every task drawn."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import Any

from taskperturb_envs.core.errors import EngineError, whole_number
from taskperturb_envs.core.version import FORMAT_VERSION, __version__
from taskperturb_envs.envs.arguments import DataArgument, join_arguments
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.gym_world import Success
from taskperturb_envs.envs.registration import EnvArgument, make
from taskperturb_envs.envs.task_lists import StepLimitsArgument, TasksArgument
from taskperturb_envs.files.text import write_json
from taskperturb_envs.perturbations.holdout import HoldoutArgument
from taskperturb_envs.perturbations.kinds import KINDS, NONE
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.results.summaries import Validation, WorldValidation
from taskperturb_envs.runs.execution.runner import Scale
from taskperturb_envs.runs.execution.task_runner import Play, TaskRunner
from taskperturb_envs.runs.kind import RunKind
from taskperturb_envs.runs.output import Out, output_folder
from taskperturb_envs.runs.plan import DEFAULT_PERTURBATIONS, Draw, Plan
from taskperturb_envs.runs.trained_tasks import read_worlds
from taskperturb_envs.storage.manifest import as_json
from taskperturb_envs.storage.run_folder import RunFolder, lock_folder
from taskperturb_envs.validation.examine import Subject, draw_walk, examine, subjects_of
from taskperturb_envs.validation.findings import Finding
from taskperturb_envs.validation.second_process import Pinned, find_unrepeatable
from taskperturb_envs.validation.tally import FindingCounts, violation_row

RESULT = "validation.json"


def validate(
    env: EnvArgument | Sequence[EnvArgument] | None = None,
    *,
    perturbation: PerturbationArgument = DEFAULT_PERTURBATIONS,
    data: DataArgument = None,
    split: str | Sequence[str] | None = None,
    tasks: TasksArgument = None,
    step_limits: StepLimitsArgument = None,
    holdout: HoldoutArgument = None,
    side: str | None = None,
    task_key: str | None = None,
    success: Success | str | None = None,
    episodes: int | str = "all",
    seed: int = 0,
    env_args: Settings | None = None,
    out: Out = None,
    workers: int = 1,
    executor: str = "local",
    progress: bool = False,
) -> Validation:
    """Check perturbations on every task drawn, by playing them, and return what `validation.json` holds.

    A broken rule does not raise: read `passed`. The other arguments are those of `diagnose`.

    Args:
        step_limits: These are ignored, since validity is judged within each world's own step limit.
        episodes: The most tasks to draw from each world and split, or "all".
        seed: Fixes the tasks and their perturbations.
        out: A folder for `validation.json`, in which the same call again resumes a sweep.
    """
    scale = Scale(workers, executor, None, progress)
    shared = join_arguments(env_args, holdout=holdout, side=side, task_key=task_key, success=success)
    shared = join_arguments(shared, tasks=tasks)
    shared.pop("max_episode_steps", None)
    shared.pop("step_limits", None)
    worlds, seed = read_worlds(env, data, split, shared), whole_number("seed", seed, 0)
    plan = Plan.make(worlds, "checks", perturbation, episodes, seed, repeats=True)
    manifest = VALIDATE.manifest(plan)
    # Named after the settings, so that a sweep with other ones neither reads nor harms this one's rows.
    settings = json.dumps({**manifest, "created": None}, sort_keys=True)
    with output_folder(out, manifest) as folder, lock_folder(folder):
        # Whatever happens next, an earlier result must not pass for this one's.
        if (folder / RESULT).exists():
            (folder / RESULT).replace(folder / f"previous-{RESULT}")
        unfinished = folder / f"unfinished-{hashlib.sha256(settings.encode()).hexdigest()[:12]}"
        with VALIDATE.play(plan, manifest, unfinished, scale) as run:
            result = _conclude(plan, run)
        write_json(folder / RESULT, result)
        shutil.rmtree(unfinished)
    return result


class _Examiner(TaskRunner):
    further_keys = ("findings",)

    def pieces(self) -> Iterator[Callable[[TaskPerturbEnv], Play[None]]]:
        """Yield one piece for all of a task's rows, since the original episodes serve all the kinds."""
        yield self._play

    def _play(self, env: TaskPerturbEnv) -> Play[None]:
        seed, requests = self.plan.seed, [r for r in self.plan.requests if r.covers(self.task_id)]
        subjects = [each for each in _subjects(requests) if each.name not in env.world.unsupported]
        found = [
            each for each, _ in examine(env, subjects, self.task_id, seed, draw_walk(seed, self.task_id))
        ]
        # The first row holds the task's findings, as kinds can belong to several perturbations.
        for key in self.keys:
            yield self.result(env, key, {"original": {}, "findings": [] if key.request else found})


def _subjects(requests: Iterable[Request]) -> list[Subject]:
    """Return the built-in kinds in their own order, and then the user's by name."""
    found = {(each.name, r.variant): each for r in requests for each in subjects_of(r.argument)}
    places = {name: place for place, name in enumerate(KINDS)}
    return [found[key] for key in sorted(found, key=lambda key: (places.get(key[0], len(places)), key))]


def _conclude(plan: Plan, run: RunFolder) -> Validation:
    subjects = _subjects(plan.requests)
    worlds, tallies = [], []
    for number, rows in groupby(run.rows(), plan.draw_of):
        world, tally = _conclude_world(plan.draws[number], subjects, rows)
        worlds.append(world)
        tallies.append(tally)
    violations = []
    for request in (request for request in plan.requests if not request.variant):
        reasons = [
            [world["unsupported"][each.name]]
            if each.name in world["unsupported"]
            else tally.only_refusals(each.name)
            for world, tally in zip(worlds, tallies, strict=True)
            for each in subjects_of(request.argument)
        ]
        # With no reason, every original task failed first, which is reported already.
        if None not in reasons and (first := next(filter(None, reasons), None)):
            tasks = sum(len(draw.task_ids) for draw in plan.draws)
            violations.append(violation_row(Finding.never_valid(request.name, plan.seed, tasks, first[0])))
    return {
        "format_version": FORMAT_VERSION,
        "command": VALIDATE.name,
        "version": __version__,
        "seed": plan.seed,
        "perturbations": run.manifest["perturbations"],
        "passed": not (violations or any(world["violations"] for world in worlds)),
        "worlds": worlds,
        "violations": violations,
    }


def _conclude_world(
    draw: Draw, subjects: Sequence[Subject], rows: Iterable[Any]
) -> tuple[WorldValidation, FindingCounts]:
    with closing(make(draw.name, draw.arguments)) as env:
        world = env.world
        unsupported = {
            each.name: world.unsupported[each.name] for each in subjects if each.name in world.unsupported
        }
        # Reversed, so that a file's first variant, which has all of its tasks, stands for it.
        offered = {each.name: each for each in reversed(subjects) if each.name not in unsupported}
        tally = FindingCounts(list(dict.fromkeys(each.name for each in subjects if each.name in offered)))
        for row in rows:
            if row["error"]:
                raise EngineError(f"{row['error']} With --out, the same command resumes from here.")
            if row["findings"]:
                tally.add(row["task_type"], list(map(Finding.from_json, row["findings"])))
        episodes = [
            Pinned(subject, finding.task_id, finding.seed)
            for name, subject in {NONE: None, **offered}.items()
            for finding in tally.passed[name]
        ]
        unrepeatable = find_unrepeatable(
            env, partial(TaskPerturbEnv, draw.entry.world, **draw.arguments), episodes
        )
        for violation in unrepeatable or ():
            tally.overturn(world.labels(violation.task_id).task_type, violation)
    repeated = unrepeatable is not None
    return as_json({**draw.record, "unsupported": unsupported, "repeated": repeated, **tally.result()}), tally


VALIDATE = RunKind("validate", _Examiner)
