"""An episode is the one that was settled, and each of its steps is judged by its own reply."""

from taskperturb_envs.envs.registration import make
from taskperturb_envs.episodes.records import Reply
from taskperturb_envs.episodes.rollout import Rollout


def test_steps_with_and_without_a_reply_are_judged_alike():
    env = make("alfworld", {})
    rollout = Rollout(env, env.settle(0))
    rollout.step("no such command")
    rollout.step("", Reply("", unparsed=True))
    rollout.step("nor this one")
    record = rollout.record()
    assert (record["rejected"], record["unparsed"]) == (2, 1)


def test_a_world_is_loaded_again_for_another_seed_of_the_same_task(monkeypatch):
    env = make("alfworld", {})
    task_id, load, seeds = env.task_ids[0], env.world.load, []
    task = load(task_id, 0)

    def load_cached(task_id, seed):
        seeds.append(seed)
        load(task_id, seed)
        return task

    monkeypatch.setattr(env.world, "load", load_cached)
    first, second = env.settle(1, task_id), env.settle(2, task_id)
    Rollout(env, first)
    assert seeds == [first.world_seed, second.world_seed, first.world_seed]
