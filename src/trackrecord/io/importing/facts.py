"""Passes the answers and truths of tables through the gate's schemas, once for each distinct cell."""

import json
from collections.abc import Callable, Iterator, Sequence

import polars as pl

from trackrecord.constrainer.rulebook import Rulebook
from trackrecord.errors import Invalid
from trackrecord.io.columns.answer_cells import ACCEPTED
from trackrecord.io.columns.shapes import UNRECORDED
from trackrecord.io.importing.misreadings import check_gaps, check_grading
from trackrecord.io.importing.numerals import AS_GIVEN, read_numerals
from trackrecord.io.importing.spellings import as_events, as_stored
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.record import to_json
from trackrecord.signals.signal import PLAIN, STAND_IN
from trackrecord.signals.values.canonical import Answers
from trackrecord.tasks.choosing import task_for
from trackrecord.tasks.task import Task

BY_FIELD = "by_field"
"""A column: whether the row's case is decided by field."""


def reads_by_domain(rulebook: Rulebook) -> bool:
    """Whether rows need their case's domain, to find a policy that changes how they are admitted."""
    return any(policy.answers or policy.per_field for policy in rulebook.stated_policies())


def read_answers(
    rulebook: Rulebook,
    tables: Sequence[InputTable],
    stored: dict[str, pl.DataFrame],
    options: ReadOptions,
    is_a_label: Callable[[str], bool] = lambda _: False,
) -> None:
    """Give the tables that have real answers or truths their facts, or raise `Ambiguous` if they look misread.

    `stored` holds what the same cases have already: signals under `answer`, outcomes under `truth`.
    `is_a_label` says whether the store has a text as any case's truth.
    """
    tables = [table for table in tables if not table.has(UNRECORDED)]
    if not options.missing:
        check_gaps(tables, stored, is_a_label)
    for table in tables:
        to_facts(rulebook, table, options.reading)
    if options.reading:
        as_stored(tables, stored, task_for(rulebook.schema(PLAIN), options.reading))
    if not options.answers:
        as_events(tables, stored["truth"])
    read_numerals(tables, stored, are_amounts=rulebook.has("quantity"))
    if not (options.answers or rulebook.has("free-text") or rulebook.has("quantity")):
        check_grading(tables, stored)


def to_facts(rulebook: Rulebook, table: InputTable, answers: Answers | None) -> None:
    """Add `answer_facts` and `truth_facts`. Under a schema a cell is JSON, and passes its checks."""
    tasks = list(_tasks(rulebook, table, answers))
    by_field = pl.any_horizontal(False, *(where for where, task in tasks if task.by_field))
    table.set(
        **{BY_FIELD: by_field, AS_GIVEN: ~pl.any_horizontal(False, *(where for where, _ in tasks))}
    )
    for role in filter(table.has, ("answer", "truth")):
        for where, task in tasks:
            if task.is_plain:
                _read_plain(table, role, where, task)
        cells = table.rows[role].drop_nulls().unique()
        plain = cells.to_frame("answer").to_struct().struct.json_encode()
        places = table.rows[role].cast(pl.Enum(cells)).to_physical()
        table.set(**{f"{role}_facts": plain.gather(places)})  # Equal cells share one text.
        for where, task in tasks:
            if not task.is_plain:
                _read_typed(table, role, where, task)
    for where, task in tasks if table.has("quantiles") else ():
        is_misplaced = where & pl.col("quantiles").is_not_null() & (not task.is_plain)
        table.reject(
            is_misplaced,
            "quantiles",
            "are for plain answers, and this case has a schema",
            ["answer"],
        )
    for where, task in tasks if table.has("probabilities") else ():
        _read_probabilities(table, where, task)


