"""The FastAPI application, and how errors look."""

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from trackrecord import errors
from trackrecord.interfaces.http import events, routes
from trackrecord.interfaces.http.guard import Failure, Guard, failure
from trackrecord.ledger.ledger import Ledger

_STATUS: dict[type, tuple[int, str]] = {
    errors.Rejected: (422, "rejected"),
    errors.Invalid: (422, "invalid"),
    errors.Forbidden: (403, "forbidden"),
    errors.NotFound: (404, "not_found"),
    errors.Conflict: (409, "conflict"),
    errors.StoreError: (503, "store_unavailable"),
    errors.TrackrecordError: (503, "unavailable"),
}


def create_app(ledger: Ledger, rate: int = 500) -> FastAPI:
    # The interactive pages are off: they load their scripts from another host.
    app = FastAPI(
        title="trackrecord", version=version("trackrecord"), docs_url=None, redoc_url=None
    )
    failures: dict[int | str, Any] = {
        s: {"model": Failure} for s in (400, 401, 403, 404, 409, 413, 422, 429, 503)
    }
    for router in (routes.router, events.router):
        # The guard checks the token. This only puts the scheme in the description.
        app.include_router(
            router, prefix="/v1", responses=failures, dependencies=[Depends(HTTPBearer())]
        )
    app.add_middleware(Guard, ledger=ledger, rate=rate, open_paths=("/health", "/openapi.json"))
    app.exception_handler(errors.TrackrecordError)(_refused)
    app.exception_handler(RequestValidationError)(_malformed)
    app.exception_handler(HTTPException)(_unrouted)

    @app.get("/health", responses={503: {"model": Failure}})
    def health() -> dict[str, str]:
        """Whether the store can be read."""
        try:
            ledger.version  # noqa: B018
        except errors.StoreError:  # Anyone may ask, so the store's address stays out of it.
            raise errors.StoreError("the store is unavailable") from None
        return {"status": "ok"}

    return app


def _refused(_: Request, error: errors.TrackrecordError) -> JSONResponse:
    status, code = next(found for kind, found in _STATUS.items() if isinstance(error, kind))
    return failure(status, code, str(error), error.field)


def _malformed(_: Request, error: RequestValidationError) -> JSONResponse:
    first = error.errors()[0]
    field = (
        "body"
        if first["type"] == "json_invalid"
        else ".".join(map(str, first["loc"][1:])) or "body"
    )
    return failure(422, "invalid", f"{field}: {first['msg']}", field)


def _unrouted(_: Request, error: HTTPException) -> JSONResponse:
    code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "invalid")
    return failure(error.status_code, code, error.detail, headers=dict(error.headers or {}))
