"""The WebShop drop-in, against recordings of upstream and against AgentTraj's conversations."""

import json
import random
import re
import string
from bisect import bisect
from itertools import accumulate

import pytest

from taskperturb_envs.compat.not_offered import NotOffered
from taskperturb_envs.compat.webshop import WebAgentTextEnv
from tests.site_client import Page
from tests.support import need_module

CRASHES_AND_WRONG_PAGES = {166, 167, 169, 170}


@pytest.fixture(scope="module")
def make(real_data):
    def made(mode="text", **keywords):
        return WebAgentTextEnv(mode, str(real_data("webshop") / "items_shuffle_1000.json"), **keywords)

    return made


@pytest.fixture(scope="module")
def server(make):
    return make(num_products=1000).server


@pytest.fixture(scope="module")
def goals(real_data):
    return json.loads((real_data("webshop-recorded") / "goals_synthetic.json").read_bytes())


def offered(page):
    return {key: page[key] for key in ("has_search_bar", "clickables")}


@pytest.mark.parametrize("mode", ["text", "text_rich"])
def test_the_recorded_episodes_are_equal_also_after_a_purchase(make, real_data, mode):
    envs = {"synthetic": make(mode), "human": make(mode, human_goals=1)}
    lines = (real_data("webshop-recorded") / "transcripts.jsonl").read_bytes().splitlines()
    recordings = [own for own in map(json.loads, lines) if own["id"] not in CRASHES_AND_WRONG_PAGES]
    assert len(recordings) == 196
    for recording in recordings:
        env, start = envs[recording["goal_set"]], recording["reset"]
        assert env.reset(recording["goal_index"]) == (start[mode], None)
        assert env.instruction_text == start["instruction_text"]
        assert env.server.user_sessions[env.session]["goal"] == recording["goal"]
        assert env.get_available_actions() == offered(start)
        for step in recording["steps"]:
            result = env.step(action=step["action"])
            assert result == (step[mode], step["reward"], step["done"], None), recording["id"]
            assert type(result[1]) is type(step["reward"])
            assert (env.observation, env.get_available_actions()) == (step[mode], offered(step))
            if step["done"]:
                session = env.server.user_sessions[env.session]
                assert (session["verbose_info"], session["reward"]) == (step["reward_info"], step["reward"])


def test_agenttrajs_conversations_replay_with_their_pages(make, real_data):
    need_module("pyarrow", "parquet")
    from pyarrow.parquet import read_table

    def unpriced(page):
        return re.sub(r", and price lower than [\d.]+ dollars", "", page)

    env, rewards = make(), []
    for row in read_table(real_data("trajectories") / "agenttraj_webshop_393.parquet").to_pylist():
        turns = [turn["value"] for turn in row["conversations"][2:]]
        page, _ = env.reset(int(row["item_id"].rpartition("_")[2]))
        for logged, reply in zip(turns[::2], turns[1::2], strict=True):
            assert unpriced(page) == unpriced(logged), row["item_id"]
            page, reward, done, _ = env.step(reply.rpartition("Action:")[2].strip())
        assert done
        rewards.append(reward)
    assert (len(rewards), rewards.count(1.0)) == (393, 392)


def test_the_servers_goals_are_upstreams(make, server, goals, real_data):
    assert list(server.goals) == goals and server.goals[-2:] == goals[-2:]
    human = json.loads((real_data("webshop-recorded") / "goals_human.json").read_bytes())
    assert list(make(human_goals=True).server.goals) == human


