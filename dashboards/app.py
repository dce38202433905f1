"""The script that Streamlit runs, with the store, whether writing is allowed and whether a token is needed."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import streamlit as st

from trackrecord.charts.findings import sentence
from trackrecord.dashboards import address, context, visitor, widgets
from trackrecord.dashboards.context import Context
from trackrecord.dashboards.figures import Figures, Prepare, figures_of
from trackrecord.dashboards.views import (
    automation,
    calibration,
    data,
    decisions,
    embeddings,
    facts,
    labels,
    memory,
    overview,
    review,
    specialisation,
    trends,
)
from trackrecord.dashboards.watching import watch
from trackrecord.errors import TrackrecordError


class Page(NamedTuple):
    draw: Callable[[Context], None]
    question: str
    prepare: Prepare | None = None
    """Works out the figures, for a page that shows any."""


PAGES = {
    "Overview": Page(overview.draw, "Is it working?", overview.prepare),
    "Calibration": Page(calibration.draw, "Can I believe this model's 90%?", calibration.prepare),
    "Specialisation": Page(specialisation.draw, "Who is good at what?", specialisation.prepare),
    "Trends": Page(trends.draw, "What changed?", trends.prepare),
    "Automation": Page(
        automation.draw, "What can be automated, and at what cost?", automation.prepare
    ),
    "Data": Page(data.draw, "How do I get from files to decisions?", data.prepare),
    "Decisions": Page(decisions.draw, "Why this decision?"),
    "Review": Page(review.draw, "What waits for a person?", review.prepare),
    "Labels": Page(labels.draw, "What is true of all cases?", labels.prepare),
    "Memory": Page(memory.draw, "What does a source know of its past?", memory.prepare),
    "Embeddings": Page(embeddings.draw, "Is the new embedding model safe?"),
    "Facts": Page(facts.draw, "What does the system hold true?"),
}
_UNFILTERED = "Data", "Embeddings", "Facts"
_SCORED = "Overview", "Calibration", "Specialisation", "Trends", "Automation"


def main() -> None:
    st.set_page_config("trackrecord", layout="wide")
    pages = [
        st.Page(lambda: None, title=name, url_path=name.lower(), default=name == "Overview")
        for name in PAGES
    ]
    (chosen := st.navigation(pages, expanded=True)).run()
    # Drawn outside the page's own function, the filters are the same widgets on every page.
    address.arrive(name := chosen.title)
    widgets.style()
    allows_writes, needs_token = (argument == "True" for argument in sys.argv[2:])
    try:
        figures = figures_of(sys.argv[1], allows_writes)
        if not needs_token or visitor.log_in(figures.ledger.tokens):
            st.header(PAGES[name].question, anchor=False)
            _visit(name, figures, allows_writes)
    except TrackrecordError as error:
        widgets.problem(sentence(str(error)))


def _visit(name: str, figures: Figures, allows_writes: bool) -> None:
    head, erasures = figures.ledger.version, figures.erasures
    pinned = context.chosen_version(head)
    version, is_pinned = head if pinned is None else pinned, pinned is not None
    known = figures.newest(context.choices, (), version, not is_pinned and figures.is_large())
    with st.sidebar:
        filters = context.sidebar(known.reports.choices, pinned)
        mode = "Writing is allowed" if allows_writes and not is_pinned else "Read-only"
        st.caption(f"Version {version:,} of {head:,}. {mode}.")
        if who := visitor.identity():
            st.text(f"Logged in as {who.name}, {who.role}.")
        watch(
            "store",
            lambda: (
                figures.erasures != erasures or (not is_pinned and figures.ledger.version != head)
            ),
        )
    reports = figures.at(version, tuple(filters.items()))
    _draw(
        name,
        Context(
            figures, reports, filters, known.reports.choices, version, is_pinned, allows_writes
        ),
    )


def _draw(name: str, visit: Context) -> None:
    page, above = PAGES[name], st.container()
    with above:
        widgets.tell()
    if not visit.sources and name != "Facts":
        data.draw(visit)
    elif name not in _UNFILTERED and visit.filters and (mismatch := visit.records.mismatch):
        widgets.finding(sentence(mismatch))
    else:
        visit = replace(visit, filters={}) if name in _UNFILTERED else visit
        with above:
            visit = _with_figures(name, page.prepare, visit) if page.prepare else visit
        page.draw(visit)


def _with_figures(name: str, prepare: Prepare, visit: Context) -> Context:
    figures = visit.figures
    may_lag = not visit.is_pinned and (name == "Labels" or figures.is_large())  # No labeller waits.
    with st.spinner("Working out the figures"):
        ready = figures.newest(prepare, visit.key, visit.version, may_lag)
    widgets.notes(ready.reports.notes if name in _SCORED else ())
    if ready.version < visit.version:
        lag = f"The figures are of version {ready.version:,}; those of {visit.version:,} are on their way."
        st.html(f'<p class="lag">{lag}</p>')
        with st.sidebar:
            watch("figures", lambda: not figures.is_working_on(prepare, visit.key))
    return replace(visit, reports=ready.reports)


if __name__ == "__main__":
    main()
