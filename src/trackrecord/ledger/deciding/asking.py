"""Tells a caller whom to ask next, and records each case's route."""

from trackrecord.constrainer.parts import Route
from trackrecord.constrainer.routing import Means, Router
from trackrecord.learning.offers import router_for
from trackrecord.ledger.deciding import precedents
from trackrecord.ledger.deciding.decider import Decider
from trackrecord.ledger.deciding.precedents import Found
from trackrecord.signals.signal import PRECEDENT
from trackrecord.store.casefile import CaseFile
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.cases import case_row
from trackrecord.store.records.routes import add_route, catalog_for, standing
from trackrecord.store.writing.transaction import Transaction

_MEMORY_SURE_AT = 0.9
"""With neither a plan nor a bound, a precedent this sure needs no source."""


def next_sources(
    txn: Transaction, decider: Decider, case_id: str, means: Means, found: Found
) -> list[str]:
    """Stage the case's route if it is new or has changed, and return the sources to ask now."""
    if (file := txn.case(case_id)).route is None:
        file.check_open()
        is_answered = any(signal.source != PRECEDENT for signal in file.signals)
        route = _router(decider, txn.catalog, file, means).begin(is_answered)
        if not file.exists:
            txn.add(case_row(file.details))
        if not is_answered:
            precedents.stage(txn, found)
        add_route(txn, case_id, route)
    changed, names = advance(txn, decider, txn.case(case_id), means)
    if changed:
        add_route(txn, case_id, changed)
    return names


def advance(
    txn: Transaction, decider: Decider, file: CaseFile, means: Means
) -> tuple[Route | None, list[str]]:
    """Return the case's new route if it must change, and the sources to ask now. Nothing is staged."""
    file.check_open()
    route = standing(txn.catalog, file.route)
    assert route
    if route.why == "no_plan" and _memory_settles(txn, decider, file):
        return None, []
    router = _router(decider, catalog_for(txn.catalog, route), file, means)
    later, names = router.advance(
        route, lambda own: [decider.present(txn, file, each, own) for each in file.groups]
    )
    return (later if later != route else None), names


def _router(decider: Decider, catalog: Catalog, file: CaseFile, means: Means) -> Router:
    return router_for(decider.fits, catalog, file.id, file.schema_id, file.details.domain, means)


def _memory_settles(txn: Transaction, decider: Decider, file: CaseFile) -> bool:
    if {signal.source for signal in file.signals} != {PRECEDENT}:
        return False
    drafts = (decider.draft(txn, file, subject).decision for subject in file.groups)
    return all(
        own.action == "accept" and (own.limit or (own.probability or 1) >= _MEMORY_SURE_AT)
        for own in drafts
    )
