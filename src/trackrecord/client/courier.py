"""The thread that sends a scorer's spool to the server, and keeps its rules fresh."""

import json
import logging
import os
import threading
import time
from collections.abc import Sequence

from trackrecord.client import bodies
from trackrecord.client.connection import MAX_BODY, Connection
from trackrecord.client.held_rules import HeldRules
from trackrecord.client.spool import Spool, Waiting
from trackrecord.constrainer.in_process import MAX_RECORDS, Receipt
from trackrecord.errors import Invalid, StoreError, several

logger = logging.getLogger("trackrecord")

_GATHER_SECONDS, _RETRY_SECONDS, _SEND_SECONDS, _LOOK_SECONDS = 0.1, 1.0, 60.0, 0.005


class Courier:
    def __init__(self, server: Connection, spool: Spool, rules: HeldRules, refresh: float) -> None:
        self._server, self._spool, self._rules, self._refresh = server, spool, rules, refresh
        self.pid, self.refused = os.getpid(), 0
        self._refresh_at = time.monotonic() + refresh
        self._failure: Exception | None = None
        self._failed_at = 0.0
        self._woken, self._is_stopped = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="trackrecord-scorer", daemon=True)
        self._thread.start()

    def flush(self, seconds: float) -> None:
        """Wait until all that is spooled now is sent. Raise `StoreError` once a new try fails or time is up."""
        newest, began = self._spool.newest(), time.monotonic()
        while left := self._spool.count(newest):
            if self._failed_at > began or time.monotonic() > began + seconds:
                cause = self._failure or f"they were not sent within {seconds:g} s"
                raise StoreError(
                    f"{several(left, 'decision waits', 'decisions wait')} in {self._spool.folder}: {cause}"
                )
            self._woken.set()
            time.sleep(_LOOK_SECONDS)

    def stop(self) -> None:
        self._is_stopped = True
        self._woken.set()
        self._thread.join(_RETRY_SECONDS)

    def _run(self) -> None:
        while not self._is_stopped:
            has_more = False
            try:
                has_more = self._work()
            except Exception as error:
                if self._failure is None:
                    logger.warning("decisions wait in %s for now: %s", self._spool.folder, error)
                self._failure, self._failed_at = error, time.monotonic()
            else:
                self._failure = None
            if not has_more:
                self._woken.wait(_RETRY_SECONDS if self._failure else _GATHER_SECONDS)
                self._woken.clear()

    def _work(self) -> bool:
        """Refresh the rules if due and send a batch, each even if the other fails. Return whether more may wait."""
        if is_waiting := bool(self._spool.newest()):
            self._spool.sync()
        try:
            if time.monotonic() >= self._refresh_at:
                self._spool.scrub()
                self._rules.refresh(once_within=self._server.timeout)
                self._refresh_at = time.monotonic() + self._refresh
        finally:
            has_more = is_waiting and self._send()
        return has_more

    def _send(self) -> bool:
        with self._spool.turn_to_send() as is_ours:
            if not (is_ours and (batch := self._spool.oldest(MAX_RECORDS, MAX_BODY // 2))):
                return False
            pairs = zip(batch, self._receipts(batch), strict=True)
            refused = [
                _line(waiting, receipt) for waiting, receipt in pairs if receipt.status != "stored"
            ]
            self._spool.remove(batch[-1].number, refused)
        if refused:
            self.refused += len(refused)
            logger.error(
                "the server refused %d decisions; %s says why", len(refused), self._spool.refusals
            )
        return len(batch) == MAX_RECORDS

    def _receipts(self, batch: Sequence[Waiting]) -> list[Receipt]:
        """Send a batch and return its receipts. A record that spoils it is found by halving, and refused alone."""
        body = b"[%b]" % b",".join(waiting.record for waiting in batch)
        try:
            return bodies.read(
                list[Receipt],
                self._server.post("/scorer/decisions", body, once_within=_SEND_SECONDS),
            )
        except Invalid as error:
            if len(batch) == 1:
                return [Receipt(status="refused", reason=str(error))]
            middle = len(batch) // 2
            return self._receipts(batch[:middle]) + self._receipts(batch[middle:])


def _line(waiting: Waiting, receipt: Receipt) -> bytes:
    """Return a record's line for `refused.jsonl`. Of an erased case, only the id is kept."""
    record = json.loads(waiting.record)
    line = {
        "case_id": record["submission"]["case_id"],
        "reason": receipt.reason or "the case was erased",
    }
    return json.dumps(line if receipt.status == "erased" else line | {"record": record}).encode()
