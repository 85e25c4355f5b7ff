"""Which step of a played episode gets GRPO's regulariser, on the real worlds."""

import pytest

from taskperturb_envs import probe
from taskperturb_envs.envs.registration import make
from taskperturb_envs.episodes.labels import demonstrate
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.perturbations.selection import Selection
from tests.support import need_module, stored_rows

need_module("trl", "train")

from taskperturb_envs.training.rollouts import first_decisive_step  # noqa: E402

SWAP = Selection.parse("swap")


@pytest.mark.parametrize("world", ["alfworld", "webshop", "scienceworld"])
def test_it_is_the_step_that_a_probe_calls_decisive_and_undiverged(world, tmp_path):
    arguments, found = {}, 0
    if world == "scienceworld":
        need_module("scienceworld", "scienceworld")
        arguments = {"task_types": "lifespan-longest-lived"}
    probe(
        "expert",
        env=world,
        perturbation="swap",
        episodes=1 if arguments else 20,
        env_args=arguments,
        out=tmp_path,
    )
    with make(world, arguments) as env:
        for row in filter(lambda row: row["steps"], stored_rows(tmp_path, "probes.jsonl")):
            assignment = env.settle(row["seed"], row["task_id"])
            trajectory = demonstrate(Rollout(env, assignment))
            turns = first_decisive_step(env, assignment, trajectory.actions, SWAP)
            steps = enumerate(row["steps"])
            wanted = [(n, step["action"]) for n, step in steps if step["decisive"] and not step["diverged"]]
            assert wanted == [(len(turn.history), turn.scored) for turn in turns[1:]]
            if turns:
                found += 1
                assert turns[0].observation == trajectory.observations[len(turns[0].history)]
                assert turns[1].observation["task"] == row["perturbed"]["task"]
                assert assignment.original.text not in repr(turns[1])
    assert found >= (1 if arguments else 19)


def test_a_thought_that_names_the_task_makes_the_rest_diverged():
    with make("alfworld", {}) as env:
        assignment = env.settle(0, env.task_ids[0], thoughts=True)
        actions = demonstrate(Rollout(env, assignment)).actions
        harmless, telling = (
            first_decisive_step(env, assignment, [f"think: {thought}", *actions], SWAP)
            for thought in ("where to begin?", assignment.original.text)
        )
    assert harmless[1].history[0][1] == "think: where to begin?" and telling == []
