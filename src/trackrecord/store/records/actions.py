"""When each action was first registered, and the decisions that it has acted on."""

import json
from collections.abc import Sequence

from trackrecord.constrainer.decision import Decision
from trackrecord.record import Facts, to_json
from trackrecord.store.log.catalog import Catalog, entry
from trackrecord.store.log.rows import Row
from trackrecord.store.log.staging import Staging


def register(txn: Staging, name: str) -> None:
    if all(row.id != name for row in txn.catalog.rows("action")):
        txn.add(entry("action", name))


def acted_row(name: str, decision: Decision) -> Row:
    unit = decision.case_id, decision.id, decision.subject
    return Row("acted", *unit, source=name, facts=to_json(decision.facts))


def last_acted_on(txn: Staging, name: str, decision: Decision) -> tuple[str, Facts] | None:
    """Return the id and facts of the last decision on this case and subject that the action ran for."""
    rows = (row for row in reversed(txn.rows(decision.case_id, "acted")) if not row.is_erased)
    own = (row for row in rows if (row.source, row.subject) == (name, decision.subject))
    return next(((str(row.id), json.loads(row.facts or "")) for row in own), None)


def applies_to(txn: Staging, name: str, decision: Decision) -> bool:
    """Whether the decision was made after the action was first registered."""
    row = next(row for row in txn.rows(decision.case_id, "decision") if row.id == decision.id)
    return row.number > _registration(txn.catalog, name).number


def not_acted_on(txn: Staging, names: Sequence[str]) -> set[tuple[str, str | None]]:
    """Return the case and subject of each accepted decision that one of the actions has not run for."""
    since = min(_registration(txn.catalog, name).seq for name in names)
    columns = ["kind", "key", "subject", "source", "status", "id"]
    rows = txn.frame(["decision", "acted"], columns, after=since - 1)
    done = set(rows.filter(kind="acted").select("source", "id").iter_rows())
    accepted = rows.filter(kind="decision", status="accept").select("key", "subject", "id")
    return {
        (case_id, subject)
        for case_id, subject, decision_id in accepted.iter_rows()
        if any((name, decision_id) not in done for name in names)
    }


def _registration(catalog: Catalog, name: str) -> Row:
    return next(row for row in catalog.rows("action") if row.id == name)
