"""The main findings as one page."""

from typing import Any

import polars as pl

from trackrecord.calibration.metrics.errors import FIGURES
from trackrecord.charts import calibration, comparison, findings, plans, quantities
from trackrecord.charts.learning import learning_curves
from trackrecord.charts.loop import loop_history
from trackrecord.charts.pages import page
from trackrecord.constrainer.explanation import sentence
from trackrecord.learning.loop.wording import details, headline

_TITLE = "trackrecord report"
_NO_OUTCOMES = (
    "No case has an outcome yet, so no accuracy, probability or error bound can be stated. "
    "Run trackrecord labels ask 200 --out labels.csv, fill the file in, and import it."
)
_UNVERIFIED = (
    "Sources rank by how often the others side with them, and a weight of 1 is average. "
    "Models that share a mistake vouch for each other, so the best source can rank low."
)
_SCORES = (
    "source",
    "n",
    "pending",
    "accuracy",
    "accuracy_low",
    "accuracy_high",
    "mean_confidence",
    "gap",
    "brier",
    "smooth_ece",
    "auroc",
    "verdict",
)


def report_page(reports: Any, max_error: float = 0.05) -> str:
    """Return the main findings of `Ledger.reports` as an HTML page."""
    lead = f"From {reports.basis}."
    if reports.mismatch:
        return page(_TITLE, [], f"{lead} {sentence(reports.mismatch)}")
    methods, card = reports.methods, reports.scorecard
    sources = reports.choices["source"]
    if not card.select(pl.sum_horizontal("n", "ungradable", "early").sum()).item():
        return page(_TITLE, _scores(reports) or _without_outcomes(reports), lead)
    forecasts = _quantities(reports)
    if forecasts and not card["accuracy"].count():
        return page(
            _TITLE, [*_loop(reports), *forecasts, _changes(reports), *_scores(reports)], lead
        )
    versions = reports.by_version
    sections: list[list[Any]] = [
        ["Is combining paying off?", findings.payoff(methods)],
        ["Can the confidences be believed?", findings.belief(versions), versions.select(_SCORES)],
    ]
    sections[0] += map(sentence, reports.notes)
    sections[1] += map(sentence, findings.of_sources(card))
    if len(methods):
        sections[0].append(comparison.intervals(methods, "method", "accuracy", "accuracy"))
    if len(bins := reports.reliability):
        sections[1].insert(2, calibration.reliability_diagrams(bins, sources))
    sections = sections if len(methods) or not forecasts else []
    sections = [*_loop(reports), *forecasts, *sections, *_scores(reports)]
    if len(backing := reports.backing) > 1:
        sections.append(
            [
                "Does agreement show a right sentence?",
                findings.backed(backing),
                comparison.by_backing(backing),
            ]
        )
    for costs in reports.costs.partition_by("policy"):
        sections.append(
            [
                "What do the errors cost?",
                findings.cheapest(costs),
                costs.drop("policy"),
                reports.classes.drop("note"),
            ]
        )
    if len(card.drop_nulls(["cost", "accuracy"])):
        sections.append(_usage(reports))
    if len(fields := reports.fields):
        sections.append(["Which fields are right?", fields.drop("note")])
    if card["pending"].sum() and (estimates := reports.estimates)["labels"].sum():
        sections.append(_estimates(estimates))
    if len(learning := reports.learning):
        sections.append(
            ["Does memory help?", findings.remembered(learning), learning_curves(learning)]
        )
    if len(cells := reports.specialisation):
        sections.append(
            [
                "Who is good at what?",
                findings.specialists(cells, reports.has_domain_filter),
                comparison.heatmap(cells, "domain", "accuracy", "accuracy"),
            ]
        )
        if len(pairs := reports.shared_mistakes):
            sections[-1].append(findings.overlap(pairs))
        if len(sources) > 1 and len(lost := reports.added_value):
            sections.append(
                [
                    "What does each source add?",
                    findings.value(lost),
                    comparison.added_value(lost, sources),
                ]
            )
        sections.append(
            [*_changes(reports), calibration.trend_lines(reports.trends, reports.events, sources)]
        )
    if len(curve := reports.error_coverage):
        bound = reports.certify(max_error)
        notes = *findings.domains_over(reports.bounds(max_error)), bound.note
        sections.append(
            [
                "What can be automated?",
                findings.bound(bound),
                *map(sentence, filter(None, notes)),
                comparison.error_against_coverage(
                    curve, max_error, bound.accepted / max(bound.cases, 1)
                ),
            ]
        )
    if len(methods) and len((asking := reports.plans).costs):
        table = asking.costs.select("method", "calls", "cost", "automated", "accuracy", "in_force")
        finding = plans.thrift(asking.costs, asking.spare)
        sections.append(
            ["Who needs to be asked?", finding, plans.automation_against_cost(asking.costs), table]
        )
    return page(_TITLE, sections, lead)


