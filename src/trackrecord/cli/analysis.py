"""Commands that report on the sources together, and over time."""

from pathlib import Path
from typing import Annotated

import typer

from trackrecord.cli import options as o
from trackrecord.cli.loop import METHOD_COLUMNS
from trackrecord.cli.output import emit, noted, say, show, tell
from trackrecord.errors import NotFound

app = typer.Typer()
_VERY_SAME = "these figures count only answers that are the very same, which sentences and quantities seldom are"


@app.command()
def backtest(
    store: o.Store = o.DEFAULT_STORE,
    domain: o.Domain = None,
    schema: o.Schema = None,
    version: o.Version = None,
    half_life: o.HalfLife = None,
    cost: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SOURCE=COST",
            help="What a call costs, in place of measured costs. Other sources then cost 1.",
        ),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Replay history with only the outcomes known at each time. It changes no record."""
    try:
        costs = {source: float(price) for source, price in o.pairs(cost, "--cost").items()}
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--cost") from None
    with o.opened(store) as ledger:
        result = ledger.backtest(
            domain=domain, schema=schema, version=version, half_life=half_life, costs=costs
        )
    if as_json:
        emit(
            {
                "version": result.version,
                "methods": result.methods,
                "costs": result.costs,
                "spare": result.spare,
                "notes": result.notes,
                "learning": result.learning,
                "quantities": result.quantities,
            }
        )
        return
    if len(result.methods):
        show(result.methods, False, METHOD_COLUMNS)
        say(
            "In brackets, 95% intervals. The lead is trackrecord's, in points, paired case by case."
        )
    if len(result.quantities):
        from trackrecord.charts.quantities import blending

        show(
            result.quantities,
            False,
            ["method", "n", "bias", "mae", "rmse", "wis", "coverage", "width"],
        )
        say(blending(result.quantities))
    for note in result.notes:
        say(noted(note))
    if len(result.costs):
        from trackrecord.charts.plans import thrift

        say(
            "\nAsking fewer sources, on held-out cases, and so with more to learn from than the replay had:"
        )
        show(result.costs, False, ["method", "calls", "cost", "automated", "accuracy", "in_force"])
        say(thrift(result.costs, result.spare))
    if len(result.learning):
        say(
            "\nAs outcomes arrive, with memory and without, on the last fifth and under a 5% bound:"
        )
        show(
            result.learning,
            False,
            ["outcomes", "memory", "accuracy", "automated", "error", "calls"],
        )


@app.command()
def drift(
    store: o.Store = o.DEFAULT_STORE,
    false_alarms: Annotated[
        float, typer.Option(min=0, max=1, help="The chance of any alert when nothing changed.")
    ] = 0.01,
    since: o.Since = None,
    score: o.Score = None,
    as_json: o.Json = False,
) -> None:
    """Find error rates or scores that got worse, for good or for a while, or better. Exits with 1 if any is worse."""
    from trackrecord.calibration.metrics.drift import UNDATED
    from trackrecord.charts.findings import change

    with o.opened(store) as ledger:
        alerts = (reports := ledger.reports(since=since)).alerts(false_alarms, score=score)
    changed = alerts.filter(alerts["kind"] != "bound")
    risen = changed.filter(changed["change"] != "better")
    columns = (
        "kind",
        "source",
        "domain",
        *(name for name in ("label", "max_error") if not score and alerts[name].count()),
        "change",
        *(
            name
            for name in ("score", "error_before", "error_since", "mean_before", "mean_since")
            if name in alerts.columns and alerts[name].count()
        ),
        "n_since",
        *(("since_case", "earliest_case", "latest_case") if changed["since"].has_nulls() else ()),
        *(("since", "earliest", "latest") if alerts["since"].count() else ()),
        *(
            ("until" if changed["until"].count() else "until_case",)
            if changed["until_case"].count()
            else ()
        ),
    )
    show(
        alerts,
        as_json,
        columns,
        f"No {'score has changed' if score else 'error rate has risen'} by more than chance would explain, "
        "in any stream of 40 cases or more.",
    )
    for note in () if score else reports.notes:
        say(noted(note), err=True)
    if len(changed) < len(alerts):
        say(f"drift: {change(alerts)}", err=True)
    if len(risen):
        caveat = f" {UNDATED}" if risen["since"].has_nulls() else ""
        say(
            f"drift: {len(risen)} {'scores have got worse' if score else 'error rates have risen'}.{caveat}",
            err=True,
        )
    if len(risen) or len(changed) < len(alerts):
        raise typer.Exit(1)


@app.command()
def sources(
    store: o.Store = o.DEFAULT_STORE,
    domain: o.Domain = None,
    schema: o.Schema = None,
    as_json: o.Json = False,
) -> None:
    """What each source adds to the others, and which make the same mistakes."""
    with o.opened(store) as ledger:
        reports = ledger.reports(domain=domain, schema=schema)
        lost, pairs = reports.added_value, reports.shared_mistakes
        alike, alpha = reports.agreement, reports.alpha
    pairs = pairs.filter(pairs["source"] < pairs["other"]).sort("share", descending=True)
    alike = alike.filter(alike["source"] < alike["other"]).sort("agreement", descending=True)
    if as_json:
        emit(
            {
                "added_value": lost,
                "shared_mistakes": pairs,
                "agreement": alike,
                "alpha": alpha,
                "notes": reports.notes,
            }
        )
        return
    say("Points of accuracy lost without each source:")
    show(lost, False, ["source", "n", "accuracy_lost"], "Too few cases have outcomes.")
    say("\nWhen either is wrong, how often both give the same wrong answer:")
    show(pairs.head(10), False)
    say("\nHow often both give the same answer, right or wrong, and Cohen's kappa:")
    show(alike.head(10), False)
    if alpha is not None:
        say(
            f"Krippendorff's alpha of all sources is {alpha:.3f}. As with kappa, 1 is full agreement and 0 is chance."
        )
    for note in (*reports.notes, *[_VERY_SAME] * reports.agrees_by_degree):
        say(noted(note))


@app.command()
def report(
    out: Annotated[Path, typer.Option(help="The HTML file to write.")],
    store: o.Store = o.DEFAULT_STORE,
    max_error: Annotated[float, typer.Option(help="The bound to show.")] = 0.05,
    source: Annotated[
        list[str] | None, typer.Option(help="Only this source. Repeat it for more.")
    ] = None,
    domain: Annotated[
        list[str] | None, typer.Option(help="Only this domain. Repeat it for more.")
    ] = None,
    schema: o.Schema = None,
    since: o.Since = None,
    until: o.Until = None,
    version: o.Version = None,
    as_json: o.Json = False,
) -> None:
    """Save the main findings as one page that works offline."""
    from trackrecord.reports.page import report_page

    with o.opened(store) as ledger:
        reports = ledger.reports(
            version=ledger.version if version is None else version,
            source=source or None,
            domain=domain or None,
            schema=schema,
            since=since,
            until=until,
        )
        if reports.mismatch:
            raise NotFound(reports.mismatch)
        out.write_text(report_page(reports, max_error), "utf-8")
    tell({"out": out}, as_json, f"Wrote {out}.")
