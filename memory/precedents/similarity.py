"""Tells which recalled cases really are like a text. Recall alone always gives the best that it has."""

import re
from contextlib import suppress

import polars as pl

from trackrecord.memory import embedders
from trackrecord.memory.embedders.endpoint import in_a_hurry
from trackrecord.memory.embedders.model_files import Unavailable
from trackrecord.memory.precedents.voting import TYPICAL_FROM, nearness, typical_cosine
from trackrecord.memory.search.recaller import Recaller
from trackrecord.store.search.vectors import VectorTables

_WORD = re.compile(r"[\u3040-\ud7af]|[^\W\u3040-\ud7af]+")
"""In scripts that have no spaces, each character is a word."""
_STEM, _SHARED = 5, 1 / 3


def only_similar(
    rows: pl.DataFrame, text: str, recaller: Recaller, vectors: VectorTables
) -> pl.DataFrame:
    """Keep the rows as near in meaning to `text` as a precedent must be, or sharing a third of their words with it."""
    asked, near = _stems(text), set()
    for case_id, own in rows.select("case_id", pl.coalesce("text", "answer")).iter_rows():
        if (shared := asked & (theirs := _stems(own))) and len(shared) >= _SHARED * min(
            len(asked), len(theirs)
        ):
            near.add(case_id)
    with suppress(Unavailable), in_a_hurry():
        table = vectors.of(model := recaller.active())
        if len(found := table.frame(["case_id", "vector"], rows["case_id"].unique().to_list())):
            (query,) = embedders.embed(recaller.embedder(model), [text], as_query=True)
            _, is_near = nearness(
                found["vector"].to_numpy() @ query, typical_cosine(table.some(TYPICAL_FROM))
            )
            near |= set(found["case_id"].filter(is_near))
    return rows.filter(pl.col("case_id").is_in(list(near)))


def _stems(text: str) -> set[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return {
        word[:_STEM] if word.isalpha() else word
        for word in _WORD.findall(text.lower())
        if word not in ENGLISH_STOP_WORDS
    }
