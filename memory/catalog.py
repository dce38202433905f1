"""The few records that configure a store. Every process keeps them in memory."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TypeVar

from trackrecord.constrainer.policy import Policy
from trackrecord.errors import NotFound, shown
from trackrecord.memory.rows import CATALOG, Row
from trackrecord.record import Record
from trackrecord.signals.comparison import Bridge
from trackrecord.signals.schema import PLAIN_SCHEMA, Schema
from trackrecord.signals.signal import PLAIN

R = TypeVar("R", bound=Record)


class Catalog:
    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self._by_kind: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            self._by_kind[row.kind].append(row)

    def rows(self, kind: str) -> Sequence[Row]:
        return self._by_kind.get(kind, ())

    def records(self, kind: str, model: type[R]) -> list[R]:
        return [model.model_validate_json(row.body or "") for row in self.rows(kind)]

    def latest(self, kind: str, model: type[R]) -> R | None:
        rows = self.rows(kind)
        return model.model_validate_json(rows[-1].body or "") if rows else None

    def before(self, number: int) -> "Catalog":
        """As it stood before the row with this number."""
        return catalog_of(tuple(row for row in self._rows if row.number < number))

    def at(self, version: int) -> "Catalog":
        return self.before((version + 1) << 32)

    @cached_property
    def schemas(self) -> dict[str, Schema]:
        stored = {str(row.id): json.loads(row.body or "") for row in self.rows("schema")}
        return {PLAIN: PLAIN_SCHEMA} | {name: Schema(name, body) for name, body in stored.items()}

    def schema(self, schema_id: str) -> Schema:
        if schema_id not in self.schemas:
            known = shown(sorted(self.schemas))
            raise NotFound(
                f"schema {shown(schema_id)} is not one of {known}; add it first", "schema"
            )
        return self.schemas[schema_id]

    @cached_property
    def bridges(self) -> list[Bridge]:
        return self.records("bridge", Bridge)

    @cached_property
    def policies(self) -> list[Policy]:
        """By number. Policy 0 is the default."""
        return [Policy(), *self.records("policy", Policy)]

    @cached_property
    def policies_in_force(self) -> dict[tuple[str | None, str | None], int]:
        numbers = [0, *(int(str(row.id)) for row in self.rows("policy_in_force"))]
        return {(self.policies[n].schema_id, self.policies[n].domain): n for n in numbers}

    def policy_for(self, schema_id: str, domain: str | None) -> int:
        scopes = (schema_id, domain), (None, domain), (schema_id, None), (None, None)
        return next(self.policies_in_force[s] for s in scopes if s in self.policies_in_force)

    @property
    def active_calibration(self) -> int | None:
        rows = self.rows("calibration_in_force")
        return int(str(rows[-1].id)) if rows else None


@lru_cache(maxsize=16)
def catalog_of(rows: tuple[Row, ...]) -> Catalog:
    return Catalog(rows)


def entry(kind: str, name: str | int, record: Record | None = None) -> Row:
    """A row of the catalog."""
    return Row(kind, CATALOG, str(name), body=record.model_dump_json() if record else None)
