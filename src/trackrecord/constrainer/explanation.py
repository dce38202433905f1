"""Renders the parts of a decision for people."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from trackrecord.calibration.plans.plan import PLAN
from trackrecord.calibration.quantities.forecast import OTHERS, Forecast, Part
from trackrecord.constrainer.parts import Attribution, Limit, MissLimit, Route
from trackrecord.record import to_json
from trackrecord.signals.values.amounts import amount_in
from trackrecord.tasks.support import Agreement, Price, Support

_WIDEST_VALUE = 60
_MOST_UNBACKED = 10
_SLIGHT_WEIGHT = 0.005
Cells = tuple[str, ...]


def sources(
    attribution: Sequence[Attribution], agreement: Sequence[Agreement], is_overruled: bool
) -> str:
    if not attribution:
        return ""
    header = "source", "proposed", "claimed", "calibrated", "adds log-odds", ""
    return _table(
        [
            header,
            *(_source_row(part, _stance(part, agreement, is_overruled)) for part in attribution),
        ]
    )


def candidates(agreement: Agreement) -> str:
    if not agreement.candidates:
        return f"{agreement.fact}: no source gave it"
    header = agreement.fact, "sources", "their sum", "class bias", "probability"
    shown = [c for n, c in enumerate(agreement.candidates) if c.sources or n < _MOST_UNBACKED]
    rows = [header, *map(_candidate_row, shown)]
    if agreement.candidates[0].probability is None:
        rows = [row[: 3 if agreement.candidates[0].contributions else 2] for row in rows]
    if agreement.candidates[0].overlaps:
        shares = (percent(fmean(c.overlaps.values()) if c.overlaps else None) for c in shown)
        cells = "words that others share", *shares
        rows = [(*row[:2], cell, *row[2:]) for row, cell in zip(rows, cells, strict=True)]
    if agreement.candidates[0].probability is None:
        return _table(rows)
    if agreement.exclusive:
        rest = max(0, 1 - sum(candidate.probability or 0 for candidate in shown))
        rows.append(("none of these", "", "", "", percent(rest)))
    if any(candidate.listed for candidate in shown):
        listed = ["probabilities add", *(f"{sum(c.listed.values()):+.2f}" for c in shown), ""]
        rows = [(*row[:3], cell, *row[3:]) for row, cell in zip(rows, listed, strict=False)]
    return (
        _table(rows) if agreement.exclusive else f"{_table(rows)}\n  Several of these can be right."
    )


def interval(forecast: Forecast) -> str:
    if forecast.coverage is None:
        own = "" if forecast.low is None else f", and so is its interval, {_between(forecast)}"
        return f"it is the median of the sources{own}; no outcome has shown how far off that may be"
    return f"the truth lies {_between(forecast)} with a probability of {forecast.coverage * 100:g}%"


def blend(agreement: Agreement, attribution: Sequence[Attribution]) -> str:
    """Show each source's part in the forecast of a quantity."""
    if (forecast := agreement.forecast) is None:
        return ""
    rows = [("source", agreement.fact, "usually off by", "weight", "")]
    for own in attribution:
        part = forecast.parts.get(own.source, Part(left_out=own.excluded))
        bias = "-" if part.bias is None else f"{part.bias:+,.4g}"
        stance = f"left out: {part.left_out}" if part.left_out else ""
        rows.append(
            (own.source, _number(own.facts.get(agreement.fact)), bias, percent(part.weight), stance)
        )
    if others := forecast.parts.get(OTHERS):
        rows.append(("other sources", "", "", percent(others.weight), ""))
    rest = 1 - sum(own.weight or 0 for own in forecast.parts.values())
    if forecast.coverage and abs(rest) >= _SLIGHT_WEIGHT:
        rows.append(("the rest", "", "", percent(rest), "follows the usual truth of such cases"))
    shown = rows if forecast.coverage else [(*row[:2], row[-1]) for row in rows]
    lines = [
        _table(shown),
        f"  The {agreement.fact} is {value(forecast.point)}: {interval(forecast)}.",
    ]
    if (probability := agreement.candidates[0].probability) is not None:
        lines.append(f"  It is within tolerance with a probability of {percent(probability)}.")
    return "\n".join(lines)


def _number(answer: Any) -> str:
    return value(answer) if (number := amount_in(answer)) is None else f"{number:.7g}"


def _between(forecast: Forecast) -> str:
    return f"from {value(forecast.low)} to {value(forecast.high)}"