def _tasks(
    rulebook: Rulebook, table: InputTable, answers: Answers | None
) -> Iterator[tuple[pl.Expr, Task]]:
    """Yield each task that does more than take a cell as it is, with the rows that it reads."""
    by_domain = reads_by_domain(rulebook)
    if not (answers or by_domain or table.has("schema_id")):
        return
    schema_id = table.column("schema_id").fill_null(PLAIN)
    domain = table.column("domain") if by_domain else pl.lit(None, pl.String)
    domains: dict[Task, list[str | None]] = {}
    for name, own in table.rows.select(a=schema_id, b=domain).unique().sort("a", "b").iter_rows():
        policy = rulebook.policy(name, own)
        task = task_for(rulebook.schema(name), answers or policy.answers, policy.per_field)
        domains.setdefault(task, []).append(own)
    for task, among in domains.items():
        is_among = domain.is_in(pl.Series(among, dtype=pl.String).implode(), nulls_equal=True)
        if not task.reads_as_given:
            yield (schema_id == task.schema.id) & is_among, task


def _read_plain(table: InputTable, role: str, where: pl.Expr, task: Task) -> None:
    where &= ~pl.col(role).str.starts_with(STAND_IN)
    cells = table.rows.filter(where)[role]
    readings = {cell: task.read_cell(cell) for cell in cells.drop_nulls().unique()}
    table.set(**{role: pl.when(where).then(pl.col(role).replace(readings)).otherwise(role)})
    if role == "truth" and table.has(ACCEPTED):
        listed = {
            cell: task.read_cell(cell)
            for cell in table.rows[ACCEPTED].explode().drop_nulls().unique()
        }
        table.set(
            **{
                ACCEPTED: pl.when(where)
                .then(pl.col(ACCEPTED).list.eval(pl.element().replace(listed)))
                .otherwise(ACCEPTED)
            }
        )
    unread = sorted(cell for cell in readings if task.leaves_unread(cell))
    if count := cells.is_in(unread).sum():
        table.unread += int(count)
        table.notes.append(
            f"{table.name}: {count:,} cells of {role} hold no single number, such as {min(unread, key=len)[:60]!r}; "
            "they stay as text, and agree with no number"
        )


def _read_typed(table: InputTable, role: str, where: pl.Expr, task: Task) -> None:
    verdicts = {
        cell: _admit(task, cell, role)
        for cell in table.rows.filter(where)[role].drop_nulls().unique()
    }

    def part(place: int) -> pl.Expr:
        found = {cell: verdict[place] for cell, verdict in verdicts.items()}
        return pl.col(role).replace_strict(found, default=None, return_dtype=pl.String)

    table.set(**{f"{role}_facts": pl.when(where).then(part(0)).otherwise(f"{role}_facts")})
    table.reject(where & part(1).is_not_null(), role, part(1), [role])


def _read_probabilities(table: InputTable, where: pl.Expr, task: Task) -> None:
    """Read their labels as the answers were read, so that the two match."""
    read, faults = {}, {}
    for cell in table.rows.filter(where)["probabilities"].drop_nulls().unique():
        try:
            read[cell] = to_json(task.read_probabilities(json.loads(cell)).chances)
        except Invalid as error:
            faults[cell] = str(error).removeprefix("probabilities ")
    cell = pl.col("probabilities")
    fault = cell.replace_strict(faults, default=None, return_dtype=pl.String)
    table.reject(where & fault.is_not_null(), "probabilities", fault, ["answer"])
    table.set(probabilities=pl.when(where).then(cell.replace(read)).otherwise(cell))


def _admit(task: Task, cell: str, role: str) -> tuple[str | None, str | None]:
    """Return a cell's facts as JSON and None, or None and the fault."""
    if task.schema.needs_evidence and role == "answer":
        return None, f"cites no evidence, which {task.schema.id} requires; use propose"
    try:
        return to_json(task.read(json.loads(cell), role)), None
    except Invalid as error:
        return None, f"is refused: {error}"
    except (ValueError, RecursionError):
        return None, f"is not JSON, as a case of the schema {task.schema.id} needs"
