"""Playing the native shop."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskperturb_envs import NoSolution, diagnose
from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.worlds.webshop.catalogue.stemmer import stem
from taskperturb_envs.worlds.webshop.shop.navigation import parse
from tests.support import pinned, play
from tests.worlds.webshop.support import make, product, task_with, write_shop


def page_after(env, *actions):
    pinned(env, "0", None)
    return play(env, actions)[-1].observation


@given(st.text("ab[]\n ", max_size=10))
def test_actions_are_parsed_as_upstream_parses_them(action):
    found = re.match(r"(.+)\[(.+)\]", action)
    assert parse(action) == (found.groups() if found else ("", ""))


def test_the_stemmer_is_porters_reference_variant():
    assert list(map(stem, ("possibly", "technology", "is", "agreed", "hopping"))) == [
        *("possibl", "technolog", "is", "agre", "hop")
    ]


@pytest.mark.parametrize(
    "query",
    [
        "a/b shirt",
        "#1 shirt?",
        "\"men's\" shirt'",
        "🙂 shirt \ud800",
        "shirt " * 10**5,
        "shirt " + "_" * 10**5,
    ],
    ids=range(6),
)
def test_odd_and_long_queries_are_ordinary_steps(real, query):
    assert "Page 1 (Total results: 50)" in page_after(real, f"search[{query}]")["text"]


def test_special_queries_list_products_and_never_crash(real):
    def total(query):
        return int(re.search(r"Total results: (\d+)", page_after(real, f"search[{query}]")["text"])[1])

    assert (total("<c>"), total("<a>"), total("<a> nothing"), total("<r>")) == (0, 0, 0, 50)
    assert 0 < total("<a> solid wood") < total("<c> garden")
    assert page_after(real, "search[<r>]") == page_after(
        real, "search[<r>]", "click[next >]", "click[< prev]"
    )


@pytest.mark.parametrize("word", ["search_results", "item_page"])
def test_no_query_breaks_going_back(real, word):
    search, link = f"search[{word} shirt]", "click[b09qgk5xhz]"
    assert page_after(real, search, link, "click[< prev]") == page_after(real, search)
    assert page_after(real, search, link, "click[description]", "click[< prev]") == page_after(
        real, search, link
    )


def test_environments_on_one_task_share_no_state(real, shop):
    other = make(data=shop)
    pinned(real, "0", "swap")
    *actions, last = real.unwrapped.solution("shown")
    play(real, actions)
    original = pinned(other, "0", None)[0]["task"]
    assert real.step(last)[1] == 1
    assert pinned(real, "0", None)[0]["task"] == original


def test_splits_are_upstreams(shop):
    ids = {
        split: make(data=shop, split=split).unwrapped.task_ids for split in ("test", "valid", "dev", "train")
    }
    assert ids["test"] + ids["valid"] + ids["train"] == list(map(str, range(6910)))
    assert (len(ids["test"]), len(ids["valid"]), ids["dev"]) == (500, 1000, ids["valid"])
    with pytest.raises(DataError, match="there are 13 human goals"):
        make(data=shop, goals="human", split="train")


@pytest.mark.parametrize("task_id", ["-1", "007", " 7", "1_0", "\u0667", "9" * 5000, "2604", 7], ids=range(8))
def test_only_a_goals_own_index_is_its_id(builtin, task_id):
    with pytest.raises(UsageError, match="Unknown task id"):
        pinned(builtin, task_id, None)


def test_the_catalog_seed_draws_limits_and_the_episodes_seed_does_not(real, shop):
    def texts(env, seed):
        return [pinned(env, str(i), None, seed)[0]["task"].split("lower than") for i in range(20)]

    other = texts(make(data=shop, catalog_seed=1), 0)
    assert texts(real, 0) == texts(real, 1) != other
    assert [text[0] for text in other] == [text[0] for text in texts(real, 0)]


def test_the_exact_verdict_sees_through_fuzzy_matching(tmp_path):
    env = make(data=write_shop(tmp_path, [product("A1", options={"Size": ["Large", "XX-Large"]})]))
    for size, exact in (("large", False), ("xx-large", True)):
        _, first = pinned(env, task_with(env, "xx-large"), None)
        last = play(env, ["search[shirt]", "click[a1]", f"click[{size}]", "click[buy now]"])[-1].info
        assert (last["shown_score"], last["shown_exact"], last["purchased"]) == (1, exact, "A1")
        for before, after in ((first, last), (first["shown_reward_info"], last["shown_reward_info"])):
            assert {k: type(v) for k, v in before.items()} == {k: type(v) for k, v in after.items()}


@pytest.mark.parametrize("value", ["rectangular", "set [2]"])
def test_an_unwinnable_task_is_named_in_a_run(tmp_path, value):
    data = write_shop(
        tmp_path, [product("A1", options={"Shape": [value, "round"]}), product("B2", "Oak Lamp")]
    )
    env = make(data=data)
    pinned(env, task_with(env, value), None)
    with pytest.raises(NoSolution, match="no choice of options on A1"):
        env.unwrapped.solution("original")
    (row,) = diagnose("expert", env="webshop", data=data, perturbation="reword", episodes="all")["rows"]
    assert (row["pairs"], row["skipped"]) == (2, 1)


def test_a_solution_turns_pages_and_gives_up_past_the_last(tmp_path):
    env = make(data=write_shop(tmp_path, [product(f"A{i:02}") for i in range(51)]))
    tasks = {env.unwrapped.world.labels(i).cluster: i for i in env.unwrapped.task_ids}
    pinned(env, tasks["A49"], None)
    assert env.unwrapped.solution().count("click[next >]") == 4
    pinned(env, tasks["A50"], None)
    with pytest.raises(NoSolution, match="first 50 results"):
        env.unwrapped.solution()


def test_the_random_policy_fills_in_its_searches(builtin):
    observation, _ = builtin.reset(seed=0)
    searches = builtin.unwrapped.world.valid_actions(observation["actions"])
    assert len(searches) > 20
    assert all("Total results: 50" in page_after(builtin, search)["text"] for search in searches)


@pytest.mark.parametrize(
    "arguments",
    [
        *({name: "nope"} for name in ("goals", "page_format", "split", "engine", "title_nouns")),
        *({"catalog_seed": seed} for seed in (-1, 0.5, "0", None)),
        *({"data": data} for data in ("", None)),
        {"goals": "human"},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        make(**arguments)


@pytest.mark.parametrize("page_format", ["text", "text_rich"])
def test_the_demonstrator_wins_the_shown_goal_from_the_originals_last_page(shop, page_format):
    env = make(data=shop, page_format=page_format, max_episode_steps=30)
    for seed in range(30):
        observation, _ = env.reset(seed=seed, options={"perturbation": "swap"})
        world, new = env.unwrapped.world, env.unwrapped.episode.shown_task.goal
        path, history, over = env.unwrapped.solution("original")[:-1], [], False
        while not over:
            on_path = len(history) < len(path)
            action = path[len(history)] if on_path else world.demonstrate(new, observation, history)[0]
            history.append((observation, action))
            observation, _, terminated, truncated, info = env.step(action)
            over = terminated or truncated
        assert info["outcome"] == "shown"


@pytest.mark.parametrize(("page_format", "sign"), [("text", "[SEP] tenor"), ("text_rich", "clicked tenor.")])
def test_the_briefings_example_is_in_the_page_format(page_format, sign):
    assert sign in make(page_format=page_format).unwrapped.world.briefing().example
