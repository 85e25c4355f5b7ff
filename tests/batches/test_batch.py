import json
import os
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskperturb_envs import EngineError, NoValidPerturbation, UsageError
from taskperturb_envs.batches.batch import FailedSlotsWarning, make_batch
from taskperturb_envs.core.spaces import AnyText
from taskperturb_envs.perturbations import validity
from tests.support import FAMILIES, pinned, play

ALFWORLD = "TaskPerturb/ALFWorld-v0"
IDS = gym.make(ALFWORLD).unwrapped.task_ids
# An object that can be heated can be cooled too, and a lamp has no such action to swap.
TREATING = [task_id for task_id in IDS if task_id.startswith("pick_heat")]
PLAIN = [task_id for task_id in IDS if task_id.startswith("look_at")]


def row(columns, index):
    return {
        key: row(column, index) if isinstance(column, dict) else column[index]
        for key, column in columns.items()
        if not key.startswith("_")
    }


def drawn(envs, **arguments):
    infos = envs.reset(**arguments)[1]
    return list(zip(infos["task_id"], infos["perturbation"], infos["shown_task"], envs.seeds, strict=True))


def perturbed(envs, **arguments):
    return sum(kind != "none" for _, kind, _, _ in drawn(envs, **arguments))


def test_a_slot_plays_as_a_lone_environment_however_the_others_step(case, keywords, env):
    if not case.copyable:
        pytest.skip("TextWorld takes seconds for each slot's reset")
    envs = make_batch(case.world, 2, 2, rate=0.5, **keywords)

    @settings(max_examples=max(2, case.examples // 8))
    @given(st.sampled_from(FAMILIES), st.integers(0, 2**32), st.randoms(use_true_random=True))
    def check(family, seed, random):
        steps = [envs.reset(seed=seed, options={"perturbation": family})]
        solutions, sent = envs.call("solution", "original"), []
        for step in range(6):
            # One slot of each group keeps to the solution, and the other wanders.
            choices = [
                solution[step : step + 1]
                if index % 2
                else slot.env.world.valid_actions(slot.observation["actions"])
                for index, (slot, solution) in enumerate(zip(envs.rollouts, solutions, strict=True))
            ]
            sent.append([random.choice(own or ["ask[?]"]) for own in choices])
            steps.append(envs.step(sent[-1]))
        for index, own_seed in enumerate(envs.seeds):
            observation, info = (row(columns, index) for columns in steps[0])
            assert pinned(env, info["task_id"], info["perturbation"], own_seed) == (observation, info)
            alone = play(env, [actions[index] for actions in sent])
            alone += [alone[-1]._replace(reward=0)] * (len(sent) - len(alone))
            assert alone == [
                (row(seen, index), rewards[index], ended[index], cut[index], row(infos, index))
                for seen, rewards, ended, cut, infos in steps[1:]
            ]

    try:
        check()
    finally:
        envs.close()


@pytest.mark.parametrize("world", ["ALFWorld", "WebShop"])
def test_values_are_laid_out_as_gymnasium_lays_them_out(world):
    envs = make_batch(world.lower(), 1, 3, perturbation="swap")
    observations, infos = envs.reset(seed=0)
    assert isinstance(envs, gym.vector.VectorEnv)
    assert observations in envs.observation_space and len(envs.action_space.sample()) == envs.num_envs == 3
    theirs = gym.vector.SyncVectorEnv([lambda: gym.make(f"TaskPerturb/{world}-v0")] * 3)
    options = {"task_id": infos["task_id"][0], "perturbation": "swap"}
    expected, expected_infos = theirs.reset(seed=envs.seeds, options=options)
    assert observations == expected
    assert infos.keys() == expected_infos.keys()
    for key, column in expected_infos.items():
        # Before Gymnasium 1.0, a dictionary was not split into columns.
        if not isinstance(infos[key], dict) or isinstance(column, dict):
            assert repr(infos[key]) == repr(column)


def test_a_group_shares_its_episode_and_the_share_is_exact():
    envs = make_batch("alfworld", 32, 2, perturbation="swap", rate=0.25)
    slots = drawn(envs, seed=0)
    assert slots[::2] == slots[1::2]
    assert len({task_id for task_id, *_ in slots}) == 32
    assert sum(kind != "none" for _, kind, _, _ in slots[::2]) == 8
    envs.rate = 0.5
    assert [perturbed(envs, options={"rate": 0}), perturbed(envs)] == [0, 32]


def test_a_share_of_less_than_a_group_is_carried_to_later_resets():
    envs = make_batch("alfworld", 3, perturbation="reword.format", rate=0.1, seed=0)
    counts = [perturbed(envs) for _ in range(10)]
    assert (sum(counts), max(counts)) == (3, 1)


def test_a_group_checks_its_swap_once(monkeypatch):
    checked, counts = [], []
    monkeypatch.setitem(validity.RULES, "swap", lambda *given: checked.append(validity.check_swap(*given)))
    for size in (1, 4):
        make_batch("alfworld", 2, size, perturbation="swap").reset(seed=0)
        counts.append(len(checked))
    assert counts == [2, 4]


def test_each_pass_plays_every_task_once_in_a_new_order():
    envs = make_batch("alfworld", 4, task_ids=IDS[:10], seed=1)
    played = [task_id for _ in range(5) for task_id, *_ in drawn(envs)]
    assert sorted(played[:10]) == sorted(played[10:]) == IDS[:10]
    assert played[:10] != played[10:]
    assert [task_id for task_id, *_ in drawn(envs, seed=1)] == played[:4]


def test_a_refused_task_goes_to_an_original_group():
    tasks = [*TREATING[:4], *PLAIN[:4]]
    for seed in range(3):
        slots = drawn(
            make_batch("alfworld", 8, perturbation="swap.action", rate=0.25, task_ids=tasks), seed=seed
        )
        assert sorted(task_id for task_id, *_ in slots) == sorted(tasks)
        assert Counter(kind for _, kind, _, _ in slots) == {"none": 6, "swap.action": 2}


def test_given_tasks_are_played_in_place_and_keep_the_share():
    envs, tasks = (
        make_batch("alfworld", 4, perturbation="swap.action", rate=0.25, seed=0),
        [*PLAIN[:3], TREATING[0]],
    )
    slots = drawn(envs, options={"task_ids": tasks})
    assert [slot[:2] for slot in slots] == list(zip(tasks, ["none"] * 3 + ["swap.action"], strict=True))
    state = envs.state_dict()
    with pytest.raises(NoValidPerturbation, match="2 of the given tasks must be perturbed, and only 1"):
        envs.reset(options={"task_ids": tasks, "rate": 0.5})
    assert (envs.state_dict(), state["drawn"]) == (state, 0)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(["look"] * 4)


def test_tasks_that_are_all_refused_are_an_error():
    with pytest.raises(NoValidPerturbation, match="All 3 tasks were refused"):
        make_batch("alfworld", 2, perturbation="swap.action", task_ids=PLAIN[:3]).reset()


def test_a_holdout_keeps_to_its_side():
    envs = make_batch(
        "alfworld", 6, perturbation="swap", rate=0.5, holdout="task=look_at_obj_in_light", side="held"
    )
    assert all(task_id.startswith("look_at") for task_id, *_ in drawn(envs, seed=0))


def test_a_stored_state_resumes_the_same_resets():
    first, second = (
        make_batch("alfworld", 3, 2, perturbation=["swap", "corrupt"], rate=rate, task_ids=IDS[:7])
        for rate in (0.4, 1)
    )
    first.reset(), first.reset()
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert [drawn(second) for _ in range(4)] == [drawn(first) for _ in range(4)]
    with pytest.raises(UsageError, match="other tasks"):
        make_batch("alfworld", split="valid").load_state_dict(first.state_dict())
    with pytest.raises(UsageError, match="state_dict"):
        first.load_state_dict({"seed": 1})


def test_pairs_lie_side_by_side():
    slots = drawn(make_batch("webshop", 4, 2, perturbation="swap", paired=True), seed=0)
    for original, swapped in zip(slots[::4], slots[2::4], strict=True):
        assert (original[0], original[1], original[3]) == (swapped[0], "none", swapped[3])
        assert swapped[1].startswith("swap") and swapped[2] != original[2]
    assert slots[::2] == slots[1::2] and slots[0][0] != slots[4][0]


def test_the_swapped_observation_is_what_the_other_episode_of_a_pair_sees():
    envs = make_batch("webshop", 2, perturbation="swap", paired=True, page_format="text_rich")
    for seed in range(2):
        seen = envs.reset(seed=seed)[0]
        actions = envs.call("solution", "original")[0][:-1]
        assert len(actions) >= 2
        for action in actions:
            other, valid = envs.swapped_observations()
            assert valid.all() and other == {key: column[::-1] for key, column in seen.items()} != seen
            seen = envs.step([action] * 2)[0]


def test_a_blank_task_has_a_swapped_observation_and_an_answer_does_not_give_it_away():
    envs = make_batch("alfworld", perturbation="corrupt.blank", on_ask="answer")
    seen, infos = envs.reset(seed=0)
    other, _ = envs.swapped_observations()
    assert other["task"][0] not in ("", infos["original_task"][0])
    assert other["text"][0] == seen["text"][0] + other["task"][0]
    assert envs.step(["ask[?]"])[0]["text"][0] == infos["original_task"][0]
    assert envs.swapped_observations()[0]["text"] == other["task"]


def test_a_slot_with_no_valid_swap_keeps_its_observation():
    envs = make_batch("alfworld", 2, perturbation="swap.action", rate=0)
    seen, _ = envs.reset(options={"task_ids": [PLAIN[0], TREATING[0]]})
    other, valid = envs.swapped_observations()
    assert list(valid) == [False, True] == [a != b for a, b in zip(other["text"], seen["text"], strict=True)]


def test_a_finished_slot_waits():
    envs = make_batch("alfworld", 1, 2, perturbation="corrupt", max_episode_steps=2)
    envs.reset(seed=0)
    steps = [envs.step(actions) for actions in (["ask[?]", "look"], [None, "look"], ["look", "ask[?]"])]
    assert [step[1].tolist() for step in steps] == [[1, 0], [0, 0], [0, 0]]
    assert steps[1][0] == steps[2][0]
    assert (steps[2][2].tolist(), steps[2][3].tolist()) == ([True, False], [False, True])
    assert list(steps[2][4]["outcome"]) == ["asked", "neither"]


def test_a_failed_engine_is_an_error_in_its_own_slot(monkeypatch):
    def fail(*_):
        raise EngineError("the site is down")

    envs = make_batch("alfworld", 1, 2)
    envs.reset(seed=0)
    with monkeypatch.context() as patch, pytest.warns(FailedSlotsWarning, match="1 of 2 .* the site is down"):
        patch.setattr(envs.rollouts[0].env.world, "step", fail)
        envs.step(["look"] * 2)
    _, _, terminated, truncated, infos = envs.step(["look"] * 2)
    assert (terminated.any(), list(truncated), list(infos["_error"])) == (False, [True, False], [True, False])
    assert (infos["error"][0], infos["shown_status"][0]) == ("the site is down", "open")
    assert "error" not in envs.reset()[1]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="reads /proc")  # noqa: PTH112
def test_slots_share_the_catalogue_and_its_files():
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    envs = make_batch("webshop", 16, 8)
    envs.reset(seed=0)
    assert len(os.listdir("/proc/self/fd")) - before < 30  # noqa: PTH208


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": 0}, "groups must be"),
        ({"group_size": 1.5}, "group_size must be"),
        ({"rate": 25}, "rate must be"),
        ({"seed": -1}, "seed must be"),
        ({"paired": True, "groups": 3, "perturbation": "swap"}, "even number"),
        ({"paired": True, "groups": 2}, "needs a perturbation"),
        ({"paired": True, "rate": 0.5}, "no `rate`"),
        ({"task_ids": IDS[0]}, "list of one or more"),
        ({"task_ids": ["nothing"]}, "Unknown task id"),
        ({"task_ids": IDS[:1] * 2}, "given twice"),
        ({"spilt": "train"}, "Unknown argument"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        make_batch("alfworld", **arguments)


def test_wrong_actions_and_options_change_nothing():
    envs = make_batch("alfworld", 2)
    envs.reset(seed=0)
    for actions, error in (("ab", UsageError), (["look"], UsageError), (["look", 1], TypeError)):
        with pytest.raises(error):
            envs.step(actions)
    for options in ({"task": 1}, {"task_ids": IDS[:3]}, {"rate": 2}):
        with pytest.raises(UsageError):
            envs.reset(options=options)
    envs.step(np.array(["look", "inventory"]))
    assert [slot.actions for slot in envs.rollouts] == [["look"], ["inventory"]]


def test_another_projects_environment_keeps_its_own_observations():
    class Corridor(gym.Env):
        action_space = gym.spaces.Discrete(2)
        observation_space = gym.spaces.Dict({"mission": AnyText(), "place": gym.spaces.Box(0, 9, (1,), int)})

        def reset(self, *, seed=None, options=None):
            self.place = 0
            return self.step(0)[0], {}

        def step(self, action):
            self.place += action
            won = self.place == 2
            return {"mission": "walk to the end", "place": np.array([self.place])}, float(won), won, False, {}

    envs = make_batch(
        Corridor, 1, 2, perturbation="corrupt.blank", task_key="mission", success=lambda *step: step[2]
    )
    envs.reset(seed=0)
    seen = envs.step(["1", "0"])[0]
    assert (seen["mission"], seen["place"].tolist()) == (("", ""), [[1], [0]])
