"""Every page of the demo, read-only, in a real browser."""

import json
import re

import pytest
from browsing import downloaded, says, settle, visit
from helpers import open_ledger, run, serving
from playwright.sync_api import expect
from typer.testing import CliRunner

from trackrecord.cli import app
from trackrecord.dashboards.menu import PAGES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    store = tmp_path_factory.mktemp("demo")
    printed = run("demo", "--no-dashboard", store=store).stdout
    with serving("dashboard", store=store) as url:
        yield store, url, printed, open_ledger(store).version


def test_the_demo_explains_itself_and_can_run_twice(demo):
    store, _, printed, version = demo
    assert all(part in printed for part in ("naive-bayes", "majority vote", "none of these"))
    again = CliRunner().invoke(app, ["demo", "--json", "--store", str(store)])
    ours, *others = json.loads(again.stdout)["methods"]
    assert ours["accuracy"] > max(other["accuracy"] for other in others)
    assert open_ledger(store).version == version


def test_every_page_fits_and_none_writes(tab, demo):
    page = tab(demo[1])
    for name in PAGES:
        visit(page, name)
        charts = page.get_by_test_id("stVegaLiteChart")
        expect(charts).to_have_count(page.get_by_text("As a table").count())
        expect(charts.filter(has_not=page.locator("svg, canvas"))).to_have_count(0)
        ends = charts.locator("svg.marks, canvas").evaluate_all(
            "all => all.map(one => one.getBoundingClientRect().right)"
        )
        assert max(ends, default=0) <= 1280, name
        if name != "Data":
            expect(charts.or_(page.get_by_test_id("stDataFrame")).first).to_be_visible()
        expect(page.locator('[data-testid="stForm"], input[type=file]')).to_have_count(0)
        assert not re.search(
            r"\de\+\d|\b1 (rows|cases|labels)", page.get_by_test_id("stMain").inner_text()
        ), name
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{demo[1]}/trends?a=forest&b=logistic")
    says(page, "lead of the first")
    ends = page.locator("svg.marks").evaluate_all(
        "all => all.map(one => one.getBoundingClientRect().right)"
    )
    assert max(ends) <= 390
    assert open_ledger(demo[0]).version == demo[3]


def test_choices_live_in_the_url_cross_pages_and_reach_the_download(tab, demo):
    page = tab(f"{demo[1]}/trends?source=forest&bound=0.07&a=forest&b=logistic")
    says(page, "forest is")
    page.get_by_test_id("stMultiSelect").first.locator("input").fill("logistic")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    page.wait_for_timeout(4000)  # Past a look at the store, after which Streamlit forgets widgets.
    visit(page, "Calibration")
    assert page.url.endswith("/calibration?source=forest&source=logistic&bound=0.07")
    assert set(downloaded(page)["source"]) == {"forest", "logistic"}
    visit(page, "Memory")
    page.get_by_label("Query").fill("decisions WHERE ProposingModel = 'forest' LIMIT 7")
    page.keyboard.press("Enter")
    says(page, "7 rows")
    page.get_by_text("Wrong", exact=True).click()
    page.wait_for_url("**answers=Wrong*")
    page.go_back()
    page.go_back()
    says(page, "200 of")
    expect(page.get_by_label("Query")).to_have_value("")
    assert len(downloaded(page)) > 1000
    settle(page := tab(f"{demo[1]}/trends?domain=Typo&since=soon"))
    says(page, "Nothing matches the domain 'Typo'")
    says(page, "The since 'soon' is not a date")
