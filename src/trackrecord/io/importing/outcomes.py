"""What imported truths, thumbs and grades have in common. A `topic` is what one of them is about."""

from collections.abc import Sequence

import polars as pl

from trackrecord.io.importing.revisions import passed_over
from trackrecord.io.input_table import InputTable
from trackrecord.io.sheet import LINE

TIME = pl.Datetime("us", "UTC")
COLUMNS: dict[str, pl.DataType | type[pl.DataType]] = {
    **dict.fromkeys(
        ("id", "case_id", "subject", "facts", "source", "signal_id", "measurer"), pl.String
    ),
    **dict.fromkeys(("success", "correct", "is_day"), pl.Boolean),
    "at": TIME,
}


def origin(table: InputTable, number: int) -> list[pl.Expr]:
    """An outcome's case, subject and time, and the row that it came from."""
    return [
        pl.col("case_id", LINE),
        table.column("subject"),
        table.column("resolved_at", TIME).alias("at"),
        table.column("is_day", pl.Boolean),
        pl.lit(number).alias("table"),
    ]


def known_by(at: pl.Expr, is_day: pl.Expr) -> pl.Expr:
    """Feedback that gives only its date may be about anything of that day."""
    return pl.when(is_day).then(at + pl.duration(days=1, microseconds=-1)).otherwise(at)


def with_sole_subjects(outcomes: pl.DataFrame, signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """An outcome that names no subject takes the only one that its case's signals have."""
    if not any("subject" in part.columns and part["subject"].count() for part in signals):
        return outcomes
    columns = pl.selectors.by_name("case_id", "subject", require_all=False)
    units = pl.concat([part.select(columns) for part in signals], how="diagonal").unique()
    sole = units.unique("case_id", keep="none").select("case_id", sole="subject")
    outcomes = outcomes.join(sole, on="case_id", how="left", maintain_order="left")
    return outcomes.with_columns(pl.coalesce("subject", "sole")).drop("sole")


def agreed(
    outcomes: pl.DataFrame,
    topic: list[str],
    finding: str,
    tables: Sequence[InputTable],
    role: str,
    fault: str,
) -> pl.DataFrame:
    """One for each topic: the latest, where times tell. Others that differ are all rejected."""
    is_repeated = outcomes.select(topic).is_duplicated()
    if not is_repeated.any():
        return outcomes
    known = known_by(pl.col("at"), pl.col("is_day"))
    last_said = known.max().over(*topic, finding)
    is_outdated = (last_said < known.max().over(topic)).fill_null(False)
    outcomes = outcomes.with_columns(is_outdated=is_outdated)
    # What stands is dated from when it was first said after the last that it corrected.
    corrected_at = known.filter("is_outdated").max().over(topic)
    standing = outcomes.filter(~pl.col("is_outdated"), (known > corrected_at).fill_null(True))
    first = standing.with_row_index().sort("at", nulls_last=True, maintain_order=True)
    standing = (
        first.unique([*topic, finding], keep="first").sort("index").drop("index", "is_outdated")
    )
    clashes = standing.select(topic).is_duplicated()
    for (number,), own in standing.filter(clashes).group_by("table", maintain_order=True):
        reason = pl.format(
            f"{fault} for case {{}}; keep one, or say when each was known in resolved_at", "case_id"
        )
        tables[number].reject(pl.col(LINE).is_in(own[LINE].implode()), role, reason, [role])
    return standing.filter(~clashes)


def not_yet_stored(
    outcomes: pl.DataFrame,
    stored: pl.DataFrame,
    topic: list[str],
    finding: str,
    tables: Sequence[InputTable],
) -> pl.DataFrame:
    """One is new unless it is the one in force, or was imported before with the same time.

    So an old file imported again does not undo a later correction.
    """
    in_force = stored.unique(topic, keep="last")
    differing = outcomes.join(
        in_force, [*topic, finding], "anti", nulls_equal=True, maintain_order="left"
    )
    as_before = [*topic, finding, "at"]
    undone = differing.join(stored, as_before, "semi", nulls_equal=True)
    restated = outcomes.join(in_force, [*topic, finding], "semi", nulls_equal=True)
    if len(undone := undone.join(restated, topic, "anti", nulls_equal=True)):
        tables[undone["table"][0]].notes.append(
            passed_over(len(undone), "outcomes", "a later resolved_at")
        )
    return differing.join(stored, as_before, "anti", nulls_equal=True, maintain_order="left")


def together(*kinds: pl.DataFrame) -> pl.DataFrame:
    parts = [
        kind.select(name for name in COLUMNS if name in kind.columns) for kind in kinds if len(kind)
    ]
    outcomes = pl.concat([pl.DataFrame(schema=COLUMNS), *parts], how="diagonal")
    return outcomes.with_columns(pl.col("measurer").fill_null("import"))
