"""Runs: the version that each pinned, and the steps that it took."""

import json
from typing import Any, NamedTuple

import polars as pl

from trackrecord.errors import Conflict, NotFound, shown
from trackrecord.record import Name, Record, to_json
from trackrecord.store.graph.edges import key_of
from trackrecord.store.log.rows import Row
from trackrecord.store.log.staging import Staging

RUN, STEP, RELEASED = "run", "run_step", "run_released"


class Step(Record):
    kind: str
    name: Name
    arguments: Any
    result: Any


class RunStart(NamedTuple):
    run_id: str
    version: int
    case_id: str | None


def begin_run(txn: Staging, start: RunStart) -> None:
    if txn.rows(key := _key(start.run_id), RUN):
        raise Conflict(f"run {shown(start.run_id)} exists; replay it, or use another id", "run_id")
    txn.add(Row(RUN, key, start.run_id, with_case=start.case_id, body=str(start.version)))


def add_step(txn: Staging, start: RunStart, place: int, step: Step, entity: str | None) -> None:
    """Stage a step of a run. Erasing the run's case, or the `entity` that the step read, erases the step."""
    about, body = entity and key_of(entity), to_json(dict(step))
    row = Row(STEP, _key(start.run_id), str(place), about, with_case=start.case_id, body=body)
    txn.add(row)


def stored_run(txn: Staging, run_id: str) -> tuple[RunStart, list[Step]]:
    first, *steps = _rows(txn, run_id)
    if any(row.is_erased for row in (first, *steps)):
        raise NotFound(f"run {shown(run_id)} was erased", "run_id")
    start = RunStart(run_id, int(first.body or 0), first.with_case)
    return start, [Step(**json.loads(row.body or "")) for row in steps]


def release_run(txn: Staging, run_id: str) -> None:
    if not txn.rows(key := _rows(txn, run_id)[0].key, RELEASED):
        txn.add(Row(RELEASED, key, run_id))


def pinned_versions(txn: Staging) -> list[int]:
    """Return the versions pinned by the runs that have been neither released nor erased."""
    rows = txn.frame([RUN, RELEASED], ["kind", "key", "body"])
    retained = rows.filter(kind=RUN).join(rows.filter(kind=RELEASED), on="key", how="anti")
    return retained["body"].drop_nulls().cast(pl.Int64).to_list()


def _rows(txn: Staging, run_id: str) -> list[Row]:
    if not (rows := txn.rows(_key(run_id), RUN, STEP)):
        raise NotFound(f"there is no run {shown(run_id)}", "run_id")
    return rows


def _key(run_id: str) -> str:
    return f"run/{run_id}"
