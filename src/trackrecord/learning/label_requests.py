"""Draws the cases to ask labels for."""

from functools import partial

import polars as pl

from trackrecord.calibration.fit.agreement import with_standing
from trackrecord.calibration.fit.prediction import predict
from trackrecord.calibration.model import Calibration
from trackrecord.calibration.sampling import design
from trackrecord.learning.scoring import population
from trackrecord.store.history.selection import Selection
from trackrecord.store.records.labels import add_draw, draws
from trackrecord.store.samples import UNIT, units_at
from trackrecord.store.store import Store


def draw(store: Store, chosen: Selection, count: int, seed: int | None) -> int | None:
    """Record a new draw and return its number, or None if no case is left to ask for."""
    while True:
        catalog = store.catalog(version := store.pin())
        earlier = draws(catalog)
        votes, from_position = population(store, chosen.but(version=version))
        new = design.Draw(
            number=len(earlier) + 1,
            version=version,
            domains=chosen.domains,
            schema_id=chosen.schema_id,
            from_position=from_position,
        )
        is_open = pl.col("labelled_in").is_null() & pl.col("draw").is_null()
        pool = units_at(store, version).filter(new.reaches(), is_open).select(design.COLUMNS)
        if pool.is_empty() or not votes:
            return None
        calibration = store.fits.active(catalog)
        scores = pl.concat(_uncertainty(calibration, *each) for each in votes.items())
        pool = pool.join(scores, UNIT, "left", nulls_equal=True, maintain_order="left")
        units, level = design.drawn(
            pool.with_columns(pl.col("uncertainty").fill_null(0.5)), earlier, count, seed
        )
        new = new.model_copy(update={"level": level})
        if store.writer.write(partial(add_draw, draw=new, units=units)):
            return new.number


def _uncertainty(
    calibration: Calibration | None, schema_id: str, votes: pl.DataFrame
) -> pl.DataFrame:
    if calibration and schema_id in calibration.schemas:
        scores = design.of_probability(predict(calibration.schemas[schema_id], votes))
    else:
        scores = design.uncertainty(with_standing(votes))
    return scores.join(votes.select("unit", *UNIT).unique(), "unit").drop("unit")
