"""The generated catalogue."""

import hashlib
import json
from collections import Counter, defaultdict

import pytest

from taskperturb_envs.worlds.webshop.catalogue.inventory import DEPARTMENTS
from taskperturb_envs.worlds.webshop.data import open_store
from taskperturb_envs.worlds.webshop.shop import reward
from tests.support import pinned, valid_forms
from tests.worlds.webshop.support import make

SPLITS = ("train", "valid", "test")


@pytest.fixture(scope="module")
def products():
    store = open_store("builtin", "exact")
    return [store.product(row) for row in range(len(store))]


def test_the_catalogue_is_the_one_that_was_released(products):
    """If this fails, raise `builtin.VERSION` and the environment's version."""
    assert hashlib.sha256(json.dumps(products).encode()).hexdigest()[:16] == "2a38053e196fbe6c"


def test_it_has_2400_products_in_five_categories(products):
    assert len({product.asin for product in products}) == 2400
    assert list(Counter(product.category for product in products).values()) == [480] * 5


def test_every_product_has_a_near_duplicate(products):
    def traits(product):
        return {*product.attributes, *((g, v) for g, values in product.options.items() for v in values)}

    families = defaultdict(list)
    for product in products:
        families[product.query, product.title.split()[0]].append(traits(product))
    assert all(any(len(one ^ other) == 2 for other in group) for group in families.values() for one in group)


def test_the_reward_finds_in_a_product_only_its_own_attributes(products):
    offered = {name for department in DEPARTMENTS for names in department[3:6] for name in names}
    for product in products[::10]:
        assert {name for name in offered if reward.has_attribute(product, name)} == set(product.attributes)


def test_splits_share_no_product_and_no_instruction(products):
    by_asin = {product.asin: product for product in products}
    worlds = [make(split=split).unwrapped.world for split in SPLITS]
    asins = [{world.labels(task_id).cluster for task_id in world.task_ids} for world in worlds]
    texts = [{by_asin[asin].instruction[0] for asin in group} for group in asins]
    assert list(map(len, asins)) == [1800, 240, 360]
    assert len(set().union(*asins)) == 2400
    assert len(set().union(*texts)) == sum(map(len, texts))


@pytest.mark.parametrize("kind", ["swap.object", "swap.attribute"])
def test_swaps_always_exist_and_stay_in_the_split(builtin, kind):
    world, task_ids = builtin.unwrapped.world, builtin.unwrapped.task_ids
    asins = {world.labels(task_id).cluster for task_id in task_ids}
    swapped = [
        builtin.unwrapped.episode.shown_task.goal["product"]
        for _ in valid_forms(builtin, kind, task_ids[:300])
    ]
    assert len(swapped) >= 295
    assert set(swapped) <= asins


def test_every_test_goal_can_be_won(builtin):
    assert len(builtin.unwrapped.task_ids) == 2604
    for task_id in builtin.unwrapped.task_ids:
        pinned(builtin, task_id, None)
        assert len(builtin.unwrapped.solution()) <= 5
