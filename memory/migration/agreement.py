"""Do two embedding models put the same cases together, and is the new one as useful?"""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.metrics.intervals import bootstrap, mean
from trackrecord.calibration.metrics.scores import auroc
from trackrecord.errors import Invalid, several
from trackrecord.memory.precedents.voting import Memory, with_inputs
from trackrecord.record import Record
from trackrecord.signals.embedding_model import Vectors

GATE = 0.95
SAMPLE = 10_000
LEAST = 100
_TIGHTNESS = 0.9
"""Clusters per case. Coarser ones change under mere rounding."""
_NEIGHBOURS = 10
_MOVED = 10
_ALIKE = 0.8
"""From this overlap of neighbours, recall gives mostly the same cases."""


class DomainAgreement(Record):
    domain: str | None
    cases: int
    agreement: float | None
    """None where neither model puts any two of these cases in one cluster."""
    neighbour_overlap: float


class Moved(Record):
    case_id: str
    neighbour_overlap: float
    nearest_before: str
    nearest_after: str


class Usefulness(Record):
    """How well a case's neighbours predict its outcome. `low` to `high` bounds the change."""

    measure: str
    cases: int
    current: float
    candidate: float
    low: float
    high: float


class PrecedentChange(Record):
    """The accuracy of precedents under each model, each case from the others. `low` to `high` bounds the change."""

    cases: int
    current: float
    candidate: float
    low: float
    high: float
    mended: tuple[str, ...]
    """The cases whose precedent is right only under the candidate."""
    spoilt: tuple[str, ...]


class AgreementReport(Record):
    current: str
    candidate: str
    cases: int
    agreement: float
    """The adjusted Rand index of the two models' tight clusters."""
    neighbour_overlap: float
    threshold: float
    passed: bool
    finding: str
    usefulness: tuple[Usefulness, ...]
    domains: tuple[DomainAgreement, ...]
    moved: tuple[Moved, ...]
    precedents: PrecedentChange | None = None
    verdict: str = ""
    unembedded: int = 0
    """The cases that one of the models has yet to embed. Unless it is 0, the report is partial."""

    def after_the_switch(self) -> "AgreementReport":
        change, verdict = self.precedents, f"The switch to {self.candidate} has been made."
        if change and not self.unembedded:
            verdict += f" Precedents are right on {change.candidate:.1%} of {change.cases:,} cases,"
            verdict += f" against {change.current:.1%} before."
            verdict += " Roll it back." * (change.high < 0)
        return self.model_copy(update={"verdict": verdict})

    def lacking(self, unembedded: int) -> "AgreementReport":
        if not unembedded:
            return self
        partial = f"Partial: {several(unembedded, 'case is', 'cases are')} not embedded yet."
        verdict = (
            "Do not go by this yet. Finish with `embeddings update`, and run the report again."
        )
        return self.model_copy(
            update={
                "unembedded": unembedded,
                "finding": f"{partial} {self.finding}",
                "verdict": verdict,
            }
        )


def compare(
    cases: pl.DataFrame, old: Vectors, new: Vectors, names: tuple[str, str], threshold: float
) -> AgreementReport:
    """Compare two models' vectors of the same cases.

    `cases` has `case_id`, `domain`, `truth` and `error`, the share of its signals that were wrong.
    Those that can be precedents have their `schema_id` and true `facts`.
    """
    from sklearn.metrics import adjusted_rand_score

    _check(len(cases), dict(zip(names, (old, new), strict=False)))
    clusters = _clusters(old), _clusters(new)
    near = _neighbours(old), _neighbours(new)
    overlap = (near[0][:, :, None] == near[1][:, None, :]).any(2).mean(1)
    cases = cases.with_row_index().with_columns(overlap=overlap)
    domains = [
        DomainAgreement(
            domain=own["domain"][0],
            cases=len(own),
            agreement=_agreement_within(*(labels[own["index"]] for labels in clusters)),
            neighbour_overlap=own["overlap"].to_numpy().mean(),
        )
        for own in cases.sort("domain").partition_by("domain")
    ]
    ids = cases["case_id"].to_numpy()
    moved = [
        Moved(
            case_id=ids[i],
            neighbour_overlap=overlap[i],
            nearest_before=ids[near[0][i, 0]],
            nearest_after=ids[near[1][i, 0]],
        )
        for i in np.argsort(overlap, kind="stable")[:_MOVED]
        if overlap[i] < 1
    ]
    agreement, usefulness = adjusted_rand_score(*clusters), _usefulness(cases, old, new)
    precedents = _precedents(cases, old, new)
    return AgreementReport(
        current=names[0],
        candidate=names[1],
        cases=len(cases),
        agreement=agreement,
        neighbour_overlap=overlap.mean(),
        threshold=threshold,
        passed=agreement >= threshold,
        finding=_finding(agreement >= threshold, usefulness),
        usefulness=usefulness,
        domains=tuple(domains),
        moved=tuple(moved),
        precedents=precedents,
        verdict=_verdict(agreement >= threshold, overlap.mean(), precedents),
    )


