"""Work that people finish in a real browser, on one store that starts empty."""

import polars as pl
import pytest
from browsing import HOSTILE, choose, downloaded, press, says, settle, visit
from helpers import edge_types, open_ledger, serving, simulated
from playwright.sync_api import expect

from trackrecord import Policy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    ledger = open_ledger(store := tmp_path_factory.mktemp("store"))
    with serving("dashboard", "--allow-writes", store=store) as url:
        yield ledger, url


def escalated(ledger, name, answers=(7, 8), **details):
    with ledger.batch():
        case = ledger.case(name, f"text of {name}", **details)
        for source, answer in zip("pq", answers, strict=True):
            case.propose(source, answer)
        case.decide(max_error=None if details else 0.0001)
    return case


def test_from_dropped_files_to_downloaded_decisions(tab, served, tmp_path):
    """Names and texts hold Markdown and HTML, which must stay text."""
    ledger, url = served
    rows = pl.concat(
        [simulated(150, (0.95, 0.9)), simulated(20, (0.95, 0.9), first=200).drop("truth")],
        how="diagonal",
    )
    rows = rows.with_columns(
        pl.col("domain", "answer", "truth").replace(dict.fromkeys(("d0", "a"), HOSTILE)),
        pl.col("confidence") * 100,
    )
    for (source,), own in rows.rename({"answer": "guess"}).group_by("source"):
        (tmp_path / source).mkdir()
        own.drop("source").write_csv(tmp_path / source / "results.csv")
    says(page := tab(url), "no signals yet")
    page.locator("input[type=file]").set_input_files(sorted(tmp_path.glob("*/results.csv")))
    says(page, "name one with “Column for answer”")
    page.get_by_text("Correct how the files are read").click()
    choose(page, "Column for answer", "guess")
    says(page, "set “Confidence scale” 100")
    choose(page, "Confidence scale", "100")
    says(page, "This would import 340 signals")
    assert ledger.version == 0
    press(page, "Import")
    says(page, "Calibrate to combine")
    visit(page, "Data")
    says(page, "Imported 340 signals")
    page.get_by_label("Days that outcomes take", exact=True).fill("2")
    press(page, "Calibrate")
    says(page, "Under a bound of 5%")
    assert [policy.horizon.days for policy in ledger.policies.values()] == [2]
    page.get_by_role("slider").press("PageUp")
    page.wait_for_url("**bound=*")
    settle(page)
    press(page, "Decide the pending cases")
    says(page, "Decided 20 cases")
    bound = float(page.url.split("bound=")[1])
    assert (
        downloaded(page)["action"].to_list() == ledger.decide(max_error=bound)["action"].to_list()
    )
    assert (
        ledger.case("c200").decisions[0].limit.max_error,
        set(ledger.scorecard()["source"]),
    ) == (bound, {"results", "results (2)"})
    for name in ("Specialisation", "Decisions", "Memory"):
        visit(page, name)
        expect(page.locator("strong", has_text="bold")).to_have_count(0)


def test_a_review_stays_on_its_case_and_the_second_reviewer_is_told(tab, served):
    ledger, url = served
    case = escalated(ledger, "disputed")
    pinned, first, second = (
        tab(f"{url}/review{query}") for query in (f"?version={ledger.version}", "", "")
    )
    says(pinned, "A past version is read-only")
    pinned.close()
    says(first, "Case disputed"), says(second, "Case disputed")
    first.get_by_label("Or another answer").fill("9")
    first.get_by_label("Note").press_sequentially("half a th")
    with ledger.batch():  # It takes the first row, while someone types.
        newer = ledger.case(HOSTILE, HOSTILE)
        newer.propose(HOSTILE, HOSTILE, evidence=[ledger.add_evidence(HOSTILE).span(20, 42)])
        newer.decide(max_error=0.0001)
    expect(first.get_by_text(f"Version {ledger.version} of")).to_be_visible()
    settle(first)
    first.keyboard.type("ought")
    first.get_by_label("Your name").fill("ann")
    second.get_by_label("Your name").fill("bo")
    second.get_by_label("Your name").press("Enter")
    press(first, "Record review")
    says(first, "Recorded 9 for disputed")
    expect(first.locator("mark")).to_have_text(HOSTILE[20:42])
    press(second, "Record review")
    says(second, "ann reviewed disputed first, with 9")
    (review,) = [
        decision.review for decision in case.decisions + newer.decisions if decision.review
    ]
    assert (review.reviewer, review.facts, review.note) == ("ann", {"answer": 9}, "half a thought")
    second.get_by_text("Replace the review that stands").click()
    press(second, "Record review")
    says(second, "Recorded 7")


def test_a_review_by_field(tab, served):
    ledger, url = served
    ledger.add_schema(
        "bill/1", {"properties": {"total": {"type": "number"}, "ref": {"type": "string"}}}
    )
    ledger.set_policy(Policy(schema_id="bill/1", per_field=True))
    case = escalated(ledger, "bill", [{"total": n, "ref": str(n)} for n in (1, 2)], schema="bill/1")
    page = tab(f"{url}/review?case=bill")
    page.get_by_label("Or another answer").first.fill("12")
    page.get_by_label("Your name").fill("ann")
    press(page, "Record review")
    says(page, "Recorded")
    assert (case.decisions[-1].accepted, case.decisions[-1].unsettled) == (
        {"ref": "12"},
        ("total",),
    )


def test_labels_go_in_by_keyboard_and_move_the_estimates(tab, served):
    ledger, url = served
    ledger.import_tables(
        simulated(30, first=500).drop("truth", "domain").with_columns(domain=pl.lit("fresh"))
    )
    page = tab(f"{url}/labels?domain=fresh")
    page.get_by_label("Your name").fill("ann")
    press(page, "Draw cases")
    says(page, "Drew 30 cases")
    asked = ledger.labels.pending().filter(why="asked")["case_id"]
    for name, key in zip(asked, "10234", strict=False):
        says(page, f"Case {name},")
        settle(page)
        page.keyboard.press(key)
    says(page, "4 of the 30 labels")
    says(page, "Its 4 labels are worth")
    assert [[o.truth["answer"] for o in ledger.case(name).outcomes] for name in asked[:3]] == [
        ["a"],
        [],
        ["b"],
    ]


def test_a_settlement_needs_a_verdict_and_the_second_is_told(tab, served):
    ledger, url = served
    ledger.graph.define(edge_types())
    for agent, place in (("a", "dev"), ("b", "prod")):
        ledger.graph.assert_edge("api", "runs_on", place, agent=agent, task="t")
    page = tab(f"{url}/facts")
    page.get_by_label("Your name").fill("ann")
    press(page, "Confirm the settlement")
    says(page, "Choose a verdict")
    page.get_by_text("It holds", exact=True).click()
    ledger.graph.settle("api", "runs_on", "prod", by="bo")
    says(page, "This edge is retired")
    press(page, "Confirm the settlement")
    expect(page.locator('p[role="alert"]')).to_contain_text("settled by the person bo")
    assert ledger.graph.read("api", "runs_on").objects == ["prod"]
