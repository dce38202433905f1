"""The words that head a table's columns, on the dashboard and in the report."""

from typing import NamedTuple


class Header(NamedTuple):
    words: str
    help: str | None = None
    is_share: bool = False
    """Whether the column is shown as a percentage."""


def _share(words: str, help: str | None = None) -> Header:
    return Header(words, help, is_share=True)


_HEADERS = {
    "accepted": Header("Automated", "The cases that would be accepted with no person."),
    "accuracy": _share("Right", "The share of graded answers that were right."),
    "accuracy_a": _share("First right"),
    "accuracy_b": _share("Second right"),
    "accuracy_lost": _share("Accuracy lost without it"),
    "agreed": Header("Backs the leading answer"),
    "agreement": Header("Agreement", "1 is complete, and 0 what chance would give."),
    "aurc": Header(
        "Mean error, surest first", "The area under the risk-coverage curve. Lower is better."
    ),
    "auroc": Header(
        "Tells right from wrong", "AUROC of the confidence: 0.5 is chance, and 1 is perfect."
    ),
    "automated": _share("Automated"),
    "bias": Header("Bias", "The mean of the answer less the truth."),
    "bin": _share("Confidence from"),
    "brier": Header(
        "Brier score", "The mean squared gap between confidence and result. Lower is better."
    ),
    "calibrated": _share(
        "Calibrated", "What the source's record says that its confidence is worth."
    ),
    "calls": Header("Calls a case"),
    "case_id": Header("Case"),
    "claimed": _share("Mean confidence"),
    "claims_accuracy": _share(
        "Right, where stated", "Among the answers that came with a confidence."
    ),
    "confidence": _share("Confidence", "As the source gave it."),
    "contribution": Header("Weight", "What it adds to its own answer, in log-odds."),
    "correct": Header("Right"),
    "cost": Header("Cost of a case"),
    "coverage": _share(
        "Coverage", "The share of cases that it takes in, or of truths that intervals held."
    ),
    "covered": Header("Interval held"),
    "decision_correct": Header("Decision right"),
    "difference": _share("Lead of the first"),
    "early": Header("Too early", "Outcomes of cases that are too young to be a fair sample."),
    "ece": Header(
        "Calibration error", "The mean gap between confidence and accuracy, in bins (ECE)."
    ),
    "edge_type": Header("Relation"),
    "either_wrong": Header("Either wrong"),
    "error": _share("Wrong", "Among the automated cases."),
    "error_before": _share("Wrong before"),
    "error_since": _share("Wrong since"),
    "escalated": _share("Escalated"),
    "estimate": _share("Estimate", "Over all cases, labelled or not."),
    "gap": _share("Overconfident by", "Mean confidence less accuracy. Below 0, it is too modest."),
    "in_force": Header("In force"),
    "kappa": Header("Agreement beyond chance", "Cohen's kappa."),
    "latency": Header("Seconds", "The median."),
    "lead": _share("Lead of trackrecord"),
    "leading": Header("Leading answer", "The likeliest, by the sources alone."),
    "left_out": Header("Left out because"),
    "log_loss": Header("Log loss", "Lower is better."),
    "mae": Header("Mean error", "The mean distance from the truth."),
    "max_error": _share("Bound"),
    "mean_confidence": _share("Mean confidence"),
    "more_labels": Header(
        "Labels to go", "About how many more would narrow the interval to 5 points."
    ),
    "n": Header("Graded", "The answers or cases that the figures rest on."),
    "n_before": Header("Cases before"),
    "n_since": Header("Cases since"),
    "neighbour_overlap": _share(
        "Same neighbours", "Of a case's ten nearest, those that both models find."
    ),
    "other": Header("Other source"),
    "p_value": Header("p-value"),
    "pending": Header("No outcome yet"),
    "plain": _share("From labels alone"),
    "precision": _share("Precision", "Of its answers of this class, those that were right."),
    "probability": _share("Probability", "That the answer is right, by the calibration."),
    "real": _share("Really held"),
    "recall": _share("Recall", "Of the cases of this class, those that it found."),
    "relative_error": _share(
        "Mean error", "As a share of the answer or the truth, whichever is larger."
    ),
    "rmse": Header("RMS error", "The root of the mean squared error."),
    "schema_id": Header("Schema"),
    "share": _share("Share"),
    "smooth_ece": Header(
        "Calibration error", "The mean gap between confidence and accuracy (smoothed ECE)."
    ),
    "source_version": Header("Version"),
    "stated": _share("Stated"),
    "stated_coverage": _share("Stated coverage"),
    "threshold": _share("Threshold", "The least probability that is accepted."),
    "unknown": Header(
        "Overdue", "Accepted cases with no outcome. The bound counts them as errors."
    ),
    "verdict": Header("Verdict", "Whether confidence and results differ by more than chance."),
    "why": Header("Why it waits"),
    "wis": Header("Interval score", "The weighted interval score. Lower is better."),
    "worth": Header("Worth in plain labels"),
}
_ENDS = {"low": "From", "high": "To"}


def header(column: str) -> Header:
    """Return a column's header. The ends of an interval stand beside their figure, and take its form."""
    figure, _, end = column.rpartition("_")
    if figure and end in _ENDS:
        own = header(figure)
        return Header(_ENDS[end], f"An end of the 95% interval of “{own.words}”.", own.is_share)
    return _HEADERS.get(column, Header(column.replace("_", " ").capitalize()))
