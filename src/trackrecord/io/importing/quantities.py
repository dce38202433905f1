"""The steps of an import that only quantities need."""

from collections.abc import Sequence

import polars as pl

from trackrecord.calibration.quantities.columns import amounts
from trackrecord.constrainer.rulebook import Rulebook
from trackrecord.io.columns.cells import GAPS
from trackrecord.io.columns.shapes import NAN_IN, UNRECORDED
from trackrecord.io.importing.cases import MergedCases
from trackrecord.io.importing.spellings import SPELT
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import PART_OF_AN_ID
from trackrecord.io.tools.hubverse import task_of
from trackrecord.signals.signal import PLAIN, STAND_IN
from trackrecord.signals.values.amounts import NOT_FINITE
from trackrecord.store.records.cases import case_ids, stored_cases
from trackrecord.store.writing.recognising import recognise, settle
from trackrecord.store.writing.transaction import Transaction
from trackrecord.tasks.quantities import NO_NUMBER
from trackrecord.tasks.recognising import kind_of

_CASES_PER_DOMAIN, _MOST_ROWS = 200, 200_000
_TRIED, _FEW_NUMBERS = 5000, 4


def read_quantities(
    txn: Transaction,
    tables: Sequence[InputTable],
    stored: dict[str, pl.DataFrame],
    cases: MergedCases,
    options: ReadOptions,
) -> list[str]:
    """Record whether the answers are quantities, check them if so, and return what to announce."""
    if not (_has_numbers(tables) or txn.catalog.has("quantity") or options.answers == "quantity"):
        return []
    details = pl.concat([stored_cases(txn, cases.stored_ids), cases.changed], how="diagonal")
    details = details.unique("case_id", keep="last")
    announced = _recognise(txn, offered_answers(tables, stored, details), options)
    if txn.catalog.has("quantity"):
        check_quantities(txn.catalog, tables, details)
    return announced


