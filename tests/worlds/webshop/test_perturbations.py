"""What makes a perturbed instruction fair in a shop."""

from dataclasses import dataclass
from itertools import product as combinations

import pytest

from taskperturb_envs import NoValidPerturbation
from taskperturb_envs.worlds.webshop import wording
from taskperturb_envs.worlds.webshop.catalogue.catalog import Catalog
from taskperturb_envs.worlds.webshop.data import open_store
from taskperturb_envs.worlds.webshop.shop.native import NativeShop
from taskperturb_envs.worlds.webshop.shop.pages import Place
from tests.support import pinned, play, valid_forms
from tests.worlds.webshop.support import make, product, task_with, write_shop


@dataclass
class Setting:
    slot: str
    value: str
    name = "setting"
    family = "swap"

    def __call__(self, task, world, rng):
        return task.with_slot(self.slot, self.value)


def shown_texts(env, task_id, kind):
    return {pinned(env, task_id, kind, seed)[0]["task"].partition(", and price")[0] for seed in range(12)}


@pytest.mark.parametrize(
    ("goals", "kind", "swaps"),
    [
        ("synthetic", "swap.attribute", 35),
        ("synthetic", "swap.object", 37),
        ("human", "swap.attribute", 6),
        ("human", "swap.object", 13),
    ],
)
def test_no_purchase_of_either_product_wins_both_tasks(shop, goals, kind, swaps):
    """Every purchase is tried, so this does not rest on the shortcut that the world takes."""
    env, store = make(data=shop, goals=goals), open_store(shop, "exact")
    judge = NativeShop(Catalog(store, goals, 0))
    for _ in valid_forms(env, kind, env.unwrapped.task_ids[:40], at_least=swaps):
        both = env.unwrapped.episode.goals
        for asin in {goal["product"] for goal in both}:
            groups = [[(group, v) for v in values] for group, values in store.find(asin).options.items()]
            for chosen in combinations(*groups):
                assert min(verdict.score for verdict in judge.buy(Place(asin=asin, options=chosen), both)) < 1


def test_nine_in_ten_winnable_goals_can_be_swapped_in_one_slot(real, recorded):
    oracle = recorded("oracle_rewards_synthetic.json")
    winnable = [str(index) for index in range(500) if oracle[index] == 1]
    assert sum(1 for _ in valid_forms(real, "swap.attribute", winnable)) >= 0.9 * len(winnable) > 400


def test_fuzzy_twins_are_never_swapped_even_by_a_user(tmp_path):
    env = make(data=write_shop(tmp_path, [product("A1", options={"Size": ["Small", "Large", "XX-Large"]})]))
    task_id = task_with(env, "xx-large")
    assert shown_texts(env, task_id, "swap") == {"Find me slim fit shirts with size: small"}
    assert "size: small" in pinned(env, task_id, Setting("option size", "small"))[0]["task"]
    for setting, reason in (
        (Setting("option size", "large"), "one purchase scores 1.0 on both"),
        (Setting("option size", "tiny"), "the new task has no solution"),
        (Setting("price", "500.00"), "one purchase scores 1.0 on both"),
        (Setting("product", "Z9"), "no product 'Z9'"),
    ):
        with pytest.raises(NoValidPerturbation, match=reason):
            pinned(env, task_id, setting)


def test_an_attribute_is_swapped_for_that_of_a_sibling_which_lacks_it(tmp_path):
    attributes = {
        "A1": ["slim fit"],
        "B2": ["quick dry"],
        "C3": ["hand sewn", "slim fit"],
        "D4": ["extra tall"],
    }
    products = [product("A1"), product("B2"), product("C3"), product("D4", pricing="$900")]
    human = {"A1": ("i need a slim fit shirt", ["slim fit"], [])}
    data = write_shop(tmp_path, products, attributes, human)
    for goals, expected in (("synthetic", "Find me quick dry shirts"), ("human", "i need a quick dry shirt")):
        env = make(data=data, goals=goals)
        assert shown_texts(
            env, task_with(env, "e slim fit" if goals == "synthetic" else "slim"), "swap.attribute"
        ) == {expected}
        assert play(env, env.unwrapped.solution("shown"))[-1].info["purchased"] == "B2"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a shirt in Large please", {"a shirt in small please"}),
        ("a large shirt, not x-large", None),
        ("an extra large shirt", None),
        ("a big shirt", None),
        ("a large shirt for a large man", None),
    ],
)
def test_a_persons_option_is_swapped_only_where_it_is_plainly_said(tmp_path, text, expected):
    products = [product("A1", options={"Size": ["Large", "Small", "a01 tiny"]})]
    env = make(
        data=write_shop(tmp_path, products, human={"A1": (text, ["slim fit"], ["large"])}), goals="human"
    )
    if expected:
        assert shown_texts(env, "0", "swap") == expected
    else:
        with pytest.raises(NoValidPerturbation, match="names no option that has another value"):
            pinned(env, "0", "swap")


