"""`Combiner`: a calibration and its error bound, fitted on frames."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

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
from trackrecord.learning import fit_notes
from trackrecord.learning.error_bound import as_limit, certifiers_of, panel_heard
from trackrecord.learning.frames import SUMMARY, Answered, answered_cases, as_polars, summary
from trackrecord.learning.scoring import as_scores
from trackrecord.outcomes.outcome import Outcome
from trackrecord.signals.signal import PLAIN, PRECEDENT, Signal
from trackrecord.signals.values.canonical import Answers
from trackrecord.store.grades import training_grades
from trackrecord.store.history.unstored import history_of
from trackrecord.tasks.labels import PLAIN_SCHEMA
from trackrecord.tasks.task import Task


class Combiner(BaseEstimator):  # type: ignore[misc]
    """Learns how to weigh sources from their past answers, and decides new cases, with no store.

    It gives what a `Ledger` gives for the same undated rows after `calibrate` and `decide`.

    Args:
        max_error: The highest share of accepted answers that may be wrong. With None, an answer
            is accepted from `min_probability`.
        confidence: The chance that `max_error` holds.
        min_probability: The least probability of an accepted answer.
        answers: How answers and truths are read, as in `Policy`.

    Attributes:
        calibration_: The fitted curves and weights.
    """

    def __init__(
        self,
        max_error: float | None = None,
        *,
        confidence: float = 0.9,
        min_probability: float = 0.5,
        answers: Answers | None = None,
    ) -> None:
        self.max_error = max_error
        self.confidence = confidence
        self.min_probability = min_probability
        self.answers = answers

    def fit(self, signals: Any, truths: Any) -> Self:
        """Fit the sources, and keep the held-out scores that certify the bound.

        Args:
            signals: A Polars or pandas frame with `case_id`, `source` and `answer`, and any of
                `confidence`, `domain`, `source_version`, `sample` and JSON `probabilities`.
            truths: A frame with `case_id` and `truth`, or a mapping from the one to the other.
                A case without a truth is pending.
        """
        policy = Policy.of(**self.get_params())
        task, now = policy.task_of(PLAIN_SCHEMA), datetime.now(UTC)
        cases = _cases(signals, task)
        outcomes = _outcomes(truths, {case.id for case, said in cases if said}, task)
        said = [signal for _, own in cases for signal in own]
        history = history_of([case for case, _ in cases], said, outcomes, task.comparison(), now)
        votes = task.votes(training_grades(history, COLUMNS, now), task.comparison())
        votes = votes.with_columns(heard=True)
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
        return self

    def predict(self, signals: Any) -> pl.DataFrame:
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
        decisions = (
            decide(inputs(case.id, said, domain=case.domain))
            for case, said in _cases(signals, task)
        )
        return pl.DataFrame(map(summary, decisions), SUMMARY)

    def _limits(self) -> Callable[[Sequence[Signal]], Limit | None]:
        if (max_error := self._policy.max_error) is None:
            return lambda _: None
        fit = self.calibration_.schemas[PLAIN]
        certifier = certifiers_of(self._policy, PLAIN_SCHEMA, fit, self._scores, max_error)[None]
        return lambda heard: as_limit(certifier.bound(panel_heard(heard)))


def _cases(signals: Any, task: Task) -> list[Answered]:
    rows = as_polars(signals, "signals", ("case_id", "source", "answer"))
    if "subject" in rows and rows["subject"].count():
        raise Invalid("a Combiner has no subjects; give each its own case_id", "signals")
    voice = rows.select(name for name in ("case_id", "source", "sample") if name in rows)
    if len(twice := voice.filter(voice.is_duplicated())):
        case_id, source, *_ = twice.row(0)
        problem = f"{shown(source)} answers case {shown(case_id)} twice"
        raise Invalid(f"{problem}; keep one row, or number them in a column sample", "signals")
    if PRECEDENT in rows["source"].cast(pl.String):
        raise Invalid(f"the source {PRECEDENT!r} is a store's own; rename it", "signals")
    return answered_cases(rows, {PLAIN: task})


def _outcomes(truths: Any, answered: set[str], task: Task) -> list[Outcome]:
    if isinstance(truths, Mapping):
        truths = {"case_id": list(truths), "truth": list(truths.values())}
    rows = as_polars(truths, "truths", ("case_id", "truth")).select("case_id", "truth")
    rows = rows.drop_nulls().filter(pl.col("case_id").is_in(answered)).unique(maintain_order=True)
    if rows.is_empty():
        raise Invalid("no case of signals has a truth; the case_id of both must match", "truths")
    if len(twice := rows.filter(pl.col("case_id").is_duplicated())):
        raise Invalid(f"case {shown(twice['case_id'][0])} has two different truths", "truths")
    return [
        Outcome(id=case_id, case_id=case_id, measurer="fit", truth=task.read(truth, "truth"))
        for case_id, truth in rows.iter_rows()
    ]
