"""Tells from some plain answers and their truths whether they are plainly more than labels."""

import polars as pl

from trackrecord.signals.signal import STAND_IN
from trackrecord.signals.values.canonical import Answers
from trackrecord.signals.values.sentences import is_sentence, verdict

ANNOUNCEMENTS: dict[str | None, str] = {
    "free-text": "the answers are sentences, so they are taken for free text and compared by their words; "
    "to take them for labels, set `answers: null` in the policy",
    None: "the answers are no longer plainly sentences, so they are taken for labels; "
    "to keep them as free text, set `answers: free-text` in the policy",
}
_ENOUGH_CASES = 5
_SENTENCES, _OF_A_LABEL = 1 / 3, 0.4
"""The least share of answers that are sentences, and the share of those that recur where they are labels."""


def kind_of(answers: pl.DataFrame) -> Answers | None:
    """Return the kind of answer, or None for labels, from rows of `case_id`, `answer` and `truth`."""
    answers = answers.filter(~pl.col("answer").str.starts_with(STAND_IN))
    return "free-text" if _are_sentences(answers) else None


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
