from helpers import simulated

from trackrecord.charts.style import PALETTE
from trackrecord.dashboards.menu import PAGES
from trackrecord.reports.page import report_page


def test_a_source_keeps_its_colour_in_a_filtered_report(ledger):
    for source in ("zebra", "ant"):
        case = ledger.case(f"seen-by-{source}", domain=source)
        case.propose(source, "a", 0.8)
        case.resolve("a")
    pages = [report_page(ledger.reports(domain=name)) for name in ("zebra", "ant")]
    assert [PALETTE[1] in page for page in pages] == [False, True]


def test_a_store_with_a_bound_and_no_decisions_has_its_figures(ledger):
    ledger.import_tables(simulated(60))
    ledger.set_bound(0.3)
    ledger.calibrate()
    reports = ledger.reports()
    for page in PAGES.values():
        if page.prepare:
            page.prepare(reports)
    assert reports.timeline.events.is_empty()
    assert "Is it working?" in report_page(reports)
