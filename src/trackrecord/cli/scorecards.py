"""Commands that score each source, and compare two."""

import json
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from trackrecord.cli import options as o
from trackrecord.cli.output import emit, noted, say, show
from trackrecord.errors import several

if TYPE_CHECKING:
    import polars as pl

    from trackrecord.calibration.metrics.contrast import Contrast

app = typer.Typer()
_WIDEST_MATRIX = 12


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
