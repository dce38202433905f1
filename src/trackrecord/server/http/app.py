"""The FastAPI application, and how errors look."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from trackrecord import errors
from trackrecord.ledger.ledger import Ledger
from trackrecord.server.http import case_routes, events, graph_routes, history_routes
from trackrecord.server.http.commits import SharedCommits
from trackrecord.server.http.guard import Failure, Guard, failure
from trackrecord.server.http.metrics import Metrics, Timing

_ROUTERS = case_routes.router, history_routes.router, graph_routes.router, events.router
_OPEN = "/health", "/metrics", "/openapi.json"


def create_app(ledger: Ledger, rate: int = 500) -> FastAPI:
    @asynccontextmanager
    async def closing(_: FastAPI) -> AsyncIterator[None]:
        with ledger:  # A signal ends the server with no exit hooks.
            yield

    # The interactive pages are off: they load their scripts from another host.
    app = FastAPI(
        title="trackrecord",
        version=version("trackrecord"),
        docs_url=None,
        redoc_url=None,
        lifespan=closing,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    failures: dict[int | str, Any] = {
        s: {"model": Failure} for s in (400, 401, 403, 404, 409, 413, 422, 429, 503)
    }
    for router in _ROUTERS:
        app.include_router(router, prefix="/v1", responses=failures)
    app.add_middleware(Guard, ledger=ledger, rate=rate, open_paths=_OPEN)
    app.state.commits = SharedCommits(ledger.cases.writer)
    app.state.metrics = metrics = Metrics(ledger)
    paths = {f"/v1{route.path}" for router in _ROUTERS for route in router.routes}  # type: ignore[attr-defined]
    app.add_middleware(Timing, metrics=metrics, routes={*paths, *_OPEN})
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

    @app.get("/metrics", include_in_schema=False)
    def prometheus() -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    describe = app.openapi
    app.openapi = lambda: _with_tokens(describe())  # type: ignore[method-assign]
    return app


def _with_tokens(description: dict[str, Any]) -> dict[str, Any]:
    """Say which routes need a token. The guard checks it, and a dependency would only slow each request."""
    schemes = {"HTTPBearer": {"type": "http", "scheme": "bearer"}}
    description["components"]["securitySchemes"] = schemes
    for path in description["paths"].keys() - set(_OPEN):
        for operation in description["paths"][path].values():
            operation["security"] = [{"HTTPBearer": []}]
    return description


def _refused(_: Request, error: errors.TrackrecordError) -> JSONResponse:
    status, code = next(found for kind, found in errors.STATUSES.items() if isinstance(error, kind))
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
