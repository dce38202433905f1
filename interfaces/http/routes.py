"""The routes. Ids travel in bodies and query strings, never in paths, so any text is a valid id."""

import base64
import binascii
from datetime import timedelta
from typing import Annotated, Any, Generic, TypeVar

from anyio import to_thread
from fastapi import APIRouter, Body, Depends, Query, Request
from pydantic import BaseModel

from trackrecord.analysis.estimating import WIDTH
from trackrecord.client.replies import HistoryRow
from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.in_process import (
    MAX_RECORDS,
    Receipt,
    RulesUpdate,
    RulesWanted,
    Scored,
)
from trackrecord.constrainer.submission import Submission
from trackrecord.errors import Conflict, Invalid, shown
from trackrecord.graph.edge import Edge, Reading
from trackrecord.interfaces import shapes
from trackrecord.interfaces.http.guard import Problem
from trackrecord.ledger.access import Access, CaseView
from trackrecord.memory.briefing import Briefing
from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import Time
from trackrecord.signals.evidence import Evidence
from trackrecord.signals.signal import CaseDetails, Signal

T = TypeVar("T")
MAX_BULK = MAX_PAGE = 1000
router = APIRouter()


async def _access(request: Request) -> Access:
    """Also refuses unknown query parameters, or a misspelt filter would select everything."""
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    if unknown := sorted(request.query_params.keys() - known):
        raise Invalid(f"there is no parameter {shown(unknown[0])} among {known}", unknown[0])
    access: Access = request.state.access
    return access


