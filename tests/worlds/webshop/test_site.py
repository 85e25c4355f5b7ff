"""The upstream engine against a local server that replays the real site's HTML."""

import ast
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import gymnasium as gym
import pytest

from taskperturb_envs import diagnose
from taskperturb_envs.core.errors import DataError, EngineError, UsageError
from taskperturb_envs.worlds.webshop.shop import upstream
from tests.support import pinned, play
from tests.worlds.webshop.support import make

SESSION = re.compile(r"fixed_(?:\w+_)?(\d+)")


def as_recorded(path):
    return SESSION.sub(r"fixed_\1", unquote(path))


class Replay(BaseHTTPRequestHandler):
    """Like Flask, it decodes a path before routing it, and fails on a session that it has not begun."""

    def do_GET(self):
        site, path = self.server, as_recorded(self.path)
        site.requests.append(unquote(self.path))
        session = SESSION.search(self.path)
        begun = session and f"/{session[0]}" in site.requests
        status, html = (
            (200, site.pages[path]) if begun and path in site.pages else (500, "Internal Server Error")
        )
        if path.startswith("/search_results/") and path not in site.pages:
            status, html = (200, site.any_results) if path.count("/") == 4 else (404, "Not Found")
        status, html = site.tamper(path, status, html)
        self.send_response(status)
        self.send_header("Content-Length", str(len(html.encode())))
        self.end_headers()
        self.wfile.write(html.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(recorded, monkeypatch):
    monkeypatch.setattr(upstream, "PAUSES", (0, 0))
    episodes = recorded("http_episodes.jsonl")
    with ThreadingHTTPServer(("127.0.0.1", 0), Replay) as server:
        server.pages = {as_recorded(page["path"]): page["html"] for e in episodes for page in e["pages"]}
        server.any_results = episodes[0]["pages"][1]["html"]
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.tamper = lambda path, status, html: (status, html)
        server.handle_error = lambda *arguments: None
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def env(site, shop):
    # Under this seed the local limits are not the site's.
    with make(data=shop, engine="upstream", url=site.url + "/", catalog_seed=7) as env:
        yield env


@pytest.fixture
def winning(recorded):
    """Actions that win goal 0."""
    return [page["action"] for page in recorded("http_episodes.jsonl")[0]["pages"][1:]]


@pytest.mark.parametrize("perturbation", [None, "swap", "corrupt.impossible", "reword"])
@pytest.mark.parametrize("page_format", ["text", "text_rich"])
def test_the_site_plays_as_the_native_engine_does(site, shop, recorded, page_format, perturbation):
    arguments = {"data": shop, "page_format": page_format, "goals": "human"}
    assert len(recorded("http_episodes.jsonl")) == 26
    with make(engine="upstream", url=site.url, **arguments) as remote, make(**arguments) as native:
        for episode in recorded("http_episodes.jsonl"):
            task_id, actions = str(episode["goal_index"]), [page["action"] for page in episode["pages"][1:]]
            assert pinned(remote, task_id, perturbation) == pinned(native, task_id, perturbation)
            steps = play(remote, actions)
            assert steps == play(native, actions)
            assert steps[-1].terminated


def test_limits_are_read_from_the_page(env, shop, recorded):
    texts = [goal["instruction_text"] for goal in recorded("goals_human.json")]
    local = make(data=shop, goals="human", catalog_seed=7)
    assert [pinned(env, str(i), None)[0]["task"] for i in range(13)] == texts
    assert [pinned(local, str(i), None)[0]["task"] for i in range(13)] != texts


def test_both_goals_are_scored_and_the_sites_receipt_is_not_shown(env, winning):
    _, info = pinned(env, "0", "swap.attribute")
    steps = play(env, winning)
    assert (steps[-1].info["outcome"], steps[-1].info["original_score"]) == ("original", 1)
    assert steps[-1].reward == pytest.approx(2 / 3)
    assert not any(info["original_task"] in step.observation["text"] for step in steps)


def test_each_episode_has_a_session_of_its_own(env, site):
    for _ in range(3):
        pinned(env, "0", None)
    assert len(set(site.requests)) == len(site.requests) == 3


@pytest.mark.parametrize(
    "query", ["a/b", "wig #1b", "what?", 'it\'s "blue"', "🙂 lamp", "100%2f", "a\\b", "..", "a\rb\0"]
)
def test_the_site_gets_any_query_as_it_was_typed(env, site, query):
    pinned(env, "0", None)
    assert "Total results" in env.step(f"search[{query}]")[0]["text"]
    assert ast.literal_eval(site.requests[-1].split("/")[3]) == query.split(" ")


@pytest.mark.parametrize("query", ["shirt " * 50_000, "\U000e0001" * 50_000, "<c>", "\ud800"], ids=range(4))
def test_queries_that_would_break_the_site_are_ordinary_steps(env, site, query):
    pinned(env, "0", None)
    assert "Total results" in env.step(f"search[{query}]")[0]["text"]
    assert ast.literal_eval(site.requests[-1].split("/")[3]) not in (["<c>"], ["\ud800"])


def test_a_passing_fault_is_retried(env, site, winning):
    faults = [503, 500]
    pinned(env, "0", None)
    site.tamper = lambda path, status, html: (faults.pop() if faults else status, html)
    assert play(env, winning)[-1].reward == 1


@pytest.mark.parametrize(("steps_before", "requests"), [(0, 3), (3, 1)], ids=["search", "purchase"])
def test_a_500_loses_the_episode_and_a_purchase_is_sent_once(env, site, winning, steps_before, requests):
    pinned(env, "0", None)
    play(env, winning[:steps_before])
    before, site.tamper = len(site.requests), lambda path, status, html: (500, "Internal Server Error")
    with pytest.raises(EngineError, match=f"{site.url} answered 500"):
        env.step(winning[steps_before])
    assert len(site.requests) - before == requests
    with pytest.raises(gym.error.ResetNeeded):
        env.step("search[shirt]")


def test_a_slow_site_is_not_asked_again(site, shop):
    site.tamper = lambda path, status, html: time.sleep(0.5) or (status, html)
    with (
        make(data=shop, engine="upstream", url=site.url, timeout=0.1) as env,
        pytest.raises(EngineError, match=r"within 0\.1 s.*`timeout`"),
    ):
        env.reset()
    assert len(site.requests) <= 1


def test_a_site_that_is_down_is_an_error_and_no_score(env, site, shop):
    site.shutdown()
    site.server_close()
    with pytest.raises(EngineError, match=f"{site.url} cannot be reached"):
        env.reset()
    arguments = {"data": shop, "engine": "upstream", "url": site.url}
    with pytest.warns(match="cannot be reached"):
        summary = diagnose("random", env="webshop", env_args=arguments, perturbation="swap", episodes=1)
    (row,) = summary["rows"]
    assert (row["pairs"], row["errors"]) == (0, 1)


@pytest.mark.parametrize(
    ("where", "old", "new", "error", "message"),
    [
        ("/fixed", "toothbrushes", "lamps", DataError, "Task 0 does not match the local data"),
        ("/fixed", "instruction-text", "login", EngineError, "did not send WebShop's start page"),
        ("/item_page", "60.00 dollars<", "70.00 dollars<", EngineError, "Was it restarted"),
        ("/item_page", "Buy Now", "Sold Out", EngineError, "did not send WebShop's item page"),
        ("/done", "<pre>1.0<", "<pre>0.5<", EngineError, "scores this purchase 0.5"),
        ("/done", "reward_info", "other", EngineError, "with no reward"),
    ],
)
def test_a_site_that_disagrees_is_an_error(env, site, winning, where, old, new, error, message):
    site.tamper = lambda path, status, html: (
        status,
        html.replace(old, new) if path.startswith(where) else html,
    )
    with pytest.raises(error, match=message):
        pinned(env, "0", None)
        play(env, winning)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"url": None}, "needs the site's url"),
        ({"url": "127.0.0.1:3000"}, "needs the site's url"),
        ({"url": "http://["}, "needs the site's url"),
        ({"data": "builtin"}, "needs `data`"),
        ({"goals": "synthetic"}, "only human goals"),
        ({"timeout": 0}, "timeout must be"),
        ({"engine": "native"}, "url is for engine='upstream'"),
    ],
)
def test_wrong_arguments_are_named(site, shop, arguments, message):
    with pytest.raises(UsageError, match=message):
        make(**{"data": shop, "engine": "upstream", "url": site.url} | arguments)