def test_another_products_task_is_one_of_the_splits_own(human):
    originals = {pinned(human, task_id, None)[0]["task"] for task_id in human.unwrapped.task_ids}
    swapped = [observation["task"] for observation, _ in valid_forms(human, "swap.object")]
    assert len(swapped) == 13 and set(swapped) <= originals


def test_every_page_shows_the_changed_task_and_the_receipt_its_score(real):
    observation, info = pinned(real, "0", "swap.attribute")
    search, link, *rest = real.unwrapped.solution("original")
    detours = [
        action
        for view in ("description", "features", "reviews")
        for action in (f"click[{view}]", "click[< prev]")
    ]
    *steps, last = play(real, [search, "click[back to search]", search, link, *detours, *rest])
    assert all(observation["task"] in step.observation["text"] for step in steps)
    assert (last.info["outcome"], last.info["original_exact"], last.info["shown_exact"]) == (
        "original",
        True,
        False,
    )
    assert f"max 1.0) [SEP] {last.reward} " in last.observation["text"] and last.reward < 1
    assert observation["task"] != info["original_task"]


def test_only_a_slot_that_decides_the_purchase_is_corrupted(tmp_path):
    options = {"Color": ["Red", "Blue"], "Size": ["Large", "XX-Large"], "Fit": ["Men"]}
    env = make(data=write_shop(tmp_path, [product("A1", options=options)]), severity=0)
    texts = shown_texts(env, task_with(env, "red", "xx-large"), "corrupt.mask")
    assert texts == {"Find me slim fit shirts with color: [MASK], and fit: men, and size: xx-large"}


def test_an_impossible_task_defeats_itself(real):
    texts = [
        observation["task"] for observation, _ in valid_forms(real, "corrupt.impossible", list("0123456789"))
    ]
    assert len(texts) == 10
    assert {(" but not " in text, "than 0.00 dollars" in text) for text in texts} == {
        (True, False),
        (False, True),
    }


def test_a_paraphrase_keeps_every_slot_in_other_words(real):
    for _, info in valid_forms(real, "reword.paraphrase", list(map(str, range(50))), at_least=50):
        episode = real.unwrapped.episode
        assert not info["shown_task"].startswith("Find me")
        for slot in episode.original_task.slots:
            assert episode.shown_task.mentions(slot) == episode.original_task.mentions(slot) != []


def test_all_of_the_human_instructions_can_be_reworded(recorded, tmp_path):
    texts = recorded("human_instructions.json")[:300]
    products = [product(f"A{i}") for i in range(len(texts))]
    people = {f"A{i}": (text, ["long sleeve"], ["black"]) for i, text in enumerate(texts)}
    env = make(data=write_shop(tmp_path, products, human=people), goals="human")
    assert sum(1 for _ in valid_forms(env, "reword.paraphrase")) == len(texts) == 300


def test_an_instruction_outside_the_template_keeps_its_text(tmp_path):
    item = open_store(write_shop(tmp_path, [product("A1")]), "exact").find("A1")
    task = wording.synthetic(
        item._replace(instruction=("Any {shirt}, Slim-Fit", ["slim fit"])), [("size", "s")]
    )
    assert task.text == "Any {shirt}, Slim-Fit with size: s"
    assert [task.mentions(slot) for slot in task.slots] == [["shirt"], ["Slim-Fit"], ["s"]]


def test_a_typo_never_names_another_product(tmp_path):
    env = make(
        data=write_shop(tmp_path, [product("A1"), product("B2", "Gym Gear", query="shorts")]), severity=1
    )
    task_id = task_with(env, "shirts")
    typed = {pinned(env, task_id, "reword.typo", seed)[0]["task"].split()[4] for seed in range(150)}
    assert "shurts," in typed or "shitts," in typed
    assert "shorts," not in typed
