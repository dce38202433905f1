"""The routes that read history, and the figures made from it."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from trackrecord.client.replies import HistoryRow
from trackrecord.learning.loop.status import Status
from trackrecord.memory.briefings.briefing import Briefing
from trackrecord.record import Time
from trackrecord.reports.estimates import WIDTH
from trackrecord.server import shapes
from trackrecord.server.http.parameters import (
    MAX_PAGE,
    Caller,
    Id,
    Limit,
    Offset,
    Page,
    Version,
    paged,
)

router = APIRouter()


class BriefingReply(BaseModel):
    briefing: Briefing
    prompt: str
    messages: list[dict[str, str]] = []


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
    oldest_first: bool = False,
) -> Page[HistoryRow]:
    """Proposals with their decisions and outcomes: the newest first or, with `like`, the most similar."""
    rows = access.history(
        like=like,
        limit=limit + 1,
        offset=offset,
        oldest_first=oldest_first,
        source=source,
        others_than=others_than,
        correct=correct,
        domain=domain,
        case_id=case_id,
        schema=schema_id,
        since=since,
        until=until,
        version=version,
    )
    return paged(rows.to_dicts(), limit, offset)


@router.get("/briefing")
def briefing(
    access: Caller,
    case_id: Id,
    source: str | None = None,
    strategy: shapes.StrategyName = "nearest",
    score: str | None = None,
    budget: Annotated[int, Query(ge=0, le=100_000)] = 2000,
) -> BriefingReply:
    """What a source should know of its own past before it answers a case."""
    found = access.briefing(case_id, source=source, strategy=strategy, score=score)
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
    return paged(card.to_dicts()[offset:], limit, offset)


@router.get("/scorecard/scores")
def scorecard_of_a_score(
    access: Caller,
    score: Id,
    source: str | None = None,
    domain: str | None = None,
    by_version: bool = False,
    limit: Limit = MAX_PAGE,
    offset: Offset = 0,
) -> Page[shapes.MeanScore]:
    """Each source's mean of a score."""
    card = access.scorecard(source=source, domain=domain, by_version=by_version, score=score)
    return paged(card.to_dicts()[offset:], limit, offset)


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
    return paged(card.to_dicts()[offset:], limit, offset)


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
    return paged(card.to_dicts()[offset:], limit, offset)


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
    found = access.estimate(
        width=width, domain=domain, schema=schema_id, since=since, until=until, version=version
    )
    return paged(found.to_dicts()[offset:], limit, offset)


@router.get("/comparison")
def compare(
    access: Caller,
    a: Id,
    b: Id,
    domain: str | None = None,
    score: str | None = None,
    limit: Limit = 100,
) -> shapes.Compared:
    """Two sources, or versions written SOURCE@VERSION: paired, or on all their cases if they share few."""
    found = access.compare(a, b, domain=domain, score=score)
    tables = {"domains": found.domains.to_dicts(), "cases": found.cases.head(limit).to_dicts()}
    overall = found.overall.row(0, named=True)
    return shapes.Compared.model_validate(
        {name: getattr(found, name) for name in ("paired", "score", "winner", "notes")}
        | {"overall": overall}
        | tables
    )


@router.get("/status")
def status(access: Caller) -> Status:
    """What is automated, at what estimated error, on how fresh evidence, and what to do."""
    return access.status()


@router.get("/queue")
def queue(access: Caller, limit: Limit = 100, offset: Offset = 0) -> Page[shapes.Waiting]:
    """The audits, escalations and asked labels that wait. Answer each with a review or an outcome."""
    return paged(access.queue().slice(offset, limit + 1).to_dicts(), limit, offset)
