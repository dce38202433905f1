"""Recognises columns by their usual names."""

import re
import unicodedata
from collections.abc import Sequence

from trackrecord.io.options import ReadOptions

ASKED_AS = "asked_as"
"""The column that marks a file of labels."""
_USUAL = {
    "case_id": "case_id, case, custom_id, item_id, unit_id, question_id, example_id, sample_id, doc_id, task_id, "
    "input_id, qid, id, uid, item, task, index",
    "source": "source, model, model_name, model_id, source_name, worker, worker_id, annotator, "
    "rater, forecaster, classifier, system, agent, llm",
    "source_version": "source_version, model_version",
    "answer": "answer, prediction, predicted, pred, predicted_label, pred_label, predicted_answer, "
    "extracted_answer, model_answer, y_pred, forecast, response, output",
    "confidence": "confidence, conf, confidence_score, certainty",
    "probability": "probability, prob, proba, p, y_prob, y_score",
    "probabilities": "probabilities, probs, class_probabilities, distribution",
    "quantiles": "quantiles",
    "sample": "epoch, sample, draw, repeat, sample_index, sample_idx, sample_number",
    "cost": "cost, cost_usd, usd_cost, total_cost",
    "tokens": "tokens, total_tokens",
    "latency": "latency, latency_s, latency_seconds, latency_ms",
    "at": "at, timestamp, time, datetime, date, created_at, predicted_at, answered_at",
    "text": "text, question, input, prompt, query, sentence",
    "domain": "domain, category, topic",
    "subject": "subject_id",
    "schema_id": "schema_id",
    "truth": "truth, ground_truth, true_label, correct_answer, gold, gold_label, gold_answer, "
    "true_answer, expected, expected_answer, target, actual, y_true, observed, obs, y",
    "correct": "correct, is_correct",
    "graded_by": "graded_by, grader",
    "success": "thumbs, thumb, thumbs_up",
    "resolved_at": "resolved_at, resolved, resolution_date, outcome_at",
    "plan_route": "plan_route",
}


def plain(name: str) -> str:
    """Strip a name of its letter case, spacing and punctuation, so that `Case ID` and `caseId` read alike."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


NAMES = {role: [plain(name) for name in names.split(",")] for role, names in _USUAL.items()}
_KNOWN = {name for names in NAMES.values() for name in names} | {"label", "score"}


def is_known(name: str, options: ReadOptions) -> bool:
    return plain(name) in _KNOWN or plain(name) in map(
        plain, filter(None, options.columns.values())
    )


def find(columns: Sequence[str], name: str) -> str | None:
    return next((column for column in columns if name and plain(column) == name), None)


def is_unnamed(column: str) -> bool:
    return bool(re.fullmatch(r"unnamed\d*", plain(column)))
