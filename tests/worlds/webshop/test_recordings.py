"""The native engine against recordings of the real WebShop."""

import pytest

from taskperturb_envs import NoSolution
from taskperturb_envs.worlds.webshop.catalogue import indexing, search
from taskperturb_envs.worlds.webshop.catalogue.analyzer import terms
from taskperturb_envs.worlds.webshop.catalogue.catalog import Catalog
from taskperturb_envs.worlds.webshop.data import open_store
from taskperturb_envs.worlds.webshop.goals import wish
from taskperturb_envs.worlds.webshop.shop.native import NativeShop
from taskperturb_envs.worlds.webshop.shop.pages import Place
from taskperturb_envs.worlds.webshop.shop.reward import COLORS
from tests.support import pinned, play
from tests.worlds.webshop.support import make

BUG_TRANSCRIPTS = {166, 167, 169, 170, 171}


@pytest.fixture(scope="module")
def store(shop):
    return open_store(shop, "exact")


def with_absent_options(parts):
    return {"r_option": 0.0, "w_option": 0.0} | parts


@pytest.mark.parametrize("page_format", ["text", "text_rich"])
def test_transcripts_are_equal_but_for_upstreams_bugs(shop, recorded, page_format):
    envs = {
        goals: make(data=shop, split="all", goals=goals, page_format=page_format, max_episode_steps=99)
        for goals in ("synthetic", "human")
    }
    transcripts = [t for t in recorded("transcripts.jsonl") if t["id"] not in BUG_TRANSCRIPTS]
    assert len(transcripts) == 195
    for transcript in transcripts:
        env = envs[transcript["goal_set"]]
        observation, _ = pinned(env, str(transcript["goal_index"]), None)
        assert observation["text"] == transcript["reset"][page_format]
        assert observation["task"] == transcript["goal"]["instruction_text"]
        steps = play(env, [step["action"] for step in transcript["steps"]])
        for ours, theirs in zip(steps, transcript["steps"], strict=True):
            clicks = tuple(f"click[{name}]" for name in theirs["clickables"])
            assert ours.observation["text"] == theirs[page_format], transcript["id"]
            assert ours.observation["actions"] == (
                ("search[<query>]",) if theirs["has_search_bar"] else clicks
            )
            assert (ours.reward, ours.terminated) == (theirs["reward"], theirs["done"])
            if ours.terminated:
                assert ours.info["shown_reward_info"] == with_absent_options(theirs["reward_info"])


@pytest.mark.parametrize("goals", ["synthetic", "human"])
def test_goals_and_their_limits_are_upstreams_in_its_order(store, recorded, goals):
    catalog, expected = Catalog(store, goals, 0), recorded(f"goals_{goals}.json")
    assert len(catalog.split("all")) == len(expected)
    for index, goal in enumerate(expected):
        task = catalog.task(index)
        asin, attributes, options, limit = wish(task.goal)
        options = dict(options) if goals == "synthetic" else [value for _, value in options]
        assert (task.text, asin, list(attributes), options, limit) == tuple(
            goal[key] for key in ("instruction_text", "asin", "attributes", "goal_options", "price_upper")
        )


def test_hidden_prices_and_colours_are_upstreams(store, recorded):
    catalog = Catalog(store, "synthetic", 0)
    assert {p.asin: catalog.price(p) for p in map(store.product, range(len(store)))} == recorded(
        "prices.json"
    )
    assert recorded("color_words.json")["colors"] == COLORS


def test_rewards_and_their_parts_are_equal(store, recorded):
    catalog = Catalog(store, "synthetic", 0)
    assert len(recorded("rewards.jsonl")) == 4210
    for purchase in recorded("rewards.jsonl"):
        place = Place("done", asin=purchase["asin"], options=tuple(purchase["options"].items()))
        (verdict,) = NativeShop(catalog).buy(place, [catalog.task(purchase["goal_index"]).goal])
        assert (verdict.score, verdict.parts) == (
            purchase["reward"],
            with_absent_options(purchase["reward_info"]),
        )


def test_the_right_purchase_is_exact_even_where_upstream_marks_it_down(store, recorded):
    catalog = Catalog(store, "synthetic", 0)
    assert len(recorded("oracle_rewards_synthetic.json")) == 6910
    for index, expected in enumerate(recorded("oracle_rewards_synthetic.json")):
        goal = catalog.task(index).goal
        place = Place("done", asin=wish(goal).asin, options=wish(goal).options)
        assert NativeShop(catalog).buy(place, [goal])[0][:2] == (expected, True)


def test_only_goals_that_upstream_marks_down_have_no_solution(real, recorded):
    unwinnable = set()
    for index, oracle in enumerate(recorded("oracle_rewards_synthetic.json")):
        if oracle < 1 or index < 500:
            pinned(real, str(index), None)
            try:
                assert play(real, real.unwrapped.solution("shown"))[-1].reward == 1
            except NoSolution:
                assert oracle < 1
                unwinnable.add(index)
    assert len(unwinnable) == 458


def test_terms_are_lucenes(store, recorded):
    assert (len(recorded("doc_tokens.json")), len(recorded("search.jsonl"))) == (1000, 1171)
    for asin, tokens in recorded("doc_tokens.json").items():
        assert terms(store.find(asin).indexed_text()) == tokens
    for query in recorded("search.jsonl"):
        assert terms(query["query"].lower()) == query["tokens"]


def test_searches_give_the_same_ordered_top_50(store, recorded):
    assert len(recorded("search.jsonl")) == 1171
    for query in recorded("search.jsonl"):
        found = [store.product(row).asin for row in store.search(query["query"].lower()).tolist()]
        assert found == [asin for asin, _ in query["hits"]], query["query"]


def test_the_shortcuts_for_large_catalogues_change_no_ranking(
    shop, store, recorded, cache_folder, monkeypatch
):
    queries = [query["query"].lower() for query in recorded("search.jsonl")]
    expected = [store.search(query).tolist() for query in queries]
    finished, finish = [], search._finished
    monkeypatch.setattr(indexing, "BATCH_TERMS", 5000)
    monkeypatch.setattr(search, "LONG_LIST", 1)
    monkeypatch.setattr(search, "_LOOKUP_COST", 0)
    monkeypatch.setattr(search, "_finished", lambda *arguments: finished.append(1) or finish(*arguments))
    batched = open_store(shop, "exact")
    assert [batched.search(query).tolist() for query in queries] == expected
    assert len(finished) > 300
