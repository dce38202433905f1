"""Requests for labels: each draw, and each case that it asked for."""

from functools import lru_cache

import polars as pl

from trackrecord.calibration.sampling.design import Draw
from trackrecord.store.log.catalog import Catalog, entry
from trackrecord.store.log.log import Log
from trackrecord.store.log.staging import Staging

_COLUMNS = "key", "subject", "confidence", "body"
_BODY = pl.Struct({"draw": pl.Int64, "turn": pl.Int64, "tilt": pl.Float64, "surplus": pl.Boolean})


@lru_cache(maxsize=8)
def draws(catalog: Catalog) -> list[Draw]:
    return catalog.records("draw", Draw)


def add_draw(txn: Staging, draw: Draw, units: pl.DataFrame) -> bool:
    """Stage a draw of `units` from `sampling.drawn`. Return False if another draw or an erasure came first."""
    if txn.has_erased_since(draw.version) or len(draws(txn.catalog)) >= draw.number:
        return False
    txn.add(entry("draw", draw.number, draw))
    rows = units.with_columns(draw=draw.number, tilt="oversampling").select(
        "subject",
        kind=pl.lit("asked"),
        key="case_id",
        id=pl.lit(str(draw.number)),
        confidence="chance",
        body=pl.struct(*_BODY.to_schema()).struct.json_encode(),
    )
    txn.add_frame(rows)
    return True


def asked_for(log: Log, version: int) -> pl.DataFrame:
    """Return the requests in order: `case_id`, `subject`, `chance`, `draw`, `turn`, `oversampling` and `surplus`."""
    return _decoded(log.frame(version, ["asked"], _COLUMNS))


def _decoded(rows: pl.DataFrame) -> pl.DataFrame:
    body = pl.col("body").str.json_decode(_BODY).struct.unnest()
    asked = rows.drop_nulls("body").select("subject", body, case_id="key", chance="confidence")
    return asked.rename({"tilt": "oversampling"}).sort("draw", "turn")


def asked_in(txn: Staging) -> pl.DataFrame:
    """Return the requests for labels as `asked_for` does, but as a transaction sees them."""
    return _decoded(txn.frame(["asked"], _COLUMNS))
