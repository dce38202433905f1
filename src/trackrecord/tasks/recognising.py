"""Tells from some plain answers and their truths whether they are plainly more than labels."""

import polars as pl

from trackrecord.calibration.quantities.columns import amounts
from trackrecord.signals.signal import STAND_IN
from trackrecord.signals.values.amounts import NOT_FINITE
from trackrecord.signals.values.canonical import Answers
from trackrecord.signals.values.sentences import is_sentence, verdict

ANNOUNCEMENTS: dict[str | None, str] = {
    "free-text": "the answers are sentences, so they are taken for free text and compared by their words; "
    "to take them for labels, set `answers: null` in the policy",
    "quantity": "the answers are continuous, so they are taken for quantities, blended, and scored by their errors; "
    "to take them for labels, set `answers: null` in the policy",
    None: "the answers are not plainly sentences or quantities, so they are taken for labels; "
    "to take them for either, set `answers` in the policy",
}
_ENOUGH_CASES, _LEAST_VALUES = 5, 5
_NUMBERS, _REAL, _SELDOM = 0.9, 1 / 3, 0.3
"""Of quantities: the least share that are numbers, and that have a fraction, and the most that are the very same."""
_BY_LUCK = 0.1
_GAPS = ["NA", "N/A", "NULL", "<NA>"]
_SENTENCES, _OF_A_LABEL = 1 / 3, 0.4
"""The least share of answers that are sentences, and the share of those that recur where they are labels."""


def kind_of(answers: pl.DataFrame, so_far: Answers | None = None) -> Answers | None:
    """Return the kind of answer, or None for labels, from rows of `case_id`, `answer` and `truth`.

    A column `is_forecast` says which answers came with quantiles. `so_far` is what they were last taken for.
    """
    answers = answers.filter(~pl.col("answer").str.starts_with(STAND_IN))
    if _are_quantities(answers, so_far == "quantity"):
        return "quantity"
    return "free-text" if _are_sentences(answers) else None


def _are_quantities(answers: pl.DataFrame, were_so: bool) -> bool:
    """Whether the answers are numbers of many values, which seldom equal the truth or each other."""
    answer, truth = pl.col("answer"), pl.col("truth")
    stated = answers.filter(
        ~answer.str.contains(NOT_FINITE), answer.str.to_uppercase().is_in(_GAPS).not_()
    )
    numbers = stated.with_columns(answer=amounts(answer), truth=amounts(truth)).drop_nulls("answer")
    if numbers.is_empty() or len(numbers) < _NUMBERS * len(stated):
        return False
    if "is_forecast" in numbers.columns and 2 * numbers["is_forecast"].sum() >= len(numbers):
        return True
    known = numbers.drop_nulls("truth")
    is_known = known["case_id"].n_unique() >= _ENOUGH_CASES
    right = (known["answer"] == known["truth"]).sum() / max(len(known), 1)
    if were_so:
        return not (is_known and right > 2 * _SELDOM)
    is_real = numbers.select((answer % 1 != 0).mean() > _REAL).item()
    is_varied = numbers["answer"].n_unique() >= (
        _LEAST_VALUES if is_real else min(max(len(numbers) / 3, _LEAST_VALUES), 30)
    )
    if not is_known:
        rivals = numbers.filter(pl.col("case_id").is_duplicated())
        alike = rivals.select(pl.struct("case_id", "answer").is_duplicated().mean()).item()
        return (
            is_real
            and is_varied
            and rivals["case_id"].n_unique() >= _ENOUGH_CASES
            and alike < _SELDOM
        )
    hit, missed = (
        (answer == truth).filter(truth != 0).mean(),
        (answer - truth).abs().filter(answer != truth).median(),
    )
    if not is_real and known.select((hit > _BY_LUCK) & (missed >= 1 / _BY_LUCK)).item():
        return False  # Estimates that miss by so much would not be exact so often.
    # A weak model's sums follow the truth too, but are right now and then, and far off otherwise.
    closeness = known.select(pl.corr("answer", "truth", method="spearman").fill_nan(0)).item()
    follows = closeness > 0.8 or (is_real and (closeness > 0.1 or right == 0))
    return bool(is_varied and follows and right < (_SELDOM if is_real else _SELDOM * 2 / 3))


def _are_sentences(answers: pl.DataFrame) -> bool:
    """Long labels, such as the options of a quiz, recur word for word. Sentences seldom do."""
    long = answers.filter(pl.Series(map(is_sentence, answers["answer"]), dtype=pl.Boolean))
    if long.is_empty() or len(long) < _SENTENCES * len(answers):
        return False
    known = long.select("answer", "truth").drop_nulls()
    same = int((known["answer"] == known["truth"]).sum())
    stating = sum(
        not is_sentence(truth) and bool(verdict(said, truth)) for said, truth in known.rows()
    )
    if stating > 2 * same:
        return True
    recurs = pl.col("answer").is_duplicated() | pl.col("answer").eq_missing(pl.col("truth"))
    is_seldom = long.select(recurs.mean() < _OF_A_LABEL).item()
    return bool(is_seldom) and (len(known) > 0 or long["case_id"].n_unique() >= _ENOUGH_CASES)
