"""The server's rules as a scorer holds them, and how they are kept fresh."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from trackrecord.client import bodies
from trackrecord.client.connection import Connection
from trackrecord.client.spool import Spool
from trackrecord.constrainer.in_process import (
    PanelKey,
    Rules,
    RulesUpdate,
    RulesWanted,
    ScorerRules,
    Thresholds,
)
from trackrecord.errors import Forbidden, StoreError, TrackrecordError
from trackrecord.record import to_json
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.values.resolvers import Resolver
from trackrecord.tasks.choosing import task_for

_MOST_THRESHOLDS = 20_000


class Unasked(Exception):
    """Raised when a decision needs the thresholds of a panel that the scorer has not fetched."""

    def __init__(self, voices: PanelKey) -> None:
        self.voices = voices


class Edition(NamedTuple):
    grounds: ScorerRules
    sources: tuple[str, ...] | None
    thresholds: dict[PanelKey, Thresholds]


class HeldRules:
    def __init__(
        self,
        server: Connection,
        spool: Spool,
        resolvers: Mapping[str, Resolver],
        max_offline: float,
    ) -> None:
        """Fetch the rules or, if the server is down, start from those in the spool."""
        self._server, self._spool, self._resolvers, self._max_offline = (
            server,
            spool,
            resolvers,
            max_offline,
        )
        self._edition: Edition | None = None
        self._confirmed_at, self._refreshing = 0.0, threading.Lock()
        self.failure: TrackrecordError | None = None
        """Why the last refresh failed, if it did."""
        with suppress(StoreError):
            self.refresh()
        if self._edition is None and (kept := spool.kept_rules()):
            self._take(bodies.read(RulesUpdate, kept[0], is_exact=True))
            self._confirmed_at = kept[1]
        self.current()

    def current(self) -> Edition:
        """Return the rules to decide by, or raise if there are none, they are stale or the token is refused."""
        if isinstance(failure := self.failure, Forbidden):
            raise Forbidden(f"the scorer has stopped, as its token is refused: {failure}")
        if self._edition is None:
            raise StoreError(f"a scorer needs the server once, for its rules: {failure}")
        if time.time() - self._confirmed_at > self._max_offline:
            silence = (
                f"the server has not confirmed the rules for {self._max_offline:g} s (max_offline)"
            )
            raise StoreError(f"{silence}, so the scorer has stopped deciding: {failure}")
        return self._edition

    def refresh(self, voices: PanelKey | None = None, once_within: float | None = None) -> None:
        """Fetch the rules, one call at a time, so that an older reply never replaces a newer."""
        if not self._refreshing.acquire(timeout=once_within or -1):
            raise StoreError("the server is slow to confirm the rules")
        try:
            self._refresh(voices, once_within)
        finally:
            self._refreshing.release()

    def after_fork(self) -> None:
        self._refreshing = threading.Lock()

    def _refresh(self, voices: PanelKey | None, once_within: float | None) -> None:
        wanted = RulesWanted(version=self._edition and self._edition.grounds.version, voices=voices)
        try:
            body = self._server.post(
                "/scorer/rules", wanted.model_dump_json().encode(), once_within=once_within
            )
            update = bodies.read(RulesUpdate, body, is_exact=True)
        except TrackrecordError as error:
            self.failure = error
            if isinstance(error, Forbidden):
                self._spool.forget_rules()
            raise
        self._take(update)
        self.failure, self._confirmed_at = None, time.time()
        self._spool.keep_rules(body if update.rules else None)

    def _take(self, update: RulesUpdate) -> None:
        if update.rules:
            self._spool.tie_to(update.rules.store)
        edition = self._edition_of(update.version, update.rules) if update.rules else self._edition
        if edition:
            self._spool.scope = to_json(sorted(edition.sources or ()))
            if len(edition.thresholds) > _MOST_THRESHOLDS:
                edition.thresholds.clear()
            edition.thresholds.update({own.voices: own for own in update.thresholds})
        self._edition = edition

    def _edition_of(self, version: int, rules: Rules) -> Edition:
        rulebook = rules.rulebook()
        known: dict[PanelKey, Thresholds] = {}

        @lru_cache
        def comparison(schema_id: str) -> Comparison:
            return task_for(rulebook.schema(schema_id)).comparison(
                rulebook.bridges, self._resolvers
            )

        def thresholds(voices: PanelKey) -> Thresholds:
            if found := known.get(voices):
                return found
            raise Unasked(voices)

        grounds = ScorerRules(version, rulebook, rules.calibration, comparison, thresholds)
        return Edition(grounds, rules.sources, known)
