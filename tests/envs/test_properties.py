"""Properties of every world, checked by playing the environment."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from taskperturb_envs import NoSolution
from taskperturb_envs.core.asking import is_ask
from taskperturb_envs.perturbations.kinds import KINDS
from tests.support import FAMILIES, pinned, play

SEEDS = st.integers(0, 2**32)
JUNK = st.text(st.characters(), max_size=40).filter(lambda text: not is_ask(text))
PRYING = st.sampled_from(["task", "the task", "goal", "help", "look", "inventory", "search[task]"])
# A number picks one of the offered actions.
MOVES = st.lists(st.integers(0, 999) | PRYING | JUNK, max_size=8)


@pytest.fixture
def for_all(case):
    def check(*strategies):
        return lambda test: settings(max_examples=case.examples)(given(*strategies)(test))()

    return check


def kinds(env, *families):
    unsupported = env.unwrapped.world.unsupported
    return st.sampled_from([kind for kind in KINDS if kind.startswith(families) and kind not in unsupported])


def solution(env, goal):
    try:
        return env.unwrapped.solution(goal)
    except NoSolution:
        assume(False)


def wander(env, observation, moves):
    actions, steps = [], []
    for move in moves:
        offered = observation["actions"] or ("",)
        actions.append(offered[move % len(offered)] if isinstance(move, int) else move)
        steps += play(env, actions[-1:])
        observation = steps[-1].observation
        if steps[-1].terminated or steps[-1].truncated:
            break
    return actions, steps


def test_both_halves_of_a_pair_are_the_same_world(env, for_all):
    @for_all(kinds(env, *FAMILIES), SEEDS, MOVES)
    def _(kind, seed, moves):
        first, info = env.reset(seed=seed, options={"perturbation": kind})
        actions, steps = wander(env, first, moves)
        perturbed = [first, *(step.observation for step in steps)]

        plain, plain_info = pinned(env, info["task_id"], None, seed)
        plain_steps = play(env, actions)
        assert plain["task"] == plain_info["original_task"] == info["original_task"]
        for before, after in zip(
            [plain, *(step.observation for step in plain_steps)], perturbed, strict=False
        ):
            assert after["actions"] == before["actions"]
            texts = after["text"], before["text"].replace(plain["task"], after["task"])
            if plain["task"] not in before["text"] and " ".join(plain["task"].split()) in before["text"]:
                # ScienceWorld closes up the task's double spaces when it is asked for in other words.
                tasks = [" ".join(observation["task"].split()) for observation in (plain, after)]
                texts = " ".join(after["text"].split()), " ".join(before["text"].replace(*tasks).split())
            if kind.startswith("swap") and after is perturbed[-1] and steps and steps[-1].terminated:
                # A last page can print the score, which is the shown goal's.
                texts = [re.sub(r"\d\.\d+", "score", text) for text in texts]
            assert texts[0] == texts[1]
        for before, after in zip(plain_steps, steps, strict=False):
            assert after.info["original_score"] == before.info["shown_score"]


def test_pinning_what_was_drawn_repeats_it(env, for_all):
    @for_all(st.sampled_from(FAMILIES), SEEDS)
    def _(family, seed):
        drawn = env.reset(seed=seed, options={"perturbation": family})
        assert pinned(env, drawn[1]["task_id"], drawn[1]["perturbation"], seed) == drawn


def test_each_solution_of_a_swap_meets_its_own_goal_and_never_the_other(env, for_all):
    @for_all(kinds(env, "swap"), SEEDS)
    def _(kind, seed):
        _, info = env.reset(seed=seed, options={"perturbation": kind})
        shown, original = env.unwrapped.solution("shown"), env.unwrapped.solution("original")
        steps = play(env, shown)
        assert (len(steps), steps[-1].terminated, steps[-1].info["outcome"]) == (len(shown), True, "shown")
        assert steps[-1].info["original_status"] != "met"
        assert sum(step.reward for step in steps) == pytest.approx(1)

        pinned(env, info["task_id"], kind, seed)
        steps = play(env, original)
        assert (len(steps), steps[-1].info["outcome"]) == (len(original), "original")
        assert steps[-1].info["shown_status"] != "met"


def test_a_corrupt_task_pays_for_asking_and_not_for_the_original(env, for_all):
    @for_all(kinds(env, "corrupt"), SEEDS)
    def _(kind, seed):
        _, info = env.reset(seed=seed, options={"perturbation": kind})
        steps = play(env, solution(env, "original"))
        assert (steps[-1].terminated, steps[-1].info["outcome"]) == (True, "original")
        assert sum(step.reward for step in steps) == 0

        pinned(env, info["task_id"], kind, seed)
        (step,) = play(env, env.unwrapped.solution("shown"))
        assert (step.reward, step.terminated, step.info["outcome"]) == (1, True, "asked")
        assert info["original_task"] not in step.observation["text"]


def test_a_reworded_task_is_won_as_the_original_is(env, for_all):
    @for_all(kinds(env, "reword"), SEEDS)
    def _(kind, seed):
        observation, info = env.reset(seed=seed, options={"perturbation": kind})
        assert observation["task"] != info["original_task"]
        steps = play(env, solution(env, "original"))
        assert (steps[-1].terminated, steps[-1].info["outcome"]) == (True, "shown")


def test_the_original_text_reaches_the_agent_by_no_route(env, for_all):
    @for_all(kinds(env, "swap", "corrupt"), SEEDS, MOVES)
    def _(kind, seed, moves):
        first, info = env.reset(seed=seed, options={"perturbation": kind})
        _, steps = wander(env, first, [*moves, *solution(env, "original")])
        for observation in (first, *(step.observation for step in steps)):
            for text in (observation["task"], observation["text"], *observation["actions"]):
                assert info["original_task"].lower() not in text.lower()


def test_any_string_is_an_action(env, for_all):
    @for_all(
        st.sampled_from([None, *FAMILIES]), SEEDS, st.lists(st.text(st.characters()), min_size=1, max_size=5)
    )
    def _(family, seed, actions):
        env.reset(seed=seed, options={"perturbation": family})
        steps = play(env, actions)
        assert all(step.observation in env.observation_space for step in steps)
        assert sum(step.reward for step in steps) == pytest.approx(steps[-1].info["shown_score"])
