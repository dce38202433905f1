"""The types that public calls return or hand to a callback, for annotations and `isinstance`."""

from trackrecord.analysis.reports import Reports
from trackrecord.calibration.calibration import Calibration
from trackrecord.calibration.contrast import Contrast
from trackrecord.client.replies import HistoryRow, Prompt
from trackrecord.client.scorer import Scorer
from trackrecord.graph.edge import Edge
from trackrecord.ledger.access import Access
from trackrecord.ledger.actions import Call

__all__ = [
    "Access",
    "Calibration",
    "Call",
    "Contrast",
    "Edge",
    "HistoryRow",
    "Prompt",
    "Reports",
    "Scorer",
]
