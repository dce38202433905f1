"""Where a rule has one form for a single record and another for a column, the two are equal."""

import gc
import weakref
from datetime import UTC, timedelta

import polars as pl
import pytest
from helpers import START
from hypothesis import example, given
from hypothesis import strategies as st

from trackrecord import Signal
from trackrecord.calibration.classes import Classes
from trackrecord.calibration.curves import Curve, Curves, VersionCurves
from trackrecord.calibration.fit.prediction import predict
from trackrecord.calibration.fit.votes import votes
from trackrecord.calibration.metrics.maturity import with_maturity
from trackrecord.calibration.model import Calibration, SchemaFit
from trackrecord.calibration.panels import members, panel_of
from trackrecord.calibration.sampling.design import OUTSIDE
from trackrecord.calibration.weights import (
    CANDIDATE_TERMS,
    JOINT,
    LIST_TERMS,
    NONE_LISTED,
    NONE_TERMS,
    SIGNAL_TERMS,
    UNBACKED,
    Weights,
)
from trackrecord.constrainer.constrainer import decide
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import fingerprint, in_sample, to_json
from trackrecord.signals.draws import version_with_draws
from trackrecord.signals.fingerprints import content_ids, fingerprints, in_samples, sha256
from trackrecord.store.casefile import CaseFile
from trackrecord.store.feedback import is_settled
from trackrecord.store.history.build import history_rows
from trackrecord.store.log import chain
from trackrecord.store.log.bulk import Bulk
from trackrecord.store.log.rows import CLAIMED, Row, as_frame
from trackrecord.store.records.outcomes import outcome_row
from trackrecord.store.records.signals import signal_row
from trackrecord.tasks.labels import Labels

PLAIN = Labels().comparison()
NAMES = {"source": "pqrs", "domain": ["", "d1", "d2"], "label": "abc", "said": "ab"}
NAMES["source_version"] = ["", "1"]
texts = st.text(max_size=8)
names = st.text(min_size=1, max_size=8)
claims = st.none() | st.floats(0, 1)
chances = st.floats(0.01, 0.99)
times = st.none() | st.datetimes(timezones=st.just(UTC))


@st.composite
def curves(draw):
    knots = draw(st.lists(st.integers(0, 100), min_size=1, max_size=4, unique=True))
    return Curve(
        confidences=sorted(knot / 100 for knot in knots),
        chances=sorted(draw(chances) for _ in knots),
        base_rate=draw(chances),
        unstated=draw(chances),
    )


def weights(up_to):
    def of(term):
        keys = st.tuples(*(st.sampled_from(NAMES[key]) for key in term.keys)).map(JOINT.join)
        return st.dictionaries(keys, st.floats(-3, 3), max_size=5)

    terms = {term.name: of(term) for term in (*SIGNAL_TERMS, *CANDIDATE_TERMS, *NONE_TERMS)}
    of_lists = {term.name: of(term) for term in (*LIST_TERMS, UNBACKED, NONE_LISTED)}
    either = st.fixed_dictionaries(terms | of_lists) | st.fixed_dictionaries(terms)
    return st.builds(Weights, up_to=st.just(up_to), exclusive=st.booleans(), terms=either)


versions = st.builds(
    VersionCurves,
    source_version=st.sampled_from([None, "1"]),
    overall=curves(),
    domains=st.dictionaries(st.just("d1"), curves()),
)
by_source = st.dictionaries(st.sampled_from("pqr"), st.tuples(versions, versions))
fits = st.builds(
    SchemaFit,
    curves=st.builds(Curves, prior=curves(), sources=by_source),
    weights=st.fixed_dictionaries({"answer": st.tuples(weights(1), weights(2), weights(None))}),
    joint=st.tuples(st.floats(-1, 1), st.floats(0.5, 2)),
    classes=st.just(Classes(counts={"a": 30, "c": 2, "e": 0}, rare=5, scored=("a", "e"))),
    prior_scale=st.just(1),
    cases=st.just(1),
)
lists = st.none() | st.dictionaries(st.sampled_from("abcd"), st.floats(0, 0.25), min_size=1)
answers = st.tuples(st.sampled_from("aAbc"), claims, st.sampled_from([None, "1", "2"]), lists)
voices = st.tuples(st.sampled_from(NAMES["source"]), st.sampled_from([None, 1, 2, 3]))
panels = st.dictionaries(voices, answers, min_size=1)


