"""Certifies an error bound for each panel, from a calibration's held-out scores."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from trackrecord.calibration import panels
from trackrecord.calibration.metrics import selection
from trackrecord.calibration.panels import Kind, Panel, Panels
from trackrecord.calibration.risk.bounds import Bound, are_fields, certify, least_cases, with_errors
from trackrecord.calibration.risk.misses import MissBound, certify_misses
from trackrecord.calibration.sampling.audits import stratified

TRAITS = {
    "the agreement of the sources": pl.col("contested"),
    "the decision's probability": selection.band("probability"),
    "the leading answer": pl.col("leading"),
    "their domain": pl.col("domain"),
}
_IS_SAMPLED = pl.col("sample_weight").fill_null(0) > 0
_HAD_A_CHANCE = pl.col("sample_weight").is_not_null()
_IS_UNDER_AUDIT = pl.col("label_probability").is_not_null()


class Risk(NamedTuple):
    """The allowed probability that a certified threshold does not keep its bound."""

    usual: float
    under_audit: float
    """Where audits go on checking, and each refit tests again."""

    def on(self, tested: pl.DataFrame) -> float:
        """Return the risk for a test on these cases, by where most of their labels came from."""
        is_audited = tested.filter(pl.col("weight") > 0)["label_probability"].is_not_null()
        return self.under_audit if 2 * is_audited.sum() > len(is_audited) else self.usual


class Certifier:
    """Certifies each panel on the cases that one bound governs. `risk` is the allowed chance that it fails.

    `max_miss` holds the bounds on classes, by their places. The error bound is tested on what they allow.
    """

    def __init__(
        self,
        cases: pl.DataFrame,
        max_error: float,
        risk: Risk,
        domain: str | None,
        max_miss: Mapping[int, float],
        influence: Mapping[str, float],
    ) -> None:
        audited = set(cases.filter(_IS_UNDER_AUDIT, "asked")["domain"])
        self.unsampled = _unsampled_domains(cases.filter(~_IS_UNDER_AUDIT), max_error) - audited
        cases = cases.filter(pl.col("matured") | _HAD_A_CHANCE)
        self._cases, self._risk, self._max_miss = cases, risk, max_miss
        self._nothing = Bound(domain=domain, max_error=max_error, cases=0)
        self.panels = Panels(
            cases["panel"], cases["resolved"].to_numpy(), cases["position"].to_numpy(), influence
        )
        self.bound = lru_cache(maxsize=4096)(self._of_panel)
        self._kind = lru_cache(maxsize=4096)(self._kind_of)
        self._of_kind = lru_cache(maxsize=4096)(self._certify)
        self._misses_of_kind = lru_cache(maxsize=4096)(self._certify_misses)

    def misses(self, panel: Panel) -> list[MissBound]:
        if isinstance(kind := self._kind(panel), Bound):
            return [MissBound(place, reason=kind.reason) for place in self._max_miss]
        return self._misses_of_kind(kind)

    def _of_panel(self, panel: Panel) -> Bound:
        return kind if isinstance(kind := self._kind(panel), Bound) else self._of_kind(kind)

    def _kind_of(self, panel: Panel) -> Kind | Bound:
        """Return the panel's kind, or a bound with no threshold that says why no past case is like it."""
        if not panel:
            return self._nothing.model_copy(update={"reason": "no source answered"})
        if untested := self.panels.untested(panel):
            return self._lacking(
                f"no matured outcome is of {', '.join(map(panels.in_words, untested[:3]))}"
            )
        return self.panels.kind(panel) or self._lacking(
            f"no past case with an outcome was answered by just such a set of {len(panel)} sources"
        )

    def _certify_misses(self, kind: Kind) -> list[MissBound]:
        if not self._max_miss:
            return []
        cases, _ = testable(
            self._cases.filter(self.panels.cases(kind)), min(self._max_miss.values())
        )
        return [
            certify_misses(cases, place, most, self._risk.usual)
            for place, most in self._max_miss.items()
        ]

    def _lacking(self, cause: str) -> Bound:
        needed = least_cases(0, self._nothing.max_error, self._risk.usual)
        reason = f"{cause}; at least {needed:,} such outcomes are needed"
        return self._nothing.model_copy(update={"reason": reason, "outcomes_needed": needed})

    def _certify(self, kind: Kind) -> Bound:
        cases = self._cases.filter(self.panels.cases(kind))
        is_whole = len(cases) == len(self._cases)
        cases = cases.filter(True, *(miss.allows() for miss in self._misses_of_kind(kind)))
        cases, note = testable(cases, self._nothing.max_error)
        bound = certify(cases, self._nothing.max_error, self._risk.on(cases), self._nothing.domain)
        reason = bound.reason
        if reason and not is_whole:
            reason = f"among the cases {_described(kind)}, {reason}"
        return bound.model_copy(update={"reason": reason, "note": note})


