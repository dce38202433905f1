"""`Client`: a server's routes as methods."""

import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self, Unpack

from trackrecord.arguments import checked
from trackrecord.client import bodies
from trackrecord.client.connection import Connection, encoded
from trackrecord.client.replies import Decided, HistoryPage, HistoryRow, NextSources, Prompt
from trackrecord.client.scorer import Scorer, ScorerOptions
from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.routing import EXPLORE
from trackrecord.errors import Conflict, StoreError
from trackrecord.filters import CaseFilters
from trackrecord.outcomes.outcome import Outcome
from trackrecord.signals.proposal import Proposal
from trackrecord.signals.signal import Signal
from trackrecord.signals.values.resolvers import Resolver
from trackrecord.tracing import deciding

_CATCH_UP_SECONDS = 2


@checked("decide", "next_sources", "propose", "scorer")
class Client:
    """A client of a trackrecord server. What it may do depends on its token's role. Threads may share it.

    Each try of a request may take `timeout` seconds. After `retries` more, it raises `StoreError`.
    """

    def __init__(self, url: str, token: str, *, timeout: float = 10.0, retries: int = 2) -> None:
        self._server = Connection(url, token, timeout, max(retries, 0))
        self._scorer: Scorer | None = None
        self._options, self._mutex = ScorerOptions(), threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self._server.url!r})"

    def close(self) -> None:
        """Close the client, after sending what its scorer has spooled if the server can be reached."""
        with self._mutex:
            scorer, self._scorer = self._scorer, None
        if scorer:
            scorer.close()
        self._server.close()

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
        """Return the sources to ask now, given all `answers` so far, or none once it is time to `decide`.

        Give None for a source that failed. The other arguments are as for `Case.next_sources`.
        """
        case = {"case_id": case_id, "text": text, "domain": domain, "subject": subject}
        means = {"max_calls": max_calls, "max_cost": max_cost, "explore": explore}
        body = bodies.inquiry(answers, among, **case, schema_id=schema, **means)
        return bodies.read(NextSources, self._server.post("/next-sources", body)).sources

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
        """Open a case, store its answers and decide, in one request and one commit.

        Each source gives an answer, a pair of answer and confidence, a `Proposal`, a list of those
        as draws, or None to abstain. If one is refused, nothing is decided.
        """
        with deciding(case_id) as span:
            case = {"case_id": case_id, "text": text, "domain": domain, "subject": subject}
            body = bodies.submission(answers, **case, schema_id=schema, trace_id=span.trace_id)
            return span.ending_in(bodies.read(Decided, self._server.post("/decide", body)).record)

    def scorer(
        self,
        *,
        spool: str | Path | None = None,
        max_spool_bytes: int | None = None,
        max_offline: float | None = None,
        refresh: float | None = None,
        resolvers: Mapping[str, Resolver] | None = None,
    ) -> Scorer:
        """Return this client's scorer, which decides in process. The first call starts it, with these options.

        By default it asks for new rules every 2 seconds (`refresh`), goes on for an hour without the
        server (`max_offline`), and keeps up to 256 MB of unsent decisions in the user's state folder.
        """
        named = {
            "spool": spool,
            "max_spool_bytes": max_spool_bytes,
            "max_offline": max_offline,
            "refresh": refresh,
            "resolvers": resolvers,
        }
        given = {name: value for name, value in named.items() if value is not None}
        with self._mutex:
            if self._scorer is None:
                self._options = ScorerOptions.of(**given)
                self._scorer = Scorer(self._server, self._options)
            elif given and ScorerOptions.of(**given) != self._options:
                raise Conflict(
                    "this client's scorer has started with other options; use another Client"
                )
            return self._scorer

    def propose(
        self, /, case_id: str, answer: Any = None, confidence: float | None = None, **fields: Any
    ) -> Signal:
        """Answer as the token's source. `fields` are those of `Proposal`."""
        proposal = Proposal.of(answer=answer, confidence=confidence, **fields)
        body = encoded({"case_id": case_id} | bodies.stated(proposal))
        return bodies.read(Signal, self._server.post("/signals", body))

    def resolve(
        self,
        case_id: str,
        truth: Any = None,
        *,
        success: bool | None = None,
        subject: str | None = None,
        metrics: Mapping[str, float] | None = None,
        at: datetime | None = None,
    ) -> Outcome:
        """Record the truth, or with `success` a thumb on the decision."""
        finding = {"truth": truth, "success": success, "metrics": dict(metrics or {})}
        if self._scorer and success is not None and at is None:
            at = (
                self._scorer.now()
            )  # By the clock of its decisions, which may still be in the spool.
        return self._record("/outcomes", case_id=case_id, subject=subject, at=at, **finding)

    def grade(
        self,
        case_id: str,
        source: str,
        *,
        correct: bool,
        subject: str | None = None,
        source_version: str | None = None,
        at: datetime | None = None,
    ) -> Outcome:
        """Record whether one source's answer was right."""
        graded = {"source": source, "source_version": source_version, "correct": correct}
        return self._record("/grades", case_id=case_id, subject=subject, at=at, **graded)

    def score(
        self,
        case_id: str,
        name: str,
        value: float,
        *,
        source: str | None = None,
        subject: str | None = None,
        source_version: str | None = None,
        at: datetime | None = None,
    ) -> Outcome:
        """Record a score of one source's answer or, with no source, of the whole case."""
        scored = {"name": name, "value": value, "source": source, "source_version": source_version}
        return self._record("/scores", case_id=case_id, subject=subject, at=at, **scored)

    def history(
        self,
        /,
        source: str | None = None,
        *,
        limit: int = 100,
        offset: int = 0,
        **filters: Unpack[CaseFilters],
    ) -> list[HistoryRow]:
        """Return a page of proposals, the newest first, or with `like` the most similar.

        The filters are those of `Ledger.history`.
        """
        spelt = {k: v.isoformat() if isinstance(v, datetime) else v for k, v in filters.items()}
        page = self._server.get(
            "/history", spelt | {"source": source, "limit": limit, "offset": offset}
        )
        return bodies.read(HistoryPage, page).items

    def briefing(
        self,
        case_id: str,
        text: str | None = None,
        *,
        domain: str | None = None,
        source: str | None = None,
        strategy: str = "nearest",
        score: str | None = None,
    ) -> Prompt:
        """Return what a source should see before it answers a case. With `text` or `domain`, also open the case."""
        if text is not None or domain is not None:
            self._server.post(
                "/cases", encoded({"case_id": case_id, "text": text, "domain": domain})
            )
        query = {"case_id": case_id, "source": source, "strategy": strategy, "score": score}
        return bodies.read(Prompt, self._server.get("/briefing", query))

    def _record(self, path: str, **fields: Any) -> Outcome:
        if scorer := self._scorer:  # Feedback should find its decision there, though it need not.
            with suppress(StoreError):
                scorer.flush(_CATCH_UP_SECONDS)
        return bodies.read(Outcome, self._server.post(path, encoded(fields)))
