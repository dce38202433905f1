from trackrecord.charts.style import PALETTE
from trackrecord.reports.page import report_page


def test_a_source_keeps_its_colour_in_a_filtered_report(ledger):
    for source in ("zebra", "ant"):
        case = ledger.case(f"seen-by-{source}", domain=source)
        case.propose(source, "a", 0.8)
        case.resolve("a")
    pages = [report_page(ledger.reports(domain=name)) for name in ("zebra", "ant")]
    assert [PALETTE[1] in page for page in pages] == [False, True]
