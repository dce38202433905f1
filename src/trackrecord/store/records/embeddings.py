"""Which embedding models are in use, and the vectors that callers bring."""

import base64
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import polars as pl

from trackrecord.record import Record, Time, fingerprint
from trackrecord.signals.embedding_model import EmbeddingModel, Vectors
from trackrecord.store.log.catalog import Catalog, entry
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import Row
from trackrecord.store.log.staging import Staging
from trackrecord.store.log.wanted import Keys


class Migration(Record):
    """Which models have vectors. Readers use `active`; the others are kept up to date beside it."""

    active: EmbeddingModel | None = None
    candidate: EmbeddingModel | None = None
    previous: EmbeddingModel | None = None
    abandoned: tuple[EmbeddingModel, ...] = ()
    changed_at: Time | None = None
    agreement: float | None = None
    override: str | None = None
    """Why the switch was made below the gate."""


def migration_of(catalog: Catalog) -> Migration:
    return catalog.latest("embeddings", Migration) or Migration()


def change_migration(txn: Staging, change: Callable[[Migration], dict[str, Any]]) -> None:
    """Stage the migration with the fields that `change` returns replaced, unless that changes nothing."""
    state = migration_of(txn.catalog)
    if (changed := state.model_copy(update=change(state))) != state:
        count = len(txn.catalog.rows("embeddings"))
        txn.add(entry("embeddings", count + 1, changed.model_copy(update={"changed_at": txn.now})))


def vector_row(case_id: str, model: EmbeddingModel, vector: Vectors) -> Row:
    body = base64.b64encode(vector.astype("<f4").tobytes()).decode()
    return Row("vector", case_id, fingerprint(body), source=model.key, body=body)


def add_vector(txn: Staging, row: Row) -> None:
    """Stage a vector, unless it repeats the case's latest from that model."""
    earlier = [other.id for other in txn.rows(row.key, "vector") if other.source == row.source]
    if earlier[-1:] != [row.id]:
        txn.add(row)


def precomputed_since(log: Log, model: EmbeddingModel, version: int) -> pl.DataFrame:
    """Return the `case_id` and `digest` of the latest vector of each case that was given one after `version`."""
    return _latest(log, model, [], after=version)


def precomputed(log: Log, model: EmbeddingModel, case_ids: Keys) -> tuple[pl.DataFrame, Vectors]:
    cases = _latest(log, model, ["body"], key=case_ids)
    return cases.drop("body"), _unpacked(cases["body"].str.decode("base64"), model)


def precomputed_for(txn: Staging, model: EmbeddingModel, case_id: str) -> Vectors:
    """Return a case's latest vector as one row, or no row, from what has been read of the case already."""
    bodies = [
        row.body for row in txn.rows(case_id, "vector") if row.source == model.key and row.body
    ]
    return _unpacked(map(base64.b64decode, bodies[-1:]), model)


def _unpacked(bodies: Iterable[bytes], model: EmbeddingModel) -> Vectors:
    return np.frombuffer(b"".join(bodies), "<f4").reshape(-1, model.dimensions)


def _latest(log: Log, model: EmbeddingModel, more: list[str], **where: Any) -> pl.DataFrame:
    columns = ["seq", "key", "id", *more]
    rows = log.frame(log.head().version, ["vector"], columns, source=[model.key], **where)
    latest = rows.drop_nulls("id").sort("seq").unique("key", keep="last")
    return latest.rename({"key": "case_id", "id": "digest"}).drop("seq")
