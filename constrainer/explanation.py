"""Renders the parts of a decision for people."""

from collections.abc import Sequence
from typing import Any

from trackrecord.constrainer.parts import Agreement, Attribution, Limit, Support
from trackrecord.record import to_json

_WIDEST_VALUE = 60
Cells = tuple[str, ...]


def sources(attribution: Sequence[Attribution], is_overruled: bool) -> str:
    if not attribution:
        return ""
    header = "source", "proposed", "claimed", "calibrated", "adds", ""
    return _table([header, *(_source_row(part, is_overruled) for part in attribution)])


def candidates(agreement: Agreement) -> str:
    if not agreement.candidates:
        return f"{agreement.fact}: no source gave it"
    header = agreement.fact, "sources", "their sum", "lean", "probability"
    rows = [header, *map(_candidate_row, agreement.candidates)]
    if agreement.candidates[0].probability is None:
        return _table([row[: 3 if agreement.candidates[0].contributions else 2] for row in rows])
    if not agreement.exclusive:
        return f"{_table(rows)}\n  Several of these can be right."
    rest = max(0, 1 - sum(candidate.probability or 0 for candidate in agreement.candidates))
    return _table([*rows, ("none of these", "", "", "", percent(rest))])


def basis(consensus: float, calibration: int | None, policy: int, limit: Limit | None) -> str:
    fitted = f"calibration {calibration}" if calibration else "no calibration"
    governed = f"policy {policy}" if policy else "the default policy"
    if limit:
        governed += f", with an error bound of {limit.max_error * 100:g}%"
    return f"Enough sources agree on {consensus:.0%} of the facts, under {fitted} and {governed}."


def percent(share: float | None) -> str:
    """Never rounds a doubt up to certainty."""
    if share is None:
        return "-"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def value(answer: Any) -> str:
    text = to_json(answer)
    return text if len(text) <= _WIDEST_VALUE else f"{text[: _WIDEST_VALUE - 1]}…"


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _source_row(part: Attribution, is_overruled: bool) -> Cells:
    adds = "-" if part.contribution is None else f"{part.contribution:+.2f}"
    chances = percent(part.confidence), percent(part.calibrated)
    return part.source, value(part.answer), *chances, adds, _stance(part, is_overruled)


def _stance(part: Attribution, is_overruled: bool) -> str:
    if part.excluded:
        return f"left out: {part.excluded}"
    if is_overruled:
        return "overruled" if part.agreed else ""
    return "agreed" if part.agreed else "disagreed"


def _candidate_row(candidate: Support) -> Cells:
    sums = f"{sum(candidate.contributions):+.2f}", f"{candidate.lean or 0:+.2f}"
    backers = str(len(candidate.sources))
    return value(candidate.value), backers, *sums, percent(candidate.probability)


def _table(rows: Sequence[Cells]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = (map(str.ljust, row, widths) for row in rows)
    return "\n".join(f"  {'  '.join(cells)}".rstrip() for cells in padded)
