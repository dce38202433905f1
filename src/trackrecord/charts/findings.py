"""Each chart's finding in a sentence. Sentences are plain text, and may hold users' names."""

from typing import Any

import polars as pl

from trackrecord.calibration.metrics.contrast import Contrast
from trackrecord.calibration.metrics.drift import UNDATED
from trackrecord.calibration.risk.bounds import Bound
from trackrecord.errors import amount, several

_FEW = 20
"""Fewer cases than this get no verdict."""
_MOST_NAMED = 5


def payoff(methods: pl.DataFrame) -> str:
    if methods.is_empty():
        return (
            "No case has an outcome that grades every source yet, so there is nothing to compare."
        )
    ours, *others = methods.to_dicts()
    if ours["method"] != "trackrecord":
        return "There is no calibration with unseen cases yet. Calibrate to combine the sources."
    if ours["n"] < _FEW:
        return f"Too few to say: a comparison takes {_FEW} unseen cases with an outcome, and there are {ours['n']}."
    rival = max(others, key=lambda row: row["accuracy"])
    low, high, lead = rival["lead_low"] or 0, rival["lead_high"] or 0, rival["lead"] * 100
    if low == high == 0:
        return (
            f"No difference so far: combined decisions and the {rival['method']} are right on the very same "
            f"{ours['accuracy']:.1%} of {ours['n']:,} unseen cases."
        )
    verdict = "Yes" if low > 0 else "No" if high < 0 else "Too close to call"
    return (
        f"{verdict}: combined decisions are {ours['accuracy']:.1%} right on {ours['n']:,} unseen cases, "
        f"{abs(lead):.1f} points {'above' if lead >= 0 else 'below'} the {rival['method']} "
        f"(95% interval {low * 100:+.1f} to {high * 100:+.1f})."
    )


def belief(scorecard: pl.DataFrame) -> str:
    scored = scorecard.drop_nulls("verdict")
    if scored.is_empty() and scorecard["brier"].count():
        return "The labelled cases are not representative, so it cannot be told whose confidence to believe."
    if scored.is_empty():
        return "No graded signal gave a confidence, so sources are weighed by their accuracy alone."
    off = scored.filter(pl.col("verdict") != "consistent")
    if off.is_empty() and (most := max(scored["claims"])) < _FEW:
        return f"Too few to say: no source has more than {most} graded answers with a confidence."
    if off.is_empty():
        return "No source's confidence departs from its results by more than chance would explain."
    ranked = off.sort(pl.col("mean_confidence") - pl.col("claims_accuracy"))
    ends = (
        ranked.filter(verdict="overconfident").tail(1),
        ranked.filter(verdict="underconfident").head(1),
    )
    furthest = (
        f"The most {own['verdict']} is {own['source']}: on {several(own['claims'], 'answer')} it claims "
        f"{own['mean_confidence']:.0%}, and is right {own['claims_accuracy']:.0%} of the time."
        for own in pl.concat(ends).to_dicts()
    )
    return " ".join(
        [
            f"{len(off)} of {several(len(scored), 'source')} cannot be taken at their word.",
            *furthest,
        ]
    )


def of_sources(scorecard: pl.DataFrame, most: int = 8) -> list[str]:
    """Return the scorecard's notes on labels that are no fair sample, each with the sources that it is about."""
    rows = scorecard.filter(pl.col("note").str.contains("representative|no chance"))
    notes = rows.group_by("note", maintain_order=True).agg(pl.col("source").str.join(", "))
    return [f"for {sources}, {note}" for note, sources in notes.head(most).rows()]


def better(found: Contrast) -> str:
    row = found.overall.row(0, named=True)
    if row["difference"] is None:
        needed = f"the score {found.score}" if found.score else "a graded answer"
        return (
            f"{found.a} and {found.b} cannot be compared until each has {needed} on a matured case."
        )
    low, high = row["difference_low"], row["difference_high"]
    verdict = (
        f"{found.winner} is better"
        if found.winner
        else "It cannot be told which is better"
        if found.doubt
        else "Too close to call"
    )
    if found.score:
        a, b, lead = (amount(row[name]) for name in ("mean_a", "mean_b", "difference"))
        means = f"the mean {found.score} is {a} for {found.a} and {b} for {found.b}, on {several(row['n'], 'case')}"
        means += f", and {'lower' if found.lower_is_better else 'higher'} is better"
        if low is None:
            return f"It cannot be told which is better: {means}."
        return f"{verdict}: {means}. The difference is {lead} (95% interval {amount(low)} to {amount(high)})."
    scores = f"{found.a} is {row['accuracy_a']:.1%} right and {found.b} {row['accuracy_b']:.1%}"
    scores += f", on {several(row['n'], 'graded case')}"
    if low is None:
        return f"It cannot be told which is better: {scores}."
    interval = f"95% interval {low * 100:+.1f} to {high * 100:+.1f}"
    over = "Over all cases, graded or not, the" if found.is_over_all_cases else "The"
    return f"{verdict}: {scores}. {over} difference is {row['difference'] * 100:+.1f} points ({interval})."


