"""Values agree exactly unless a schema declares a tolerance, and no form drops what it cannot keep."""

import json
from typing import Annotated

import numpy as np
import polars as pl
import pytest
from pydantic import BaseModel, Field

from trackrecord import Invalid, Policy, Rejected


def agree(ledger, a, b, **details):
    """By the decision and by the grade, which must say the same."""
    case = ledger.case(repr((a, b)), **details)
    case.propose("a", a), case.propose("b", b)
    is_accepted = case.decide().action == "accept"
    case.resolve(b)
    assert ledger.history("a", case_id=case.id)["correct"].item() == is_accepted
    return is_accepted


def test_plain_answers_agree_only_where_they_are_one_value(ledger):
    same = (0.1 + 0.2, 0.3), (3, "3.0"), (2.5, "2.50"), (np.float32(0.1), 0.1), (True, "TRUE")
    other = (
        (12345.67, 12354.67),
        (2024.0, 2025),
        (1e15, 1e15 + 1),
        ("3.10", "3.1"),
        ("250.0", "250"),
        ("1e3", "1000"),
        (5, "5 km"),
    )
    assert [pair for pair in (*same, *other) if agree(ledger, *pair)] == list(same)
    ledger.calibrate()
    assert ledger.verify().ok


def test_a_number_keeps_its_unit_and_its_scale(ledger):
    ledger.set_policy(Policy(answers="number"))
    same = (
        ("60%", "0.6"),
        ("3/5", "60%"),
        ("60%", "60"),
        ("5 km", "5"),
        ("5 km", "5 kilometres"),
        ("18 eggs", "$18"),
        ("US$5", "$5"),
        ('"7"', "7 km"),
    )
    other = (
        ("0.6%", "0.6"),
        ("60%", "$60"),
        ("60%", "6"),
        ("5 km", "5 m"),
        ("50 cents", "$50"),
        ("€50", "$50"),
        ("20 °C", "20 °F"),
        ("$5m", "$5"),
        ("5 bn", "5"),
        ("5 lakh", "5 crore"),
        ("5万", "5"),
        ("3 pm", "3 am"),
        ("US$5", "A$5"),
        ("5 кг", "5 \u0433"),
        ("5'", '5"'),
    )
    assert [pair for pair in (*same, *other) if agree(ledger, *pair)] == list(same)


def imported(ledger, answers, truths, /, **options):
    rows = pl.DataFrame(
        {"id": range(len(answers)), "source": "m", "answer": answers, "truth": truths}
    )
    ledger.import_tables(rows, **options)
    return ledger.history(oldest_first=True)


def test_a_file_in_which_a_spelling_may_matter_is_refused(ledger):
    versions = ["3.10", "3.9", "3.11"], ["3.1", "3.10", "3.11"]
    with pytest.raises(Invalid, match=r"3\.10.*--answers number, or --answers text"):
        imported(ledger, *versions)
    assert imported(ledger, *versions, answers="text")["correct"].to_list() == [False, False, True]


def test_spellings_that_meet_no_truth_stay_as_text(ledger):
    for _ in range(2):
        found = imported(ledger, ["1.50", "1.5", "2.0"], ["7", "7", "2"])
        assert found.select("answer", "correct").rows()[:2] == [("1.50", False), ("1.5", False)]
        assert found["correct"][2]


def test_a_truth_that_meets_such_a_spelling_in_the_store_is_refused(ledger):
    imported(ledger, ["3.10", "3.9"], [None, None])
    with pytest.raises(Invalid, match=r"the store has 3\.10"):
        ledger.import_tables([{"id": "0", "truth": "3.1"}, {"id": "1", "truth": "3.9"}])


def test_a_cell_keeps_its_spelling_and_meets_a_later_one_as_a_number(ledger):
    assert imported(ledger, ["2.50", "3.10"], [None, None])["answer"].to_list() == ["2.50", "3.10"]
    ledger.import_tables([{"id": "0", "truth": "2.5"}])
    ledger.case("1").resolve("3.10")
    assert ledger.history()["correct"].to_list() == [True, True]


def admitted(ledger, fact, value):
    ledger.add_schema(name := json.dumps(fact), {"properties": {"v": fact}})
    try:
        return ledger.case(name, schema=name).propose("a", {"v": value}).facts["v"]
    except Rejected:
        return Rejected


def money(**terms):
    return {"x-canonical": {"form": "money", **terms}}


TIME = {"x-canonical": "time"}
READINGS = [
    (money(currency="USD"), {"$3.499": 3.5, "$1,234": 1234, "50¢": Rejected, "$12⁹⁹": Rejected}),
    (money(currency="EUR"), {"1.234,50 €": 1234.5, "1,799 €": Rejected, "1.799 €": Rejected}),
    (money(currency="KWD"), {1.234: 1.234}),
    (money(), {"1,234.50": 1234.5, "$50": Rejected, "5M": Rejected, "1.005": Rejected}),
    (
        TIME,
        {
            1700000000: "2023-11-14T22:13:20Z",
            1700000000000: "2023-11-14T22:13:20Z",
            45000: Rejected,
            "2026": Rejected,
            "2026030412": Rejected,
        },
    ),
    ({"x-canonical": {"form": "time", "unix": "seconds"}}, {45000: "1970-01-01T12:30:00Z"}),
    ({"x-canonical": "text"}, {"10²": "10^2"}),
    ({"multipleOf": 0.01}, {19.99: 19.99, 19.995: Rejected}),
    ({"pattern": r"^\d{2}$"}, {"12": "12", "١٢": Rejected, "12\n": Rejected}),
    ({"pattern": r"^(?!0)[\w$]+\b$"}, {"a$_1": "a$_1", "é": Rejected, "12\n": Rejected}),
    ({"pattern": r"^[^\W\d]+[\D]$"}, {"abé": "abé", "ab1": Rejected, "éa": Rejected}),
]


@pytest.mark.parametrize(("fact", "expected"), READINGS, ids=lambda part: str(part)[:40])
def test_a_value_has_one_reading_or_is_refused(ledger, fact, expected):
    assert {value: admitted(ledger, fact, value) for value in expected} == expected


class Bill(BaseModel):
    total: Annotated[float, Field(json_schema_extra=money())] | None


DEFINED = {"$defs": {"sum": money()}}
SUM = {"$ref": "#/$defs/sum"}


@pytest.mark.parametrize(
    "schema",
    [
        Bill,
        DEFINED | {"properties": {"total": SUM}},
        DEFINED | {"properties": {"total": {"allOf": [SUM]}}},
    ],
)
def test_a_form_applies_behind_a_reference_or_an_optional(ledger, schema):
    ledger.add_schema("bill/1", schema)
    assert ledger.case("c", schema="bill/1").propose("a", {"total": "12,344.50"}).facts == {
        "total": 12344.5
    }


@pytest.mark.parametrize(
    "other",
    [
        {"properties": {"price": SUM}},
        {"anyOf": [SUM, {"type": "string"}]},
        {"if": {}, "then": SUM},
        {"items": {"x-compare": "exact"}},
    ],
)
def test_a_form_that_could_not_apply_is_refused(ledger, other):
    with pytest.raises(Invalid, match="where it cannot apply"):
        ledger.add_schema("bill/1", DEFINED | {"properties": {"total": SUM, "other": other}})
