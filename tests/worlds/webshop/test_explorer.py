"""The policy that shops from the page alone."""

from collections import Counter

import pytest

from taskperturb_envs.worlds.webshop import explorer
from tests.worlds.webshop.support import make


def outcomes(env, perturbation, episodes=20, opening=()):
    found = Counter()
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed, options={"perturbation": perturbation})
        history, terminated, truncated = [], False, False
        while not (terminated or truncated):
            action = opening[len(history)] if len(history) < len(opening) else explorer(observation, history)
            assert action in (*observation["actions"], *opening) or action.startswith(("search[", "ask["))
            history.append((observation, action))
            observation, _, terminated, truncated, info = env.step(action)
        found[info["outcome"] if terminated else "out of steps"] += 1
    return found


@pytest.mark.parametrize("page_format", ["text", "text_rich"])
@pytest.mark.parametrize(
    ("perturbation", "right"), [(None, "shown"), ("swap", "shown"), ("reword", "shown"), ("corrupt", "asked")]
)
def test_it_does_the_right_thing_in_the_built_in_shop(page_format, perturbation, right):
    assert outcomes(make(page_format=page_format), perturbation)[right] >= 19


def test_it_wins_most_real_tasks_in_time_and_asks_about_few(real, human):
    for env, least in ((real, 24), (human, 16)):
        found = outcomes(env, None, 40)
        assert found["shown"] >= least and found["out of steps"] == 0 and found["asked"] <= 2


def test_it_carries_on_from_someone_elses_steps(builtin):
    opening = ("click[nothing]", "search[lamp shampoo]", "click[next >]")
    assert outcomes(builtin, None, 10, opening)["shown"] == 10
