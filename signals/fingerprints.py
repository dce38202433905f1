"""The columnar twins of `record.framed`, `record.fingerprint` and `Signal.content_id`, for bulk work."""

from collections.abc import Sequence
from typing import cast

import polars as pl
import polars_hash  # noqa: F401  Registers the `chash` namespace.

from trackrecord.signals.signal import CONFIDENCE_STEPS


def framed(*parts: pl.Expr) -> pl.Expr:
    texts = [part.cast(pl.String) for part in parts]
    return pl.concat_str(
        pl.concat_str(text.str.len_bytes(), pl.lit(":"), text).fill_null("-") for text in texts
    )


def sha256(text: pl.Expr) -> pl.Expr:
    return cast(pl.Expr, text.chash.sha2_256())  # type: ignore[attr-defined]


def fingerprints(*parts: pl.Expr) -> pl.Expr:
    return sha256(framed(*parts)).str.head(32)


def confidence_steps() -> pl.Expr:
    return (pl.col("confidence") * CONFIDENCE_STEPS).cast(pl.Int64)


def content_ids(has_extras: bool = False) -> pl.Expr:
    """The ids of signals that carry neither evidence nor embeddings."""
    names = "case_id", "subject", "source", "source_version", "schema_id", "facts"
    moment = pl.col("at").dt.epoch("us")
    usual = framed(*map(pl.col, names), confidence_steps(), moment, pl.lit(None))
    if has_extras:
        usual += (
            pl.when(pl.col("extras").is_not_null()).then(framed(pl.col("extras"))).fill_null("")
        )
    return sha256(usual).str.head(32)


def extras(names: Sequence[str]) -> pl.Expr:
    """`Signal.extras`, from those of its columns that there are, each holding JSON."""
    members = (pl.format(f'"{name}":{{}}', name) for name in sorted(names))
    listed = pl.concat_str(members, separator=",", ignore_nulls=True)
    return pl.when(listed != "").then(pl.concat_str(pl.lit("{"), listed, pl.lit("}")))


def in_samples(purpose: str, share: float) -> pl.Expr:
    draw = fingerprints(pl.lit(purpose), pl.col("case_id")).str.head(8).str.to_integer(base=16)
    return draw < share * 16**8
