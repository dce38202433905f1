"""The main findings as one page."""

from typing import Any

from trackrecord.charts import calibration, comparison, findings
from trackrecord.charts.pages import page

_SCORES = (
    "source",
    "n",
    "pending",
    "accuracy",
    "accuracy_low",
    "accuracy_high",
    "mean_confidence",
    "brier",
    "smooth_ece",
    "auroc",
    "verdict",
)


def report_page(reports: Any, max_error: float = 0.05) -> str:
    """From what `Ledger.reports` gives."""
    methods, card = reports.methods, reports.scorecard
    sources = reports.choices["source"]
    sections: list[list[Any]] = [
        ["Is combining paying off?", findings.payoff(methods)],
        ["Can the confidences be believed?", findings.belief(card), card.select(_SCORES)],
    ]
    sections[0] += map(findings.sentence, reports.notes)
    if len(methods):
        sections[0].append(comparison.intervals(methods, "method", "accuracy", "accuracy"))
    if len(bins := reports.reliability):
        sections[1].insert(2, calibration.reliability_diagrams(bins, sources))
    if len(cells := reports.specialisation):
        sections.append(
            [
                "Who is good at what?",
                findings.specialists(cells),
                comparison.heatmap(cells, "domain", "accuracy", "accuracy"),
            ]
        )
        sections.append(
            [
                "What changed?",
                findings.change(reports.alerts()),
                calibration.trend_lines(reports.trends, reports.events, sources),
            ]
        )
    if len(curve := reports.error_coverage):
        bound = reports.certify(max_error)
        sentence = findings.bound(
            max_error, bound.cases, bound.accepted, bound.errors, bound.reason
        )
        sections.append(
            [
                "What can be automated?",
                sentence,
                *([findings.sentence(bound.note)] if bound.note else []),
                comparison.error_against_coverage(
                    curve, max_error, bound.accepted / max(bound.cases, 1)
                ),
            ]
        )
    return page("trackrecord report", sections)
