"""The pages, grouped by what a person came to do."""

from collections.abc import Callable
from typing import NamedTuple

from trackrecord.dashboards.context import Context
from trackrecord.dashboards.figures import Prepare
from trackrecord.dashboards.views import (
    accuracy,
    automation,
    calibration,
    data,
    decisions,
    embeddings,
    facts,
    memory,
    overview,
    review,
    specialisation,
    trends,
)


class Page(NamedTuple):
    draw: Callable[[Context], None]
    question: str
    prepare: Prepare | None = None
    """Works out the figures, for a page that shows any."""
    is_filtered: bool = True
    needs_signals: bool = True


GROUPS = {
    "Run": {
        "Overview": Page(
            overview.draw,
            "Is it working, and does it need me?",
            overview.prepare,
            is_filtered=False,
        ),
        "Review": Page(review.draw, "What waits for a person?", review.prepare),
    },
    "Analyse": {
        "Accuracy": Page(accuracy.draw, "How good are the answers?", accuracy.prepare),
        "Calibration": Page(
            calibration.draw, "Can I believe this model's 90%?", calibration.prepare
        ),
        "Specialisation": Page(specialisation.draw, "Who is good at what?", specialisation.prepare),
        "Trends": Page(trends.draw, "What changed?", trends.prepare),
        "Automation": Page(
            automation.draw, "What can be automated, and at what cost?", automation.prepare
        ),
    },
    "Look up": {
        "Decisions": Page(decisions.draw, "Why this decision?", decisions.prepare),
        "Memory": Page(memory.draw, "What does a source know of its past?", memory.prepare),
        "Facts": Page(
            facts.draw, "What does the system hold true?", is_filtered=False, needs_signals=False
        ),
    },
    "Set up": {
        "Data": Page(
            data.draw,
            "How do I get from files to decisions?",
            data.prepare,
            is_filtered=False,
            needs_signals=False,
        ),
        "Embeddings": Page(embeddings.draw, "Is the new embedding model safe?", is_filtered=False),
    },
}
PAGES = {name: page for pages in GROUPS.values() for name, page in pages.items()}
