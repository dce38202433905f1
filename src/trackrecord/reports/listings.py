"""Lists of cases and of answers. A page shows the first few, and says how many there are."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import polars as pl

from trackrecord.constrainer.explanation import as_text
from trackrecord.store.history.columns import PUBLIC
from trackrecord.store.history.selection import Selection
from trackrecord.store.records.cases import stored_cases
from trackrecord.store.samples import UNIT, label_queue
from trackrecord.store.scores import check_name
from trackrecord.store.store import Store

SHOWN = 200
_OF_A_CASE = (
    *(*UNIT, "action", "leading", "probability", "reviewer", "truth", "decision_correct"),
    *("domain", "text", "decision_id"),
)


class Listing(NamedTuple):
    first: pl.DataFrame
    total: int
    everything: Callable[[], pl.DataFrame]


def cases(store: Store, selection: Selection, search: str) -> Listing:
    """List the decided cases, the latest first. With a `search`, list any whose id or text has each of its words."""
    words, totals = search.lower().split(), []
    about = pl.concat_str(*UNIT, "text", separator=" ", ignore_nulls=True).str.to_lowercase()

    def choose(rows: pl.DataFrame, limit: int | None) -> pl.DataFrame:
        rows = rows.unique(["position", "subject"]).sort("row", descending=True)
        if words:
            rows = rows.filter(about.str.contains(word, literal=True) for word in words)
            rows = rows.sort(pl.col("case_id") != search.strip(), maintain_order=True)
        totals.append(len(rows))
        return rows.slice(0, limit)

    def listed(limit: int | None) -> pl.DataFrame:
        by = ["position", "subject", *(("case_id", "text") if words else ())]
        chosen = selection.but(decided=not words)
        rows = store.history.pick(chosen, _OF_A_CASE, by, partial(choose, limit=limit))
        return _with_answers(store, rows, store.pin(selection.version))

    return Listing(listed(SHOWN), totals[-1], partial(listed, None))


def answers(store: Store, selection: Selection) -> Listing:
    """List the rows of history, the latest first."""
    page = partial(store.history.page, selection := selection.but(rows="shown"), list(PUBLIC))
    return Listing(page(SHOWN), len(store.history.frame(selection, ["row"])), partial(page, None))


def queried(store: Store, version: int | None, text: str) -> Listing:
    """List the rows that a query selects."""
    from trackrecord.store.history.query import parse

    parsed, totals = parse(text, None), []
    for name in parsed.scores:
        check_name(store, name, version)

    def choose(rows: pl.DataFrame, limit: int | None) -> pl.DataFrame:
        totals.append(len(chosen := parsed.choose(rows)))
        return chosen.slice(0, limit)

    def listed(limit: int | None) -> pl.DataFrame:
        selection = Selection(version=version, rows="shown")
        return store.history.pick(
            selection, list(PUBLIC), parsed.columns, partial(choose, limit=limit)
        )

    return Listing(listed(SHOWN), totals[-1], partial(listed, None))


def queue(store: Store, selection: Selection) -> pl.DataFrame:
    """Return the selected cases that wait for a person: the label queue, and then every other escalation."""
    version = store.pin(selection.version)
    escalated = selection.but(action="escalate", unsettled=True)
    others = store.history.frame(escalated, [*UNIT, "domain", "position"]).sort(
        "position", "subject"
    )
    queued = label_queue(store, version)
    if selection != Selection(version=selection.version):
        chosen = store.history.frame(selection.but(case_ids=queued["case_id"].to_list()), UNIT)
        queued = queued.join(chosen, UNIT, "semi", nulls_equal=True, maintain_order="left")
    rows = pl.concat([queued, others.with_columns(why=pl.lit("escalation"))], how="diagonal")
    return rows.unique(UNIT, keep="first", maintain_order=True).select(*UNIT, "why", "domain")


def with_texts(store: Store, rows: pl.DataFrame) -> Listing:
    def listed(limit: int | None) -> pl.DataFrame:
        texts = stored_cases(store.writer.view(), (some := rows.slice(0, limit))["case_id"])
        return some.join(texts.select("case_id", "text"), "case_id", "left", maintain_order="left")

    return Listing(listed(SHOWN), len(rows), partial(listed, None))


def _with_answers(store: Store, rows: pl.DataFrame, version: int) -> pl.DataFrame:
    """Add the `answer` that stands, which after a review or a fallback is not the leading one."""
    differs = pl.col("reviewer").is_not_null() | ~pl.col("action").is_in(["accept", "escalate"])
    others, view = rows.filter(differs).select(UNIT), store.writer.view()
    view.fetch(others["case_id"])
    decisions = (view.case(case_id).at(version).decision(own) for case_id, own in others.rows())
    said = [None if own is None or own.answer is None else as_text(own.answer) for own in decisions]
    others = others.with_columns(answer=pl.Series(said, dtype=pl.String))
    rows = rows.join(others, UNIT, "left", nulls_equal=True, maintain_order="left")
    answer = pl.coalesce("answer", pl.when(action="accept").then("leading"))
    return rows.select(*_OF_A_CASE[:3], answer, *_OF_A_CASE[3:])
