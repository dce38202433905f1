"""The dashboard in a real browser."""

import json
import shutil

import polars as pl
import pytest
from helpers import open_ledger, run, serving, simulated
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from trackrecord.dashboards.app import PAGES
from trackrecord.interfaces.cli import app

expect.set_options(timeout=60_000)
HOSTILE = "![x](/injected.png) <img src=/injected.png> **bold**"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    page, requested = browser.new_page(viewport={"width": 1400, "height": 1000}), []
    page.on("request", lambda request: requested.append(request.url))
    yield page
    page.close()
    assert not [
        url
        for url in requested
        if "injected.png" in url or not url.startswith(("http://127.0.0.1", "blob:", "data:"))
    ]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    store = tmp_path_factory.mktemp("demo")
    printed = run("demo", "--no-dashboard", store=store).stdout
    with serving("dashboard", store=store) as url:
        yield store, url, printed, open_ledger(store).version


def settle(page):
    idle = '[data-testid="stApp"][data-test-script-state="notRunning"]'
    expect(page.locator(idle)).to_be_attached()
    expect(page.locator(".finding").first).to_be_visible()
    assert not page.locator('[data-testid="stException"], p[role="alert"]').all_inner_texts()


def visit(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("heading", name=PAGES[name][1])).to_be_visible()
    settle(page)


def test_the_demo_explains_itself_and_can_run_twice(demo):
    store, _, printed, version = demo
    assert all(part in printed for part in ("naive-bayes", "majority vote", "none of these"))
    again = CliRunner().invoke(app, ["demo", "--json", "--store", str(store)])
    ours, *others = json.loads(again.stdout)["methods"]
    assert ours["accuracy"] > max(other["accuracy"] for other in others)
    assert open_ledger(store).version == version


def test_no_page_of_the_demo_is_empty_and_none_writes(page, demo):
    page.goto(demo[1])
    for name in PAGES:
        visit(page, name)
        charts = page.get_by_test_id("stVegaLiteChart")
        expect(charts.filter(has_not=page.locator("svg, canvas"))).to_have_count(0)
        expect(charts.or_(page.get_by_test_id("stDataFrame")).first).to_be_visible()
        expect(page.get_by_test_id("stForm")).to_have_count(0)
    assert open_ledger(demo[0]).version == demo[3]


def test_a_filter_lives_in_the_url_crosses_pages_and_reaches_the_download(page, demo):
    page.goto(f"{demo[1]}/trends?source=forest")
    settle(page)
    visit(page, "Calibration")
    expect(page.locator(".finding").first).to_contain_text("1 of 1 sources")
    page.get_by_test_id("stMultiSelect").first.locator("input").fill("logistic")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    expect(page.locator(".finding").first).to_contain_text("of 2 sources")
    assert page.url.endswith("/calibration?source=forest&source=logistic")
    settle(page)
    with page.expect_download() as download:
        page.get_by_test_id("stDownloadButton").get_by_role("button").click()
    assert set(pl.read_csv(download.value.path())["source"]) == {"forest", "logistic"}


def test_an_empty_store_takes_a_file_then_new_writes_and_a_review(page, ledger, store, tmp_path):
    """Names and texts hold Markdown and HTML throughout, which must stay text."""
    names = pl.col("source", "domain", "answer", "truth")
    hostile = names.replace(dict.fromkeys(("m0", "d0", "a"), HOSTILE))
    simulated(40).with_columns(hostile).write_csv(file := tmp_path / "runs.csv")
    with serving("dashboard", "--allow-writes", store=store) as url:
        page.goto(url)
        settle(page)
        for name in reversed(PAGES):
            visit(page, name)
            expect(page.get_by_test_id("stMain")).to_contain_text("trackrecord ")
        page.locator("input[type=file]").set_input_files(file)
        expect(page.locator(".finding").first).to_contain_text("40 unseen cases")

        visit(page, "Review")
        expect(page.locator(".finding").first).to_contain_text("No case waits")
        with ledger.batch():
            case = ledger.case(HOSTILE, HOSTILE, domain=HOSTILE)
            case.propose(HOSTILE, HOSTILE, evidence=[ledger.add_evidence(HOSTILE).span(20, 42)])
            case.decide(max_error=0.001)
        expect(page.locator("mark")).to_have_text(HOSTILE[20:42])
        settle(page)
        page.get_by_label("Your name").fill("reviewer-1")
        page.get_by_role("button", name="Record review").click()
        expect(page.locator(".finding").first).to_contain_text("Recorded")
        assert case.decisions[-1].review.reviewer == "reviewer-1"

        for name in PAGES:
            visit(page, name)
            expect(page.locator("strong", has_text="bold")).to_have_count(0)
