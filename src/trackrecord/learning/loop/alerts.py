"""What a team that has left the loop alone must be told, and the webhook that tells them."""

import html
import logging
import re
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Literal

import polars as pl

from trackrecord.constrainer.audits import labels_needed
from trackrecord.errors import Invalid
from trackrecord.learning.loop import watching
from trackrecord.learning.loop.recent import IS_AUTOMATED, IS_LABELLED, Recent
from trackrecord.record import Record, fingerprint
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.breaches import Breach, standing
from trackrecord.store.records.calibrations import is_pinned
from trackrecord.store.records.changes import last_change, mark_sent, was_sent
from trackrecord.store.store import Store

logger = logging.getLogger("trackrecord")

AlertCode = Literal[
    "bound_broken",
    "bound_lapsed",
    "audits_overdue",
    "changed",
    "not_automating",
    "over_budget",
    "judge_too_kind",
]
_LEAST_OVERDUE = 5
_IDLE_CASES, _LEARNING_LABELS = 100, 2000
"""It is an alert when so many cases in a row are not accepted, after one was or after so many labels."""
_FRESH = timedelta(days=14)
_TIMEOUT, _RETRY_SECONDS = 5, 60


class Alert(Record):
    """Something that needs a person. It names sources and domains, and holds no text, answer or id of any case."""

    code: AlertCode
    message: str
    advice: str
    key: str
    """The same while it is the same alert."""


def alerts(recent: Recent) -> list[Alert]:
    found = [_of_breach(breach) for breach in standing(recent.catalog)]
    for schema_id, units in recent.under_bounds():
        found += _of_audits(recent, schema_id, units)
        found += _of_changes(recent, schema_id, units)
    for scope, units in recent.by_policy():
        found += _of_idleness(recent.catalog, scope, units)
    return [*found, *_of_budget(recent.catalog), *_of_judges(recent.catalog)]


def _of_breach(breach: Breach) -> Alert:
    message, _, advice = breach.in_words().partition("; ")
    code: AlertCode = "bound_lapsed" if breach.unanswered else "bound_broken"
    return Alert(
        code=code, message=message, advice=advice, key=f"{code} {breach.schema_id} {breach.version}"
    )


def _of_audits(recent: Recent, schema_id: str, units: pl.DataFrame) -> Iterator[Alert]:
    if (
        len(missing := watching.overdue_audits(recent, schema_id, units, watching.PATIENCE))
        >= _LEAST_OVERDUE
    ):
        yield Alert(
            code="audits_overdue",
            message=f"{len(missing):,} of the last audits have waited over a week, so little checks the bound",
            advice="label the cases of `trackrecord labels pending`, or the bound lapses after two weeks; "
            "if outcomes just take that long, state the policy's horizon",
            key=f"audits_overdue {schema_id} {recent.now:%G-%V}",
        )


def _of_changes(recent: Recent, schema_id: str, units: pl.DataFrame) -> Iterator[Alert]:
    """Yield a change for the worse, while it is news or automation has not resumed."""
    change = last_change(recent.catalog, schema_id)
    if change is None or change.kind != "worse":
        return
    has_resumed = len(units.filter(IS_AUTOMATED, pl.col("unaided_in") > change.version)) > 0
    if not has_resumed or recent.now - change.found_at < _FRESH:
        yield Alert(
            code="changed",
            message=f"the sources have got worse, or the cases harder: {change.cause}",
            advice="keep labelling the queue, and run `trackrecord drift` to see which source changed",
            key=f"changed {schema_id} {change.version}",
        )


def _of_idleness(
    catalog: Catalog, scope: tuple[str, str | None], units: pl.DataFrame
) -> Iterator[Alert]:
    decided = units.drop_nulls("unaided_in").sort("unaided_in", "position")
    accepted = decided.filter(IS_AUTOMATED)
    is_idle = (
        len(decided) >= _IDLE_CASES and decided.tail(_IDLE_CASES).filter(IS_AUTOMATED).is_empty()
    )
    if is_idle and (
        len(accepted) or len(units.filter(IS_LABELLED)) >= _LEARNING_LABELS or is_pinned(catalog)
    ):
        of_domain = f" of {scope[1]}" if scope[1] else ""
        yield Alert(
            code="not_automating",
            message=f"none of the last {_IDLE_CASES} cases{of_domain} was automated",
            advice="`trackrecord status` says what holds them back",
            key=f"not_automating {scope} {accepted['unaided_in'].tail(1).to_list()}",
        )


def _of_judges(catalog: Catalog) -> Iterator[Alert]:
    if found := catalog.distrust:
        yield Alert(
            code="judge_too_kind",
            message=f"people found {found.wrong:,} of {found.checked:,} answers wrong that right_if had passed, "
            "which is more than the bound allows, so only people's grades count now",
            advice="keep labelling the queue, or change right_if to try the scores again",
            key=f"judge_too_kind {fingerprint(found.model_dump_json())}",
        )


def _of_budget(catalog: Catalog) -> Iterator[Alert]:
    policy, workload = catalog.stated_policies()[0], catalog.workload
    needed = labels_needed(policy, workload)
    # Until a bound is certified, every case escalates whatever the budget.
    if (
        policy.labels_per_week is not None
        and needed
        and needed > 1.1 * policy.labels_per_week
        and workload.escalated < 1
    ):
        yield Alert(
            code="over_budget",
            message=f"escalations and audits come to {needed:,} a week, over the {policy.labels_per_week:,} stated",
            advice="label audits first; to escalate less, loosen the bound or add a better source",
            key=f"over_budget {policy.labels_per_week}",
        )


class Messenger:
    """Logs each new alert, and posts it to a webhook until that has taken it."""

    def __init__(self, store: Store, webhook: str | None) -> None:
        if webhook is not None and not re.match(r"https?://[^\s/]", webhook):
            raise Invalid("the webhook is not an http or https address", "webhook")
        self._store, self._webhook = store, webhook
        self._logged: set[str] = set()
        self._retry_at = 0.0

    def tell(self, found: Sequence[Alert]) -> None:
        for alert in found:
            if alert.key not in self._logged:
                logger.warning("%s; %s", alert.message, alert.advice)
        self._logged = {alert.key for alert in found}
        if self._webhook and time.monotonic() >= self._retry_at:
            with self._store.lock("alerts", wait=False) as held:
                for alert in found if held else ():
                    if not was_sent(self._store.catalog(), alert.key) and self._post(
                        self._webhook, alert
                    ):
                        self._store.writer.write(partial(mark_sent, key=alert.key))

    def _post(self, webhook: str, alert: Alert) -> bool:
        import httpx

        # Chat tools read `text` as markup, in which these signs start a link or a mention.
        text = html.escape(f"trackrecord: {alert.message}; {alert.advice}.", quote=False)
        try:
            httpx.post(
                webhook, json=alert.model_dump() | {"text": text}, timeout=_TIMEOUT
            ).raise_for_status()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # The error's own text would give away the address, which is often a secret.
            cause = getattr(getattr(error, "response", None), "status_code", type(error).__name__)
            logger.warning("the webhook did not take an alert (%s); it is sent again later", cause)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return False
        return True