def best_score(card: pl.DataFrame) -> str:
    """Describe the first row of one score's scorecard, as `Reports.scores` has it."""
    best = card.row(0, named=True)
    if best["mean"] is None:
        return f"No matured case has the score {best['score']} yet."
    side = "lowest" if best["lower_is_better"] else "highest"
    said = (
        f"{best['source']} has the {side} mean {best['score']}"
        if len(card) > 1
        else f"The mean {best['score']} of {best['source']}"
    )
    ends = (
        ""
        if best["mean_low"] is None
        else f" (95% interval {amount(best['mean_low'])} to {amount(best['mean_high'])})"
    )
    return f"{said}: {amount(best['mean'])} on {several(best['n'], 'case')}{ends}."


def backed(backing: pl.DataFrame) -> str:
    most, least = (backing.row(place, named=True) for place in (0, -1))
    return (
        f"A sentence that overlaps {most['overlap']} with the other sources' is right {most['accuracy']:.0%} of "
        f"the time, and one that overlaps {least['overlap']} is right {least['accuracy']:.0%} of the time."
    )


def domains_over(bounds: pl.DataFrame) -> list[str]:
    """Name the domains whose accepted cases are plainly wrong more often than the bound, which holds over all."""
    over = bounds.filter(pl.col("error_low") > pl.col("max_error")) if len(bounds) else bounds
    each = "; ".join(
        f"{own['error']:.0%} of {own['accepted']:,} in {own['domain'] or 'cases with no domain'}"
        for own in (
            over.sort("error", descending=True).head(_MOST_NAMED).to_dicts() if len(over) else ()
        )
    )
    more = f"; and in {len(over) - _MOST_NAMED} more domains" * (len(over) > _MOST_NAMED)
    remedy = (
        "A bound holds over all its domains together, so give such a domain a policy of its own"
    )
    return [
        f"some domains' accepted cases are wrong more often than the bound: {each}{more}. {remedy}"
    ] * bool(each)


def waiting(queue: pl.DataFrame) -> str:
    """Say how many cases of `Reports.queue` wait, and why."""
    nouns = {"audit": "audit", "escalation": "escalation", "asked": "requested label"}
    counts = queue["why"].value_counts().sort("why").rows()
    each = ", ".join(several(count, nouns[why]) for why, count in counts)
    return f"{several(len(queue), 'case waits', 'cases wait')} for a person: {each}."


def why_no_bound(scorecard: pl.DataFrame) -> str:
    if scorecard["mae"].count() and not scorecard["accuracy_low"].count():
        return (
            "These answers are quantities, which are right or wrong only within a tolerance. "
            "To automate under a bound, set a policy with a tolerance and a max_error."
        )
    return "A bound needs a calibration, and cases with outcomes."


def nearest_by_domain(errors: pl.DataFrame) -> str:
    """Name the source that is most often nearest, from `Reports.errors_by_domain`."""
    usual = errors.filter(pl.col("n") >= pl.max("n").over("domain") / 2)
    best = usual.sort("relative_error", "source").unique("domain", keep="first")
    source, wins = best["source"].value_counts().sort("count", "source").row(-1)
    where = f" in {wins} of {len(best)} domains" * (len(best) > 1)
    return (
        f"{source} has the smallest mean relative error{where}, each on the cases that it answered."
    )


def decided(counts: pl.DataFrame) -> str:
    """Sum up `Reports.probabilities`."""
    if counts.is_empty():
        return "No case has been decided yet."
    words = {
        "accept": "accepted",
        "escalate": "escalated",
        "reviewed": "answered by a person",
        "degrade": "given a fallback",
    }
    totals = counts.group_by("action").agg(pl.sum("cases")).sort("cases", "action", descending=True)
    each = ", ".join(f"{count:,} {words.get(action, action)}" for action, count in totals.rows())
    return f"{several(int(counts['cases'].sum()), 'case')} decided: {each}."


