"""Renders a decision for people."""

from typing import TYPE_CHECKING, Any

from trackrecord.record import to_json

if TYPE_CHECKING:
    from trackrecord.constrainer.decision import Agreement, Attribution, Decision

_WIDEST_VALUE = 60


def explain(decision: "Decision") -> str:
    about = f", subject {decision.subject}" if decision.subject else ""
    answer = "" if decision.answer is None else f" {_value(decision.answer)}"
    lines = [
        f"Case {decision.case_id}{about}: {decision.action}{answer}",
        _sentence(decision.reason),
    ]
    if decision.attribution:
        header = "source", "proposed", "claimed", "calibrated", "adds", ""
        overruled = decision.review is not None and decision.facts != decision.leading_facts
        rows = (_source_row(part, overruled) for part in decision.attribution)
        lines += ["", *_table([header, *rows])]
    for agreement in decision.agreement:
        lines += ["", *_fact_lines(agreement)]
    basis = f"calibration {decision.calibration}" if decision.calibration else "no calibration"
    policy = f"policy {decision.policy}" if decision.policy else "the default policy"
    if decision.limit:
        policy += f", with an error bound of {decision.limit.max_error * 100:g}%"
    consensus = f"Enough sources agree on {decision.consensus:.0%} of the facts"
    return "\n".join([*lines, "", f"{consensus}, under {basis} and {policy}."])


def percent(share: float | None) -> str:
    """Never rounds a doubt up to certainty."""
    if share is None:
        return "-"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def _source_row(part: "Attribution", overruled: bool) -> tuple[str, ...]:
    stance = ("", "overruled")[part.agreed] if overruled else ("disagreed", "agreed")[part.agreed]
    return (
        part.source,
        _value(part.answer),
        percent(part.confidence),
        percent(part.calibrated),
        "-" if part.contribution is None else f"{part.contribution:+.2f}",
        f"left out: {part.excluded}" if part.excluded else stance,
    )


def _fact_lines(agreement: "Agreement") -> list[str]:
    if not agreement.candidates:
        return [f"{agreement.fact}: no source gave it"]
    rows = [(agreement.fact, "sources", "their sum", "lean", "probability")]
    for c in agreement.candidates:
        sums = (f"{sum(c.contributions):+.2f}", f"{c.lean or 0:+.2f}", percent(c.probability))
        rows.append((_value(c.value), str(len(c.sources)), *sums))
    if agreement.candidates[0].probability is None:
        return _table([row[:2] for row in rows])
    rest = max(0, 1 - sum(c.probability or 0 for c in agreement.candidates))
    return _table([*rows, ("none of these", "", "", "", percent(rest))])


def _table(rows: list[Any]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ((cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
    return [f"  {'  '.join(row)}".rstrip() for row in cells]


def _value(value: Any) -> str:
    text = to_json(value)
    return text if len(text) <= _WIDEST_VALUE else f"{text[: _WIDEST_VALUE - 1]}…"


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
