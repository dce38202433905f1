"""`Scorer`: decides in the application's process, by the server's rules."""

import atexit
import json
import logging
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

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
from trackrecord.constrainer.rulebook import Rulebook
from trackrecord.constrainer.submission import Submission
from trackrecord.errors import Invalid, NotFound, StoreError
from trackrecord.record import Record, fingerprint
from trackrecord.signals.signal import PLAIN, PRECEDENT, CaseDetails, Signal
from trackrecord.tracing import deciding

logger = logging.getLogger("trackrecord")

_ASK_SECONDS, _CLOSE_SECONDS = 2.0, 60.0
_FIRST = gate.Earlier((), 0, 0)
_RECORD = b'{"submission":%b,"claim":%b,"at":"%b","version":%d,"rules":%d,"without_thresholds":%b}'
"""A `Scored`, around the very bytes that were decided on."""


class ScorerOptions(Record):
    spool: Path | None = None
    max_spool_bytes: PositiveInt = 256_000_000
    max_offline: PositiveFloat = 3600
    refresh: PositiveFloat = 2
    resolvers: dict[str, Any] = {}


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
        atexit.register(self.close)

    @property
    def unsent(self) -> int:
        """Return how many decisions wait in the spool."""
        return self._spool.count()

    @property
    def refused(self) -> int:
        """Return how many of the decisions that this process sent were refused. See the spool's `refused.jsonl`."""
        return self._courier.refused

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
            decision = self._decide(Submission.of(**json.loads(body)), self.now())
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

    def _decide(self, submission: Submission, at: datetime) -> Decision:
        try:
            return _decided(self._rules.current(), submission, at)
        except (Unasked, NotFound) as lack:  # A schema may be newer than the last refresh.
            if self._rules.failure is None:
                with suppress(StoreError):
                    self._rules.refresh(
                        lack.voices if isinstance(lack, Unasked) else None, _ASK_SECONDS
                    )
        edition = self._rules.current()
        with suppress(Unasked):
            return _decided(edition, submission, at)
        return _decided(
            edition._replace(grounds=edition.grounds._replace(thresholds=None)), submission, at
        )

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


def _decided(edition: Edition, submission: Submission, at: datetime) -> Decision:
    submission.check_sources(edition.sources)
    grounds, case = edition.grounds, submission.details
    grounds.rulebook.schema(case.schema_id or PLAIN)
    signals = [
        _admitted(grounds.rulebook, case, answer, offer, at)
        for answer, offer in submission.offers()
    ]
    return decide(
        inputs_in_process(grounds, case, submission.subject, signals, at, submission.trace_id)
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
    return _RECORD % (submission, claim, at, decision.version, decision.rules, flag)


def _usual_folder(server: Connection) -> Path:
    from platformdirs import user_state_path

    return user_state_path("trackrecord") / f"spool-{fingerprint(server.url, server.token)[:16]}"
