"""Takes back the routes that an export of signals has, so that a copy's figures allow for them too."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl
from pydantic import ValidationError

from trackrecord.constrainer.parts import Route
from trackrecord.io.input_table import InputTable
from trackrecord.store.records.routes import route_row
from trackrecord.store.writing.transaction import Transaction

_COLUMN = "plan_route"


def stage_routes(txn: Transaction, tables: Sequence[InputTable], stored_ids: Sequence[str]) -> None:
    """Stage the routes of new cases. They keep who was asked and by what chance, but name no plan of this store."""
    seen = set(stored_ids)
    for table in (own for own in tables if own.has(_COLUMN)):
        routes = {}
        for text in table.rows[_COLUMN].drop_nulls().unique():
            with suppress(ValidationError):
                if (own := Route.model_validate_json(text)).why == "plan" or own.chance:
                    kept = own.model_dump(include={"why", "sources", "always", "chance"})
                    routes[text] = Route(reason="it was asked by another store's plan", **kept)
        known = pl.Series(list(routes), dtype=pl.String).implode()
        table.reject(~pl.col(_COLUMN).is_in(known), _COLUMN, "is no route that `export` wrote")
        for case_id, text in (
            table.rows.select("case_id", _COLUMN).drop_nulls().unique(maintain_order=True).rows()
        ):
            if case_id not in seen:
                seen.add(case_id)
                txn.add(route_row(case_id, routes[text]))
