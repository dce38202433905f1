"""The routes of a case, from its opening to its outcome."""

import base64
import binascii
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Body, Request
from pydantic import BaseModel

from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.in_process import (
    MAX_RECORDS,
    Receipt,
    RulesUpdate,
    RulesWanted,
    Scored,
)
from trackrecord.constrainer.submission import Inquiry, Submission
from trackrecord.errors import Conflict, Invalid
from trackrecord.ledger.access import CaseView
from trackrecord.ledger.cases import given
from trackrecord.outcomes.outcome import Outcome
from trackrecord.server import shapes
from trackrecord.server.http.guard import Problem
from trackrecord.server.http.parameters import Caller, Id, access_of
from trackrecord.signals.evidence import Evidence
from trackrecord.signals.signal import CaseDetails, Signal

MAX_BULK = 1000
router = APIRouter()


class BulkResult(BaseModel):
    signal: Signal | None = None
    error: Problem | None = None


@router.post("/cases")
def open_case(access: Caller, case: shapes.NewCase) -> CaseDetails:
    """Open a case, or fill in details that it lacks."""
    return access.open_case(
        case.case_id, case.text, domain=case.domain, subject=case.subject, schema=case.schema_id
    )


@router.get("/cases")
def read_case(access: Caller, case_id: Id) -> CaseView:
    """A case with its signals, decisions and outcomes. A source sees no rival's until it is resolved."""
    return access.case(case_id)


@router.post("/evidence")
def add_evidence(access: Caller, new: shapes.NewEvidence) -> Evidence:
    """Store something to cite."""
    try:
        content = (
            base64.b64decode(new.content, validate=True)
            if new.encoding == "base64"
            else new.content
        )
    except (binascii.Error, ValueError):
        raise Invalid("content is not base64", "content") from None
    return access.add_evidence(
        content, case_id=new.case_id, readers=new.readers, expires_at=new.expires_at
    )


@router.post("/signals")
async def propose(request: Request, signal: shapes.NewSignal) -> Signal:
    """Propose an answer as the token's source. Sending it again changes nothing."""
    plan = (await access_of(request)).proposal(**_arguments(signal))
    stored: Signal = given(await request.app.state.commits.write(plan))
    return stored


@router.post("/signals/bulk")
def propose_many(
    access: Caller,
    signals: Annotated[list[shapes.NewSignal], Body(min_length=1, max_length=MAX_BULK)],
) -> list[BulkResult]:
    """Many signals in one commit. Each is stored or refused on its own."""
    results = []
    with access.batch(signal.case_id for signal in signals):
        for signal in signals:
            try:
                results.append(BulkResult(signal=access.propose(**_arguments(signal))))
            except (Invalid, Conflict) as error:
                results.append(
                    BulkResult(
                        error=Problem(code="rejected", message=str(error), field=error.field)
                    )
                )
    return results


@router.post("/decisions")
def decide(access: Caller, request: Request, new: shapes.NewDecision) -> list[shapes.Decided]:
    """Decide a case: one decision for each of its subjects."""
    return [_given(request, decision) for decision in access.decide(new.case_id, new.max_error)]


@router.post("/next-sources")
def next_sources(access: Caller, inquiry: Inquiry) -> shapes.NextSources:
    """Open a case, take its answers so far, and name the sources to ask now. With none, it is time to decide."""
    return shapes.NextSources(sources=access.next_sources(inquiry))


@router.post("/decide")
async def decide_now(request: Request, submission: Submission) -> shapes.Decided:
    """Open a case, take its sources' answers and decide, in one commit."""
    access = await access_of(request)
    return _given(request, await to_thread.run_sync(access.submit, submission))


# The scorer's two routes are the client's own, and stay out of the description.
@router.post("/scorer/rules", include_in_schema=False)
def scorer_rules(access: Caller, wanted: RulesWanted) -> RulesUpdate:
    """For the client's scorer: what it decides by."""
    return access.rules_update(wanted)


@router.post("/scorer/decisions", include_in_schema=False)
def scorer_decisions(
    access: Caller,
    request: Request,
    records: Annotated[list[Scored], Body(min_length=1, max_length=MAX_RECORDS)],
) -> list[Receipt]:
    """For the client's scorer: what it decided. Each is made again, and stored only if it is the same."""
    results = access.store_scored(records)
    for receipt, decision in results:
        request.app.state.metrics.count_scored(receipt, decision)
    return [receipt for receipt, _ in results]


@router.post("/reviews")
def review(access: Caller, new: shapes.NewReview) -> shapes.Decided:
    """Record the caller's answer to an escalation."""
    return shapes.Decided.of(access.review(**dict(new)))


@router.post("/outcomes")
def resolve(access: Caller, new: shapes.NewOutcome) -> Outcome:
    """Record the truth, or whether the decision succeeded."""
    return access.resolve(**dict(new))


@router.post("/grades")
def grade(access: Caller, new: shapes.NewGrade) -> Outcome:
    """Record whether one source's answer was right."""
    return access.grade(**dict(new))


@router.post("/scores")
def score(access: Caller, new: shapes.NewScore) -> Outcome:
    """Record a score of one source's answer or, with no source, of the whole case."""
    return access.score(**dict(new))


def _given(request: Request, decision: Decision) -> shapes.Decided:
    request.app.state.metrics.count(decision)
    return shapes.Decided.of(decision)


def _arguments(signal: shapes.NewSignal) -> dict[str, Any]:
    fields = dict(signal)
    return {"schema": fields.pop("schema_id"), **fields}
