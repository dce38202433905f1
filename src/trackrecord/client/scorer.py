"""`Scorer`: decides in the application's process, by the server's rules."""

import atexit
import json
import logging
import os
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import PositiveFloat, PositiveInt

from trackrecord.client import bodies
from trackrecord.client.connection import Connection
from trackrecord.client.courier import Courier
from trackrecord.client.held_rules import Edition, HeldRules, Unasked
from trackrecord.client.spool import Spool
from trackrecord.constrainer import gate
from trackrecord.constrainer.constrainer import decide
from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.in_process import Claim, inputs_in_process
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.constrainer.parts import Route
from trackrecord.constrainer.routing import EXPLORE
from trackrecord.constrainer.rulebook import Rulebook
from trackrecord.constrainer.submission import Inquiry, Submission
from trackrecord.errors import Invalid, NotFound, StoreError
from trackrecord.record import Record, fingerprint
from trackrecord.signals.signal import PLAIN, PRECEDENT, CaseDetails, Signal
from trackrecord.tracing import deciding

logger = logging.getLogger("trackrecord")
T = TypeVar("T")

_ASK_SECONDS, _CLOSE_SECONDS = 2.0, 60.0
_MOST_ROUTES = 100_000
_FIRST = gate.Earlier((), 0, 0)
_RECORD = (
    b'{"submission":%b,"claim":%b,"at":"%b","version":%d,"rules":%d,"without_thresholds":%b%b}'
)
"""A `Scored`, around the very bytes that were decided on."""


class ScorerOptions(Record):
    spool: Path | None = None
    max_spool_bytes: PositiveInt = 256_000_000
    max_offline: PositiveFloat = 3600
    refresh: PositiveFloat = 2
    resolvers: dict[str, Any] = {}


class _UnderWay(NamedTuple):
    """A case's route, and the rules by which it was last followed."""

    route: Route
    edition: Edition

    def rules(self, current: Edition) -> Edition:
        """Return the current rules, unless a refit has taken the case's plan away."""
        calibration = current.grounds.calibration
        return (
            current
            if self.route.calibration in (None, calibration and calibration.number)
            else self.edition
        )


class Scorer:
    """Decides in process. Get one from `Client.scorer`. Threads may share it, and it goes on in a forked worker."""

    def __init__(self, server: Connection, options: ScorerOptions) -> None:
        self._server, self._refresh = server, min(options.refresh, options.max_offline / 2)
        self._spool = Spool(
            options.spool or _usual_folder(server), options.max_spool_bytes, server.token
        )
        self._rules = HeldRules(server, self._spool, options.resolvers, options.max_offline)
        self._courier, self._is_closed = (
            Courier(server, self._spool, self._rules, self._refresh),
            False,
        )
        self._mutex, self._last_at = threading.Lock(), datetime.now(UTC)
        self._routes: dict[str, _UnderWay] = {}
        atexit.register(self.close)

    @property
    def unsent(self) -> int:
        """Return how many decisions wait in the spool."""
        return self._spool.count()

    @property
    def refused(self) -> int:
        """Return how many of the decisions that this process sent were refused. See the spool's `refused.jsonl`."""
        return self._courier.refused

    def next_sources(
        self,
        case_id: str,
        text: str | None = None,
        *,
        answers: Mapping[str, Any] | None = None,
        domain: str | None = None,
        subject: str | None = None,
        schema: str | None = None,
        among: Collection[str] | None = None,
        max_calls: int | None = None,
        max_cost: float | None = None,
        explore: float = EXPLORE,
    ) -> list[str]:
        """Return the sources to ask now, like `Client.next_sources`, but with no request.

        This scorer keeps the routes of its last 100,000 cases, so it must be the one that decides the case.
        """
        self._running()
        case = {"case_id": case_id, "text": text, "domain": domain, "subject": subject}
        means = {"max_calls": max_calls, "max_cost": max_cost, "explore": explore}
        body = bodies.inquiry(answers, among, **case, schema_id=schema, **means)
        inquiry, under_way = Inquiry.of(**json.loads(body)), self._routes.get(case_id)
        under_way, names = self._by_rules(partial(_advanced, inquiry, under_way, self.now()))
        with self._mutex:
            self._routes[case_id] = under_way
            if len(self._routes) > _MOST_ROUTES:
                del self._routes[next(iter(self._routes))]
        return names

    def decide(
        self,
        case_id: str,
        text: str | None = None,
        *,
        answers: Mapping[str, Any],
        domain: str | None = None,
        subject: str | None = None,
        schema: str | None = None,
    ) -> Decision:
        """Decide like `Client.decide`, but from these answers alone. Return once the decision is in the spool."""
        self._running()
        with deciding(case_id) as span:
            case = {"case_id": case_id, "text": text, "domain": domain, "subject": subject}
            body = bodies.submission(answers, **case, schema_id=schema, trace_id=span.trace_id)
            submission, under_way = Submission.of(**json.loads(body)), self._routes.get(case_id)
            decision = self._by_rules(partial(_decided, submission, under_way, self.now()))
            self._spool.add(_record(body, decision))
            return span.ending_in(decision)

    def flush(self, timeout: float = _CLOSE_SECONDS) -> None:
        """Wait until the server has answered for all that is spooled, or raise `StoreError`."""
        self._running().flush(timeout)

    def close(self) -> None:
        """Send what is spooled, and stop. What cannot be sent stays for the next scorer that opens the spool."""
        if self._is_closed:
            return
        atexit.unregister(self.close)
        if self._courier.pid == os.getpid():
            try:
                self._courier.flush(_CLOSE_SECONDS)
            except StoreError as error:
                logger.warning("%s; the next scorer with this spool sends them", error)
            self._courier.stop()
        self._is_closed = True
        self._spool.sync()
        self._spool.scrub()
        self._spool.close()

    def _by_rules(self, work: Callable[[Edition], T]) -> T:
        """Do some work by the rules that are held, and fetch what they lack if the server is there."""
        try:
            return work(self._rules.current())
        except (Unasked, NotFound) as lack:  # A schema may be newer than the last refresh.
            if self._rules.failure is None:
                with suppress(StoreError):
                    self._rules.refresh(
                        lack.voices if isinstance(lack, Unasked) else None, _ASK_SECONDS
                    )
        edition = self._rules.current()
        with suppress(Unasked):
            return work(edition)
        return work(edition._replace(grounds=edition.grounds._replace(thresholds=None)))

    def now(self) -> datetime:
        """Return the time, never the same twice, since it tells one decision's signals from another's."""
        with self._mutex:
            self._last_at = max(datetime.now(UTC), self._last_at + timedelta(microseconds=1))
            return self._last_at

    def _running(self) -> Courier:
        if self._is_closed:
            raise StoreError("this scorer is closed; get another from Client.scorer")
        if self._courier.pid != os.getpid():  # No thread outlives a fork.
            self._mutex = threading.Lock()
            self._rules.after_fork()
            self._courier = Courier(self._server, self._spool, self._rules, self._refresh)
        return self._courier


