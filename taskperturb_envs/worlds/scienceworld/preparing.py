"""Check a split's swaps ahead, so that a reset finds each verdict in the cache."""

from __future__ import annotations

import copy
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue

from tqdm import tqdm

from taskperturb_envs.core.errors import EngineError, NoValidPerturbation
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.perturbations.kinds import KINDS
from taskperturb_envs.perturbations.validity import check_swap
from taskperturb_envs.worlds.scienceworld.simulation.pool import most_jvms
from taskperturb_envs.worlds.scienceworld.world import ScienceWorld

_SWAPS = [kind for kind in KINDS if kind.startswith("swap.")]


def prepare_swaps(unplayed: ScienceWorld) -> str:
    """Check every swap that any seed could draw, in several JVMs at once. Returns a line of counts."""
    idle: SimpleQueue[ScienceWorld] = SimpleQueue()

    def count(task_id: str) -> int:
        world = idle.get()
        try:
            return _count_swaps(world, task_id)
        finally:
            idle.put(world)

    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        for _ in range(most_jvms()):
            idle.put(stack.enter_context(closing(copy.deepcopy(unplayed))))
        threads = ThreadPoolExecutor(most_jvms())
        stack.callback(threads.shutdown, cancel_futures=True)
        checks = {threads.submit(count, task_id): task_id for task_id in unplayed.task_ids}
        failures = []
        for check in tqdm(as_completed(checks), "preparing swaps", len(checks), unit="task"):
            try:
                counts.update(swaps=check.result(), tasks=check.result() > 0)
            except EngineError as error:
                failures.append(f"{checks[check]}: {error}")
    if failures:
        raise EngineError(
            f"{len(failures)} of {len(checks)} tasks were not prepared, and the rest are kept. "
            f"The same command tries them again. {failures[0]}"
        )
    return (
        f"split {unplayed.source.split}: {counts['swaps']} swaps are ready, "
        f"for {counts['tasks']} of {len(checks)} tasks"
    )


def _count_swaps(world: ScienceWorld, task_id: str) -> int:
    valid = 0
    for kind in (kind for kind in _SWAPS if world.may_take(task_id, kind)):
        task = world.load(task_id, 0)
        with suppress(NoValidPerturbation):
            for new in world.proposals(task, kind, derive_rng(task_id)):
                with suppress(NoValidPerturbation):
                    check_swap(task, new, world)
                    valid += 1
    return valid
