"""The text that stands for each case in recall, with its full-text index."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa
from lancedb.expr import col
from lancedb.index import FTS
from lancedb.query import FullTextQuery, MatchQuery

from trackrecord.signals.fingerprints import fingerprints
from trackrecord.store.history.derived_table import DerivedTable
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import number
from trackrecord.store.storage.database import BTREE, PRIMARY_KEY, Index, Table, select, to_frame

SCHEMA = pa.schema(
    [
        pa.field("case_id", pa.string(), False, PRIMARY_KEY),
        ("text", pa.large_string()),
        ("unspaced", pa.large_string()),
        *((name, pa.string()) for name in ("digest", "domain")),
        *((name, pa.int64()) for name in ("position", "touched_in")),
    ]
)
_INDEXES = {
    "text": Index(
        lambda: FTS(
            base_tokenizer="icu/split", stem=True, remove_stop_words=True, max_token_length=256
        ),
        0,
        1000,
    ),
    "unspaced": Index(
        lambda: FTS(
            base_tokenizer="ngram", ngram_min_length=2, ngram_max_length=2, ascii_folding=False
        ),
        0,
        1000,
    ),
    "case_id": BTREE,
}
_MOST_QUERY_CHARACTERS = 2000
_UNSPACED = r"[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}ー]+"
"""Words in these scripts run into their particles and compounds, so they are also found by pairs of characters."""


class Texts:
    def __init__(self, log: Log) -> None:
        self.table = DerivedTable(log, "texts", SCHEMA, _text_rows, _INDEXES)
        self._read = log.database.read

    def frame(
        self, columns: Sequence[str], case_ids: Sequence[str] | None = None, after: int = 0
    ) -> pl.DataFrame:
        where = col("touched_in") > after
        if case_ids is not None:
            where &= col("case_id").isin(list(case_ids))
        return to_frame(self._read(lambda: select(self.table.table(), where, columns).to_arrow()))

    def search(self, words: str, limit: int, among: Sequence[str] | None) -> list[str]:
        """Return the ids of the cases that match, the best first. The words are never read as query syntax."""

        words = words[:_MOST_QUERY_CHARACTERS]
        match: FullTextQuery = MatchQuery(words, "text")
        if runs := pl.Series([words]).str.extract_all(_UNSPACED)[0].to_list():
            # A lone character is looked for at the start of a run, and no pair may span two runs.
            match |= MatchQuery("|".join(run.rjust(2) for run in runs), "unspaced")

        def read() -> list[str]:
            query = self._indexed().search(match).select(["case_id", "_score"]).limit(limit)
            if among is not None:
                query = query.where(col("case_id").isin(list(among)), prefilter=True)
            found = to_frame(query.to_arrow()).sort("_score", "case_id", descending=[True, False])
            return found["case_id"].to_list()

        return self._read(read) if words.strip() else []

    def _indexed(self) -> Table:
        table = self.table.table()
        if not {"text", "unspaced"} <= {index.columns[0] for index in table.list_indices()}:
            self.table.index(table)
        return table


def _text_rows(rows: pl.DataFrame, version: int) -> pl.DataFrame:
    """Derive each case's text for recall. For a case without text, it is the canonical facts proposed on it."""
    # Erasing one subject takes its facts out of the text.
    marks = rows.filter(kind="erased").group_by(case_id="key").agg(erased_in=pl.max("seq"))
    rows = rows.drop_nulls("id").with_columns(row=number()).sort("row").rename({"key": "case_id"})
    cases = (
        rows.filter(kind="case")
        .group_by("case_id")
        .agg(pl.last("text", "domain", "seq"), position=pl.first("row"))
    )
    facts = (
        rows.filter(kind="signal")
        .join(cases.filter(pl.col("text").is_null()), on="case_id", how="semi")
        .group_by("case_id")
        .agg(pl.col("facts").unique().sort().str.join(" "), proposed_in=pl.max("seq"))
    )
    return (
        cases.join(facts, on="case_id", how="left")
        .join(marks, on="case_id", how="left")
        .with_columns(
            text=pl.coalesce("text", pl.col("facts").str.replace_all(r'[{}":,]+', " "), pl.lit("")),
            touched_in=pl.max_horizontal("seq", "proposed_in", "erased_in"),
        )
        .with_columns(
            digest=fingerprints(pl.col("text")),
            unspaced=" " + pl.col("text").str.extract_all(_UNSPACED).list.join(" "),
        )
    )