def _advanced(
    inquiry: Inquiry, under_way: _UnderWay | None, at: datetime, edition: Edition
) -> tuple[_UnderWay, list[str]]:
    edition = under_way.rules(edition) if under_way else edition
    inputs = _inputs(inquiry, at, edition, None)
    router = edition.grounds.router(inquiry.details, inquiry.means(edition.sources))
    route = under_way.route if under_way else router.begin(bool(inquiry.answers))
    route, names = router.advance(route, lambda own: [replace(inputs, route=own)])
    return _UnderWay(route, edition), names


def _decided(
    submission: Submission, under_way: _UnderWay | None, at: datetime, edition: Edition
) -> Decision:
    if under_way is None:
        return decide(_inputs(submission, at, edition, None))
    return decide(_inputs(submission, at, under_way.rules(edition), under_way.route))


def _inputs(
    submission: Submission, at: datetime, edition: Edition, route: Route | None
) -> DecisionInputs:
    submission.check_sources(edition.sources)
    grounds, case = edition.grounds, submission.details
    grounds.rulebook.schema(case.schema_id or PLAIN)
    signals = [
        _admitted(grounds.rulebook, case, answer, offer, at)
        for answer, offer in submission.offers()
    ]
    return inputs_in_process(
        grounds, case, submission.subject, signals, at, submission.trace_id, route
    )


def _admitted(
    rulebook: Rulebook, case: CaseDetails, answer: Any, offer: dict[str, Any], at: datetime
) -> Signal:
    try:
        if offer["source"] == PRECEDENT:
            raise Invalid(f"source {PRECEDENT} {gate.IS_RESERVED}", "source")
        if offer["evidence"]:
            raise Invalid("only the server can check evidence; use Client.decide", "evidence")
        if offer["subject"] != case.sole_subject:
            raise Invalid("a scorer's answers are all about the subject of the call", "subject")
        task = rulebook.task(offer.pop("schema") or case.schema_id or PLAIN, case.domain)
        signal = gate.offered(answer, offer | {"at": at}, case, task)
        return gate.admit(signal, None, task.schema, _FIRST, lambda _: None, at, by_source=False)
    except (Invalid, NotFound) as error:
        raise gate.refusal_of(offer["source"], error) from None


def _record(submission: bytes, decision: Decision) -> bytes:
    claim, at = Claim.made_by(decision).model_dump_json().encode(), decision.at.isoformat().encode()
    flag = b"true" if decision.without_thresholds else b"false"
    route = (
        b',"route":%b' % decision.route.model_dump_json(exclude={"waves"}).encode()
        if decision.route
        else b""
    )
    return _RECORD % (submission, claim, at, decision.version, decision.rules, flag, route)


def _usual_folder(server: Connection) -> Path:
    from platformdirs import user_state_path

    return user_state_path("trackrecord") / f"spool-{fingerprint(server.url, server.token)[:16]}"
