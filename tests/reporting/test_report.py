"""`report.html` in a real Chromium, its exports, and comparing runs."""

import base64
import csv
import json
import os
import shutil
from xml.etree import ElementTree

import pytest

from taskperturb_envs import diagnose, probe, report
from taskperturb_envs.cli.main import main
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.measures.summary import watched
from taskperturb_envs.reporting.diagnosis import PRESENTATION
from taskperturb_envs.reporting.pages import viewer
from taskperturb_envs.worlds.alfworld import explorer
from tests.support import need, need_module, stored_rows

HOSTILE = '=1+1</script><!--<img src=x onerror="window.ran=1">\\input{x} 50% & $_#\0\ud800'


def hostile(observation, history):
    return "ask[?]" if history else HOSTILE + observation["task"]


hostile.__name__ = HOSTILE


@pytest.fixture(scope="module")
def browser():
    need_module("selenium", "dev")
    need(shutil.which("chromium") and shutil.which("chromedriver"), "needs chromium and chromedriver on PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = ("disable-background-networking", "disable-component-update", "disable-sync", "no-first-run")
    for flag in ("headless", "disable-gpu", "disable-quic", *quiet, *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    diagnose(
        [explorer, "memorizer", hostile],
        perturbation=["swap", "corrupt", "swap.action"],
        episodes=8,
        out=folder,
    )
    return folder


def found(browser, selector):
    return browser.find_elements("css selector", selector)


def choose(browser, **filters):
    from selenium.webdriver.support.select import Select

    for name, value in filters.items():
        select = Select(*found(browser, f"select[name={name}]"))
        select.select_by_index(value) if isinstance(value, int) else select.select_by_value(value)


def test_the_page_leads_with_the_finding_and_marks_what_differs(browser, run):
    browser.get((run / "report.html").as_uri())
    assert found(browser, "h1")[0].text.startswith(
        "explorer on alfworld's test split (8 tasks, built-in data) gives"
    )
    assert found(browser, "#outcomes svg path") and found(browser, "#heat svg")[0].is_displayed()
    assert "swap.action on alfworld: skipped" in found(browser, "#cautions")[0].text

    choose(browser, policy="explorer", kind="swap.object")
    rows = [row for row in stored_rows(run) if (row["policy"], row["kind"]) == ("explorer", "swap.object")]
    found(browser, "#next")[0].click()
    assert found(browser, "#position")[0].text == f"2 of {len(rows)}"
    halves = rows[1]["original"], rows[1]["perturbed"]
    words = next(
        pair for pair in zip(*(half["task"].split() for half in halves), strict=True) if pair[0] != pair[1]
    )
    actions = next(
        pair for pair in zip(*(half["actions"] for half in halves), strict=False) if pair[0] != pair[1]
    )
    assert tuple(mark.text for mark in found(browser, "mark")) == words
    assert (
        tuple(
            cell.get_property("textContent").partition("  ")[2] for cell in found(browser, ".parts .action")
        )
        == actions
    )
    left, right = (cell.rect for cell in found(browser, ".parts"))
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]

    found(browser, "input[name=search]")[0].send_keys("no such task")
    assert found(browser, "#position")[0].text == "No pair matches."
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_the_page_opens_on_the_policy_of_its_headline_under_a_short_name(browser, tmp_path):
    diagnose(["expert", "py:examples.habit_agent:habit_agent"], perturbation="swap.action", out=tmp_path)
    browser.get((tmp_path / "report.html").as_uri())
    assert found(browser, "h1")[0].text.startswith(
        "habit_agent on alfworld's test split (26 tasks, built-in data) ignores the change"
    )
    assert found(browser, "#heat summary")[0].text.startswith("habit_agent on")
    assert " · habit_agent · swap.action" in found(browser, "#pair")[0].text
    assert "outcome: original" in found(browser, ".verdict")[1].text
    assert found(browser, "#main .group")[0].text == "ALFWorld (built-in data)"
    assert found(browser, "#comparisons td")[3].text == "habit_agent"


def test_a_models_text_stays_text_in_the_page(browser, run):
    browser.get((run / "report.html").as_uri())
    choose(browser, policy=1, outcome="asked")
    assert browser.execute_script(
        "return document.querySelector('.action').textContent.includes('<img src=x')"
    )
    assert not found(browser, "img") and browser.execute_script("return window.ran") is None


def test_a_probes_page_shows_its_steps(browser, tmp_path):
    probe(explorer, perturbation="swap", episodes=3, out=tmp_path)
    browser.get((tmp_path / "report.html").as_uri())
    assert "decisive steps" in found(browser, "h1")[0].text
    assert "decisive; the trajectory takes" in found(browser, "#pair")[0].text
    assert browser.get_log("browser") == []


def test_report_rebuilds_everything_from_the_pairs(run, tmp_path):
    for name in ("manifest.json", "pairs.jsonl"):
        shutil.copy(run / name, tmp_path)
    assert main(["report", str(tmp_path)]) == 0
    for name in ("summary.json", "report.html"):
        assert (tmp_path / name).read_bytes() == (run / name).read_bytes()
    for path in (tmp_path / "figures/outcomes-alfworld.svg", tmp_path / "tables/summary.csv"):
        assert base64.b64encode(path.read_bytes()) in (run / "report.html").read_bytes()


def test_exports_keep_text_as_text(run, tmp_path):
    summary = report(run, out=tmp_path)
    assert "<img src=x" in "".join(
        ElementTree.parse(tmp_path / "figures/outcomes-alfworld.svg").getroot().itertext()
    )
    tables = {}
    for name in ("summary", "examples"):
        with (tmp_path / f"tables/{name}.csv").open(newline="", encoding="utf-8") as file:
            tables[name] = list(csv.DictReader(file))
        assert not any(cell.startswith("=") for row in tables[name] for cell in row.values())
        latex = (tmp_path / f"tables/{name}.tex").read_text(encoding="utf-8")
        assert r"\textbackslash{}input\{x\} 50\% \& \$\_\#" in latex and r"\input" not in latex
    assert any(row["shown_action"].startswith("'=1+1</script>") for row in tables["examples"])
    assert float(tables["summary"][0]["insensitivity_high"]) == summary["rows"][0]["insensitivity_ci"][1]


def test_a_large_run_gets_a_bounded_sample_with_every_outcome(run, monkeypatch):
    monkeypatch.setattr(viewer, "_MOST_BYTES", 120_000)
    sample = viewer.Viewer(PRESENTATION.caption)
    assert len(list(watched(stored_rows(run) * 20, sample.offer))) == sample.offered
    assert sum(map(len, sample.entries())) <= 120_000
    assert {json.loads(entry)["outcome"] for entry in sample.entries()} == {
        "shown",
        "original",
        "asked",
        "skipped",
    }


def test_runs_are_compared_on_their_common_tasks(run, tmp_path):
    diagnose("memorizer", perturbation="swap", episodes=5, out=tmp_path / "short")
    summary = report([run, tmp_path / "short"], out=tmp_path / "both")
    pairs = {row["policy"]: row["pairs"] for row in summary["rows"] if row["perturbation"] == "swap"}
    assert pairs == {"explorer": 5, HOSTILE: 5, f"{run.name}/memorizer": 5, "short/memorizer": 5}
    assert "the 5 tasks that every policy played, of 8" in summary["notes"][0]

    diagnose("memorizer", perturbation="swap", episodes=5, split="valid", out=tmp_path / "other")
    rows = report([tmp_path / "short", tmp_path / "other"], out=tmp_path / "both")["rows"]
    assert [(row["policy"], row["split"], row["pairs"]) for row in rows] == [
        ("memorizer", "test", 5),
        ("memorizer", "valid", 5),
    ]
    with pytest.raises(UsageError, match="holds a run"):
        report([run, tmp_path / "short"], out=tmp_path / "other")


def test_an_unfinished_run_is_reported_as_such(run, tmp_path):
    shutil.copy(run / "manifest.json", tmp_path)
    (tmp_path / "pairs.jsonl").write_bytes((run / "pairs.jsonl").read_bytes()[:100_000])
    assert "UNFINISHED" in report(tmp_path)["notes"][0]
    assert "UNFINISHED" in (tmp_path / "report.html").read_text() and not (tmp_path / "summary.json").exists()
