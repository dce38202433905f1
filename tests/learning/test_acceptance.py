"""Reports count as accepted the very cases that the constrainer accepts."""

import polars as pl
import pytest
from helpers import simulated

from trackrecord import Policy
from trackrecord.learning.acceptance import with_acceptance
from trackrecord.learning.scoring import unseen_scores
from trackrecord.store.store import Address, Store

COSTS = {"a": {"b": 6}, "c": {"b": 6}}
POLICIES = [
    {"min_probability": 0.8},
    {"max_error": 0.1, "min_sources": 3},
    {"max_error": 0.15, "min_agreement": 1},
    {"min_probability": 0.3, "min_agreement": 0.5},
    {"max_error": 0.1, "on_conflict": "escalate", "per_domain": True},
    {"costs": COSTS, "escalation_cost": 0.3},
    {"costs": COSTS, "max_error": 0.1},
    {"max_miss": {"a": 0.1}},
]


@pytest.mark.parametrize("settings", POLICIES, ids="+".join)
def test_reports_accept_what_the_constrainer_accepts(ledger, settings):
    rows = simulated(900).filter(pl.int_range(pl.len()) % 29 > 0)
    is_new = pl.col("case_id").str.slice(1).cast(int) >= 700
    ledger.import_tables(rows.filter(~is_new))
    ledger.set_policy(Policy(**settings))
    ledger.calibrate()
    ledger.import_tables(rows.filter(is_new).drop("truth"))
    accepted = set(ledger.decide().filter(action="accept")["case_id"])
    ledger.import_tables(rows.filter(is_new).select("case_id", "truth").unique())

    store, shown = Store(Address(ledger.cases.writer.log.database.address)), set()
    for (domain,), own in unseen_scores(store, 1).filter("since").group_by("domain"):
        found = with_acceptance(
            store.fits, store.catalog(), "answer/1", domain, own, settings.get("max_error")
        )
        shown |= set(found.filter("accepted")["case_id"])
    assert 0 < len(accepted) < 200
    assert shown == accepted
