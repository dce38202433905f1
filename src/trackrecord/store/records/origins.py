"""Which run of a tool an imported answer or truth came from."""

import polars as pl

from trackrecord.store.log.staging import Staging
from trackrecord.store.log.wanted import Keys

ORIGIN = "origin"
_DETAILS = pl.Struct(dict.fromkeys(("digest", "settings", "run"), pl.String))


def stored_origins(txn: Staging, case_ids: Keys) -> pl.DataFrame:
    """Return the `case_id`, `source`, `at`, `digest`, `settings` and `run` of each. That of a truth has no source."""
    rows = txn.frame([ORIGIN], ["key", "source", "at", "body"], key=case_ids).drop_nulls("body")
    details = pl.col("body").str.json_decode(_DETAILS).struct.unnest()
    return rows.select(pl.col("key").alias("case_id"), "source", "at", details)


def origin_rows(origins: pl.DataFrame) -> pl.DataFrame:
    """Return rows of the log for the columns of `stored_origins`."""
    body = pl.struct(field.name for field in _DETAILS.fields).struct.json_encode()
    return origins.select(
        "source", "at", kind=pl.lit(ORIGIN), key="case_id", id=pl.lit(""), body=body
    )
