import polars as pl
import pytest

from trackrecord import Policy, Rejected
from trackrecord.signals.values.numbers import written_number

READ = {
    "18": ["18 eggs", "18 in all", "18.00", r"\boxed{18}", "So 9 + 9 = 18.", "x\n#### 18"],
    "18 [$]": ["$18", "18 dollars", "$18.00", "USD 18", r"\$18", "18 [$]"],
    "18 [m**2]": ["It is 18 m^2", "18 square metres"],
    "5 [km/h]": ["5 km/h", "5 kilometers per hour"],
    "5 [km]": ["5 km", "5km", "5 Kilometres"],
    "5 [mW]": ["5 mW"],
    "5 [MW]": ["5 MW"],
    "50 [¢]": ["50 cents", "50¢"],
    "1250": ["1,250", r"1{,}250", "1.25k", "1.25e3", r"1.25 \times 10^{3}"],
    "0.5": ["1/2", r"\frac{1}{2}", "½", ".5", r"First 7, then \boxed{\dfrac{1}{2}}"],
    "-0.75": [r"\boxed{-\frac{3}{4}}", r"\frac{-3}{4}", "–0.75"],
    "3.5": ["3 1/2", "3½", r"3\frac{1}{2}"],
    "0.006": ["0.6%", "6‰"],
    "60 [%]": ["60%", r"60\%", "\uff16\uff10 percent"],
    "-14 [$]": ["-$14", "−14 dollars", "$-14"],
    "2000000": ["2 million"],
    "12345678901234567890123456789012345": ["12345678901234567890123456789012345"],
    None: ["none", "3 hours 45 minutes", "3:00 pm", "1,25", "1/0", "2^3", "2³", r"\sqrt{2}", "not 5",
           "3-4", "1.2.3", "<5", "H2O", "minus 5", "x != 5", "5!", "$1.5B", "3x", "x = 2 or x = 3"],
}  # fmt: skip


@pytest.mark.parametrize("number", READ)
def test_a_number_is_read_as_models_write_it(number):
    assert {text: written_number(text) for text in READ[number]} == dict.fromkeys(
        READ[number], number
    )


def test_what_cannot_be_read_stays_wrong_and_is_counted(ledger):
    answers = ["$1,250", "1250 km", "between 1250 and 1300", "1251"]
    rows = pl.DataFrame({"id": range(4), "model": "m", "answer": answers, "truth": "1,250.00"})
    imported = ledger.import_tables(rows, answers="number")
    assert ledger.history(oldest_first=True)["correct"].to_list() == [True, True, False, False]
    assert imported.unread == 1
    assert "between 1250 and 1300" in imported.notes[0]


def test_a_policy_reads_numbers_on_every_way_in(ledger):
    ledger.set_policy(Policy(domain="maths", answers="number"))
    ledger.case("other").propose("a", "$18")
    (case := ledger.case("sum", domain="maths")).propose("a", "$18")
    ledger.as_source("b").propose("sum", probabilities={"18 dollars": 0.3, "18": 0.3, "19": 0.4})
    ledger.import_tables(pl.DataFrame({"id": ["sum", "other"], "model": "c", "answer": "18.0 USD"}))
    assert case.decide().reason == "3 of 3 sources agree on answer"
    assert case.resolve(r"\boxed{18}").truth == {"answer": "18"}
    assert ledger.case("other").decide().action == "escalate"


def test_money_is_exact_to_the_minor_unit(ledger):
    money = {"x-canonical": {"form": "money", "currency": "EUR"}}
    ledger.add_schema("bill/1", {"properties": {"total": money, "real": {"type": "number"}}})
    case = ledger.case("c", schema="bill/1")
    for source, total in enumerate(
        ["€12,345.67", "12.345,67 EUR", "12 345,67", 12345.67, 12354.67]
    ):
        case.propose(str(source), {"total": total, "real": 12345.67 + 9 * (source == 4)})
    real, total = case.decide().agreement
    assert [[len(c.sources) for c in fact.candidates] for fact in (real, total)] == [[4, 1], [4, 1]]
    assert case.propose("9", {"total": "(1.234,00)"}).facts == {"total": -1234}
    for bad in ("$5", "1.234", "1,799 €", "5 million", "1.234.5"):
        with pytest.raises(Rejected, match="total"):
            case.propose("9", {"total": bad})


def test_the_time_form_takes_a_plain_date_and_a_null(ledger):
    due = {
        "type": ["string", "null"],
        "x-canonical": "time",
        "x-compare": {"rule": "time", "seconds": 0},
    }
    ledger.add_schema(
        "s/1", {"properties": {"due": due, "day": {"format": "date", "x-canonical": "time"}}}
    )
    case = ledger.case("c", schema="s/1")
    for source, date in enumerate(["2024-03-04", "March 4th, 2024", "4 Mar 2024", "20240304"]):
        stored = case.propose(str(source), {"due": date, "day": date}).facts
        assert stored == {"due": "2024-03-04T00:00:00Z", "day": "2024-03-04"}
    case.propose("blank", {"due": None})
    assert [c.value for c in case.decide().conflicts[0].candidates] == [
        "2024-03-04T00:00:00Z",
        None,
    ]
    with pytest.raises(Rejected, match="not a time"):
        case.propose("0", {"due": "03/04/2024"})


def test_a_forecast_of_a_quantity_is_called_one(ledger):
    cases = pl.DataFrame({"id": range(40), "truth": [10 + n * 0.37 for n in range(40)]})
    forecasts = cases.with_columns(prediction=pl.col("truth") + 0.3)
    assert "taken for quantities" in ledger.import_tables(forecasts, dry_run=True).notes[0]
    sums = cases.with_columns(prediction=pl.col("truth") + pl.col("id") % 2)
    assert not ledger.import_tables(sums, dry_run=True).notes