def specialists(cells: pl.DataFrame, is_filtered: bool = False) -> str:
    if cells.is_empty():
        return "No signal has been graded yet."
    if cells["source"].n_unique() == 1:
        return f"{cells['source'][0]} is the only graded source here, so there is none to compare it with."
    # A source leads if its whole interval lies above the next one's accuracy.
    ranked = cells.sort("accuracy", "source", descending=[True, False]).group_by("domain")
    runner_up = pl.col("accuracy").get(1, null_on_oob=True)
    is_clear = (pl.first("accuracy_low") > runner_up) & (pl.first("n") >= _FEW)
    domains = ranked.agg(pl.first("source"), is_clear=is_clear)
    leaders = domains.filter("is_clear")["source"].value_counts().sort("count", "source")
    tied = len(domains) - leaders["count"].sum()
    if len(domains) == 1:
        found = (
            "The best sources tie, or are too close to call"
            if tied
            else f"{leaders['source'][0]} has the strongest record"
        )
        if is_filtered:
            return f"{found} in the one domain that the filters leave."
        needed = "Label cases of other domains" if domains["domain"][0] else "Give cases a domain"
        return f"{found}. {needed} to see who specialises."
    if leaders.is_empty():
        return (
            f"In each of the {len(domains)} domains the best sources tie, or are too close to call."
        )
    leader, wins = leaders.row(-1)
    others = f", and others in {len(domains) - tied - wins}" * (len(leaders) > 1)
    ties = f" In {tied} the best tie, or are too close to call." * bool(tied)
    return f"{leader} clearly leads in {wins} of {len(domains)} domains{others}.{ties}"


def overlap(pairs: pl.DataFrame) -> str:
    top = pairs.sort(pl.col("same_mistake") / (pl.col("either_wrong") + 10), "source").row(
        -1, named=True
    )
    return (
        f"{top['source']} and {top['other']} are most alike: when either is wrong, "
        f"both give the same wrong answer {top['share']:.0%} of the time."
    )


def alike(pairs: pl.DataFrame) -> str:
    pairs = pairs.filter(pl.col("source") < pl.col("other"))
    copies = pairs.filter("near_copy").select(pl.format("{} and {}", "source", "other")).to_series()
    if len(copies):
        more = f", and {len(copies) - 5} more pairs" * (len(copies) > 5)
        return f"Near copies, which add little to each other: {'; '.join(copies.head(5))}{more}."
    top = pairs.sort(pl.col("n") >= 50, "agreement", "source").row(-1, named=True)
    return (
        f"No source is a near copy of another. {top['source']} and {top['other']} agree most, "
        f"on {top['agreement']:.0%} of {several(top['n'], 'answer')}."
    )


def estimated(estimates: pl.DataFrame) -> str:
    sources = estimates.filter(of="source").drop_nulls("estimate")
    if sources.is_empty():
        return "The labels do not allow an estimate of any source's accuracy."
    best = sources.row(sources["low"].arg_max() or 0, named=True)  # Not one that was lucky twice.
    return (
        f"The best-proven source is {best['name']}: {best['estimate']:.1%} right over "
        f"{several(best['cases'], 'case')} (95% interval {best['low']:.1%} to {best['high']:.1%}). "
        f"That is as sure as {several(best['worth'], 'plain label')} would be, and rests on {best['labels']:,}."
    )


def remembered(learning: pl.DataFrame) -> str:
    without, with_it = learning.sort("outcomes", "memory").tail(2).to_dicts()
    return (
        f"After {with_it['outcomes']:,} outcomes, decisions on the last {with_it['n']:,} cases are "
        f"{with_it['accuracy']:.1%} right with memory and {without['accuracy']:.1%} without. Under a 5% bound, "
        f"{with_it['automated']:.0%} are automated against {without['automated']:.0%}, and asking memory first "
        f"takes {with_it['calls']:.1f} model calls a case against {without['calls']:.1f}."
    )


def value(lost: pl.DataFrame) -> str:
    needed = lost.filter(pl.col("accuracy_lost_low") > 0)
    if needed.is_empty():
        return "Dropping any one source would cost no more accuracy than chance can explain."
    source, points = needed.select("source", pl.col("accuracy_lost") * 100).row(0)
    return (
        f"{source} adds the most: without it, accuracy falls {points:.1f} points. "
        f"{len(needed)} of {len(lost)} add more than chance."
    )


_VERBS = {"worse": "risen", "better": "fallen", "episode": "risen for a while"}
_MOST_CHANGES = 30
_HEALS = "It is certified again once enough recent cases are labelled."


