"""Properties of every world: the public check, and what our worlds promise beyond it."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from taskperturb_envs import NoValidPerturbation
from taskperturb_envs.testing import action_sequences, check_world, perturbations, tasks
from tests.support import FAMILIES, pinned, play

SEEDS = st.integers(0, 2**32)


@pytest.fixture
def for_all(case):
    def check(*strategies):
        return lambda test: settings(max_examples=case.examples)(given(*strategies)(test))()

    return check


def test_the_world_keeps_every_rule(case, env):
    # An example plays every kind, so fewer of them go as far.
    coverage = check_world(env, max_examples=max(1, case.examples // 2))
    assert coverage.valid >= 8 and coverage.unverified == 0


def test_pinning_what_was_drawn_repeats_it(env, for_all):
    @for_all(st.sampled_from(FAMILIES), SEEDS)
    def _(family, seed):
        drawn = env.reset(seed=seed, options={"perturbation": family})
        assert pinned(env, drawn[1]["task_id"], drawn[1]["perturbation"], seed) == drawn


def test_a_swap_changes_nothing_on_the_last_page_but_the_task_and_the_score(env, for_all):
    @for_all(perturbations(env, "swap"), SEEDS)
    def _(kind, seed):
        _, info = env.reset(seed=seed, options={"perturbation": kind})
        solution, pages = env.unwrapped.solution("original"), []
        for perturbation in (kind, None):
            pinned(env, info["task_id"], perturbation, seed)
            page = play(env, solution)[-1].observation
            text = re.sub(r"\d\.\d+", "score", page["text"].replace(page["task"], "task"))
            pages.append((text, page["actions"]))
        assert pages[0] == pages[1]


def test_rewards_sum_to_the_shown_score(case, env, for_all):
    perturbed = []

    @for_all(tasks(env), st.sampled_from([None, *FAMILIES]), SEEDS, st.data())
    def _(task_id, family, seed, data):
        actions = data.draw(action_sequences(env, task_id, seed))
        try:
            pinned(env, task_id, family, seed)
        except NoValidPerturbation:
            assume(False)
        perturbed.append(family is not None)
        steps = play(env, [*actions, "one more"])
        assert sum(step.reward for step in steps) == pytest.approx(steps[-1].info["shown_score"])

    # Hypothesis is content with the unperturbed examples, if every other is refused.
    assert sum(perturbed) >= case.examples // 5
