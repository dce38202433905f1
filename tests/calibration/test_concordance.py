"""Agreement beyond chance and the confusion matrix, against published values."""

import json

import polars as pl
import pytest
from helpers import run, simulated
from sklearn.metrics import cohen_kappa_score, confusion_matrix


def imported(ledger, answers):
    rows = [
        (str(n), source, own)
        for source, said in answers.items()
        for n, own in enumerate(said)
        if own != "."
    ]
    ledger.import_tables(pl.DataFrame(rows, ["case_id", "source", "answer"], orient="row"))
    return ledger.reports()


def test_kappa_is_that_of_cohen_s_table(ledger):
    """Cohen (1960), "A coefficient of agreement for nominal scales", table 2: .492."""
    counts = {
        "11": 88,
        "12": 14,
        "13": 18,
        "21": 10,
        "22": 40,
        "23": 10,
        "31": 2,
        "32": 6,
        "33": 12,
    }
    pairs = [pair for pair, count in counts.items() for _ in range(count)]
    reports = imported(ledger, dict(zip("ab", zip(*pairs, strict=True), strict=True)))
    assert reports.agreement["kappa"].round(3).to_list() == [0.492, 0.492]


@pytest.mark.parametrize(
    ("answers", "alpha"),
    [
        ({"a": "0100000010", "b": "1110010000"}, 0.095),
        ({"a": "aabbdcccedda", "b": "babbbccceddd"}, 0.692),
        (
            {"a": "123321412...", "b": "1233224125.3", "c": ".3332342251.", "d": "12332441251."},
            0.743,
        ),
    ],
)
def test_alpha_is_that_of_krippendorff_s_examples(ledger, store, answers, alpha):
    """Krippendorff (2011), "Computing Krippendorff's alpha-reliability", examples A, B and C."""
    assert imported(ledger, answers).alpha == pytest.approx(alpha, abs=5e-4)
    assert f"alpha of all sources is {alpha}" in run("sources", store=store).stdout


def test_sources_that_never_vary_have_no_kappa_or_alpha(ledger):
    reports = imported(ledger, {"a": "xxx", "b": "xxx"})
    assert (reports.alpha, reports.agreement["kappa"].count()) == (None, 0)


def test_the_confusion_matrix_and_kappa_are_scikit_learn_s(ledger, store):
    ledger.import_tables(rows := simulated(200))
    first, second = (own.sort("case_id") for own in rows.partition_by("source")[:2])
    source = first["source"][0]
    expected = confusion_matrix(first["truth"], first["answer"])
    cells = ledger.reports().confusion.filter(source=source)
    assert cells["n"].to_list() == expected[expected > 0].tolist()
    row = ledger.scorecard(by_class=True).filter(source=source, label="b")["answers"][0]
    assert json.loads(row)["b"] == expected[1, 1]
    assert "→ d" in run("scorecard", "--by-class", store=store).stdout
    kappa = ledger.reports().agreement.filter(source=source, other=second["source"][0])["kappa"][0]
    assert kappa == pytest.approx(cohen_kappa_score(first["answer"], second["answer"]))
