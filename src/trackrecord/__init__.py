"""Learn what each model's confidence is worth, and combine your models by it."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from trackrecord.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Rejected,
    StoreError,
    TrackrecordError,
)

if TYPE_CHECKING:
    from trackrecord.client.awaitable import AsyncClient
    from trackrecord.client.client import Client
    from trackrecord.constrainer.decision import Decision
    from trackrecord.constrainer.policy import Policy
    from trackrecord.ledger.case import Case
    from trackrecord.ledger.ledger import Ledger
    from trackrecord.outcomes.outcome import Outcome
    from trackrecord.signals.evidence import Pointer
    from trackrecord.signals.proposal import Proposal
    from trackrecord.signals.signal import Signal

__all__ = [
    "AsyncClient",
    "Case",
    "Client",
    "Conflict",
    "Decision",
    "Forbidden",
    "Invalid",
    "Ledger",
    "NotFound",
    "Outcome",
    "Pointer",
    "Policy",
    "Proposal",
    "Rejected",
    "Signal",
    "StoreError",
    "TrackrecordError",
]

# Resolved on first use, so that `trackrecord --help` does not wait for LanceDB.
_HOMES = {
    "AsyncClient": "client.awaitable",
    "Case": "ledger.case",
    "Client": "client.client",
    "Decision": "constrainer.decision",
    "Ledger": "ledger.ledger",
    "Outcome": "outcomes.outcome",
    "Pointer": "signals.evidence",
    "Policy": "constrainer.policy",
    "Proposal": "signals.proposal",
    "Signal": "signals.signal",
}

# Dependencies read these as they are imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("STREAMLIT_BROWSER_GATHER_USAGE_STATS", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("LANCE_LOG", "error")
os.environ.setdefault("LANCEDB_LOG", "error")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trackrecord' has no attribute {name!r}")
    try:
        return getattr(import_module(f"trackrecord.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        if not _HOMES[name].startswith("ledger."):
            raise
        raise ImportError(
            f"{name} needs {error.name}, which trackrecord-client leaves out; install the full package, "
            "trackrecord, with `pip install PATH_TO_THE_CLONE`, or reach a server through Client"
        ) from None
