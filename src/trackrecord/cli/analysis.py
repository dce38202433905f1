"""Commands that report on sources and on combining them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trackrecord.cli import options as o
from trackrecord.cli.loop import METHOD_COLUMNS
from trackrecord.cli.output import emit, noted, say, show, tell
from trackrecord.errors import NotFound

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer()


@app.command()
def scorecard(
    store: o.Store = o.DEFAULT_STORE,
    domain: o.Domain = None,
    schema: o.Schema = None,
    since: o.Since = None,
    until: o.Until = None,
    version: o.Version = None,
    bins: Annotated[int, typer.Option(help="For the binned ECE.")] = 15,
    by_version: Annotated[
        bool, typer.Option("--by-version", help="A row for each version of a source.")
    ] = False,
    by_class: Annotated[
        bool, typer.Option("--by-class", help="Each class's precision and recall.")
    ] = False,
    by_field: Annotated[bool, typer.Option("--by-field", help="Each field's accuracy.")] = False,
    as_json: o.Json = False,
) -> None:
    """Each source's accuracy, and what its raw confidence is worth."""
    with o.opened(store) as ledger:
        card = ledger.scorecard(
            domain=domain,
            schema=schema,
            since=since,
            until=until,
            version=version,
            bins=bins,
            by_version=by_version,
            by_class=by_class,
            by_field=by_field,
        )
    if as_json:
        emit(card)
    elif by_class or by_field:
        columns = [name for name in card.columns if not name.endswith(("_low", "_high", "note"))]
        show(card, False, columns, "No matured case has a truth of that kind.")
        for note in card["note"].drop_nulls().unique():
            say(noted(note))
    else:
        show_scorecard(card)


def show_scorecard(card: "pl.DataFrame") -> None:
    counts = [name for name in ("pending", "ungradable", "early", "late") if card[name].sum()]
    named = card.with_columns(
        card["mean_confidence"].alias("confidence"), card["smooth_ece"].alias("smECE")
    )
    show(
        named,
        False,
        [
            "source",
            "source_version",
            "n",
            *counts,
            "accuracy",
            "confidence",
            "brier",
            "smECE",
            "verdict",
            *(name for name in ("cost", "tokens", "latency") if card[name].count()),
        ],
        "The store has no signals, or none that the filters allow.",
    )
    for (note,), rows in card.drop_nulls("note").group_by("note", maintain_order=True):
        named_rows = (
            " ".join(filter(None, (r["source"], r.get("source_version")))) for r in rows.to_dicts()
        )
        say(f"{', '.join(named_rows)}: {note}.")


@app.command()
def compare(
    a: Annotated[str, typer.Argument(help="A source, or a version as SOURCE@VERSION.")],
    b: str,
    store: o.Store = o.DEFAULT_STORE,
    domain: o.Domain = None,
    schema: o.Schema = None,
    since: o.Since = None,
    until: o.Until = None,
    version: o.Version = None,
    as_json: o.Json = False,
) -> None:
    """Is A better than B? Paired by case, or on all their cases if they share few."""
    from trackrecord.charts.findings import better

    with o.opened(store) as ledger:
        found = ledger.compare(
            a, b, domain=domain, schema=schema, since=since, until=until, version=version
        )
    if as_json:
        emit(vars(found) | {"overall": found.overall.row(0, named=True)})
        return
    say("\n".join([better(found), *map(noted, found.notes)]))
    if len(found.domains) > 1:
        say()
        show(
            found.domains,
            False,
            ["domain", "n", "accuracy_a", "accuracy_b", "difference", "only_a", "only_b"],
        )
    if len(found.cases):
        say(
            f"\nOne is right and the other wrong on {len(found.cases):,} cases; --json lists them all."
        )
        show(found.cases.head(10), False, ["case_id", "right", "answer_a", "answer_b", "truth"])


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
                "notes": result.notes,
                "learning": result.learning,
            }
        )
        return
    show(result.methods, False, METHOD_COLUMNS)
    say("In brackets, 95% intervals. The lead is trackrecord's, in points, paired case by case.")
    for note in result.notes:
        say(noted(note))
    if len(result.costs):
        import polars as pl

        from trackrecord.charts import findings

        say("\nAsking fewer sources, on the later cases:")
        is_priced = not result.costs.select((pl.col("cost") == pl.col("calls")).all()).item()
        show(result.costs, False, ["method", "calls", *["cost"] * is_priced, "accuracy", "ece"])
        say(findings.thrift(result.costs))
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
    as_json: o.Json = False,
) -> None:
    """Find error rates that rose, for good or for a while, or fell. Exits with 1 on a rise or a broken bound."""
    from trackrecord.calibration.metrics.drift import UNDATED
    from trackrecord.charts.findings import change

    with o.opened(store) as ledger:
        alerts = (reports := ledger.reports(since=since)).alerts(false_alarms)
    changed = alerts.filter(alerts["kind"] != "bound")
    risen = changed.filter(changed["change"] != "better")
    columns = (
        "kind",
        "source",
        "domain",
        *["label"] * bool(alerts["label"].count()),
        *["max_error"] * bool(alerts["max_error"].count()),
        "change",
        "error_before",
        "error_since",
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
        "No error rate has risen by more than chance would explain, in any stream of 40 grades or more.",
    )
    for note in reports.notes:
        say(noted(note), err=True)
    if len(changed) < len(alerts):
        say(f"drift: {change(alerts)}", err=True)
    if len(risen):
        caveat = f" {UNDATED}" if risen["since"].has_nulls() else ""
        say(f"drift: {len(risen)} error rates have risen.{caveat}", err=True)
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
        alike = reports.agreement
    pairs = pairs.filter(pairs["source"] < pairs["other"]).sort("share", descending=True)
    alike = alike.filter(alike["source"] < alike["other"]).sort("agreement", descending=True)
    if as_json:
        emit(
            {
                "added_value": lost,
                "shared_mistakes": pairs,
                "agreement": alike,
                "notes": reports.notes,
            }
        )
        return
    say("Points of accuracy lost without each source:")
    show(lost, False, ["source", "n", "accuracy_lost"], "Too few cases have outcomes.")
    say("\nWhen either is wrong, how often both give the same wrong answer:")
    show(pairs.head(10), False)
    say("\nHow often both give the same answer, right or wrong:")
    show(alike.head(10), False)
    for note in reports.notes:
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
    from trackrecord.charts.report import report_page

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
