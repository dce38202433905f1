"""A store that is large enough for figures to be worked out in the background, while others use it."""

import httpx
import polars as pl
import pytest
from browsing import key, named, press, says, settle, visit
from helpers import open_ledger, serving, simulated, stored_anywhere

from trackrecord.dashboards.figures import LARGE

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    ledger = open_ledger(store := tmp_path_factory.mktemp("store"))
    ledger.import_tables(simulated(LARGE // 3).drop("text"))
    for name in ("first", "second"):
        case = ledger.case(name, f"the {name} xylophonist")
        case.propose("m0", "a"), case.propose("m1", "b"), case.decide()
    with serving("dashboard", "--allow-writes", store=store) as url:
        yield ledger, url, store


def test_a_download_outlasts_the_pages_that_others_draw(tab, large):
    """The browser's request is held up until two more pages are drawn, after which Streamlit would delete the file."""
    held = []
    settle(page := tab(f"{large[1]}/review"))
    page.expose_function("hold", held.append)
    page.evaluate("() => { HTMLAnchorElement.prototype.click = function () { hold(this.href) } }")
    page.get_by_role("button", name="Download CSV").last.click()
    other = tab(f"{large[1]}/facts")
    for _ in range(3):
        settle(other)
        other.reload()
    assert "first xylophonist" in httpx.get(held[0], trust_env=False).text


def test_reviewing_importing_and_erasing_never_show_the_past_as_the_present(tab, large, tmp_path):
    ledger, url, store = large
    named(page := tab(f"{url}/review"), "ann")
    says(page, "2 cases wait")
    key(page, "2", "1 case waits")
    says(page, "Case second")
    assert ledger.case("first").decisions[-1].answer == "b"

    visit(page, "Data")
    rows = simulated(20, first=10**6).with_columns(source=pl.col("source") + "-new")
    rows.write_csv(tmp_path / "more.csv")
    page.locator("input[type=file]").set_input_files(tmp_path / "more.csv")
    says(page, "This would import 60 signals")
    press(page, "Import")
    says(page, "the answers of 6 sources")

    page.goto(f"{url}/decisions?case=second")
    says(page, "second xylophonist")
    page.get_by_text("Erase this case").click()
    press(page, "Erase it for good")
    says(page, "Erased")
    visit(page, "Review")
    says(page, "No case waits")
    assert (
        "second xylophonist" in page.content(),
        stored_anywhere(store, "second xylophonist"),
    ) == (False, False)
