import pytest

from taskperturb_envs import NoValidPerturbation
from taskperturb_envs.core.asking import ASK
from taskperturb_envs.testing import check_perturbation
from tests.support import pinned, play
from tests.worlds.scienceworld.support import SHORT

SPELLINGS = ["task", " TASK\n", "the task", "a task", "task the", "an  task a"]


def statuses(step):
    return step.info["original_status"], step.info["shown_status"], step.terminated


@pytest.mark.parametrize(
    ("task_id", "kind"),
    [
        ("power-component/0", "swap.object"),
        ("find-plant/0", "swap.object"),
        ("chemistry-mix-paint-secondary-color/27", "swap.object"),
        ("use-thermometer/0", "swap.target"),
        ("lifespan-longest-lived-then-shortest-lived/0", "swap.attribute"),
    ],
)
def test_each_solution_meets_its_own_goal_alone(env, task_id, kind):
    assert check_perturbation(kind, env, task_id=task_id).valid == 1


def test_the_second_goal_sees_every_tick_inside_a_wait(env):
    """Both goals pay for staying outside for 10 and for 20 of their own ticks, and one wait holds 22."""
    pinned(env, "identify-life-stages-2/6", "swap")
    path = env.unwrapped.solution()
    *_, before, after = play(env, [*path[: path.index("go to outside") + 1], "wait"])
    assert after.info["shown_score"] == after.info["original_score"] > before.info["shown_score"] + 0.05


def test_a_lost_shown_goal_waits_for_the_original(env):
    pinned(env, "power-component/0", "swap")
    steps = play(env, env.unwrapped.solution("original"))
    assert ("open", "lost", False) in map(statuses, steps)
    assert (statuses(steps[-1]), steps[-1].info["outcome"]) == (("met", "lost", True), "original")


def test_a_wrong_focus_loses_both_goals_and_pays_nothing(env):
    pinned(env, SHORT, "swap")
    (step,) = play(env, ["focus on picture"])
    assert (statuses(step), step.reward, step.info["raw_score"]) == (("lost", "lost", True), 0, -100)


def test_reset_task_does_not_clear_a_loss(env):
    pinned(env, "power-component/0", "swap")
    shown, original = env.unwrapped.solution("shown"), env.unwrapped.solution("original")
    wrong = next(index for index, action in enumerate(original) if action.startswith("focus"))
    play(env, original[: wrong + 1])
    steps = play(env, ["reset task", *shown[wrong:]])
    assert {step.info["shown_status"] for step in steps} == {"lost"}
    assert sum(step.reward for step in steps) == 0


def test_reset_task_does_not_pay_twice(env):
    pinned(env, "power-component/0", None)
    path = env.unwrapped.solution()
    focus = next(action for action in path if action.startswith("focus"))
    first = play(env, path[: path.index(focus) + 1])
    again = play(env, ["reset task", focus] * 3)
    assert again[0].info["raw_score"] < again[1].info["raw_score"] <= first[-1].info["raw_score"]
    assert sum(step.reward for step in again) == 0


@pytest.mark.parametrize("perturbation", ["swap", "corrupt.mask", "corrupt.blank", "reword.format"])
def test_every_spelling_of_task_gives_the_shown_task(env, perturbation):
    observation, _ = pinned(env, SHORT, perturbation)
    steps = play(env, SPELLINGS)
    assert len(steps) == len(SPELLINGS)
    for step in steps:
        heading, _, rest = step.observation["text"].partition("\n")
        assert (heading.lower(), rest) == ("task description:", observation["task"])


def test_after_an_answer_task_gives_the_task_that_counts(env):
    _, info = pinned(env, "boil/0", "corrupt.mask")
    steps = play(env, [ASK, *SPELLINGS])
    assert len(steps) == 1 + len(SPELLINGS)
    for step in steps:
        assert step.observation["text"].endswith(info["original_task"])


@pytest.mark.parametrize(
    ("task_id", "kind", "reason"),
    [("chemistry-mix/0", "swap", "points to a recipe"), ("boil/0", "swap.target", "has no target")],
)
def test_a_task_without_a_swap_says_why(env, task_id, kind, reason):
    with pytest.raises(NoValidPerturbation, match=reason):
        pinned(env, task_id, kind)


def test_a_users_swap_is_checked_or_refused(env):
    class Component:
        name, family = "component", "swap"

        def __init__(self, value):
            self.value = value

        def __call__(self, task, world, rng):
            return task.with_slot("component", self.value)

    with pytest.raises(NoValidPerturbation, match="the goal of a validation or test task"):
        pinned(env, "power-component/0", Component("electric buzzer"))
    pinned(env, "power-component/15", Component("electric buzzer"))
    assert play(env, env.unwrapped.solution())[-1].info["outcome"] == "shown"
    with pytest.raises(NoValidPerturbation, match="cannot check"):
        pinned(env, "power-component/15", Component("stove"))