def test_goals_are_filtered_limited_and_drawn_as_upstream_does(make, goals):
    def draw(among):
        edges = [0, *accumulate(goal["weight"] for goal in among)]
        return min(bisect(edges, rng.uniform(0, edges[-1])), len(among) - 1)

    rng, kept, chosen = random.Random(233), goals[:500], {}
    rng.shuffle(goals.copy())
    while len(chosen) < 40:
        chosen[draw(kept)] = None
    kept = [kept[place] for place in chosen]
    state = random.getstate()
    env = make(filter_goals=lambda index, goal: index < 500, limit_goals=40)
    assert list(env.server.goals) == kept
    for _ in range(5):
        assert env.session == "".join(rng.choices(string.ascii_lowercase, k=10))
        assert env.instruction_text == f"Instruction: {kept[draw(kept)]['instruction_text']}"
        env.reset()
    assert env.reset("named") == env.reset("named") and random.getstate() == state


def test_history_stands_before_the_page(make, server):
    env = make(server=server, num_prev_obs=1, num_prev_actions=2)
    env.reset(3)
    env.step("search[shirt]")
    before = env.observation
    state = env.step("click[next >]")[0]
    assert state == " [SEP] ".join(["search[shirt]", before, "click[next >]", env.observation])


def test_asking_is_an_invalid_action_until_there_is_a_perturbation(make, server):
    plain, blank = make(server=server), make(server=server, perturbation="corrupt.blank")
    assert (plain.reset(3)[0], 0, False, None) == plain.step("ask[Which?]")
    blank.reset(3)
    assert server.user_sessions["3"]["goal"] == {"instruction_text": ""}
    assert blank.step("ask[Which?]")[1:3] == (1.0, True)


def test_under_a_swap_the_session_holds_the_shown_goal(make, server, goals):
    env = make(server=server, perturbation="swap.object", session_prefix="swapped-")
    page, _ = env.reset(3)
    goal = server.user_sessions["swapped-3"]["goal"]
    assert goal["asin"] != goals[3]["asin"] and goal["instruction_text"] == env.evaluation["shown_task"]
    assert goals[3]["instruction_text"] not in page + env.instruction_text + env.get_instruction_text()


@pytest.mark.parametrize(
    "keywords",
    [{"get_image": 1}, {"show_attrs": True}, {"num_products": 100}],
)
def test_an_argument_that_is_not_offered_says_so(make, keywords):
    with pytest.raises(NotOffered, match=f"{next(iter(keywords))}.* is not offered"):
        make(**keywords)


def test_the_html_of_the_recorded_episodes_has_their_texts(make, real_data):
    envs = {"synthetic": make("html"), "human": make("html", human_goals=1)}
    lines = (real_data("webshop-recorded") / "transcripts.jsonl").read_bytes().splitlines()
    for recording in [own for own in map(json.loads, lines) if own["id"] not in CRASHES_AND_WRONG_PAGES][::3]:
        env = envs[recording["goal_set"]]
        seen = [
            env.reset(recording["goal_index"])[0],
            *(env.step(s["action"])[0] for s in recording["steps"]),
        ]
        assert [" [SEP] ".join(map(str.strip, Page(html).texts)) for html in seen] == [
            step["text"] for step in (recording["reset"], *recording["steps"])
        ]
        assert env.state["html"] == seen[-1]


def test_the_url_is_upstreams(make):
    env = make("url")
    assert env.reset(5399)[0] == "http://127.0.0.1:3000/5399"
    actions = ["search[establishment fleece]", "click[b07fd13lp1]", "click[large]", "click[features]"]
    results, _, item, sub_page = (env.step(action)[0].partition(":3000")[2] for action in actions)
    assert results == "/search_results/5399/establishment+fleece/1"
    assert item == '/item_page/5399/B07FD13LP1/establishment+fleece/1/{"size": "large"}'
    assert sub_page == "/item_sub_page/5399/B07FD13LP1/establishment+fleece/1/Features/{'size': 'large'}"


def test_a_member_that_is_not_offered_says_so(make, server):
    env = make(server=server)
    with pytest.raises(IndexError, match="no goal 6910"):
        env.reset(6910)
    for use in (
        lambda: env.browser,
        lambda: server.user_sessions[env.session]["asins"],
        lambda: setattr(server, "assigned_instruction_text", "buy a hat"),
    ):
        with pytest.raises(NotOffered):
            use()
