"""The command that runs the demo."""

from typing import Annotated

import typer

from trackrecord.cli import options as o
from trackrecord.cli.loop import METHOD_COLUMNS
from trackrecord.cli.output import emit, progress, say, show
from trackrecord.cli.scorecards import show_scorecard
from trackrecord.cli.servers import dashboard

app = typer.Typer()


@app.command()
def demo(
    store: o.Store = "trackrecord-demo",
    open_dashboard: Annotated[
        bool, typer.Option("--dashboard/--no-dashboard", help="End by opening the dashboard.")
    ] = True,
    port: o.Port = 8501,
    as_json: o.Json = False,
) -> None:
    """Run the whole loop on real models and text, with no download."""
    from trackrecord.charts.findings import payoff
    from trackrecord.demo.run import run_demo
    from trackrecord.learning.loop.wording import headline

    with progress() as advance:
        ledger, cases, weeks, text, decision = run_demo(store, advance)
        reports = ledger.reports()
        card, methods = reports.scorecard, reports.methods
    if as_json:
        emit(
            {
                "store": store,
                "scorecard": card,
                "methods": methods,
                "weeks": weeks,
                "decision": decision,
            }
        )
        return
    say(f"\nFive classifiers routed {cases:,} docstrings to their area of the standard library.\n")
    show_scorecard(card)
    say("\nThe only setting was a 10% error bound, and people labelled what they were asked to.\n")
    show(weeks, False)
    say(f"\n{headline(ledger.status())}")
    say(f"\nIs combining paying off? {payoff(methods)}\n")
    show(methods, False, METHOD_COLUMNS)
    say(f'\nOne decision, on "{text[:150]}"\n\n{decision.explain()}')
    say(f"\nAll of it is in the store {store}. Try: trackrecord backtest --store {store}")
    if open_dashboard:
        dashboard(store, port, allow_writes=True)
