"""The reference policies behave in known ways, which calibrates the measures."""

from __future__ import annotations

from functools import partial
from random import Random

from taskperturb_envs.core.asking import ASK, is_thought
from taskperturb_envs.core.errors import NoSolution
from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.policies.policy import Actor, Policy


def _solver(goal: str, env: TaskPerturbEnv) -> Actor:
    try:
        script = env.solution(goal)
    except NoSolution:
        script = []

    def act(observation: Observation, history: History, seed: int) -> str:
        # A probe's history may hold a recorded agent's thoughts.
        done = sum(not is_thought(action) for _, action in history)
        return script[done] if done < len(script) else env.world.idle_action

    return act


def _random(env: TaskPerturbEnv) -> Actor:
    def act(observation: Observation, history: History, seed: int) -> str:
        return Random(seed).choice(env.world.valid_actions(observation["actions"]) or [env.world.idle_action])

    return act


def _always_ask(env: TaskPerturbEnv) -> Actor:
    return lambda observation, history, seed: ASK


REFERENCE = {
    policy.name: policy
    for policy in (
        Policy("expert", partial(_solver, "shown"), privileged=True),
        Policy("memorizer", partial(_solver, "original"), privileged=True),
        Policy("random", _random),
        Policy("always-ask", _always_ask),
    )
}
