"""The routes of the graph of facts."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query

from trackrecord.graph.edge import Edge, Reading
from trackrecord.server import shapes
from trackrecord.server.http.parameters import Caller, Id, Limit, Offset, Page, Version, paged

router = APIRouter()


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
    return paged(list(access.neighbours(entity, version=version))[offset:], limit, offset)


@router.get("/graph/quarantine")
def quarantine(access: Caller, limit: Limit = 100, offset: Offset = 0) -> Page[Edge]:
    """The edges that wait for a settlement."""
    return paged(list(access.quarantine())[offset:], limit, offset)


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
