"""`Combiner`: a calibration and its error bound, fitted on frames."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, Self

import polars as pl
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from trackrecord.calibration.fit.votes import COLUMNS
from trackrecord.calibration.model import Calibration
from trackrecord.constrainer.constrainer import decide
from trackrecord.constrainer.inputs import RULES, DecisionInputs
from trackrecord.constrainer.parts import Limit
from trackrecord.constrainer.policy import Policy
from trackrecord.errors import Invalid, shown
from trackrecord.io.importing.unstored import Read, read_unstored
from trackrecord.io.options import ReadOptions
from trackrecord.io.reading import Table
from trackrecord.learning import fit_notes
from trackrecord.learning.error_bound import as_limit, certifiers_of, panel_heard
from trackrecord.learning.frames import SUMMARY, Answered, answered_cases, summary
from trackrecord.learning.scoring import as_scores
from trackrecord.outcomes.outcome import Outcome
from trackrecord.signals.signal import PLAIN, PRECEDENT, Signal
from trackrecord.signals.values.canonical import Answers
from trackrecord.signals.values.labels import label
from trackrecord.store.grades import training_grades
from trackrecord.store.history.unstored import history_of
from trackrecord.tasks.labels import PLAIN_SCHEMA
from trackrecord.tasks.recognising import kind_of
from trackrecord.tasks.task import USUAL_COVERAGE, Task

_MOST_RECOGNISED = 5000
_NO_FLAGS = (
    "The flags are those of `trackrecord import`. For --answers, Combiner has answers=. For any "
    "other, change the frame: rename or convert the column, or drop the rows."
)


class Combiner(BaseEstimator):  # type: ignore[misc]
    """Learns how to weigh sources from their past answers, and decides new cases, with no store.

    It gives what a `Ledger` gives for the same undated rows after `calibrate` and `decide`.

    Args:
        max_error: The highest share of accepted answers that may be wrong. With None, an answer
            is accepted from `min_probability`.
        confidence: The chance that `max_error` holds.
        min_probability: The least probability of an accepted answer.
        answers: How answers and truths are read, as in `import_tables`.
        coverage: How often the interval of a quantity should hold the truth.
        tolerance: How far off a quantity may be, and still be right, as in `Policy`.

    Attributes:
        calibration_: The fitted curves and weights.
    """

    def __init__(
        self,
        max_error: float | None = None,
        *,
        confidence: float = 0.9,
        min_probability: float = 0.5,
        answers: Literal[Answers, "exact"] | None = None,
        coverage: float = USUAL_COVERAGE,
        tolerance: float | str | None = None,
    ) -> None:
        self.coverage = coverage
        self.tolerance = tolerance
        self.max_error = max_error
        self.confidence = confidence
        self.min_probability = min_probability
        self.answers = answers

    def fit(self, signals: Table, truths: Any = None) -> Self:
        """Fit the sources, and keep the held-out scores that certify the bound.

        Args:
            signals: A Polars or pandas frame of the sources' answers, read as an import reads it.
            truths: A frame with `case_id` and `truth`, or a mapping from the one to the
                other. By default, the truth column of `signals`. A column `correct` of `signals`
                grades single answers. A case with neither is pending.
        """
        # A frame has nulls of its own, so no word such as "n/a" stands for one.
        options = ReadOptions.of(answers=self.answers, missing=[""])
        read = _read([signals] if truths is None else [signals, _as_table(truths)], options)
        answers = None if self.answers == "exact" else self.answers or _recognised(read)
        policy = Policy.of(**self.get_params() | {"answers": answers})
        task, now = policy.task_of(PLAIN_SCHEMA), datetime.now(UTC)
        cases = answered_cases(read.signals, lambda *_: task)
        said = [signal for _, own in cases for signal in own]
        details = [case for case, _ in cases]
        history = history_of(details, said, _outcomes(read, cases, task), policy, now)
        votes = task.votes(training_grades(history, COLUMNS, now), task.comparison())
        votes = votes.with_columns(heard=True)
        if task.is_quantity and policy.max_error and policy.tolerance is None:
            raise Invalid(
                "a quantity is right only within a tolerance, so max_error needs one", "tolerance"
            )
        if not votes["known"].any():
            raise Invalid(
                f"nothing can be learnt: {'; '.join(fit_notes.left_out(votes))}", "truths"
            )
        fit, scored = task.train(votes)
        fit = fit.model_copy(update={"caveat": fit_notes.caveat(scored)})
        self.calibration_ = Calibration(
            number=1, version=1, fitted_at=now, schemas={PLAIN: fit}, rules=RULES
        )
        self._scores, self._policy = as_scores(scored, votes, PLAIN), policy
        self._options = (
            options.model_copy(update={"answers": answers}) if task.is_quantity else options
        )
        return self

    def predict(self, signals: Table) -> pl.DataFrame:
        """Return a row for each case, in the order given, with the columns of `Ledger.decide`.

        Args:
            signals: As for `fit`.
        """
        check_is_fitted(self)
        task = self._policy.task_of(PLAIN_SCHEMA)
        inputs = partial(
            DecisionInputs,
            comparison=task.comparison(),
            version=1,
            at=datetime.now(UTC),
            policy=self._policy,
            calibration=self.calibration_,
            limit_for=self._limits(),
        )
        cases = answered_cases(_read([signals], self._options).signals, lambda *_: task)
        decisions = [
            decide(inputs(case.id, said, domain=case.domain, text=case.text))
            for case, said in cases
        ]
        for caveat in dict.fromkeys(filter(None, (own.caveat for own in decisions))):
            warnings.warn(caveat, stacklevel=2)
        return pl.DataFrame(map(summary, decisions), SUMMARY)

    def _limits(self) -> Callable[[Sequence[Signal]], Limit | None]:
        if (max_error := self._policy.max_error) is None:
            return lambda _: None
        fit = self.calibration_.schemas[PLAIN]
        certifier = certifiers_of(self._policy, PLAIN_SCHEMA, fit, self._scores, max_error)[None]
        return lambda heard: as_limit(certifier.bound(panel_heard(heard)))


def _read(tables: Sequence[Table], options: ReadOptions) -> Read:
    """Read the tables, and warn of what an import would note."""
    try:
        read = read_unstored(tables, options)
    except Invalid as error:
        if " --" in str(error):
            error.add_note(_NO_FLAGS)
        raise
    for note in read.notes:
        warnings.warn(note, stacklevel=3)
    if any(row["source"] == PRECEDENT for row in read.signals):
        raise Invalid(f"the source {PRECEDENT!r} is a store's own; rename it", "signals")
    return read


def _recognised(read: Read) -> Answers | None:
    rows = [
        (row["case_id"], label(row["answer"]), truth and label(truth))
        for row in read.signals[-_MOST_RECOGNISED:]
        for truth in [read.truths.get(row["case_id"])]
        if row["answer"] is not None
    ]
    columns = dict.fromkeys(("case_id", "answer", "truth"), pl.String)
    answers = pl.DataFrame(rows, columns, orient="row", strict=False)
    if kind := "quantity" if read.are_quantities else kind_of(answers):
        warnings.warn(f"the answers are taken for {kind}; pass answers= to choose", stacklevel=3)
    return kind


def _as_table(truths: Any) -> Table:
    """Return truths as a table. A series or a list might go by case or by row, so neither is taken."""
    if hasattr(truths, "columns"):
        return truths
    if not isinstance(truths, Mapping):
        raise Invalid(
            f"truths is a {type(truths).__name__}, which does not say whose they are; give a frame "
            "with case_id and truth, or a dict by case_id, or leave them in a column of the signals",
            "truths",
        )
    rows = [{"case_id": case_id, "truth": truth} for case_id, truth in truths.items()]
    return rows or {"case_id": [], "truth": []}


def _outcomes(read: Read, cases: Sequence[Answered], task: Task) -> list[Outcome]:
    truths = read.truths
    grades = [
        Outcome(
            id=own.id, case_id=own.case_id, source=own.source, signal_id=own.id, correct=correct
        )
        for _, said in cases
        for own in said
        if (correct := read.signals[int(own.id)].get("correct")) is not None
    ]
    known = [case.id for case, said in cases if said and case.id in truths]
    if not (known or grades):
        ids = shown([case.id for case, _ in cases[:3]]), shown(list(truths)[:3])
        problem = "no answered case has a truth: the signals have the ids {}, and the truths {}"
        raise Invalid(problem.format(*ids), "truths")
    return grades + [
        Outcome(id=own, case_id=own, measurer="fit", truth=task.read(truths[own], "truth"))
        for own in known
    ]
