"""Gathers a decision's inputs from the store, and records what the constrainer makes of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

from trackrecord.constrainer import constrainer
from trackrecord.constrainer.comparing import differences, repeats
from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.gate import first_fault
from trackrecord.constrainer.in_process import ScorerRules, inputs_in_process
from trackrecord.constrainer.inputs import RULES, DecisionInputs
from trackrecord.constrainer.parts import Review, Route
from trackrecord.constrainer.policy import Policy
from trackrecord.learning.error_bound import limit_for, misses_for
from trackrecord.learning.offers import thresholds_for
from trackrecord.ledger.deciding.precedents import why_unfounded
from trackrecord.ledger.writes.evidence import EvidenceStores, finder
from trackrecord.signals.signal import PRECEDENT, Signal
from trackrecord.store.casefile import CaseFile, PastDecision
from trackrecord.store.legacy.rules import as_recorded
from trackrecord.store.log.catalog import Catalog, Comparer
from trackrecord.store.records.calibrations import Fits
from trackrecord.store.records.cases import case_row
from trackrecord.store.records.decisions import decision_row, last_accepted
from trackrecord.store.records.precedents import are_withdrawn, were_ever_on, without_precedents
from trackrecord.store.records.routes import catalog_for, standing
from trackrecord.store.writing.transaction import Transaction


class Draft(NamedTuple):
    decision: Decision
    signals: Sequence[Signal]
    is_new: bool
    """False where the decision in force still stands, as nothing that it depends on has changed."""


@dataclass(frozen=True)
class Decider:
    fits: Fits
    comparer: Comparer
    evidence_stores: EvidenceStores

    def decide(
        self,
        txn: Transaction,
        case_id: str,
        subject: str | None,
        max_error: float | None = None,
        review: Review | None = None,
        trace_id: str | None = None,
    ) -> Decision:
        """Return the decision in force, and stage it if it is new."""
        file = txn.case(case_id)
        draft = self.draft(txn, file, subject, max_error, review, trace_id)
        if draft.is_new and not file.exists:
            txn.add(case_row(file.details))
        if draft.is_new:
            txn.add(decision_row(draft.decision, draft.signals))
        return draft.decision

    def decide_all(
        self,
        txn: Transaction,
        case_id: str,
        max_error: float | None = None,
        trace_id: str | None = None,
    ) -> list[Decision]:
        (file := txn.case(case_id)).check_open()
        return [
            self.decide(txn, case_id, subject, max_error, trace_id=trace_id)
            for subject in file.groups
        ]

    def draft(
        self,
        txn: Transaction,
        file: CaseFile,
        subject: str | None,
        max_error: float | None = None,
        review: Review | None = None,
        trace_id: str | None = None,
    ) -> Draft:
        """Make a decision and stage nothing. `max_error` bounds this case, now and later, if its policy's is looser."""
        previous = file.decision(subject)
        own_bound = previous.own_bound if previous else None
        if max_error is not None:
            own_bound = Policy.of(max_error=max_error).max_error
        inputs = self.present(txn, file, subject, file.route, own_bound)
        looks_back = inputs.policy.fallback == "last_accepted"
        inputs = replace(
            inputs,
            last_accepted=last_accepted(txn, file.id, subject, file.schema_id)
            if looks_back
            else None,
            review=review or file.review(subject),
            trace_id=trace_id,
        )
        decision = constrainer.decide(inputs)
        if previous and repeats(decision, previous):
            return Draft(previous, inputs.signals, is_new=False)
        return Draft(decision, inputs.signals, is_new=True)

    def present(
        self,
        txn: Transaction,
        file: CaseFile,
        subject: str | None,
        route: Route | None,
        own_bound: float | None = None,
    ) -> DecisionInputs:
        """Return what a subject's answers would be weighed by now."""
        inputs = self._inputs(txn.catalog, file, subject, route, own_bound, txn.version, txn.now)
        return replace(inputs, stale=stale) if (stale := self._stale(txn, inputs)) else inputs

    def replay(self, catalog: Catalog, past: PastDecision) -> list[str]:
        """Make a stored decision again from the records before it, and name the fields that differ.

        What came from outside the case (the state of its evidence, a review, the subject's last
        accepted answer) is taken from the record.
        """
        stored, file, then = past.decode(), past.before, past.catalog_then(catalog)
        if stored.in_process:
            grounds = self.grounds(then, stored.version, stored.without_thresholds)
            signals = file.said_at(stored.at, {part.source for part in stored.attribution})
            inputs = inputs_in_process(
                grounds,
                file.details,
                stored.subject,
                signals,
                stored.at,
                stored.trace_id,
                stored.route,
            )
        else:
            inputs = replace(
                self._inputs(
                    then,
                    file,
                    stored.subject,
                    file.route,
                    stored.own_bound,
                    stored.version,
                    stored.at,
                ),
                stale={
                    part.source: part.excluded or "" for part in stored.attribution if part.stale
                },
                last_accepted=stored.last_accepted,
                review=stored.review,
                trace_id=stored.trace_id,
            )
            if file.lost_its_decision(stored.subject):
                inputs = replace(inputs, supersedes=stored.supersedes)
        if stored.without_text:
            inputs = replace(inputs, text=None)
        if stored.rules < RULES:
            inputs = as_recorded(inputs, stored, then.policies[stored.policy])
        return differences(stored, constrainer.decide(inputs))

    def grounds(self, catalog: Catalog, version: int, without_thresholds: bool) -> ScorerRules:
        """Return the rules by which a scorer that held this version decided."""
        then = without_precedents(catalog.at(version))
        thresholds = None if without_thresholds else partial(thresholds_for, self.fits, then)
        return ScorerRules(
            version, then, self.fits.active(then), partial(self.comparer, then), thresholds
        )

    def _inputs(
        self,
        catalog: Catalog,
        file: CaseFile,
        subject: str | None,
        route: Route | None,
        own_bound: float | None,
        version: int,
        at: datetime,
    ) -> DecisionInputs:
        signals, domain = file.groups.get(subject, []), file.details.domain
        catalog = catalog_for(catalog, route := standing(catalog, route))
        if are_withdrawn(catalog):
            signals = [signal for signal in signals if signal.source != PRECEDENT]
        comparison, policy = (
            self.comparer(catalog, file.schema_id),
            catalog.policy(file.schema_id, domain),
        )
        if own_bound and own_bound < (policy.max_error or 1):
            policy = policy.model_copy(update={"max_error": own_bound})
        memory_came_first = file.began_with_a_precedent
        return DecisionInputs(
            case_id=file.id,
            subject=subject,
            domain=domain,
            text=file.details.text,
            signals=signals,
            comparison=comparison,
            policy=policy,
            policy_number=catalog.policy_for(file.schema_id, domain),
            own_bound=own_bound,
            route=route,
            calibration=self.fits.active(catalog),
            workload=catalog.workload,
            renames=catalog.renames,
            limit_for=partial(
                limit_for,
                self.fits,
                catalog,
                policy,
                comparison,
                domain,
                memory_came_first,
                route.plan if route else None,
            ),
            misses_for=partial(misses_for, self.fits, catalog, policy, comparison.schema, domain),
            is_stray=file.is_stray(subject),
            supersedes=file.decision_id(subject),
            version=version,
            at=at,
        )

    def _stale(self, txn: Transaction, inputs: DecisionInputs) -> Mapping[str, str]:
        if not any(signal.evidence for signal in inputs.signals):
            return {}
        find = finder(txn, self.evidence_stores)

        def fault_of(signal: Signal) -> str | None:
            if signal.source == PRECEDENT and were_ever_on(txn.catalog):
                return why_unfounded(txn, signal)
            return first_fault(signal.evidence, signal.source, find, txn.now)

        faults = {signal.source: fault_of(signal) for signal, _ in inputs.voices}
        return {source: fault for source, fault in faults.items() if fault}
