"""One round of the loop: watch, and refit if that is due."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial

import polars as pl

from trackrecord.calibration.model import Calibration
from trackrecord.constrainer.audits import USUAL_BOUND
from trackrecord.constrainer.inputs import RULES
from trackrecord.errors import Conflict, Invalid
from trackrecord.learning.breaches import record_breaches
from trackrecord.learning.calibrations import Calibrations
from trackrecord.learning.hindsight import precedents_gain
from trackrecord.learning.loop import judges, watching
from trackrecord.learning.loop.recent import IS_LABELLED, Recent
from trackrecord.signals.signal import PRECEDENT
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records import calibrations as stored
from trackrecord.store.records.breaches import add_breach, breaches
from trackrecord.store.records.changes import add_change, add_distrust, last_change, set_workload
from trackrecord.store.records.outcomes import resolved_since
from trackrecord.store.records.precedents import are_left_to_the_store, are_on
from trackrecord.store.records.routes import are_followed
from trackrecord.store.store import Store

logger = logging.getLogger("trackrecord")

_LEAST_LABELS, _GROWTH = 30, 0.15
"""A refit is due after so many new labels, which are also this share of those that count."""
_DAILY = timedelta(days=1)
_STALE, _GROWTH_IF_STALE = timedelta(days=30), 0.02


def is_bounded(catalog: Catalog) -> bool:
    return any(policy.is_bounded for policy in catalog.stated_policies())


def runs_by_itself(catalog: Catalog) -> bool:
    """Whether the store has promised anything: a bound, the coverage of a quantity's intervals, or a plan."""
    return is_bounded(catalog) or catalog.has("quantity") or are_followed(catalog)


def watch(store: Store) -> Recent:
    """Record broken bounds, lenient judges, changes and the workload, so that decisions rest on them and replay."""
    record_breaches(store)
    if doubt := judges.distrust(recent := Recent(store)):
        store.writer.write(partial(add_distrust, distrust=doubt))
        recent = Recent(store)
    for schema_id, units in recent.watched().items():
        if change := watching.new_change(recent, schema_id, units):
            store.writer.write(partial(add_change, change=change))
    for schema_id, units in recent.under_bounds():
        if breach := watching.lapse(recent, schema_id, units):
            store.writer.write(partial(add_breach, breach=breach))
    recent.catalog = store.catalog()
    record_workload(recent)
    return recent


def record_workload(recent: Recent) -> None:
    if (workload := watching.workload(recent)) != recent.catalog.workload:
        recent.store.writer.write(partial(set_workload, workload=workload))
        recent.catalog = recent.store.catalog()


class Refitter:
    """Refits when that is due, and turns precedents on where they win."""

    def __init__(
        self, store: Store, calibrations: Calibrations, turn_on_precedents: Callable[[], None]
    ) -> None:
        self._store, self._calibrations, self._turn_on_precedents = (
            store,
            calibrations,
            turn_on_precedents,
        )
        self._in_vain = 0
        """How many cases had an outcome when a fit last found nothing to learn from."""

    def refit_if_due(self, recent: Recent, waits: bool) -> None:
        """Refit if that is due. Where another refit is under way, either wait for it first or do nothing."""
        with self._store.lock("refit", wait=waits) as held:
            labels = len(recent.units.filter(IS_LABELLED))
            if not (held and labels > self._in_vain * (1 + _GROWTH) and is_due(recent)):
                return
            active = self._calibrations.active
            is_waiting = active and any(PRECEDENT in fit.shadow for fit in active.schemas.values())
            newcomers = [*recent.newcomers["source"], *[PRECEDENT] * bool(is_waiting)]
            try:
                calibration = self._calibrations.renew(newcomers)
            except Invalid as error:
                self._in_vain = labels
                logger.warning("no calibration was fitted: %s", error)
                return
            if self._precedents_would_win(calibration):
                with suppress(Conflict):
                    self._turn_on_precedents()
                    self._calibrations.renew([*newcomers, PRECEDENT])

    def _precedents_would_win(self, calibration: Calibration) -> bool:
        if not are_left_to_the_store(self._store.catalog()):
            return False
        scores = self._store.fits.scores(calibration.number, False).filter(
            "matured", "fully_graded"
        )
        return precedents_gain(self._store, scores) is not None


def awaits_its_first_fit(catalog: Catalog) -> bool:
    """Whether no calibration has been fitted to outcomes, so that every decision would escalate."""
    return not any(own.cases for own in stored.summaries(catalog))


def is_due(recent: Recent) -> bool:
    """Whether outcomes have grown enough since the last fit, or something has happened that it did not know of."""
    catalog = recent.store.catalog()
    if stored.is_pinned(catalog) or not runs_by_itself(catalog):
        return False
    last = next(reversed(stored.summaries(catalog)), None)
    fresh = len(resolved_since(recent.store.writer.view(), last.version if last else 0))
    if last is None or not last.cases:
        return fresh >= _LEAST_LABELS
    if _is_outdated(recent, catalog, last.version):
        return True
    starts = [own.from_position for own in breaches(catalog)]
    starts += [own.from_position for name in catalog.schemas if (own := last_change(catalog, name))]
    counted = last.cases
    if (
        starts
        and (since := recent.units.filter(pl.col("position") >= max(starts))).height
        < recent.units.height
    ):
        counted = len(since.filter(IS_LABELLED)) - fresh
    if catalog.has("quantity") and recent.now - last.fitted_at >= _DAILY:
        counted = 0  # Forecasts go stale with time, however many truths there are.
    growth = _GROWTH_IF_STALE if recent.now - last.fitted_at > _STALE else _GROWTH
    return fresh >= max(_LEAST_LABELS, growth * counted)


def _is_outdated(recent: Recent, catalog: Catalog, version: int) -> bool:
    """Whether anything has come since a version that a calibration must know of."""
    then = catalog.at(version)

    def grounds(own: Catalog) -> object:
        policies = own.stated_policies()
        return (
            breaches(own),
            [change for name in own.schemas if (change := last_change(own, name))],
            [(p.schema_id, p.domain, p.floors) for p in policies if p.floors],
            {name for policy in policies for name in policy.classes},
            are_on(own),
            # Plans are learnt for prices and bounds.
            are_followed(catalog)
            and (own.prices, {policy.max_error for policy in policies} - {None} or {USUAL_BOUND}),
        )

    is_old = recent.store.fits.get(stored.summaries(catalog)[-1].number).rules < RULES
    has_newcomer = (recent.newcomers["version"] > version).any()
    return (
        is_old
        or has_newcomer
        or catalog.regrades_after(version)
        or grounds(then) != grounds(catalog)
    )
