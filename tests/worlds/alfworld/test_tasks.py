"""Sweeps over the real and the built-in tasks, on the native engine."""

import hashlib
import re
from collections import Counter

import gymnasium as gym
import pytest

from taskperturb_envs import NoValidPerturbation, diagnose
from taskperturb_envs.core.task import Goal
from taskperturb_envs.perturbations.kinds import KINDS
from taskperturb_envs.worlds.alfworld import explorer, goals
from taskperturb_envs.worlds.alfworld.annotations import states_goal
from taskperturb_envs.worlds.alfworld.names import slot_names
from tests.support import pinned, play, valid_forms

ENV_ID = "TaskPerturb/ALFWorld-v0"


@pytest.fixture(scope="module", params=["alfworld-put", "alfworld-move", "builtin"])
def every_task(request, real_data):
    return gym.make(
        ENV_ID, split="all", data="builtin" if request.param == "builtin" else real_data(request.param)
    )


@pytest.fixture(scope="module")
def real(real_data):
    return gym.make(ENV_ID, split="all", data=real_data("alfworld"))


def test_every_task_has_a_swap_and_both_solutions_win(every_task):
    assert len(every_task.unwrapped.task_ids) in (274, 4080)
    for task_id in every_task.unwrapped.task_ids:
        for goal in ("shown", "original"):
            pinned(every_task, task_id, "swap")
            last = play(every_task, every_task.unwrapped.solution(goal))[-1]
            assert (last.info["outcome"], last.truncated) == (goal, False), task_id


def test_the_explorer_wins_real_games_from_observations_alone(real_data):
    (row,) = diagnose(explorer, perturbation="none", data=real_data("alfworld"), split="all", episodes="all")[
        "rows"
    ]
    assert row["pairs"] == 274
    assert row["original_success"] >= 270 / 274


def test_the_explorer_does_the_task_that_it_is_shown():
    rows = diagnose(explorer, episodes=60)["rows"]
    assert [(row["shown_success"], row["false_ask_rate"]) for row in rows] == [(1, 0)] * 3


def test_exploring_for_the_original_never_meets_a_swapped_target_on_the_way(real):
    for observation, _ in valid_forms(real, "swap.target", at_least=220):
        task, history = real.unwrapped.episode.original_task.text, []
        while real.unwrapped.episode.outcome == "neither":
            history.append((observation, explorer(observation | {"task": task}, history)))
            observation, *_, info = real.step(history[-1][1])
        assert info["outcome"] == "original", info


def test_every_kind_has_forms_in_the_real_games(real):
    task_ids = real.unwrapped.task_ids[::5]
    counts = {kind: sum(1 for _ in valid_forms(real, kind, task_ids, at_least=0)) for kind in KINDS}
    assert counts.pop("swap.attribute") == 0
    assert min(counts.values()) >= len(task_ids) / 4


def test_paraphrases_vary_in_wording_and_structure(real):
    for task_id in real.unwrapped.task_ids[::40]:
        texts = {pinned(real, task_id, "reword.paraphrase", seed)[0]["task"] for seed in range(60)}
        assert len(texts) >= 20
        assert len({text.split()[0].lower() for text in texts}) >= 8


def test_an_impossible_task_names_what_the_first_observation_lacks(real):
    for observation, info in valid_forms(
        real, "corrupt.impossible", real.unwrapped.task_ids[::3], at_least=92
    ):
        (added,) = set(re.findall(r"\w+", info["shown_task"])) - set(
            re.findall(r"\w+", info["original_task"])
        )
        assert f" {added} " not in observation["text"].partition("Your task")[0]


def test_builtin_rooms_refuse_annotations_with_the_reason():
    with pytest.raises(NoValidPerturbation, match="built-in rooms have no human annotations"):
        gym.make(ENV_ID, perturbation="reword.human").reset()


@pytest.mark.parametrize(
    ("text", "faithful"),
    [
        ("Put a warmed mug in the cupboard.", True),
        ("Move the heated coffee mug from the table to the cabinet", True),
        ("Put a mug in the cabinet.", False),
        ("Put a chilled mug in the cabinet.", False),
        ("Put a hot bowl in the cabinet.", False),
        ("Put two hot mugs in the cabinet.", False),
        ("Put a hot mug on the table under the cabinet.", False),
    ],
)
def test_an_annotation_must_state_the_whole_goal(text, faithful):
    goal = Goal.of(goals.TREAT, action="heat", object="mug", target="cabinet")
    assert states_goal(text, goal, slot_names(goal, ["mug", "bowl", "cabinet", "diningtable"])) is faithful


def test_builtin_splits_are_large_have_every_type_and_share_no_room():
    rooms = Counter()
    for split, least in (("train", 3000), ("valid", 200), ("test", 200)):
        env = gym.make(ENV_ID, split=split)
        task_ids = env.unwrapped.task_ids
        assert len(task_ids) >= least
        assert {env.unwrapped.world.labels(task_id).task_type for task_id in task_ids} == set(
            goals.TASK_TYPES
        )
        one_of_each_room = {task_id.partition("/")[0].rpartition("-")[2]: task_id for task_id in task_ids}
        rooms.update({pinned(env, task_id, None)[0]["actions"] for task_id in one_of_each_room.values()})
    assert set(rooms.values()) == {1}


def test_what_a_seed_draws_changes_only_with_the_environments_version():
    env = gym.make(ENV_ID, perturbation=["swap", "corrupt", "reword"], split="all")
    drawn = [(env.reset(seed=seed), env.unwrapped.solution("original")) for seed in range(150)]
    for (_, info), _ in drawn:
        assert info.pop("unverified") is False
    assert hashlib.sha256(repr(drawn).encode()).hexdigest()[:16] == "1932015d97f3738a"
