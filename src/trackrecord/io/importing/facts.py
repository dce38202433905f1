"""Passes the answers and truths of tables through the gate's schemas, once for each distinct cell."""

import json
from collections.abc import Iterator

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.io.columns.answer_cells import ACCEPTED
from trackrecord.io.columns.class_columns import read_distributions
from trackrecord.io.columns.shapes import STAND_IN
from trackrecord.io.importing.numerals import AS_GIVEN
from trackrecord.io.input_table import InputTable
from trackrecord.record import to_json
from trackrecord.signals.gate import ARE_FOR_PLAIN_ANSWERS
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import PLAIN
from trackrecord.signals.values.canonical import Answers, read_as
from trackrecord.signals.values.numbers import written_number
from trackrecord.store.log.catalog import Catalog

BY_FIELD = "by_field"
"""A column: whether the row's case is decided by field."""


def reads_by_domain(catalog: Catalog) -> bool:
    """Whether rows need their case's domain, to find a policy that changes how they are admitted."""
    return any(policy.answers or policy.per_field for policy in catalog.in_force())


def to_facts(catalog: Catalog, table: InputTable, answers: Answers | None) -> None:
    """Add `answer_facts` and `truth_facts`. Under a schema a cell is JSON, and passes its checks."""
    gates = list(_gates(catalog, table, answers))
    table.set(
        **{BY_FIELD: pl.any_horizontal(False, *(where for where, gate in gates if gate.by_field))}
    )
    is_read = (where for where, gate in gates if gate.id != PLAIN or gate.answers)
    table.set(**{AS_GIVEN: ~pl.any_horizontal(False, *is_read)})
    for role in filter(table.has, ("answer", "truth")):
        for where, gate in gates:
            if gate.id == PLAIN:
                _read_plain(table, role, where, gate.answers)
        plain = pl.struct(answer=role).struct.json_encode()
        table.set(**{f"{role}_facts": pl.when(pl.col(role).is_not_null()).then(plain)})
        for where, gate in gates:
            if gate.id != PLAIN:
                _read_typed(table, role, where, gate)
    if table.has("probabilities"):
        for where, gate in gates:
            _read_labels(table, where, gate)


def _gates(
    catalog: Catalog, table: InputTable, answers: Answers | None
) -> Iterator[tuple[pl.Expr, Schema]]:
    """Each schema that does more than take a plain answer as it is, with the rows that it admits."""
    by_domain = reads_by_domain(catalog)
    if not (answers or by_domain or table.has("schema_id")):
        return
    schema_id = table.column("schema_id").fill_null(PLAIN)
    domain = table.column("domain") if by_domain else pl.lit(None, pl.String)
    domains: dict[Schema, list[str | None]] = {}
    for name, own in table.rows.select(a=schema_id, b=domain).unique().sort("a", "b").iter_rows():
        domains.setdefault(catalog.gate(name, own), []).append(own)
    for gate, among in domains.items():
        where = (schema_id == gate.id) & domain.is_in(
            pl.Series(among, dtype=pl.String).implode(), nulls_equal=True
        )
        if gate.id != PLAIN or gate.answers or answers:
            yield (
                where,
                Schema(PLAIN, gate.document, answers) if gate.id == PLAIN and answers else gate,
            )


def _read_plain(table: InputTable, role: str, where: pl.Expr, answers: Answers | None) -> None:
    where &= ~pl.col(role).str.starts_with(STAND_IN)
    cells = table.rows.filter(where)[role]
    readings = {cell: read_as(answers, cell) for cell in cells.unique()}
    table.set(**{role: pl.when(where).then(pl.col(role).replace(readings)).otherwise(role)})
    if role == "truth" and table.has(ACCEPTED):
        listed = {
            cell: read_as(answers, cell)
            for cell in table.rows[ACCEPTED].explode().drop_nulls().unique()
        }
        table.set(
            **{
                ACCEPTED: pl.when(where)
                .then(pl.col(ACCEPTED).list.eval(pl.element().replace(listed)))
                .otherwise(ACCEPTED)
            }
        )
    unread = sorted(
        cell for cell in readings if answers == "number" and written_number(cell) is None
    )
    if count := cells.is_in(unread).sum():
        table.unread += int(count)
        table.notes.append(
            f"{table.name}: {count:,} cells of {role} hold no single number, such as {min(unread, key=len)[:60]!r}; "
            "they stay as text, and agree with no number"
        )


def _read_typed(table: InputTable, role: str, where: pl.Expr, gate: Schema) -> None:
    verdicts = {
        cell: _admit(gate, cell, role)
        for cell in table.rows.filter(where)[role].drop_nulls().unique()
    }

    def part(place: int) -> pl.Expr:
        found = {cell: verdict[place] for cell, verdict in verdicts.items()}
        return pl.col(role).replace_strict(found, default=None, return_dtype=pl.String)

    table.set(**{f"{role}_facts": pl.when(where).then(part(0)).otherwise(f"{role}_facts")})
    table.reject(where & part(1).is_not_null(), role, part(1), [role])


def _read_labels(table: InputTable, where: pl.Expr, gate: Schema) -> None:
    """Of the probabilities, so that they match answers that were read in another way."""
    if gate.id != PLAIN:
        table.reject(
            where & pl.col("probabilities").is_not_null(),
            "probabilities",
            ARE_FOR_PLAIN_ANSWERS,
            ["answer"],
        )
        return
    again = table.copy()
    read_distributions(again, 1, gate.answers)
    table.set(
        probabilities=pl.when(where).then(again.rows["probabilities"]).otherwise("probabilities")
    )


def _admit(gate: Schema, cell: str, role: str) -> tuple[str | None, str | None]:
    """The facts, or the fault."""
    if gate.needs_evidence and role == "answer":
        return None, f"cites no evidence, which {gate.id} requires; use propose"
    try:
        return to_json(gate.admit(json.loads(cell), role)), None
    except Invalid as error:
        return None, f"is refused: {error}"
    except (ValueError, RecursionError):
        return None, f"is not JSON, as a case of the schema {gate.id} needs"
