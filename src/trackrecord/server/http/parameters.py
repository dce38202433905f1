"""What the routes share. Ids travel in bodies and query strings, never in paths, so any text is a valid id."""

from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Query, Request
from pydantic import BaseModel

from trackrecord.errors import Invalid, shown
from trackrecord.ledger.access import Access

T = TypeVar("T")
MAX_PAGE = 1000


async def access_of(request: Request) -> Access:
    """Return the caller's access. Refuse unknown query parameters, or a misspelt filter would select everything."""
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    if unknown := sorted(request.query_params.keys() - known):
        raise Invalid(f"there is no parameter {shown(unknown[0])} among {known}", unknown[0])
    access: Access = request.state.access
    return access


Caller = Annotated[Access, Depends(access_of)]
Id = Annotated[str, Query(min_length=1, max_length=512)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Version = Annotated[int | None, Query(ge=0, le=2**31)]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_offset: int | None
    """Null on the last page."""


def paged(items: list[Any], limit: int, offset: int) -> Page[Any]:
    return Page(items=items[:limit], next_offset=offset + limit if len(items) > limit else None)
