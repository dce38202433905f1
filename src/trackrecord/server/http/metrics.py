"""What `/metrics` shows. Every label comes from a fixed list, and none from a caller."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from operator import attrgetter
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trackrecord.constrainer.decision import Action, Decision
from trackrecord.constrainer.in_process import Receipt
from trackrecord.errors import StoreError
from trackrecord.learning.loop.alerts import AlertCode
from trackrecord.learning.loop.bound_status import BoundStatus
from trackrecord.learning.loop.status import Status
from trackrecord.learning.loop.upkeep import is_bounded
from trackrecord.ledger.ledger import Ledger
from trackrecord.store.records.breaches import standing
from trackrecord.store.records.calibrations import summaries

_REST = 10
_SECONDS = 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10


class Metrics:
    def __init__(self, ledger: Ledger) -> None:
        self._registry = own = CollectorRegistry()
        self._requests = Counter(
            "trackrecord_requests",
            "Requests answered.",
            ["route", "method", "status"],
            registry=own,
        )
        self._seconds = Histogram(
            "trackrecord_request_seconds",
            "Time to a reply's start.",
            ["route"],
            buckets=_SECONDS,
            registry=own,
        )
        self._decisions = Counter(
            "trackrecord_decisions",
            "Decisions given, or taken from scorers.",
            ["action", "made_by"],
            registry=own,
        )
        self._refused = Counter(
            "trackrecord_scorer_refusals", "Scorers' decisions that were refused.", registry=own
        )
        for action in get_args(Action):
            for made_by in ("server", "scorer"):
                self._decisions.labels(action, made_by)
        own.register(_OfTheStore(ledger))
        ProcessCollector(registry=own)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def count(self, decision: Decision) -> None:
        self._decisions.labels(decision.action, "scorer" if decision.in_process else "server").inc()

    def count_scored(self, receipt: Receipt, decision: Decision | None) -> None:
        if decision:
            self.count(decision)
        self._refused.inc(receipt.status == "refused")

    def count_request(self, route: str, method: str, status: int, seconds: float) -> None:
        self._requests.labels(route, method if method in ("GET", "POST") else "other", status).inc()
        self._seconds.labels(route).observe(seconds)


class Timing:
    """Middleware that counts each request under its path, if that is one of the `routes`."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: Collection[str]) -> None:
        self._app, self._metrics, self._routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = scope["path"] if scope["path"] in self._routes else "other"
                self._metrics.count_request(
                    route, scope["method"], message["status"], time.perf_counter() - began
                )
            await send(message)

        await self._app(scope, receive, counted)


class _OfTheStore(Collector):
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._writer = ledger, ledger.cases.writer
        self._status: Status | None = None
        self._mutex, self._due = threading.Lock(), 0.0

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            view = self._writer.view()
        except StoreError:
            view = None
        yield _gauge("store_up", "Whether the store can be read.", view is not None)
        if view is None:
            return
        number = view.catalog.active_calibration
        yield _gauge("store_version", "Commits so far.", view.version)
        yield _gauge(
            "bounds_broken",
            "Error bounds found broken since the calibration.",
            sum(not breach.unanswered for breach in standing(view.catalog)),
        )
        yield _gauge("calibration", "The number of the one in force, or 0.", number or 0)
        if number:
            fitted_at = summaries(view.catalog)[number - 1].fitted_at
            yield _gauge(
                "calibration_timestamp_seconds", "When it was fitted.", fitted_at.timestamp()
            )
        if is_bounded(view.catalog):
            yield from _of_the_loop(self._current())

    def _current(self) -> Status:
        """Anyone may ask, so the status takes at most a tenth of the server's time."""
        with self._mutex:
            if self._status is None or time.monotonic() >= self._due:
                began = time.monotonic()
                self._status = self._ledger.status()
                self._due = time.monotonic() + max(_REST * (time.monotonic() - began) - 1, 0)
            return self._status


def _of_the_loop(status: Status) -> Iterator[GaugeMetricFamily]:
    yield from _by_policy(status.bounds)
    figures = {
        "automating": (
            "Whether the sources that answer now have a certified bound.",
            status.state == "automating",
        ),
        "max_error": ("The error bound.", status.max_error),
        "automated_share": ("Of the latest decided cases.", status.automated),
        "estimated_error": ("Among automated cases, from audits.", status.error),
        "estimated_error_high": ("The upper end of its 95% interval.", status.error_high),
        "last_audit_timestamp_seconds": (
            "When an automated case last got a label.",
            status.last_label_at.timestamp() if status.last_label_at else None,
        ),
        "audit_rate": ("The share of automated cases that is audited.", status.audit_rate),
        "audits_waiting": ("Audits with no answer.", status.audits_waiting),
        "escalations_waiting": ("Escalations with no answer.", status.escalations_waiting),
    }
    yield from (
        _gauge(name, meaning, value)
        for name, (meaning, value) in figures.items()
        if value is not None
    )
    held_back = GaugeMetricFamily(
        "trackrecord_held_back_share", "Of the latest decided cases, by reason.", labels=["reason"]
    )
    for obstacle in status.held_back:
        held_back.add_metric([obstacle.reason_code], obstacle.share)
    alerts = GaugeMetricFamily(
        "trackrecord_alerts",
        "What needs a person. `trackrecord status` says what to do.",
        labels=["code"],
    )
    for code in get_args(AlertCode):
        alerts.add_metric([code], sum(alert.code == code for alert in status.alerts))
    yield from (held_back, alerts)


def _by_policy(bounds: Sequence[BoundStatus]) -> Iterator[GaugeMetricFamily]:
    """Label each by the number of its policy, since anyone may ask and a domain's name may be a customer's."""
    figures: dict[str, Callable[[BoundStatus], float | None]] = {
        "automating": lambda own: own.state == "automating",
        "max_error": attrgetter("max_error"),
        "estimated_error": attrgetter("error"),
    }
    for name, value_of in figures.items():
        gauge = GaugeMetricFamily(
            f"trackrecord_policy_{name}",
            f"As trackrecord_{name}, for one policy.",
            labels=["policy", "schema"],
        )
        for own in bounds:
            if (value := value_of(own)) is not None:
                gauge.add_metric([str(own.policy), own.schema_id], value)
        yield gauge


def _gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"trackrecord_{name}", meaning, value)
