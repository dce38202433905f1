"""The script that Streamlit runs, with the store and whether writing is allowed as arguments."""

import sys
from functools import partial

import streamlit as st

from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context, sidebar
from trackrecord.dashboards.views import (
    automation,
    calibration,
    decisions,
    embeddings,
    empty,
    facts,
    memory,
    overview,
    review,
    specialisation,
    trends,
)
from trackrecord.errors import TrackrecordError

PAGES = {
    "Overview": (overview.draw, "Is combining paying off?"),
    "Calibration": (calibration.draw, "Can I believe this model's 90%?"),
    "Specialisation": (specialisation.draw, "Who is good at what?"),
    "Trends": (trends.draw, "What changed?"),
    "Automation": (automation.draw, "What does a stricter bound cost?"),
    "Decisions": (decisions.draw, "Why this decision?"),
    "Review": (review.draw, "What waits for a person?"),
    "Memory": (memory.draw, "What does a source know of its past?"),
    "Embeddings": (embeddings.draw, "Is the new embedding model safe?"),
    "Facts": (facts.draw, "What does the system hold true?"),
}
_SCORED = "Overview", "Calibration", "Specialisation", "Trends", "Automation"


def _draw(name: str, store: str, may_write: bool) -> None:
    draw, question = PAGES[name]
    st.header(question, anchor=False)
    try:
        context: Context = sidebar(store, may_write)
        if name in _SCORED and context.sources:
            widgets.notes(context.reports.notes)
        (draw if context.sources or name == "Facts" else empty.draw)(context)
    except TrackrecordError as error:
        widgets.problem(str(error))


def main() -> None:
    st.set_page_config("trackrecord", layout="wide")
    store, may_write = sys.argv[1], sys.argv[2] == "True"
    pages = [
        st.Page(
            partial(_draw, name, store, may_write),
            title=name,
            url_path=name.lower(),
            default=name == "Overview",
        )
        for name in PAGES
    ]
    st.navigation(pages, expanded=True).run()


if __name__ == "__main__":
    main()