def stored(*rows):
    """Each in a commit of its own, unless it names one."""
    numbered = enumerate(rows, 1)
    return [row._replace(seq=row.seq or n, pos=n, recorded_at=START) for n, row in numbered]


def history(rows):
    return history_rows(as_frame(rows), lambda _: PLAIN)


def signal(case_id, source, answer="a", **columns):
    facts = to_json({"answer": answer})
    return Row(
        "signal", case_id, source, source=source, schema_id="answer/1", facts=facts, **columns
    )


@given(
    fits, st.lists(st.tuples(panels, st.sampled_from([None, "d1", "d2"])), min_size=1, max_size=4)
)
def test_the_sum_and_its_matrix_give_the_same_probabilities(fit, cases):
    calibration = Calibration(number=1, version=1, fitted_at=START, schemas={"answer/1": fit})
    rows, single = [], []
    for case_id, (panel, domain) in zip("wxyz", cases, strict=False):
        rows.append(Row("case", case_id, case_id, domain=domain))
        for (source, sample), (answer, claim, version, listed) in panel.items():
            stated = {
                "confidence": claim,
                "source_version": version,
                "probabilities": listed,
                "sample": sample,
            }
            said = Signal(
                id=f"{source}{sample}",
                case_id=case_id,
                source=source,
                facts={"answer": answer},
                **stated,
            )
            rows.append(signal_row(said, False))
        heard = CaseFile(case_id, [row for row in stored(*rows) if row.key == case_id]).signals
        inputs = DecisionInputs(
            case_id, heard, PLAIN, 1, START, domain=domain, calibration=calibration
        )
        decision = decide(inputs)
        found = fit.classes.chances(decision.probabilities, ())
        single += [decision.probability, found["a"], found["e"]]
    grades = with_maturity(history(stored(*rows)), lambda *_: timedelta(0), START)
    grades = (
        grades.filter("trains")
        .drop("at")
        .with_columns(
            grade="graded", confidence=pl.coalesce("trained_confidence", "confidence"), **OUTSIDE
        )
    )
    bulk = predict(fit, votes(grades, PLAIN)).select(
        pl.concat_list("probability", "chances").explode()
    )
    assert bulk.to_series().to_list() == pytest.approx(single, abs=1e-6)


@given(st.lists(st.none() | texts | st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=5))
def test_fingerprints_are_the_same(parts):
    assert pl.select(fingerprints(*map(pl.lit, parts))).item() == fingerprint(*parts)


@given(names, st.floats(0, 1))
def test_samples_are_the_same(case_id, share):
    drawn = pl.DataFrame({"case_id": [case_id]}).select(in_samples("audit", share)).item()
    assert drawn == in_sample("audit", case_id, share)


@given(
    names,
    names,
    st.none() | names,
    st.none() | names,
    texts,
    claims,
    times,
    lists,
    st.none() | st.integers(0, 9),
)
def test_a_signal_has_one_id_however_it_comes(
    case_id, source, subject, version, answer, claim, at, listed, sample
):
    fields = {"subject": subject, "source_version": version, "confidence": claim, "at": at}
    single = Signal(id="x", case_id=case_id, source=source, facts={"answer": answer}, **fields)
    bulk = as_frame([signal(case_id, source, answer, **fields)]).rename({"key": "case_id"})
    assert content_ids(bulk).item() == single.content_id(at)
    single = single.model_copy(update={"probabilities": listed, "sample": sample})
    bulk = bulk.with_columns(
        probabilities=pl.lit(listed and to_json(listed), pl.String), sample=pl.lit(sample, pl.Int64)
    )
    assert content_ids(bulk).item() == single.content_id(at)


