"""Commands that calibrate and decide."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trackrecord.cli import options as o
from trackrecord.cli.output import emit, noted, say, show, tell
from trackrecord.errors import several

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer()
calibrations = typer.Typer(help="List, compare and roll back calibrations.")

_MOST_RANKED = 50
METHOD_COLUMNS = "method", "n", "accuracy", "lead", "aurc", "ece"


@app.command()
def calibrate(
    store: o.Store = o.DEFAULT_STORE,
    half_life: o.HalfLife = None,
    every: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="For cron: refit only after this many new outcomes, and use it only if no worse.",
        ),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Fit a calibration and put it in force."""
    with o.opened(store) as ledger:
        fit = partial(ledger.calibrations.refit, every) if every else ledger.calibrate
        fitted = fit(half_life=half_life)
    if fitted is None:
        tell(
            None,
            as_json,
            f"No refit is due: fewer than {every:,} cases were resolved since the last.",
        )
        return
    row = ledger.calibrations.list().filter(number=fitted.number).row(0, named=True)
    state = "is in force" if row["active"] else "did worse than the one in force, which stays"
    accuracy = row["held_out_accuracy"]
    score = (
        ""
        if accuracy is None
        else f" Its leading answer is right on {accuracy:.1%} of cases held out from the fit."
    )
    basis = f"{several(fitted.cases, 'case')}" if fitted.schemas else "agreement alone"
    lines = [f"Calibration {fitted.number}, from {basis}, {state}.{score}"]
    for agreed in fitted.unverified.values():
        weights = [f"{source} {weight:.2f}" for source, weight in agreed.weights.items()]
        lines.append(f"Unverified ranking, with weights: {', '.join(weights[:_MOST_RANKED])}.")
    details = {"notes": fitted.notes, "unverified": fitted.unverified}
    tell(row | details, as_json, "\n".join([*lines, *map(noted, fitted.notes)]))


@app.command()
def decide(
    out: Annotated[
        Path | None, typer.Option(help="A .parquet, .csv or .jsonl file for the decisions.")
    ] = None,
    store: o.Store = o.DEFAULT_STORE,
    max_error: Annotated[
        float | None,
        typer.Option(
            help="From now on, accept only what is certified under this error rate, such as 0.05."
        ),
    ] = None,
    ray_address: o.Ray = None,
    as_json: o.Json = False,
) -> None:
    """Decide every pending case. One that was accepted stays so, unless a new signal came."""
    from trackrecord.io.exporting import check_destination, write_table

    if out:
        check_destination(out)
    with o.opened(store) as ledger:
        decided = ledger.decide(max_error=max_error, ray_address=ray_address)
        bounds = ledger.reports().bounds()
    if out:
        write_table(decided.lazy(), out)
    counts = {
        action: (decided["action"] == action).sum() for action in ("accept", "degrade", "escalate")
    }
    uncertified = _why_not_certified(bounds) if len(bounds) else []
    if as_json:
        emit(
            {
                "decided": len(decided),
                **counts,
                "out": out,
                "not_certified": uncertified,
                "bounds": bounds,
            }
        )
        return
    tally = ", ".join(f"{count:,} {action}" for action, count in counts.items() if count)
    say(
        f"Decided {several(len(decided), 'case')}: {tally}."
        if len(decided)
        else "No case is pending: each one with signals has an outcome."
    )
    _show_bounds(bounds, uncertified)
    if len(unbounded := decided.filter(reason_code="bound_not_certified")) and not uncertified:
        say(
            f"{len(unbounded):,} were not accepted for want of a bound. For example, {unbounded['reason'][0]}."
        )
    if audits := len(decided.filter("audit", action="accept")):
        say(
            f"{audits:,} accepted cases are audits, which a person should check; see `labels pending`."
        )
    if out:
        say(f"Wrote {out}.")


@app.command()
def status(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """What is automated, at what error, and what to do. Exits with 1 on an alert."""
    from trackrecord.learning.loop.wording import details, headline

    with o.opened(store) as ledger:
        found = ledger.status()
    lines = [headline(found), "", *details(found)]
    lines += [f"Alert: {alert.message}." for alert in found.alerts]
    lines += [f"To do: {advice}." for advice in found.advice]
    tell(found, as_json, "\n".join(lines))
    if found.alerts:
        raise typer.Exit(1)


def _why_not_certified(bounds: "pl.DataFrame") -> list[str]:
    """Why a bound is not certified, by domain unless all have the same reason."""
    if bounds["reason"].n_unique() == 1:
        return bounds["reason"].drop_nulls().unique().to_list()
    failed = bounds.drop_nulls("reason").select("domain", "reason").iter_rows()
    return [f"in {domain or 'cases with no domain'}, {reason}" for domain, reason in failed]


def _show_bounds(bounds: "pl.DataFrame", reasons: list[str]) -> None:
    for reason in reasons:
        say(f"The error bound cannot be certified: {reason}.")
    for note in bounds["note"].drop_nulls().unique(maintain_order=True) if len(bounds) else ():
        say(noted(note))
    if len(bounds) and bounds["accepted"].sum():
        say("\nOn past cases that the calibration did not see:")
        show(
            bounds,
            False,
            [
                "domain",
                "threshold",
                *["unit"] * ("fields" in bounds["unit"]),
                "cases",
                "accepted",
                "error",
            ],
        )
        if unknown := bounds["unknown"].sum():
            say(f"{unknown:,} of the accepted have no outcome, and count as errors.")
        for domain in bounds.filter(bounds["error_low"] > bounds["max_error"])["domain"]:
            say(
                f"The domain {domain} is over the bound. To hold each domain to it, set per_domain in a policy."
            )


@calibrations.command("list")
def list_calibrations(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Every calibration, and which is in force."""
    with o.opened(store) as ledger:
        listed = ledger.calibrations.list()
    show(listed, as_json, empty="There is no calibration yet.")


@calibrations.command()
def compare(
    first: int, second: int, store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False
) -> None:
    """Score two calibrations on cases that neither saw."""
    with o.opened(store) as ledger:
        scores = ledger.calibrations.compare(first, second)
    show(scores, as_json, METHOD_COLUMNS)


@calibrations.command()
def activate(number: int, store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Put a calibration in force, and pin it until the next calibrate."""
    with o.opened(store) as ledger:
        ledger.calibrations.activate(number)
    tell({"active": number}, as_json, f"Calibration {number} is in force.")


@calibrations.command()
def rollback(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Return to the calibration that was in force before, and pin it."""
    with o.opened(store) as ledger:
        number = ledger.calibrations.rollback()
    tell({"active": number}, as_json, f"Calibration {number} is in force.")
