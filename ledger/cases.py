"""The writes on cases that `Case`, `Access` and `Consensus` share. It is not public."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from trackrecord.constrainer.decision import Decision
from trackrecord.errors import Rejected
from trackrecord.ledger import proposing
from trackrecord.ledger.actions import Actions
from trackrecord.ledger.deciding import Decider
from trackrecord.ledger.evidence import EvidenceStores
from trackrecord.ledger.watch import Watch
from trackrecord.signals.signal import CaseDetails, Signal
from trackrecord.store.casefile import CaseFile
from trackrecord.store.store import Store


class Cases:
    def __init__(self, store: Store, evidence_stores: EvidenceStores) -> None:
        self.writer, self.evidence_stores = store.writer, evidence_stores
        self.decider = Decider(store.fits, store.comparer, evidence_stores)
        self.actions = Actions(store.writer, store.locks, store.comparer)
        self.watch = Watch(store)

    def open(
        self,
        id: str,
        text: str | None = None,
        *,
        domain: str | None = None,
        subject: str | Sequence[str] | None = None,
        schema: str | None = None,
        by: str | None = None,
    ) -> str:
        """Check a case's id, and record its details if any are given, `by` a source or not."""
        subjects = [subject] if isinstance(subject, str) else subject or ()
        details = CaseDetails.of(
            id=id, text=text, domain=domain, subjects=subjects, schema_id=schema
        )
        if details != CaseDetails(id=details.id):
            self.writer.write(lambda txn: proposing.open_case(txn, details, by), [details.id])
        return details.id

    def file(self, case_id: str) -> CaseFile:
        return self.writer.view().case(case_id)

    def propose(
        self, case_id: str, answer: Any, offer: dict[str, Any], sender: proposing.Sender
    ) -> Signal:
        """`offer` has the other arguments of `Case.propose`."""
        stores = self.evidence_stores
        result = self.writer.write(
            lambda txn: proposing.propose(txn, stores, case_id, answer, offer, sender), [case_id]
        )
        if isinstance(result, Rejected):
            raise result
        return result

    def decide_all(
        self, case_id: str, max_error: float | None = None, acting: bool = True
    ) -> list[Decision]:
        """Without `acting`, the caller has the actions follow."""
        self.watch.look()
        plan = partial(self.decider.decide_all, case_id=case_id, max_error=max_error)
        return self.writer.write(plan, [case_id], self.actions.follow if acting else None)