@given(
    st.booleans(),
    st.lists(
        st.builds(
            Row,
            names,
            names,
            texts,
            at=times,
            confidence=claims,
            text=st.none() | texts,
            cost=st.none() | st.floats(0, 1e12),
            sample=st.none() | st.integers(0, 9),
            from_review=st.none() | st.booleans(),
            graded_signal=st.none() | texts,
            tokens=st.none() | st.integers(0, 10**12),
            seq=st.just(0),
            pos=st.just(0),
            recorded_at=st.none(),
        ),
        min_size=1,
        max_size=4,
    ),
)
def test_rows_sealed_alone_or_in_bulk_check_as_part_of_a_frame(in_bulk, rows):
    placed = [row._replace(seq=7, pos=place) for place, row in enumerate(rows)]
    run = Bulk(as_frame(placed)) if in_bulk else rows
    *parts, _ = chain.seal([run], 7, START, link := chain.Link("before"))
    sealed, again = pl.from_arrow(parts[0]), chain.Link("before")
    again.add("".join(sealed.select(chain.lines(sealed)).to_series()).encode(), len(sealed))
    assert sealed.select(chain.digests(sealed)).to_series().to_list() == sealed["digest"].to_list()
    assert again.hash == link.hash


def day(n):
    return START + timedelta(n)


days = st.none() | st.integers(-20, 3).map(day)


@given(st.lists(st.tuples(st.integers(2, 3), days, st.sampled_from([None, CLAIMED])), min_size=1))
def test_a_case_opens_at_one_time(signals):
    signals = enumerate(sorted(signals, key=lambda each: each[0]))
    dated = (
        signal("c", f"m{n}", seq=seq, at=at, time_basis=status) for n, (seq, at, status) in signals
    )
    rows = stored(Row("case", "c", "c"), *dated)
    assert history(rows)["opened_at"][0] == CaseFile("c", rows).opened_at


@given(st.lists(st.tuples(st.sampled_from(["a", "b", True, False, None]), days), min_size=1))
@example([("a", day(-9)), ("b", day(-5)), ("a", None), ("b", day(-7))])
def test_one_outcome_is_in_force(findings):
    def outcome(n, finding, at):
        said = {"success": finding} if isinstance(finding, bool) else {"truth": {"answer": finding}}
        if finding is None:
            said = {"correct": True, "source": "m", "signal_id": "m"}
        return outcome_row(Outcome(id=str(n), case_id="c", measurer=str(n), at=at, **said))

    outcomes = (outcome(n, *finding) for n, finding in enumerate(findings))
    rows = stored(Row("case", "c", "c"), signal("c", "m"), *outcomes)
    assert history(rows)["measurer"][0] == CaseFile("c", rows).outcome(None).measurer
    assert history(rows)["settled"][0] == is_settled(rows, None, ["answer"])
    rows = stored(*rows, signal("c", "ungraded"))
    assert history(rows)["settled"][0] == is_settled(rows, None, ["answer"])


@given(st.lists(st.tuples(names, st.none() | names, st.integers(1, 70)), min_size=1, max_size=4))
def test_a_panel_is_spelt_one_way(voices):
    columns = {"source": pl.String, "source_version": pl.String, "draws": pl.Int64}
    rows = pl.DataFrame(voices, columns, orient="row")
    single = panel_of((source, version_with_draws(*drawn)) for source, *drawn in voices)
    assert tuple(rows.select(members().sort()).to_series()) == single


def test_a_hashed_column_is_freed_without_a_garbage_collection():
    column = pl.lit(pl.Series(["text"] * 3))
    held = weakref.ref(column)
    gc.collect()  # So that none is due before the check.
    pl.select(sha256(column))
    del column
    assert held() is None