def prices(priced: Sequence[Price]) -> str:
    rows = [
        (value(p.value), percent(p.probability), f"{p.expected_cost:.3g}", _terms(p))
        for p in priced
    ]
    return (
        _table([("answer", "probability", "expected cost", "chance × cost, by truth"), *rows])
        if rows
        else ""
    )


def route(taken: Route | None) -> str:
    if taken is None:
        return ""
    if taken.plan is None:
        return f"It followed no plan: {taken.reason}."
    turns = [
        " and ".join(own.sources)
        + ("" if own.probability is None else f" at {percent(own.probability)}")
        for own in taken.waves
    ]
    asked = ", then ".join(["memory"] * taken.with_memory + turns) or "nobody"
    if taken.why == "exploring":
        return f"{taken.reason}, as this one did. It is decided by the plan, which asks {asked}."
    return f"It asked {asked}. It followed {taken.reason if taken.reason == PLAN else f'the plan “{taken.reason}”'}."


def miss(limit: MissLimit) -> str:
    if limit.threshold is None:
        return ""
    return (
        f"To miss at most {limit.max_miss * 100:g}% of {value(limit.label)}, another answer is accepted "
        f"only while its chance, here {small_percent(limit.chance)}, is under {small_percent(limit.threshold)}."
    )


def basis(
    consensus: float | None, calibration: int | None, policy: int, limit: Limit | None
) -> str:
    fitted = f"calibration {calibration}" if calibration else "no calibration"
    governed = f"policy {policy}" if policy else "the default policy"
    if limit:
        governed += f", with an error bound of {limit.max_error * 100:g}%"
    if consensus is None:
        return f"It was decided under {fitted} and {governed}."
    return f"Enough sources agree on {consensus:.0%} of the facts, under {fitted} and {governed}."


def percent(share: float | None) -> str:
    """Format a share as a percentage, never rounding a doubt up to 100%."""
    if share is None:
        return "-"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def small_percent(share: float | None) -> str:
    return "-" if share is None else f"{share * 100:.3g}%"


def percents_apart(first: float, second: float) -> tuple[str, str]:
    """Format two shares with as many decimals as tell them apart."""
    pairs = [(percent(first), percent(second))]
    pairs += [(f"{first:.{places}%}", f"{second:.{places}%}") for places in range(2, 9)]
    return next(((a, b) for a, b in pairs if a != b), pairs[0])


def as_text(answer: Any) -> str:
    return answer if isinstance(answer, str) else to_json(answer)


def value(answer: Any) -> str:
    text = to_json(answer)
    return text if len(text) <= _WIDEST_VALUE else f"{text[: _WIDEST_VALUE - 1]}…"


def sentence(text: str) -> str:
    """Give a note a capital and a full stop. A setting's name, such as `right_if`, stays as it is."""
    is_a_name = "_" in text.partition(" ")[0]
    return f"{text if is_a_name else text[0].upper() + text[1:]}."


def _source_row(part: Attribution, stance: str) -> Cells:
    adds = "-" if part.contribution is None else f"{part.contribution:+.2f}"
    chances = percent(part.confidence), percent(part.calibrated)
    source = part.source if part.draws == 1 else f"{part.source} ({part.draws} draws)"
    return source, value(part.answer), *chances, adds, stance


def _stance(part: Attribution, agreement: Sequence[Agreement], is_overruled: bool) -> str:
    if part.excluded:
        return f"left out: {part.excluded}"
    if is_overruled:
        return "overruled" if part.agreed else ""
    if part.agreed:
        return "agreed"
    won = [
        own.fact for own in agreement if own.candidates and part.source in own.candidates[0].sources
    ]
    return f"agreed only on {', '.join(won)}" if 0 < len(won) < len(agreement) else "disagreed"


def _candidate_row(candidate: Support) -> Cells:
    sums = f"{sum(candidate.contributions):+.2f}", f"{candidate.lean or 0:+.2f}"
    supporters = str(len(candidate.sources))
    return value(candidate.value), supporters, *sums, percent(candidate.probability)


def _terms(price: Price) -> str:
    largest = sorted(price.parts.items(), key=lambda part: -part[1])[:_MOST_UNBACKED]
    return " + ".join(
        f"{part:.3g} for {truth or 'any other'}" for truth, part in largest if round(part, 6)
    )


def _table(rows: Sequence[Cells]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = (map(str.ljust, row, widths) for row in rows)
    return "\n".join(f"  {'  '.join(cells)}".rstrip() for cells in padded)