Caller = Annotated[Access, Depends(_access)]
Id = Annotated[str, Query(min_length=1, max_length=512)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Version = Annotated[int | None, Query(ge=0, le=2**31)]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_offset: int | None
    """Null on the last page."""


class BulkResult(BaseModel):
    signal: Signal | None = None
    error: Problem | None = None


class BriefingReply(BaseModel):
    briefing: Briefing
    prompt: str
    messages: list[dict[str, str]] = []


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
    plan = (await _access(request)).proposal(**_arguments(signal))
    stored: Signal = await request.app.state.commits.write(plan)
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


@router.post("/decide")
async def decide_now(request: Request, submission: Submission) -> shapes.Decided:
    """Open a case, take its sources' answers and decide, in one commit."""
    access = await _access(request)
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


@router.get("/history")
def history(
    access: Caller,
    source: str | None = None,
    others_than: str | None = None,
    correct: bool | None = None,
    domain: str | None = None,
    schema_id: Annotated[str | None, Query(alias="schema")] = None,
    case_id: str | None = None,
    since: Time | None = None,
    until: Time | None = None,
    like: Annotated[str | None, Query(max_length=8000)] = None,
    version: Version = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Page[HistoryRow]:
    """Proposals with their decisions and outcomes, in the order stored or, with `like`, of similarity."""
    filters = {
        "source": source,
        "others_than": others_than,
        "correct": correct,
        "domain": domain,
        "case_id": case_id,
    }
    span = {"schema": schema_id, "since": since, "until": until, "version": version}
    rows = access.history(
        like=like, limit=limit + 1, offset=offset, oldest_first=True, **filters, **span
    )
    return _page(rows.to_dicts(), limit, offset)


@router.get("/briefing")
def briefing(
    access: Caller,
    case_id: Id,
    source: str | None = None,
    strategy: shapes.StrategyName = "cautious",
    budget: Annotated[int, Query(ge=0, le=100_000)] = 2000,
) -> BriefingReply:
    """What a source should know of its own past before it answers a case."""
    found = access.briefing(case_id, source=source, strategy=strategy)
    return BriefingReply(briefing=found, prompt=found.render(budget), messages=found.messages())


@router.get("/scorecard")
def scorecard(
    access: Caller,
    source: str | None = None,
    domain: str | None = None,
    by_version: bool = False,
    limit: Limit = MAX_PAGE,
    offset: Offset = 0,
) -> Page[shapes.Score]:
    """A source gets only its own row."""
    card = access.scorecard(source=source, domain=domain, by_version=by_version)
    return _page(card.to_dicts()[offset:], limit, offset)


@router.get("/scorecard/classes")
def scorecard_by_class(
    access: Caller,
    source: str | None = None,
    domain: str | None = None,
    limit: Limit = MAX_PAGE,
    offset: Offset = 0,
) -> Page[shapes.ClassScore]:
    """Each class's precision and recall."""
    card = access.scorecard(source=source, domain=domain, by_class=True)
    return _page(card.to_dicts()[offset:], limit, offset)


@router.get("/scorecard/fields")
def scorecard_by_field(
    access: Caller,
    source: str | None = None,
    domain: str | None = None,
    limit: Limit = MAX_PAGE,
    offset: Offset = 0,
) -> Page[shapes.FieldScore]:
    """Each field's accuracy."""
    card = access.scorecard(source=source, domain=domain, by_field=True)
    return _page(card.to_dicts()[offset:], limit, offset)


@router.get("/estimate")
def estimate(
    access: Caller,
    domain: str | None = None,
    schema_id: Annotated[str | None, Query(alias="schema")] = None,
    since: Time | None = None,
    until: Time | None = None,
    width: Annotated[float, Query(gt=0, lt=1)] = WIDTH,
    version: Version = None,
    limit: Limit = MAX_PAGE,
    offset: Offset = 0,
) -> Page[shapes.Estimate]:
    """Each source's accuracy and each answer's true share over all cases, from labels on some."""
    span = {"since": since, "until": until, "version": version}
    found = access.estimate(width=width, domain=domain, schema=schema_id, **span)
    return _page(found.to_dicts()[offset:], limit, offset)


@router.get("/comparison")
def compare(
    access: Caller, a: Id, b: Id, domain: str | None = None, limit: Limit = 100
) -> shapes.Compared:
    """Two sources, or versions written SOURCE@VERSION, on the cases that both answered."""
    found = access.compare(a, b, domain=domain)
    tables = {"domains": found.domains.to_dicts(), "cases": found.cases.head(limit).to_dicts()}
    overall = found.overall.row(0, named=True)
    return shapes.Compared.model_validate(
        {"paired": found.paired, "overall": overall, "notes": found.notes} | tables
    )


@router.get("/graph/facts")
def read_fact(
    access: Caller,
    subject: Id,
    edge_type: Id,
    version: Version = None,
    wait: Annotated[float, Query(ge=0, le=10)] = 0,
) -> Reading:
    """What the graph holds. A contested read can `wait` so many seconds for a settlement."""
    return access.read_fact(subject, edge_type, version=version, wait=timedelta(seconds=wait))


@router.get("/graph/neighbours")
def neighbours(
    access: Caller, entity: Id, version: Version = None, limit: Limit = 100, offset: Offset = 0
) -> Page[Edge]:
    """The edges from and to an entity."""
    return _page(list(access.neighbours(entity, version=version))[offset:], limit, offset)


@router.get("/graph/quarantine")
def quarantine(access: Caller, limit: Limit = 100, offset: Offset = 0) -> Page[Edge]:
    """The edges that wait for a settlement."""
    return _page(list(access.quarantine())[offset:], limit, offset)


@router.post("/graph/assertions")
def assert_edge(access: Caller, new: shapes.NewAssertion) -> Edge:
    """Say that an edge holds. A conflict is no error: look at the status."""
    return access.assert_edge(**dict(new))


@router.post("/graph/denials")
def deny_edge(access: Caller, new: shapes.NewDenial) -> Edge:
    """Say that an edge is false."""
    return access.deny_edge(**dict(new))


@router.post("/graph/retractions")
def retract_edge(access: Caller, edge: shapes.EdgeName) -> Edge:
    """Withdraw the caller's own word."""
    return access.retract_edge(**dict(edge))


@router.post("/graph/settlements")
def settle(access: Caller, new: shapes.NewSettlement) -> Edge:
    """Rule on a quarantined edge."""
    return access.settle(**dict(new))


def _given(request: Request, decision: Decision) -> shapes.Decided:
    request.app.state.metrics.count(decision)
    return shapes.Decided.of(decision)


def _arguments(signal: shapes.NewSignal) -> dict[str, Any]:
    fields = dict(signal)
    return {"schema": fields.pop("schema_id"), **fields}


def _page(items: list[Any], limit: int, offset: int) -> Page[Any]:
    return Page(items=items[:limit], next_offset=offset + limit if len(items) > limit else None)
