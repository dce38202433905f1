"""Commands that turn precedents on and off."""

import typer

from trackrecord.cli import options as o
from trackrecord.cli.output import tell

app = typer.Typer(help="Let the truths of similar past cases answer, as a source.")


@app.command()
def on(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Have the source `precedent` answer before each calibrate and decide."""
    with o.opened(store, create=True) as ledger:
        ledger.precedents.on()
        active = ledger.embeddings.status().filter(role="active")["model"]
    by = next(iter(active), "words")
    tell(
        {"on": True, "by": by},
        as_json,
        f"Precedents are on, and are found by {by}. Run calibrate to weigh them.",
    )


@app.command()
def off(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Leave precedents out of new decisions and calibrations."""
    with o.opened(store) as ledger:
        ledger.precedents.off()
    tell(
        {"on": False},
        as_json,
        "Precedents are off. Run calibrate to weigh the other sources without them.",
    )