def _loop(reports: Any) -> list[list[Any]]:
    if (status := reports.status).state == "no_bound":
        return []
    alerts = (sentence(alert.message) for alert in status.alerts)
    section = ["Is it working?", headline(status), *alerts, *details(status)]
    if len(reports.timeline.periods) > 1:
        section.append(
            loop_history(reports.timeline.periods, reports.timeline.events, status.max_error)
        )
    return [section]


def _changes(reports: Any) -> list[Any]:
    alerts = reports.alerts()
    return ["What changed?", findings.change(alerts), *findings.other_changes(alerts)]


def _scores(reports: Any) -> list[list[Any]]:
    return [
        [
            f"Who does best on {card['score'][0]}?",
            findings.best_score(card),
            *map(sentence, card["note"].drop_nulls().unique(maintain_order=True).head(4)),
            comparison.mean_scores(card, reports.choices["source"]),
            card.select(
                own for own in card.drop("score", "lower_is_better", "note") if own.count()
            ),
        ]
        for card in reports.scores.partition_by("score")
    ]


def _quantities(reports: Any) -> list[list[Any]]:
    if (card := reports.scorecard.drop_nulls("mae")).is_empty():
        return []
    errors = card.select(
        own for own in card.select("source", "n", "accuracy", *FIGURES) if own.count()
    )
    notes = map(sentence, card["note"].drop_nulls().unique(maintain_order=True).head(4))
    sources = ["How far off is each source?", quantities.nearest_source(card), *notes, errors]
    if not (replayed := reports.forecasting):
        return [sources]
    return [
        [
            "How near are the forecasts?",
            quantities.blending(replayed.methods),
            quantities.forecasts_against_truths(replayed.cases),
            replayed.methods,
        ],
        [
            "Do the intervals hold?",
            "An interval under the dashed line is too narrow, and one above it too wide.",
            quantities.stated_against_real(replayed.coverage),
        ],
        sources,
    ]


def _without_outcomes(reports: Any) -> list[list[Any]]:
    sections: list[list[Any]] = [["How good are the sources?", _NO_OUTCOMES]]
    if len(pairs := reports.agreement):
        chart = comparison.heatmap(pairs, "other", "agreement", "same answer")
        sections.append(["Who agrees with whom?", findings.alike(pairs), chart])
        sections.append(["An unverified ranking", _UNVERIFIED, reports.unverified_ranking])
    return sections


def _usage(reports: Any) -> list[Any]:
    card = reports.scorecard
    section = [
        "What does accuracy cost?",
        comparison.sources_by_cost(card),
        card.select("source", "n", "accuracy", "cost", "tokens", "latency"),
    ]
    section.append("Cost and tokens are means for a case, and latency is the median in seconds.")
    return section


def _estimates(estimates: pl.DataFrame) -> list[Any]:
    notes = map(sentence, estimates["note"].drop_nulls().unique())
    legend = "Plain is from the labels alone. More labels would narrow an interval to 5 points."
    return [
        "What is true of all cases?",
        findings.estimated(estimates),
        *notes,
        estimates.drop("note"),
        legend,
    ]
