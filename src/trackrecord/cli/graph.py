"""`trackrecord graph`."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trackrecord.cli import options as o
from trackrecord.cli.output import show, tell

if TYPE_CHECKING:
    from trackrecord.graph.edge import Edge

app = typer.Typer(help="Shared facts: who may write them, and what happens when they conflict.")
Agent = Annotated[str, typer.Option(help="Who writes.")]
TaskName = Annotated[str, typer.Option(help="As part of what.")]
By = Annotated[str, typer.Option(help="Who says so.")]


@app.command()
def define(file: Path, store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Put the edge types of a YAML file in force."""
    with o.opened(store, create=True) as ledger:
        number = ledger.graph.define(file)
    tell({"schema": number}, as_json, f"Graph schema {number} is in force.")


@app.command("assert")
def assert_(
    subject: str,
    edge_type: str,
    object: str,
    agent: Agent,
    task: TaskName,
    store: o.Store = o.DEFAULT_STORE,
    confidence: float | None = None,
    replaces: Annotated[str | None, typer.Option(help="The object that this updates.")] = None,
    as_json: o.Json = False,
) -> None:
    """Say that an edge holds."""
    with o.opened(store) as ledger:
        edge = ledger.graph.assert_edge(
            subject,
            edge_type,
            object,
            agent=agent,
            task=task,
            confidence=confidence,
            replaces=replaces,
        )
    tell(edge, as_json, _line(edge))


@app.command()
def deny(
    subject: str,
    edge_type: str,
    object: str,
    agent: Agent,
    task: TaskName,
    store: o.Store = o.DEFAULT_STORE,
    confidence: float | None = None,
    as_json: o.Json = False,
) -> None:
    """Say that an edge is false."""
    with o.opened(store) as ledger:
        edge = ledger.graph.deny_edge(
            subject, edge_type, object, agent=agent, task=task, confidence=confidence
        )
    tell(edge, as_json, _line(edge))


@app.command()
def retract(
    subject: str,
    edge_type: str,
    object: str,
    agent: Agent,
    store: o.Store = o.DEFAULT_STORE,
    as_json: o.Json = False,
) -> None:
    """Withdraw an agent's own word."""
    with o.opened(store) as ledger:
        edge = ledger.graph.retract_edge(subject, edge_type, object, agent=agent)
    tell(edge, as_json, _line(edge))


@app.command()
def settle(
    subject: str,
    edge_type: str,
    object: str,
    by: By,
    store: o.Store = o.DEFAULT_STORE,
    holds: Annotated[
        bool, typer.Option("--holds/--false", help="The verdict on this edge.")
    ] = True,
    as_json: o.Json = False,
) -> None:
    """Rule on a quarantined edge, as a person."""
    with o.opened(store) as ledger:
        edge = ledger.graph.settle(subject, edge_type, object, by=by, holds=holds)
    tell(edge, as_json, _line(edge))


@app.command()
def read(
    subject: str,
    edge_type: str,
    store: o.Store = o.DEFAULT_STORE,
    version: o.Version = None,
    wait: Annotated[timedelta | None, o.duration("How long to wait for a settlement.")] = None,
    as_json: o.Json = False,
) -> None:
    """What the graph holds: known, contested or unknown."""
    with o.opened(store) as ledger:
        if version is None:
            found = ledger.graph.read(subject, edge_type, wait=wait or timedelta(0))
        else:
            found = ledger.graph.snapshot(version).read(subject, edge_type)
    tell(
        found,
        as_json,
        f"{found.status} at version {found.version}"
        + "".join(f"\n  {name}" for name in found.objects),
    )


@app.command()
def neighbours(
    entity: str,
    store: o.Store = o.DEFAULT_STORE,
    version: o.Version = None,
    as_json: o.Json = False,
) -> None:
    """The edges from and to an entity."""
    with o.opened(store) as ledger:
        _list(ledger.graph.snapshot(version).neighbours(entity), as_json)


@app.command()
def history(subject: str, store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Every change to a subject's edges."""
    with o.opened(store) as ledger:
        _list(ledger.graph.snapshot().history(subject), as_json)


@app.command()
def quarantine(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """The edges that wait for a settlement."""
    with o.opened(store) as ledger:
        _list(ledger.graph.snapshot().quarantine(), as_json)


@app.command()
def reconcile(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """For cron: end overdue quarantines, and retire edges by age."""
    with o.opened(store) as ledger:
        _list(ledger.graph.reconcile(), as_json)


@app.command()
def diff(
    first: int, second: int, store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False
) -> None:
    """What changed between two versions."""
    with o.opened(store) as ledger:
        show(
            ledger.graph.snapshot(first).diff(ledger.graph.snapshot(second)),
            as_json,
            empty="No edge changed.",
        )


@app.command()
def grant(
    edge_type: str,
    agent: Agent,
    task: TaskName,
    by: By,
    expires_at: Annotated[datetime, o.moment("When the grant ends.")],
    store: o.Store = o.DEFAULT_STORE,
    as_json: o.Json = False,
) -> None:
    """Let another agent and task write a type of edge, for a while."""
    with o.opened(store) as ledger:
        given = ledger.graph.grant(edge_type, agent=agent, task=task, by=by, expires_at=expires_at)
    tell(given, as_json, f"Grant {given.number} is in force.")


@app.command()
def revoke_grant(
    number: int, by: By, store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False
) -> None:
    """End a grant."""
    with o.opened(store) as ledger:
        ledger.graph.revoke_grant(number, by=by)
    tell({"revoked": number}, as_json, f"Grant {number} is revoked.")


@app.command()
def collect(before: int, store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Drop the graph's versions under this one, except those that a run or decision needs."""
    with o.opened(store) as ledger:
        count = ledger.graph.collect(before)
    tell({"collected": count}, as_json, f"Collected {count:,} old states of edges.")


def _list(edges: Sequence["Edge"], as_json: bool) -> None:
    tell(edges, as_json, "\n".join(map(_line, edges)) or "No edges.")


def _line(edge: "Edge") -> str:
    return f"{edge.subject} {edge.edge_type} {edge.object}: {edge.status} at version {edge.version} ({edge.reason})"