def change(alerts: pl.DataFrame) -> str:
    if alerts.is_empty():
        return "No source's errors are seen to have risen by more than chance would explain."
    top = alerts.row(0, named=True)
    if top["kind"] == "bound":
        return one_change(top)
    alike = len(alerts.filter(change=top["change"]))
    what, verb = "mean error" if top.get("score") else "error rate", _VERBS[top["change"]]
    count = f"One {what} has {verb}" if alike == 1 else f"{alike} {what}s have {verb}. The clearest"
    return f"{count}: {one_change(top)}"


def other_changes(alerts: pl.DataFrame) -> list[str]:
    """Describe each alert but the first, which `change` does."""
    return [
        one_change(own)
        if own["kind"] == "bound"
        else f"Also {_VERBS[own['change']]}: {one_change(own)}"
        for own in alerts.slice(1, _MOST_CHANGES).to_dicts()
    ]


def one_change(top: dict[str, Any]) -> str:
    if top["kind"] == "bound":
        where = f" in {top['domain']}" if top["domain"] else ""
        if top["label"]:
            return (
                f"The bound of missing {top['max_error'] * 100:g}% of {top['label']} is broken{where}: "
                f"{top['error_since']:.0%} of a run of {top['n_since']:,} such cases were missed. "
                f"{_HEALS}"
            )
        return (
            f"The {top['max_error'] * 100:g}% error bound is broken{where}: {top['error_since']:.0%} of a run of "
            f"{top['n_since']:,} labelled automated decisions were wrong. {_HEALS}"
        )
    who = (top["source"] or "accepted decisions") + (
        f" in {top['domain']}" if top["domain"] else ""
    )
    if top.get("score") == "absolute_error":
        rise = f"from {amount(top['mean_before'])} to {amount(top['mean_since'])}"
    else:
        before, after = (
            top.get(f"mean_{end}") or top[f"error_{end}"] or 0 for end in ("before", "since")
        )
        rise = f"from {before:.0%} to {after:.0%}"
    if not (top["since"] and top["earliest"] and top["latest"]):
        stretch = f"{'' if top['until_case'] else 'the last '}{top['n_since']:,} cases"
        return f"{who}, {rise} over {stretch}. {UNDATED}"
    form = "%Y-%m-%d" if (top["latest"] - top["earliest"]).days else "%Y-%m-%d %H:%M"
    since, earliest, latest = (top[name].strftime(form) for name in ("since", "earliest", "latest"))
    until = f", until about {top['until'].strftime(form)}" if top["until"] else ""
    return f"{who}, {rise} since about {since} (between {earliest} and {latest}){until}."


def cheapest(costs: pl.DataFrame) -> str:
    """Compare trackrecord's cost with the cheapest simple rule's, from one policy's rows, trackrecord's first."""
    ours, rival = costs.row(0, named=True), costs.slice(1).sort("cost").row(0, named=True)
    escalating = (
        f", escalating {ours['escalated']:.0%} at its escalation_cost, or else for free"
        if ours["escalated"]
        else ""
    )
    return (
        f"Under policy {ours['policy']}, a case costs {ours['cost']:.3g} on average over {ours['n']:,} unseen "
        f"ones{escalating}. The cheapest simple rule in hindsight, {rival['method']}, costs {rival['cost']:.3g}."
    )


def bound(found: Bound) -> str:
    limit, unseen = f"{found.max_error * 100:g}%", f"{found.cases:,} unseen {found.unit}"
    if found.reason and not found.accepted:
        return f"A bound of {limit} cannot be certified: {found.reason}."
    if not found.accepted:
        return f"Under a bound of {limit}, none of these {unseen} would be automated."
    wrong = (found.errors - found.unknown) / found.accepted
    unknown = (
        f" Another {found.unknown / found.accepted:.1%} have no outcome, "
        "and the bound counts them as errors."
    )
    return (
        f"Under a bound of {limit}, {found.accepted / found.cases:.0%} of {found.unit} can be automated; "
        f"{wrong:.1%} of those were wrong among {unseen}.{unknown * bool(found.unknown)}"
    )


def record(scorecard: pl.DataFrame, source: str) -> str:
    if (own := scorecard.filter(pl.col("source") == source, pl.col("n") > 0)).is_empty():
        return f"{source} has no graded answers yet."
    if own["mae"][0] is not None:
        return f"{source} is off by {amount(own['mae'][0])} on average, over its {several(own['n'][0], 'answer')}."
    if own["accuracy"][0] is None:
        return f"{source} is right in at least {own['accuracy_low'][0]:.0%} of its {several(own['n'][0], 'answer')}."
    return f"{source} is right in {own['accuracy'][0]:.1%} of its {several(own['n'][0], 'graded answer')}."
