"""The dashboard in a real browser."""

import json
import shutil

import polars as pl
import pytest
from helpers import open_ledger, run, serving, simulated
from playwright.sync_api import expect, sync_playwright

from trackrecord.dashboards.app import PAGES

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
    with serving("dashboard", "--allow-writes", store=store) as url:
        yield store, url, printed


def visit(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("heading", name=PAGES[name][1])).to_be_visible()
    expect(
        page.locator('[data-testid="stApp"][data-test-script-state="notRunning"]')
    ).to_be_attached()
    expect(page.locator(".finding").first).to_be_visible()
    assert not page.locator('[data-testid="stException"], p[role="alert"]').all_inner_texts()


def test_the_demo_explains_itself_and_can_run_twice(demo):
    store, _, printed = demo
    assert all(part in printed for part in ("naive-bayes", "majority vote", "none of these"))
    version = open_ledger(store).version
    ours, *others = json.loads(run("demo", "--json", store=store).stdout)["methods"]
    assert ours["accuracy"] > max(other["accuracy"] for other in others)
    assert open_ledger(store).version == version


def test_no_page_of_the_demo_is_empty(page, demo):
    page.goto(demo[1])
    for name in PAGES:
        visit(page, name)
        expect(
            page.locator(
                '[data-testid="stVegaLiteChart"]:visible, [data-testid="stDataFrame"]:visible'
            ).first
        ).to_be_visible()


def test_a_filter_lives_in_the_url_crosses_pages_and_reaches_the_download(page, demo):
    page.goto(f"{demo[1]}/trends?source=forest")
    visit(page, "Calibration")
    expect(page.locator(".finding").first).to_contain_text("1 of 1 sources")
    page.get_by_test_id("stMultiSelect").first.locator("input").fill("logistic")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    expect(page.locator(".finding").first).to_contain_text("of 2 sources")
    assert page.url.endswith("/calibration?source=forest&source=logistic")
    with page.expect_download() as download:
        page.get_by_test_id("stDownloadButton").get_by_role("button").click()
    assert set(pl.read_csv(download.value.path())["source"]) == {"forest", "logistic"}


def test_a_review_is_recorded(page, demo):
    page.goto(f"{demo[1]}/review")
    page.get_by_label("Your name").fill("reviewer-1")
    page.get_by_role("button", name="Record review").click()
    expect(page.locator(".finding").first).to_contain_text("Recorded")
    assert (
        open_ledger(demo[0]).query("decisions WHERE reviewer = 'reviewer-1'")["case_id"].n_unique()
        == 1
    )


def test_an_empty_store_says_what_to_do_and_takes_a_file(page, store, tmp_path):
    simulated(40, (0.8,)).drop("confidence", "domain").write_csv(file := tmp_path / "runs.csv")
    with serving("dashboard", "--allow-writes", store=store) as url:
        page.goto(url)
        for name in reversed(PAGES):
            visit(page, name)
            expect(page.get_by_test_id("stMain")).to_contain_text("trackrecord ")
        page.locator("input[type=file]").set_input_files(file)
        expect(page.locator(".finding").first).to_contain_text("40 unseen cases")
        for name in PAGES:  # With one source, no confidences and no decisions.
            visit(page, name)


def test_users_text_stays_text_and_new_writes_appear(page, ledger, store):
    ledger.import_tables(
        simulated(60).with_columns(
            pl.col("source", "domain", "answer", "truth").replace(
                dict.fromkeys(("m0", "d0", "a"), HOSTILE)
            )
        )
    )
    ledger.calibrate()
    with serving("dashboard", store=store) as url:
        page.goto(f"{url}/review")
        expect(page.locator(".finding").first).to_contain_text("No case waits")
        with ledger.batch():
            case = ledger.case(HOSTILE, HOSTILE, domain=HOSTILE)
            case.propose(HOSTILE, HOSTILE, evidence=[ledger.add_evidence(HOSTILE).span(20, 42)])
            case.decide(max_error=0.001)
        expect(page.locator("mark")).to_have_text(HOSTILE[20:42])
        expect(page.get_by_role("button", name="Record review")).to_have_count(0)
        version = ledger.version
        for name in PAGES:
            visit(page, name)
            expect(page.locator("strong", has_text="bold")).to_have_count(0)
    assert ledger.version == version
