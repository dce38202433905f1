"""Commands that report on sources and on combining them."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trackrecord.cli import options as o
from trackrecord.cli.loop import METHOD_COLUMNS
from trackrecord.cli.output import emit, noted, say, show, tell
from trackrecord.errors import NotFound, several

if TYPE_CHECKING:
    import polars as pl

    from trackrecord.calibration.metrics.contrast import Contrast

app = typer.Typer()
_WIDEST_MATRIX = 12
_VERY_SAME = "these figures count only answers that are the very same, which sentences and quantities seldom are"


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
        bool,
        typer.Option(
            "--by-class", help="Each class's precision and recall, and the confusion matrix."
        ),
    ] = False,
    by_field: Annotated[bool, typer.Option("--by-field", help="Each field's accuracy.")] = False,
    score: o.Score = None,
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
            score=score,
        )
        is_unscored = not (as_json or score or by_class or by_field) and not card["n"].sum()
        scores = (
            ledger.reports(version=version).scores["score"].unique().sort() if is_unscored else ()
        )
    if as_json:
        emit(card)
    elif score:
        _show_means(card)
    elif by_class or by_field:
        columns = [
            name for name in card.columns if not name.endswith(("_low", "_high", "note", "answers"))
        ]
        show(
            card,
            False,
            columns,
            "No matured case has a truth of that kind. Sentences and quantities have no classes.",
        )
        if by_class:
            _show_confusions(card)
        for note in card["note"].drop_nulls().unique():
            say(noted(note))
    else:
        show_scorecard(card)
        if len(scores):
            say(f"These answers have scores: {', '.join(scores)}. See one with --score NAME.")


def _show_means(card: "pl.DataFrame") -> None:
    counts = [name for name in ("pending", "early") if card[name].sum()]
    show(
        card,
        False,
        ["source", "source_version", "n", *counts, "mean", "median"],
        "No answer fits the filters.",
    )
    say("In brackets, 95% intervals.")
    if len(checked := card.drop_nulls("checked")):
        say("\nHow well the score agrees with people's grades and with truths:")
        figures = (
            name
            for name in ("agreement", "kappa", "too_kind", "too_harsh", "auroc")
            if checked[name].count()
        )
        show(checked, False, ["source", "source_version", "checked", *figures])
    _say_notes(card)


def _show_confusions(card: "pl.DataFrame") -> None:
    """Print each source's confusion matrix, with the truths down the side and the commonest answers along the top."""
    import polars as pl

    names = [name for name in ("source", "source_version") if name in card.columns]
    for key, own in card.drop_nulls("answers").group_by(names, maintain_order=True):
        counts = [Counter(json.loads(answers)) for answers in own["answers"]]
        given = sum(counts, Counter[str]())
        labels = sorted({*own["label"], *given}, key=lambda name: (-given[name], name))
        shown, rest = sorted(labels[:_WIDEST_MATRIX]), labels[_WIDEST_MATRIX:]
        columns = {f"→ {name}": [row[name] for row in counts] for name in shown}
        columns |= (
            {"→ (others)": [sum(row[name] for name in rest) for row in counts]} if rest else {}
        )
        say(f"\nWhat {' '.join(filter(None, key))} answered, by the truth:")
        show(pl.DataFrame({"truth": own["label"], **columns}), False)


def show_scorecard(card: "pl.DataFrame") -> None:
    from trackrecord.calibration.metrics.errors import FIGURES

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
            *(
                name
                for name in ("accuracy", "confidence", "brier", "smECE", "verdict")
                if named[name].count() or not card["mae"].count()
            ),
            *(name for name in (*FIGURES, "cost", "tokens", "latency") if card[name].count()),
        ],
        "The store has no signals, or none that the filters allow.",
    )
    _say_notes(card)


def _say_notes(card: "pl.DataFrame") -> None:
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
    score: o.Score = None,
    lower_is_better: Annotated[
        bool | None,
        typer.Option(
            "--lower-is-better/--higher-is-better",
            help="Of the score; by default as the policy says.",
        ),
    ] = None,
    fail_if_worse: Annotated[
        bool,
        typer.Option(
            "--fail-if-worse",
            help="Exit with 1 if A is worse beyond chance, or nothing can be told.",
        ),
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Is A better than B? Paired by case, or on all their cases if they share few."""
    with o.opened(store) as ledger:
        found = ledger.compare(
            a,
            b,
            score=score,
            lower_is_better=lower_is_better,
            domain=domain,
            schema=schema,
            since=since,
            until=until,
            version=version,
        )
    if as_json:
        emit(vars(found) | {"overall": found.overall.row(0, named=True), "winner": found.winner})
    else:
        _show_comparison(found)
    if fail_if_worse and found.objection:
        say(f"compare: {found.objection}.", err=True)
        raise typer.Exit(1)


def _show_comparison(found: "Contrast") -> None:
    from trackrecord.charts.findings import better

    say("\n".join([better(found), *map(noted, found.notes)]))
    if len(found.domains) > 1:
        say()
        show(
            found.domains,
            False,
            [
                "domain",
                "n",
                "accuracy_a",
                "accuracy_b",
                "mean_a",
                "mean_b",
                "difference",
                "only_a",
                "only_b",
            ],
        )
    if len(found.cases) and found.score:
        say(
            f"\nTheir scores differ on {several(len(found.cases), 'case')}; "
            f"--json lists them all. The worst for {found.a}:"
        )
        show(found.cases.head(10), False, ["case_id", "score_a", "score_b", "answer_a", "answer_b"])
    elif len(found.cases):
        say(
            f"\nOne is right and the other wrong on {several(len(found.cases), 'case')}; --json lists them all."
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