def _has_numbers(tables: Sequence[InputTable]) -> bool:
    """Whether any table has quantiles, or more than a few numbers among its answers or its truths."""
    given = (
        table.rows[role] for table in tables for role in ("answer", "truth") if table.has(role)
    )
    tried = (own.gather_every(1 + len(own) // _TRIED).to_frame("cell") for own in given)
    return any(table.has("quantiles") for table in tables) or any(
        own.select(amounts(pl.col("cell")).drop_nulls().n_unique()).item() > _FEW_NUMBERS
        for own in tried
    )


def offered_answers(
    tables: Sequence[InputTable], stored: dict[str, pl.DataFrame], cases: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Return some plain answers that the tables bear on, with their truths, as `kind_of` takes them."""
    said, known, details = (
        [stored["answer"].select("case_id", answer=SPELT, is_forecast=False).tail(_MOST_ROWS)],
        [stored["truth"].select("case_id", truth=SPELT)],
        [] if cases is None else [cases.select("case_id", "domain", "schema_id")],
    )
    for table in tables:
        details.append(table.rows.select(map(table.column, ("case_id", "domain", "schema_id"))))
        known.append(table.rows.select("case_id", table.column("truth")))
        if table.has("answer") and not table.has(UNRECORDED):
            is_forecast = table.column("quantiles").is_not_null()
            rows = table.rows.select("case_id", "answer", is_forecast=is_forecast)
            said.append(rows.gather_every(1 + len(rows) // _MOST_ROWS))
    answers = pl.concat(said).drop_nulls("answer")
    truths = (
        pl.concat(known)
        .drop_nulls()
        .join(answers, "case_id", "semi")
        .unique("case_id", keep="last")
    )
    plain = (
        pl.concat(details).join(answers, "case_id", "semi").group_by("case_id").agg(pl.all().max())
    )
    plain = plain.filter(pl.col("schema_id").fill_null(PLAIN) == PLAIN).join(
        truths, "case_id", "left"
    )
    plain = plain.sort(pl.col("truth").is_not_null(), pl.col("case_id").hash())
    plain = (
        plain.with_columns(pl.col("domain").fill_null(""))
        .group_by("domain")
        .tail(_CASES_PER_DOMAIN)
    )
    return answers.join(plain.drop("schema_id"), "case_id")


def _recognise(txn: Transaction, offered: pl.DataFrame, options: ReadOptions) -> list[str]:
    if options.answers == "quantity":
        settle(txn, "quantity")
        return []
    parts = (offered, *offered.partition_by("domain")[:_CASES_PER_DOMAIN])
    are_plainly = any(kind_of(own) == "quantity" for own in parts)
    if options.answers and are_plainly:
        settle(txn, None)
    elif not options.answers and len(offered) and (are_plainly or txn.catalog.has("quantity")):
        return recognise(txn, offered)
    return []


def check_quantities(
    rulebook: Rulebook, tables: Sequence[InputTable], domains: pl.DataFrame
) -> None:
    """Refuse each answer or truth of a quantity that is no finite number. A word such as NA is an empty cell."""
    for table in tables:
        own = table.rows.select(
            "case_id", table.column("schema_id").fill_null(PLAIN), table.column("domain")
        )
        own = own.with_columns(
            pl.col("domain").fill_null(
                pl.col("case_id").replace_strict(
                    domains["case_id"], domains["domain"], default=None
                )
            )
        ).drop("case_id")
        scopes = own.unique()
        are_quantities = [rulebook.task(*scope).is_quantity for scope in scopes.rows()]
        scopes = scopes.with_columns(found=pl.Series(are_quantities, dtype=pl.Boolean))
        found = own.join(scopes, own.columns, "left", nulls_equal=True, maintain_order="left")
        table.set(is_quantity=found["found"])
        _check(table)
        table.rows = table.rows.drop("is_quantity")


def _check(table: InputTable) -> None:
    is_a_label = table.column("probabilities").is_not_null()
    if count := len(table.rows.filter("is_quantity", is_a_label)):
        table.notes.append(
            f"{table.name}: {count:,} answers are labels with probabilities, and their policy is for quantities; "
            "they are kept, and count once their domain has a policy with `answers: null`"
        )
    for role in filter(table.has, ("answer", "truth")):
        cell, applies = pl.col(role), pl.col("is_quantity") & ~is_a_label
        is_a_gap = cell.is_in(GAPS) & ~cell.str.contains(NOT_FINITE)
        stated = pl.when(applies & is_a_gap).then(None).otherwise(cell)
        table.set(**{role: pl.coalesce(pl.when(applies).then(table.column(NAN_IN + role)), stated)})
        is_bad = (
            applies & cell.is_not_null() & amounts(cell).is_null() & ~cell.str.starts_with(STAND_IN)
        )
        table.reject(is_bad, role, f"{NO_NUMBER}; leave the cell empty if it has no value", [role])


def give_truths_their_cases(txn: Transaction, tables: Sequence[InputTable]) -> None:
    """Repeat each observation of a hub's target data for every forecast that it is about."""
    if not (observed := [table for table in tables if table.has(PART_OF_AN_ID)]):
        return
    ids = pl.concat(
        [case_ids(txn), *(own.rows["case_id"] for own in tables if own not in observed)]
    )
    cases = _with_tasks(ids.unique().sort())
    for table in observed:
        tasks = _with_tasks(table.rows["case_id"].unique())
        shared = [name for name in tasks.columns if name in cases.columns and name != "case_id"]
        named = (
            tasks.join(cases, shared, nulls_equal=True, suffix="_whole")
            if len(shared) > 1
            else cases.clear().with_columns(case_id_whole="case_id")
        )
        # A forecast of a week that has ended, and is not yet reported, is not late.
        made = pl.coalesce(pl.selectors.matches("^(reference|origin|forecast)_date$"), None)
        named = named.select(
            "case_id",
            "case_id_whole",
            made=made.cast(pl.String).str.to_datetime("%F", time_zone="UTC", strict=False),
        )
        if left := len(table.rows.join(named, "case_id", "anti")):
            table.notes.append(
                f"{table.name}: {left:,} observations are of no forecast that the store has, and were skipped; "
                "import them again once it does"
            )
        rows = table.rows.join(named, "case_id", maintain_order="left")
        table.rows = rows.with_columns(
            case_id="case_id_whole", resolved_at=pl.max_horizontal("resolved_at", "made")
        ).drop("case_id_whole", "made")


def _with_tasks(ids: pl.Series) -> pl.DataFrame:
    rows = [
        {"output_type": None} | task | {"case_id": own} for own in ids if (task := task_of(own))
    ]
    names = {"case_id", "output_type", *(name for row in rows for name in row)}
    return pl.DataFrame(rows, dict.fromkeys(sorted(names), pl.String))