def _agreement_within(old: np.ndarray, new: np.ndarray) -> float | None:
    """Return the adjusted Rand index, or None if no two cases share a cluster, where scikit-learn would give 1."""
    from sklearn.metrics import adjusted_rand_score

    has_pairs = any(len(set(labels)) < len(labels) for labels in (old, new))
    return adjusted_rand_score(old, new) if has_pairs else None


def _check(count: int, models: dict[str, Vectors]) -> None:
    if count < LEAST:
        raise Invalid(f"{count} distinct texts are too few to judge by; it takes {LEAST}")
    for name, vectors in models.items():
        if (distinct := len(np.unique(vectors.round(5), axis=0))) < _TIGHTNESS * count:
            raise Invalid(
                f"{name} gives only {distinct:,} distinct vectors for {count:,} texts, so its clusters mean nothing"
            )


def _clusters(vectors: Vectors) -> Any:
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    distances = squareform(np.maximum(1 - vectors @ vectors.T, 0), checks=False)
    return fcluster(linkage(distances, "average"), round(_TIGHTNESS * len(vectors)), "maxclust")


def _neighbours(vectors: Vectors) -> Any:
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=_NEIGHBOURS, algorithm="brute").fit(vectors)
    return search.kneighbors(return_distance=False)


def _usefulness(cases: pl.DataFrame, old: Vectors, new: Vectors) -> tuple[Usefulness, ...]:
    graded = cases.drop_nulls(["truth", "error"])
    if len(graded) < LEAST:
        return ()
    near = [_neighbours(vectors[graded["index"]]) for vectors in (old, new)]
    truth, error = graded["truth"].rank("dense").to_numpy(), graded["error"].to_numpy()
    alike = [(truth[n] == truth[:, None]).mean(1) for n in near]
    found = [
        _paired(
            "share of neighbours with the same truth",
            lambda k, rows: alike[k][rows].mean(),
            len(graded),
        )
    ]
    hard, expected = (error > error.mean()).astype(float), [error[n].mean(1) for n in near]
    if 0 < hard.mean() < 1:
        name = "AUROC of neighbours' errors for a hard case"
        found.append(
            _paired(name, lambda k, rows: auroc(expected[k][rows], hard[rows]) or 0.5, len(graded))
        )
    return tuple(found)


def _precedents(cases: pl.DataFrame, old: Vectors, new: Vectors) -> PrecedentChange | None:
    solved = cases.drop_nulls("facts").select("index", "case_id", "schema_id", "facts")
    if len(solved) < LEAST:
        return None
    for name, vectors in (("current", old[solved["index"]]), ("candidate", new[solved["index"]])):
        asked = with_inputs(solved, vectors, by_text=False)
        said = Memory.of(asked, vectors).answers(asked, vectors).select("case_id", said="facts")
        solved = solved.join(said, "case_id", "left", maintain_order="left")
        solved = solved.with_columns(pl.col("said").eq_missing(pl.col("facts")).alias(name)).drop(
            "said"
        )
    change = pl.col("candidate").cast(pl.Float64) - pl.col("current")
    _, low, high = solved.select(mean(change, "change")).row(0)
    return PrecedentChange(
        cases=len(solved),
        **solved.select(pl.mean("current", "candidate")).row(0, named=True),
        low=low,
        high=high,
        mended=tuple(solved.filter(change > 0)["case_id"]),
        spoilt=tuple(solved.filter(change < 0)["case_id"]),
    )


def _verdict(passed: bool, overlap: float, change: PrecedentChange | None) -> str:
    gate = "" if passed else " The gate is not passed, so switching needs --override."
    if change is None:
        advice = "A switch changes little" if passed or overlap >= _ALIKE else "Do not switch yet"
        kept = f"the candidate finds {overlap:.0%} of the same neighbours"
        return f"{advice}: {kept}. It takes {LEAST} cases with a truth to tell what it would do to decisions.{gate}"
    scores = (
        f"precedents would be right on {change.candidate:.1%} of {change.cases:,} cases, against "
        f"{change.current:.1%} now (change {change.low * 100:+.1f} to {change.high * 100:+.1f} points)"
    )
    if change.high < 0:
        return f"Do not switch: {scores}."
    advice = "Switch" if change.low > 0 else "No clear gain or loss"
    return f"{advice}: {scores}.{gate} If precedents are on, calibrate after a switch."


def _paired(measure: str, score: Callable[[int, Any], float], count: int) -> Usefulness:
    low, high = bootstrap(lambda rows: score(1, rows) - score(0, rows), count)
    current, candidate = (score(model, np.arange(count)) for model in (0, 1))
    return Usefulness(
        measure=measure, cases=count, current=current, candidate=candidate, low=low, high=high
    )


def _finding(passed: bool, usefulness: tuple[Usefulness, ...]) -> str:
    grouping = "groups cases as the current one does" if passed else "groups cases differently"
    if not usefulness:
        worth = "; too few cases have outcomes to tell whether it is better or worse"
    elif any(measure.high < 0 for measure in usefulness):
        worth = ", and its neighbours predict outcomes worse"
    elif any(measure.low > 0 for measure in usefulness):
        worth = ", and its neighbours predict outcomes better"
    else:
        worth = ", and its neighbours predict outcomes about as well"
    return f"The candidate {grouping}{worth}."
