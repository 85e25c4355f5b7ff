"""WebShop's demonstrator searches only with words that it has read, and is marked where it knows more."""

from collections import Counter
from contextlib import closing

import pytest

from taskperturb_envs import generate_pairs
from taskperturb_envs.core.errors import NoSolution
from taskperturb_envs.core.words import words
from taskperturb_envs.envs.registration import make
from taskperturb_envs.episodes.labels import demonstrate
from taskperturb_envs.episodes.rollout import Rollout
from tests.support import stored_rows


@pytest.mark.parametrize(("arguments", "stride"), [({"split": "train"}, 20), ({"goals": "human"}, 1)])
def test_every_search_has_only_words_that_were_read(shop, arguments, stride):
    counts = Counter()
    with closing(make("webshop", {"data": shop, **arguments})) as env:
        for task_id in list(env.task_ids)[::stride]:
            rollout = Rollout(env, env.settle(0, task_id))
            try:
                env.solution()
                counts["solved"] += 1
                won = demonstrate(rollout)
            except NoSolution:
                continue
            read, searches = set(), 0
            for seen, action in zip(won.observations, won.actions, strict=False):
                read.update(words(seen["text"]))
                if action.startswith("search["):
                    assert set(words(action.removeprefix("search"))) <= (
                        read if searches else set(words(won.task.text))
                    )
                    searches += 1
            passes_over = searches > 1 or "click[next >]" in won.actions
            assert won.privileged or not passes_over
            counts.update(won=1, privileged=won.privileged, again=searches > 1)
    assert counts["won"] >= 0.99 * counts["solved"] > 0
    assert 0 < counts["privileged"] < counts["won"] / 2
    assert counts["again"] or stride == 1


def test_it_gives_up_where_the_words_that_it_has_read_find_nothing(builtin):
    first, _ = builtin.reset(seed=0, options={"perturbation": None})
    world, goal = builtin.unwrapped.world, builtin.unwrapped.episode.original_task.goal
    first = {**first, "task": "zzyzx"}
    world.start([goal], "zzyzx")
    assert world.demonstrate(goal, first, []) == ["search[zzyzx]"]
    view = world.step("search[zzyzx]", "zzyzx")
    results = {"task": "zzyzx", "text": view.text, "actions": view.actions}
    assert world.demonstrate(goal, results, [(first, "search[zzyzx]")]) == []


def test_an_export_marks_only_the_episodes_that_needed_the_product(shop, tmp_path):
    generate_pairs("webshop", data=shop, episodes=30, perturbation="none", swapped_episodes=0, out=tmp_path)
    marks = set()
    for pair in filter(lambda pair: pair["steps"], stored_rows(tmp_path, "episodes.jsonl")):
        offered, opened = pair["original"]["offered"][1], pair["steps"][1]["action"]
        marks.add(pair["privileged"])
        if opened == next(action for action in offered if action.startswith("click[b0")):
            assert not pair["privileged"]
    assert marks == {True, False}
