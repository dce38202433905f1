"""The vectors of each embedding model, in a table of their own."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import lru_cache

import numpy as np
import polars as pl
import pyarrow as pa
from lancedb.expr import col
from lancedb.index import IvfSq

from trackrecord.signals.embedding_model import EmbeddingModel, Vectors
from trackrecord.store.log.log import Log
from trackrecord.store.records import embeddings
from trackrecord.store.search.texts import Texts
from trackrecord.store.storage.database import (
    BTREE,
    PRIMARY_KEY,
    Database,
    Index,
    Table,
    select,
    to_frame,
)

PREFIX = "vectors-"
_INDEXES = {"vector": Index(IvfSq, 5_000, 5_000), "case_id": BTREE}
_PROBES, _REFINE = 20, 3
_TIDY_AT_FRAGMENTS = 16
_MOST_LISTED = 256


class VectorTable:
    """One model's vectors. `digest` names what each was made from, so that it is made again if that changes."""

    def __init__(self, database: Database, model: EmbeddingModel) -> None:
        self.database, self.model, self.name = database, model, PREFIX + model.key
        self._schema = pa.schema(
            [
                pa.field("case_id", pa.string(), False, PRIMARY_KEY),
                ("digest", pa.string()),
                ("vector", pa.list_(pa.float32(), model.dimensions)),
            ]
        )
        self._table: Table | None = None

    def frame(self, columns: Sequence[str], case_ids: Sequence[str] | None = None) -> pl.DataFrame:
        if (table := self._open()) is None:
            return to_frame(self._schema.empty_table()).select(columns)
        where = None if case_ids is None else col("case_id").isin(list(case_ids))
        return to_frame(self.database.read(select(table, where, columns).to_arrow))

    def put(self, cases: pl.DataFrame, vectors: Vectors) -> None:
        """Add or replace these cases' vectors. The caller must hold the table's lock."""
        table = self.database.create(self.name, self._schema)
        packed = pa.FixedSizeListArray.from_arrays(vectors.ravel(), self.model.dimensions)
        rows = pa.table(
            [*cases.select("case_id", "digest").to_arrow().columns, packed], self._schema.names
        )
        with self.database.errors("write to"):
            merge = (
                table.merge_insert("case_id")
                .when_matched_update_all()
                .when_not_matched_insert_all()
            )
            merge.use_index(False).execute(rows.cast(self._schema))
            if table.stats()["fragment_stats"]["num_small_fragments"] >= _TIDY_AT_FRAGMENTS:
                self.database.tidy(table, {})

    def index(self) -> None:
        if (table := self._open()) is not None:
            with self.database.lock(self.name):
                self.database.tidy(table, _INDEXES)

    def some(self, count: int) -> Vectors:
        query = select(self._open(), None, ["vector"]).limit(count)
        return to_frame(self.database.read(query.to_arrow))["vector"].to_numpy()

    def search(self, vector: Vectors, limit: int, among: Sequence[str] | None) -> list[str]:
        """Return the ids of the nearest cases, the nearest first. Among listed cases the search is exact."""
        if (table := self._open()) is None:
            return []
        query = table.search(np.ravel(vector)).select(["case_id", "_distance"]).limit(limit)
        if among is None:
            query = query.nprobes(_PROBES).refine_factor(_REFINE)
        else:
            query = query.where(
                col("case_id").isin(list(among)), prefilter=True
            ).bypass_vector_index()
        found = to_frame(self.database.read(query.to_arrow))
        return found.sort("_distance", "case_id")["case_id"].to_list()

    def _open(self) -> Table | None:
        if self._table is None:
            self._table = self.database.open(self.name)
        return self._table


class VectorTables:
    def __init__(self, log: Log, texts: Texts) -> None:
        self._log, self._database, self._texts = log, log.database, texts
        self._complete_at: dict[tuple[str, int], int] = {}
        self._tables = lru_cache(maxsize=8)(lambda model, _: VectorTable(log.database, model))

    @property
    def migration(self) -> embeddings.Migration:
        return embeddings.migration_of(self._log.head().catalog)

    def of(self, model: EmbeddingModel) -> VectorTable:
        return self._tables(model, self._era())

    def backlog(self, model: EmbeddingModel) -> pl.DataFrame:
        """Return the cases whose vector is missing or out of date, the newest first."""
        key = model.key, self._era()
        version, since = self._log.head().version, self._complete_at.get(key, 0)
        if since == version:
            return pl.DataFrame(schema={"case_id": pl.String, "digest": pl.String})
        if model.is_precomputed:
            wanted = embeddings.precomputed_since(self._log, model, since)
        else:
            wanted = self._texts.frame(["case_id", "digest", "position"], after=since)
            wanted = wanted.sort("position", descending=True).drop("position")
        listed = wanted["case_id"].to_list() if len(wanted) <= _MOST_LISTED else None
        done = self.of(model).frame(["case_id", "digest"], listed)
        missing = wanted.join(done, on=["case_id", "digest"], how="anti", maintain_order="left")
        if missing.is_empty():
            self._complete_at[key] = version
        return missing

    def precomputed(
        self, model: EmbeddingModel, case_ids: list[str]
    ) -> tuple[pl.DataFrame, Vectors]:
        return embeddings.precomputed(self._log, model, case_ids)

    def filling(self, model: EmbeddingModel, wait: bool) -> AbstractContextManager[bool]:
        """Return the lock under which one process at a time works through a backlog."""
        return self._database.lock(f"embedding-{model.key}", wait)

    def put(
        self, model: EmbeddingModel, cases: pl.DataFrame, vectors: Vectors, read_at: int
    ) -> None:
        """Store vectors, except those of cases that were erased after `read_at`, while they were being embedded."""
        table = self.of(model)
        with self._database.lock(table.name):
            erased = self._log.frame(self._log.head().version, ["erased"], ["key"], after=read_at)
            kept = ~cases["case_id"].is_in(erased["key"].implode())
            if kept.any():
                table.put(cases.filter(kept), vectors[kept.to_numpy()])

    def drop(self, model: EmbeddingModel) -> None:
        self._database.drop(self.of(model).name)

    def _era(self) -> int:
        """Return a number that changes whenever a table of vectors may have been dropped or purged."""
        catalog = self._log.head().catalog
        return len(catalog.rows("embeddings")) + len(catalog.rows("erasure"))


def erase_vectors(database: Database, case_ids: Sequence[str]) -> None:
    """Erase these cases' vectors from every model's table, and from its indexes, which hold rounded copies."""
    for name in database.names() if case_ids else ():
        if name.startswith(PREFIX) and (table := database.open(name)) is not None:
            with database.lock(name), database.errors("erase from"):
                for index in table.list_indices():
                    table.drop_index(index.name)
                for start in range(0, len(case_ids), 10_000):
                    table.delete(col("case_id").isin(list(case_ids[start : start + 10_000])))
                database.purge(table)
                database.tidy(table, _INDEXES)
