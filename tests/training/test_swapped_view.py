"""Which step of a played episode gets GRPO's second term, on the real worlds."""

from contextlib import closing

import pytest

from taskperturb_envs import NoValidPerturbation
from taskperturb_envs.envs.slot import Slot
from taskperturb_envs.perturbations.selection import Selection
from taskperturb_envs.runs.run_env import RunEnv
from taskperturb_envs.runs.trajectories import demonstrate, label_steps
from taskperturb_envs.training.swapped_view import first_decisive_step
from tests.support import need_module, pinned

SWAP, NONE = Selection.parse("swap"), Selection.parse(None)


@pytest.mark.parametrize("world", ["alfworld", "webshop", "scienceworld"])
def test_it_is_the_step_that_pairs_call_decisive_and_undiverged(world):
    arguments, found = {}, 0
    if world == "scienceworld":
        need_module("scienceworld", "scienceworld")
        arguments = {"task_types": "lifespan-longest-lived"}
    with closing(RunEnv(world, arguments)) as env, closing(env.copy()) as other:
        slot, twin = Slot(env.env), Slot(other.env)
        for task_id in env.base.task_ids[: 1 if arguments else 20]:
            slot.choose(task_id, 0, NONE)
            trajectory = demonstrate(env, slot.observation)
            turns = first_decisive_step(slot, twin, slot.assignment, trajectory.actions, SWAP)
            try:
                steps = list(enumerate(label_steps(env, pinned(env.env, task_id, "swap")[0], trajectory)))
            except NoValidPerturbation:
                steps = []
            wanted = [(n, seen, own.action) for n, (seen, own) in steps if own.decisive and not own.diverged]
            assert wanted == [
                (len(turn.history), turn.observation, turn.scored) for turn in (turns or ())[1:]
            ]
            if turns:
                found += 1
                assert turns[0].observation == trajectory.observations[len(turns[0].history)]
                assert slot.assignment.original.text not in repr(turns[1])
    assert found >= (1 if arguments else 19)


def test_a_thought_that_names_the_task_makes_the_rest_diverged():
    with closing(RunEnv("alfworld", {})) as env, closing(env.copy()) as other:
        slot, twin = Slot(env.env), Slot(other.env)
        slot.choose(env.base.task_ids[0], 0, NONE)
        actions, assignment = demonstrate(env, slot.observation).actions, slot.assignment
        harmless, telling = (
            first_decisive_step(slot, twin, assignment, [f"think: {thought}", *actions], SWAP)
            for thought in ("where to begin?", assignment.original.text)
        )
    assert harmless and harmless[1].history[0][1] == "think: where to begin?" and telling is None
