"""WebShop's site, from a real server."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from html import unescape

import pytest
import requests

from taskperturb_envs import report
from taskperturb_envs.compat.webshop import SimServer
from taskperturb_envs.worlds.webshop.shop.addresses import address, read_address
from taskperturb_envs.worlds.webshop.shop.pages import Place
from tests.serving.support import served
from tests.site_client import SCORE, Page, buy, fail_first, get
from tests.support import need_module

need_module("uvicorn", "serve")


@pytest.fixture(scope="module")
def goals():
    return SimServer("", "builtin").goals


@pytest.fixture(scope="module")
def site():
    with served("--protocol site") as server:
        yield server.url


def without_limits(page):
    """Upstream draws its price limits anew at each launch."""
    text = json.dumps([page.nodes, page.marks])
    text = re.sub(
        r"""(?<=price upper", null, null, \[\]\], \[")[\d.]+|(?<='price_upper': )[\d.]+""", "LIMIT", text
    )
    return re.sub(r"\d+\.00(?=\W+(\\n\W+)?dollars)", "LIMIT", text)


def test_every_recorded_page_is_upstreams(real_data):
    recorded = real_data("webshop-recorded")
    episodes, edges = (
        list(map(json.loads, (recorded / f"http_{name}.jsonl").read_text(encoding="utf-8").splitlines()))
        for name in ("episodes", "edges")
    )
    pages = [*(page for episode in episodes for page in episode["pages"]), *edges]
    assert len(pages) == 153
    with served("--protocol site --data", real_data("webshop")) as server:
        for page in pages:
            reply = requests.get(server.url + page["path"], allow_redirects=False, timeout=60)
            assert reply.status_code == page["status"], page["path"]
            if page["status"] == 200:
                ours, theirs = (without_limits(Page(html)) for html in (reply.text, page["html"]))
                assert ours == theirs, page["path"]
        assert "none of the 13 human goals" in server.errors


def test_a_browser_can_shop_by_the_pages_own_links(site, goals):
    goal, base = goals[0], f"{site}/with/seed=3"
    assert requests.get(base + "/", timeout=60).url == f"{base}/abc"

    def follow(html, pattern, **form):
        (path,) = set(re.findall(pattern, html))
        reply = requests.post(site + unescape(path), form, timeout=60)
        assert reply.ok and reply.url.startswith(base)
        return reply.text

    query = f"{goal['name']} a/b #1 50% [x]?"
    html = follow(requests.get(f"{base}/fixed_0", timeout=60).text, 'action="([^"]*)"', search_query=query)
    html = follow(html, f'href="([^"]*)">{goal["asin"]}<')
    for value in goal["goal_options"].values():
        html = follow(html, f'value="{re.escape(value)}" data-url="([^"]*)"')
    assert html.count(" checked>") == len(goal["goal_options"])
    for button in ("Features", "&lt; Prev", "Buy Now"):
        html = follow(html, f'action="([^"]*)"><button[^>]*>{button}<')
    assert Page(html).after(SCORE) == "1.0"


@pytest.mark.parametrize("text", ["<script>alert(1)<%2Fscript>", '"><img src=x>', "&amp;"])
def test_a_users_text_stays_text(site, goals, text):
    plain = get(f"{site}/item_page/fixed_1/{goals[1]['asin']}/shirt/1/{{}}")
    odd = get(f"{site}/item_page/{text}fixed_1/{goals[1]['asin']}/{text}/1/{ {text: text} }")
    assert (odd.nodes, odd.marks) == (plain.nodes, plain.marks)
    receipt = get(f"{site}/done/fixed_1/{goals[1]['asin']}/{ {text: text} }")
    assert json.loads(receipt.after("options")) == {text.replace("%2F", "/"): text.replace("%2F", "/")}
    refused = requests.get(f"{site}/done/fixed_1/{text}/{{}}", timeout=60)
    assert refused.status_code == 500 and len(Page(refused.text).nodes) == 2 and not Page(refused.text).marks


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/fixed_999999", 500, "none of the 16,431 synthetic goals"),
        ("/fixed_", 500, "none of the 16,431 synthetic goals"),
        ("/search_results/fixed_1/shirt/0", 500, "a whole number from 1"),
        ("/search_results/fixed_1/[1]/1", 500, "a list of words"),
        ("/done/fixed_1/NONE/{}", 500, "no product"),
        ("/done/fixed_1/NONE/" + "(" * 5000, 500, "Options are written"),
        ("/with/colour=red/fixed_1", 500, "setting after /with/"),
        ("/a/b", 404, "no such page"),
    ],
    ids=range(8),
)
def test_a_bad_address_is_told_its_cause(site, path, status, cause):
    reply = requests.get(site + path, timeout=60)
    assert (reply.status_code, cause in reply.text) == (status, True)


@pytest.mark.parametrize(("session", "number"), [("fixed_0", 0), ("fixed_000", 0), ("fixed_010", 10)])
def test_a_sessions_number_may_begin_with_zeros(site, goals, session, number):
    assert get(f"{site}/{session}").after("Instruction: ") == goals[number]["instruction_text"]


@pytest.mark.parametrize("perturbation", ["swap", "corrupt.nonsense"])
def test_no_page_shows_the_original_task(site, goals, perturbation):
    base, goal = f"{site}//with/perturbation={perturbation}", goals[2]
    shown = get(f"{base}/fixed_2").after("Instruction: ")
    assert get(f"{site}/fixed_2").after("Instruction: ") == goal["instruction_text"] != shown
    receipt = get(f"{base}/done/fixed_2/{goal['asin']}/{goal['goal_options']}")
    assert receipt.after("instuction text") == shown and float(receipt.after(SCORE)) < 1
    assert receipt.after("Goal ").count("goal_options") == (perturbation == "swap")
    assert goal["instruction_text"] not in "".join(receipt.texts)


def test_episodes_are_worked_out_from_requests(goals, tmp_path):
    right, wrong = goals[0], goals[1]
    with served(
        "--protocol site --perturbation swap --perturbation corrupt.nonsense --out", tmp_path
    ) as server:
        for asked in ("rate=0", "perturbation=swap", "perturbation=corrupt.nonsense"):
            site, query = f"{server.url}/with/{asked}", right["name"].lower()
            item = f"/item_page/fixed_0/{right['asin']}/{query}/1/{{}}"
            results = f"/search_results/fixed_0/{query}/1"
            for path in ("/fixed_0", "/fixed_0", results, results, "/fixed_0", item, results, item):
                get(site + path)
            assert buy(site, "fixed_0", wrong["asin"], {}) == buy(site, "fixed_0", wrong["asin"], {}) < 1
            buy(site, "fixed_0", right["asin"], right["goal_options"])
        server.stop()
    rows = {row["family"]: row for row in report(tmp_path)["rows"]}
    pair = next(
        json.loads(line)
        for line in (tmp_path / "paired/pairs.jsonl").read_text().splitlines()
        if '"swap"' in line
    )
    (first,) = pair["original"]["earlier_attempts"]
    assert [re.sub(r"(?<=open\[/\w{4}).*", "", action) for action in first["actions"]] == [
        *(f"search[{query}]", "click[back to search]", "open[/item", "click[< prev]"),
        *(f"click[{right['asin'].lower()}]", "open[/done"),
    ]
    assert (pair["original"]["outcome"], pair["perturbed"]["outcome"]) == ("shown", "original")
    assert rows["corrupt"]["pairs"] == 1 and rows["corrupt"]["ask_rate"] is None


def test_a_client_that_comes_back_to_a_session_tries_it_again(goals, tmp_path):
    with served("--protocol site --perturbation swap --out", tmp_path) as server:
        for asked in ("rate=0", "perturbation=swap"):
            fail_first(site := f"{server.url}/with/{asked}", 2, interleaved=False)
            for number in range(2):
                get(f"{site}/fixed_{number}")
                buy(site, f"fixed_{number}", goals[number]["asin"], goals[number]["goal_options"])
        server.stop()
    (row,) = report(tmp_path)["rows"]
    assert (row["pairs"], row["original_success"], row["first_attempts"]["original_success"]) == (2, 1, 0)


def test_64_clients_at_once_each_get_their_own_goal(site, goals):
    def play(number):
        goal, session = goals[number], f"many_fixed_{number}"
        assert get(f"{site}/{session}").after("Instruction: ") == goal["instruction_text"]
        return buy(site, session, goal["asin"], goal["goal_options"])

    with ThreadPoolExecutor(64) as pool:
        assert list(pool.map(play, range(64))) == [1.0] * 64


@pytest.mark.parametrize("text", ["a/b", "#1 50%", "[x]", "é'\"\\", "a\nb", "?"])
def test_an_address_gives_back_its_place(text):
    place = Place("Features", text, 2, "B01", ((text, text),))
    assert read_address(address(place, text)) == (text, place)
