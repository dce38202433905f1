"""Why each source was asked, as far as figures must allow for it."""

import polars as pl

from trackrecord.calibration.stages import IS_PRECEDENT


def with_routes(history: pl.DataFrame, routes: pl.DataFrame) -> pl.DataFrame:
    """Add whether the case was `planned`, and else the `explore_chance` with which it asked every source.

    `ask_chance` is the probability that the source was to be asked whatever others said. It is
    null where it was asked because of what they said.
    """
    if routes.is_empty():
        return history.with_columns(planned=False, ask_chance=1.0, explore_chance=1.0)
    always = pl.col("always_asked").str.json_decode(pl.List(pl.String))
    routes = routes.unique("case_id", keep="last").select(
        "case_id", why="status", chance="confidence", always=always
    )
    planned, is_certain = (
        pl.col("why").eq_missing("plan"),
        IS_PRECEDENT | pl.col("always").list.contains(pl.col("source")),
    )
    chance = pl.when(~planned).then(pl.col("chance").fill_null(1))
    return history.join(routes, "case_id", "left").with_columns(
        planned=planned,
        explore_chance=chance,
        ask_chance=pl.when(is_certain).then(1.0).otherwise(chance),
    )