def testable(cases: pl.DataFrame, max_error: float) -> tuple[pl.DataFrame, str | None]:
    """Return the cases on which a bound is tested, `with_errors` and a `weight`, and what that assumes."""
    others, note = _unaudited(cases.filter(~_IS_UNDER_AUDIT), max_error)
    audited = with_errors(cases.filter(_IS_UNDER_AUDIT, "matured")).with_columns(
        labelled="resolved"
    )
    if not (audited["asked"] & audited["resolved"]).any():
        return others, note
    # Past cases that nobody labelled would count as errors, and bury what the audits show.
    if others.select(
        (pl.col("unknown") * pl.col("weight")).sum() > max_error / 2 * pl.sum("weight")
    ).item():
        return stratified(audited, others.clear()), None
    return stratified(audited, others), note


def _unaudited(cases: pl.DataFrame, max_error: float) -> tuple[pl.DataFrame, str | None]:
    """Return the cases on which a bound is tested, with their `error` and `weight`, and a note of what it assumes.

    They are the sample that was asked for, if it has most of the labels, or if the matured cases
    lack too many. No grade plays a part in the choice. The cases that a sample stands for have
    a weight of 0.
    """
    cases = with_errors(cases).with_columns(labelled="resolved")
    at, position = pl.col("at"), pl.col("position")
    is_new = (at >= at.filter("resolved").max()) & (position > position.filter("resolved").max())
    usual = cases.filter("matured", ~pl.col("surplus"), ~is_new.fill_null(False))
    usual, note = _without_undated_pending(usual)
    sample = cases.filter(_IS_SAMPLED)
    asked, unasked = sample.filter("asked", "resolved"), usual.filter(~pl.col("asked"), "resolved")
    lacks_many = usual["unknown"].sum() > max_error / 2 * len(usual)
    if asked.is_empty() or not (len(asked) > len(unasked) or lacks_many):
        return usual.with_columns(weight=1.0, sparsity=1.0), note
    note = (
        f"the bound rests on {len(asked):,} labels that were asked for, each weighed by its chance"
    )
    if unknown := sample["unknown"].sum():
        note += f"; {unknown:,} that were skipped count as errors"
    weight = pl.col("sample_weight") / pl.col("sample_weight").filter(_IS_SAMPLED).mean()
    return cases.filter(_HAD_A_CHANCE).with_columns(weight=weight), note


def _unsampled_domains(cases: pl.DataFrame, max_error: float) -> set[str | None]:
    """Return the domains that no draw reached, if the bound rests on a sample."""
    if not cases.select((_IS_SAMPLED & pl.col("asked")).any()).item():
        return set()
    tested = set(testable(cases, max_error)[0].filter("resolved", pl.col("weight") > 0)["domain"])
    return set(cases["domain"]) - set(cases.drop_nulls("sample_weight")["domain"]) - tested


def _without_undated_pending(cases: pl.DataFrame) -> tuple[pl.DataFrame, str | None]:
    """Drop the undated cases outside the stretch that outcomes have reached, and return a note that says so.

    With no time, only a case's place tells whether it is merely new, or its outcome is overdue.
    Inside the stretch, a pending case counts as an error. Outside it, all are left out, whatever
    their grades. None is dropped if the labelled cases are unlike the rest.
    """
    is_undated = pl.col("at").is_null()
    if not (pending := len(cases.filter(is_undated, ~pl.col("resolved")))):
        return cases, None
    unit = "answers" if are_fields(cases) else "cases"
    first, last = _stretch_with_outcomes(cases.filter(is_undated))
    kept = cases.filter(~is_undated | pl.col("position").is_between(first, last))
    if len(kept) < len(cases) and (trait := _selected(cases)):
        return (
            cases,
            f"{pending:,} pending {unit} have no time, and count as errors: {selection.in_words(trait)}",
        )
    overdue = len(kept.filter(is_undated, ~pl.col("resolved")))
    new = pending - overdue
    notes = {
        f"{overdue:,} pending {unit} have no time and lie among resolved ones, so they count as errors": overdue,
        f"{new:,} pending {unit} have no time and lie apart from the resolved ones, so they are taken to be new": new,
    }
    return kept, "; ".join(note for note, count in notes.items() if count)


def _stretch_with_outcomes(cases: pl.DataFrame) -> tuple[int, int]:
    """The first and last position of the run in which resolved cases most outnumber pending ones."""
    steps = (
        cases.group_by("position")
        .agg(step=(2 * pl.col("resolved").cast(pl.Int64) - 1).sum())
        .sort("position")
    )
    lead = np.concatenate([[0], steps["step"].cum_sum()])
    end = int(np.argmax(lead - np.minimum.accumulate(lead)))
    start = int(np.argmin(lead[: end + 1]))
    return (steps["position"][start], steps["position"][end - 1]) if end else (0, -1)


def _selected(cases: pl.DataFrame) -> str | None:
    """Return the trait in which labelled cases differ, if any. The test needs independent rows: one field a case."""
    if are_fields(cases):
        cases = cases.sample(fraction=1, shuffle=True, seed=0).unique("field_of", keep="first")
    return selection.selected_overall(cases, TRAITS)


def _described(kind: Kind) -> str:
    if kind.rarest:
        return f"that {panels.in_words(kind.rarest)} answered"
    if kind.absent:
        return f"that {panels.in_words(kind.absent)} did not answer"
    return "of these versions" if kind.replaced else "with a panel like this one"
