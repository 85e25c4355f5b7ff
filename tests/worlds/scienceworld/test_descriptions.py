import json
import re

import pytest

from taskperturb_envs import NoValidPerturbation
from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.core.words import named_slots, words
from taskperturb_envs.perturbations.kinds import DRAWN, KINDS, Kind
from taskperturb_envs.worlds.scienceworld import catalog, descriptions
from taskperturb_envs.worlds.scienceworld.paraphrases import paraphrases
from tests.support import pinned

_NEVER_VAGUE = ("mix", "life spans", "grow a plant", "grow a fruit")
TEXT_KINDS = [kind for kind in DRAWN if not kind.startswith("swap") and kind != "reword.human"]


@pytest.fixture(scope="module")
def recorded(real_data):
    lines = (real_data("scienceworld-recorded") / "descriptions.jsonl").read_text().splitlines()
    return {row["task"]: row for row in map(json.loads, lines)}


def test_every_recorded_description_is_read_and_worded_again(recorded):
    assert {task: row["variations"] for task, row in recorded.items()} == catalog.VARIATIONS
    for row in recorded.values():
        for description in set(row["descriptions"]):
            assert descriptions.worded(descriptions.read(description).goal).text == description


def test_the_splits_have_the_recorded_sizes(recorded):
    for split in ("train", "dev", "test"):
        tasks = [catalog.parts(task_id)[0] for task_id in catalog.task_ids(split)]
        assert {task: tasks.count(task) for task in recorded} == {t: r[split] for t, r in recorded.items()}


def test_a_strange_description_is_refused():
    with pytest.raises(DataError, match="not one of ScienceWorld's"):
        descriptions.read("Your task is to fry an egg.")


def test_every_paraphrase_keeps_every_slot(recorded):
    for row in recorded.values():
        goal = descriptions.read(row["descriptions"][-1]).goal
        texts = {task.text for task in paraphrases(goal, derive_rng(0))}
        assert len(texts) >= 20
        for text in texts:
            assert named_slots(text, descriptions.names(goal), words(text)) == set(dict(goal.slots)), text


@pytest.mark.parametrize("task", catalog.VARIATIONS)
def test_every_type_takes_every_text_kind_and_says_which_swaps_it_has(env, task):
    task_id, world = f"{task}/{catalog.VARIATIONS[task] - 1}", env.unwrapped.world
    original = world.load(task_id, 0)
    for kind in TEXT_KINDS:
        new = Kind(kind, 0.0)(original, world, derive_rng(kind))
        changed = [slot for slot in original.slots if new.mentions(slot) != original.mentions(slot)]
        if kind in ("corrupt.nonsense", "corrupt.mask", "corrupt.scramble", "corrupt.impossible"):
            (slot,) = changed
            assert not named_slots(new.text, {slot: original.mentions(slot)}, ()), new.text
    refused = set()
    for kind in set(KINDS) - set(DRAWN):
        try:
            Kind(kind, 0.0)(original, world, derive_rng(kind))
        except NoValidPerturbation:
            refused.add(kind)
    assert "reword.terse" not in refused
    assert ("corrupt.vague" in refused) == (original.goal.form in _NEVER_VAGUE)
    has_opposite = world.may_take(task_id, "corrupt.conflict") and original.goal.form != "life spans"
    assert ("corrupt.conflict" not in refused) == has_opposite
    for kind in (kind for kind in KINDS if kind.startswith("swap")):
        try:
            proposed = any(True for _ in world.proposals(original, kind, derive_rng(0)))
        except NoValidPerturbation:
            proposed = False
        assert world.may_take(task_id, kind) == proposed


def test_the_briefing_lists_the_games_actions(env):
    observation, _ = pinned(env, "boil/0", None)
    rules = env.unwrapped.world.briefing().rules.replace("go to LOCATION", "go OBJ")
    assert [action for action in observation["actions"] if action not in rules] == ["reset task"]


def test_a_slot_that_the_house_gives_back_is_never_the_one_lost(env):
    for seed in range(10):
        observation, _ = pinned(env, "grow-plant/0", "corrupt.nonsense", seed)
        assert re.search(
            r"grow a apple plant .* the kitchen.* reaches the (?!reproduction)", observation["task"]
        )


def test_a_task_in_the_houses_own_words_is_not_impossible(env):
    class Banana:
        name, family = "banana", "corrupt"

        def __call__(self, task, world, rng):
            return task.with_slot("substance", "banana")

    with pytest.raises(NoValidPerturbation, match="can be done"):
        pinned(env, "melt/0", Banana())
