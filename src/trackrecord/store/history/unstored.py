"""The history of records that are in no store."""

from collections.abc import Sequence
from datetime import datetime

import polars as pl

from trackrecord.constrainer.policy import Policy
from trackrecord.constrainer.rulebook import Rulebook
from trackrecord.outcomes.outcome import Outcome
from trackrecord.signals.signal import PLAIN, CaseDetails, Signal
from trackrecord.store.history.build import history_rows
from trackrecord.store.log.rows import as_frame
from trackrecord.store.records.cases import case_row
from trackrecord.store.records.outcomes import outcome_row
from trackrecord.store.records.signals import signal_row


def history_of(
    cases: Sequence[CaseDetails],
    signals: Sequence[Signal],
    outcomes: Sequence[Outcome],
    policy: Policy,
    now: datetime,
) -> pl.DataFrame:
    """Return the history that a new store would have after one commit of these plain records."""
    rows = [
        *map(case_row, cases),
        *(signal_row(signal, is_time_claimed=False) for signal in signals),
        *map(outcome_row, outcomes),
    ]
    placed = [row._replace(seq=1, pos=pos, recorded_at=now) for pos, row in enumerate(rows)]
    (rulebook := Rulebook()).policies = [policy]
    comparison = rulebook.task(PLAIN, None).comparison()
    return history_rows(as_frame(placed), lambda _: comparison, rulebook=rulebook)
