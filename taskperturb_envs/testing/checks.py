"""This module has the two checks for a test suite."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from taskperturb_envs.core.errors import NoSolution, NoValidPerturbation, UsageError, as_list, whole_number
from taskperturb_envs.core.seeding import derive_rng, in_random_order
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.registration import EnvArgument
from taskperturb_envs.perturbations.kinds import DRAWN, NONE
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.perturbations.task_file import TaskFile
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.testing.opening import CheckedEnv, open_env
from taskperturb_envs.testing.strategies import among, base_of, require_hypothesis, task_ids_of, walks
from taskperturb_envs.validation.examine import Subject, examine, subjects_of, unchecked_options
from taskperturb_envs.validation.findings import (
    REFUSED,
    UNVERIFIED,
    VALID,
    VIOLATION,
    Broken,
    Finding,
    Violation,
)
from taskperturb_envs.validation.playthrough import Move, Playthrough, watch_generators
from taskperturb_envs.validation.second_process import EPISODES_OF_A_KIND, Pinned, find_unrepeatable

_EXAMPLES, _STEPS = 100, 5000
"""The default examples, and fewer where that many whole episodes would take more steps than this."""
_SEARCH_FACTOR = 20


class Coverage(NamedTuple):
    """This says how many combinations of a kind and a task came out each way."""

    valid: int
    unverified: int
    refused: int


def check_perturbation(
    perturbation: PerturbationArgument,
    env: EnvArgument = "alfworld",
    *,
    max_examples: int | None = None,
    task_id: str | None = None,
    seed: int | None = None,
    actions: Sequence[str] | None = None,
    **keywords: Any,
) -> Coverage:
    """Play a perturbation on drawn tasks, seeds and actions, and raise `Violation` on the simplest fault.

    `env` is a short name, a Gymnasium id, a `World` subclass or an environment. `keywords` go to `gym.make`.
    Another project's environment needs `task_key` and `success` among them, as for `diagnose`.
    `task_id`, `seed` and `actions` pin what would be drawn. With a `task_id`, one example is played,
    and that task may be refused, so assert on the counts. Otherwise, to refuse every task is a `Violation`.
    """
    __tracebackhide__ = True
    if not subjects_of(perturbation):
        raise UsageError("There is no perturbation to check. To check a world, call check_world.")
    return _check(env, keywords, perturbation, _Pins.of(max_examples, task_id, seed, actions))


def check_world(
    env: EnvArgument,
    *,
    perturbation: PerturbationArgument = None,
    max_examples: int | None = None,
    task_id: str | None = None,
    seed: int | None = None,
    actions: Sequence[str] | None = None,
    **keywords: Any,
) -> Coverage:
    """Check a world's unperturbed episodes, and those under each family that it offers or `perturbation`.

    An environment that was made with a perturbation is checked under that too. See `check_perturbation`.
    """
    __tracebackhide__ = True
    return _check(env, keywords, perturbation, _Pins.of(max_examples, task_id, seed, actions))


class _Pins(NamedTuple):
    examples: int | None
    task_id: str | None
    seed: int | None
    actions: Sequence[str] | None

    @classmethod
    def of(cls, examples: object, task_id: str | None, seed: object, actions: Sequence[str] | None) -> _Pins:
        if actions is not None and not (
            isinstance(actions, list | tuple) and all(isinstance(action, str) for action in actions)
        ):
            raise UsageError(f"actions must be a list of strings, not {actions!r:.80}.")
        return cls(
            None if examples is None else whole_number("max_examples", examples, 1),
            task_id,
            None if seed is None else whole_number("seed", seed, 0),
            actions,
        )


def _check(
    env: EnvArgument,
    keywords: Settings,
    perturbation: PerturbationArgument,
    pins: _Pins,
) -> Coverage:
    __tracebackhide__ = True
    if pins.task_id is None:
        require_hypothesis()
    try:
        with watch_generators(), open_env(env, keywords) as world:
            items = _offered(base_of(world.env)) if perturbation is None else as_list(perturbation)
            check = _Checker(world, subjects_of(items))
            if pins.task_id is not None:
                check.play(pins.task_id, pins.seed or 0, pins.actions or ())
            else:
                examples = pins.examples or max(1, min(_EXAMPLES, _STEPS // check.base.world.step_limit))
                check.explore(examples, pins)
                for request in (r for item in items for r in Request.each(item) if not r.variant):
                    check.find_one(request, _SEARCH_FACTOR * examples, pins.seed or 0)
            # A pin with no actions comes from a user's own strategy, where a process each would be slow.
            if pins.task_id is None or pins.actions == []:
                check.repeat_elsewhere()
            return check.coverage()
    except Broken as broken:
        raise Violation(Finding.of(NONE, "", 0, broken)) from None


def _offered(env: TaskPerturbEnv) -> list[Any]:
    made_with = env.spec and env.spec.kwargs.get("perturbation")
    families = (kind.partition(".")[0] for kind in DRAWN if kind not in env.world.unsupported)
    families = (family for family in families if family != "swap" or env.world.has_solver)
    return [*dict.fromkeys(families), *as_list(made_with)]


class _Checker:
    def __init__(self, world: CheckedEnv, subjects: list[Subject]) -> None:
        self._env, self._opener = world
        self.base, self._subjects = base_of(world.env), subjects
        self._found: dict[tuple[str, str], Finding] = {}

    def play(self, task_id: str, seed: int, moves: Sequence[Move]) -> None:
        __tracebackhide__ = True
        for finding, cause in examine(self._env, self._subjects, task_id, seed, moves):
            if finding.verdict == VIOLATION:
                raise Violation(finding) from cause
            key = finding.perturbation, task_id
            if finding.verdict != REFUSED or key not in self._found:
                self._found[key] = finding

    def explore(self, examples: int, pins: _Pins) -> None:
        from hypothesis import HealthCheck, Phase, Verbosity, errors, given, settings
        from hypothesis import strategies as st

        __tracebackhide__ = True
        failures: list[Violation] = []

        @settings(
            max_examples=examples,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate, Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        @given(
            among(self._task_ids(self._subjects)),
            st.integers(0, 2**32) if pins.seed is None else st.just(pins.seed),
            walks() if pins.actions is None else st.just(list(pins.actions)),
        )
        def holds(task_id: str, seed: int, moves: Sequence[Move]) -> None:
            try:
                self.play(task_id, seed, moves)
            except Violation as violation:
                failures.append(violation)
                raise

        try:
            holds()
        except (Violation, errors.Flaky):
            # A fault that does not repeat is still a fault. The last one seen is the simplest.
            if not failures:
                raise
            raise failures[-1] from failures[-1].__cause__

    def find_one(self, request: Request, most: int, seed: int) -> None:
        """Find a task on which a perturbation is valid.

        A perturbation for a few tasks can be missed by the examples, so look further before failing it.
        """
        __tracebackhide__ = True
        subjects = subjects_of(request.argument)
        # Without a perturbation, the world itself must not refuse every task.
        group: Sequence[Subject | None] = subjects or [None]
        if any(map(self._passed, group)):
            return
        task_ids = list(islice(in_random_order(self._task_ids(subjects), derive_rng(seed)), most))
        reason = ""
        for task_id in task_ids:
            for subject in group:
                try:
                    with watch_generators():
                        Playthrough(self._env, seed, unchecked_options(subject, task_id))
                except NoValidPerturbation as refusal:
                    reason = str(refusal)
                    continue
                except (Broken, NoSolution):
                    pass
                self.play(task_id, seed, ())
                if subject is None or self._passed(subject):
                    return
        raise Violation(Finding.never_valid(request.name, seed, len(task_ids), reason))

    def repeat_elsewhere(self) -> None:
        __tracebackhide__ = True
        episodes = [
            Pinned(subject, finding.task_id, finding.seed)
            for subject in (None, *self._subjects)
            for finding in self._passed(subject)[:EPISODES_OF_A_KIND]
        ]
        for finding in find_unrepeatable(self.base, self._opener, episodes) or ():
            raise Violation(finding)

    def coverage(self) -> Coverage:
        counts = Counter(each.verdict for each in self._found.values() if each.perturbation != NONE)
        return Coverage(counts[VALID], counts[UNVERIFIED], counts[REFUSED])

    def _passed(self, subject: Subject | None) -> list[Finding]:
        name = subject.name if subject else NONE
        return [
            each for each in self._found.values() if each.perturbation == name and each.verdict != REFUSED
        ]

    def _task_ids(self, subjects: Sequence[Subject]) -> Sequence[str]:
        """Return the tasks to draw from. A file may be about a few tasks of a large split."""
        files = [subject for subject in subjects if isinstance(subject, TaskFile)]
        for file in files:
            file.check_ids(self.base.world)
        if files and len(files) == len(subjects):
            written = sorted({task_id for file in files for task_id in file.rows})
            return list(filter(self.base.admits, written)) or task_ids_of(self._env)
        return task_ids_of(self._env)
