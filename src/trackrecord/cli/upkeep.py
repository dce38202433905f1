"""Commands that check, repair, copy and erase."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from trackrecord.cli import options as o
from trackrecord.cli.output import say, tell
from trackrecord.errors import Invalid, NotFound, several

if TYPE_CHECKING:
    from trackrecord.ledger.deciding.verifying import Verification

app = typer.Typer()


@app.command()
def verify(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Check the hash chain and replay every decision. Fails on any difference."""
    with o.opened(store) as ledger:
        result = ledger.verify()
    _report(result, as_json)


@app.command()
def repair(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Recover from a torn manifest, finish an erasure, and rebuild derived tables."""
    from trackrecord.ledger.ledger import Ledger
    from trackrecord.ledger.opening import setup

    needed = {
        name: value for name, value in setup().items() if name in ("resolvers", "storage_options")
    }
    done = Ledger.repair(store, **needed)
    tell(done, as_json, "\n".join(f"{step[0].upper()}{step[1:]}." for step in done))


@app.command()
def backup(
    to: Annotated[str, typer.Argument(help="A new folder or s3:// address.")],
    store: o.Store = o.DEFAULT_STORE,
    as_json: o.Json = False,
) -> None:
    """Copy the store while others write, and verify the copy."""
    with o.opened(store) as ledger:
        result = ledger.backup(to)
    _report(result, as_json)


@app.command()
def restore(
    origin: Annotated[str, typer.Argument(metavar="BACKUP")],
    store: o.Store = o.DEFAULT_STORE,
    as_json: o.Json = False,
) -> None:
    """Make a new store from a backup, and verify it. It never overwrites a store."""
    try:
        backup(store, origin, as_json)
    except NotFound:
        raise NotFound(f"there is no backup at {origin}", "backup") from None


@app.command()
def erase(
    case_ids: Annotated[list[str] | None, typer.Argument(metavar="[CASE]...")] = None,
    store: o.Store = o.DEFAULT_STORE,
    subject: Annotated[
        list[str] | None, typer.Option(help="All that is about this subject.")
    ] = None,
    older_than: Annotated[
        timedelta | None, o.duration("Every case with no record newer than this.")
    ] = None,
    reason: Annotated[str | None, typer.Option(help="Kept with the record of the erasure.")] = None,
    as_json: o.Json = False,
) -> None:
    """Remove content from every file of the store. It cannot be undone."""
    if not (case_ids or subject or older_than is not None):
        raise Invalid("name cases, --subject or --older-than")
    with o.opened(store) as ledger:
        done = ledger.erase(
            case_ids or (), subjects=subject or (), older_than=older_than, reason=reason
        )
    kept = f" {done.evidence_kept:,} pieces of evidence stay, as other records cite them." * bool(
        done.evidence_kept
    )
    text = f"Erased {several(done.records, 'record')} of {several(done.cases, 'case')}.{kept}"
    tell(done, as_json, text if done.records else "Nothing matched, or it was erased already.")


def _report(result: "Verification", as_json: bool) -> None:
    summary = (
        f"Version {result.version:,} is intact: {several(result.records, 'record')}, {result.erased:,} of them erased, "
        f"and {several(result.decisions, 'decision')} replayed.\nNewest commit: {result.hash}"
    )
    tell(result, as_json, summary if result.ok else "\n".join(result.problems))
    if not result.ok:
        say("error: the store does not verify", err=True)
        raise typer.Exit(1)
