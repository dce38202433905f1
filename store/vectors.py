"""The vectors of one embedding model, in a table of their own."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from lancedb.expr import col
from lancedb.index import IvfSq

from trackrecord.memory.embedders import EmbeddingModel, Vectors
from trackrecord.store.database import BTREE, PRIMARY_KEY, Database, Index, Table, select, to_frame

PREFIX = "vectors-"
_INDEXES = {"vector": Index(IvfSq, 5_000, 5_000), "case_id": BTREE}
_PROBES, _REFINE = 20, 3
_TIDY_AT_FRAGMENTS = 16


class VectorTable:
    """`digest` names what a case's vector was made from, so that it is made again if that changes."""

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
        """Hold the table's lock."""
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

    def search(self, vector: Vectors, limit: int, among: Sequence[str] | None) -> list[str]:
        """Case ids, the nearest first. Among listed cases the search is exact."""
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


def erase_vectors(database: Database, case_ids: Sequence[str]) -> None:
    """From the tables of every model, and from their indexes, which hold rounded copies."""
    for name in database.names() if case_ids else ():
        if name.startswith(PREFIX) and (table := database.open(name)) is not None:
            with database.lock(name), database.errors("erase from"):
                for index in table.list_indices():
                    table.drop_index(index.name)
                for start in range(0, len(case_ids), 10_000):
                    table.delete(col("case_id").isin(list(case_ids[start : start + 10_000])))
                database.purge(table)
                database.tidy(table, _INDEXES)
