"""The few records that configure a store. Every process keeps them in memory."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from trackrecord.constrainer.audits import Workload
from trackrecord.constrainer.policy import Policy
from trackrecord.constrainer.rulebook import Distrust, Recognised, Rulebook
from trackrecord.record import Record, to_json
from trackrecord.signals.comparison import Bridge, Comparison
from trackrecord.signals.renames import Rename
from trackrecord.signals.schemas.schema import Schema
from trackrecord.store.legacy.records import stated_settings
from trackrecord.store.log.rows import CATALOG, Row

R = TypeVar("R", bound=Record)
_AS_STATED = "as stated"
_MAY_REGRADE = "policy_in_force", "recognised", "distrust"
Comparer = Callable[["Catalog", str], Comparison]
"""Returns the comparison for a schema's id, by the resolvers of a catalog."""


class Catalog(Rulebook):
    """The immutable records that configure a store. `plus` makes the next catalog, and parses only what is new."""

    def __init__(self, base: "Catalog | None" = None, rows: Sequence[Row] = ()) -> None:
        super().__init__()
        self._rows: list[Row] = []
        self._by_kind: dict[str, list[Row]] = {}
        self._policy_numbers = {_spelling(Policy()): 0}
        self._regraded_in = 0
        self._undone: dict[int, int] = {}
        if base is not None:
            vars(self).update({name: copy(part) for name, part in base.__getstate__().items()})
        for kind in {row.kind for row in rows}:
            self._by_kind[kind] = list(self.rows(kind))
        for row in rows:
            self._take(row)

    def __len__(self) -> int:
        return len(self._rows)

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name != "_first"}

    def plus(self, rows: Iterable[Row]) -> "Catalog":
        return Catalog(self, rows) if (rows := list(rows)) else self

    def supposing(self, *entries: Row) -> "Catalog":
        """Return the catalog as it would be had these entries, which are not stored, ended its last commit."""
        return self.plus(row._replace(seq=self.changed_in, pos=2**32 - 1) for row in entries)

    def rows(self, kind: str) -> Sequence[Row]:
        return self._by_kind.get(kind, ())

    def records(self, kind: str, model: type[R]) -> list[R]:
        return [model.model_validate_json(row.body or "") for row in self.rows(kind)]

    def latest(self, kind: str, model: type[R]) -> R | None:
        rows = self.rows(kind)
        return model.model_validate_json(rows[-1].body or "") if rows else None

    def before(self, number: int) -> "Catalog":
        """Return the catalog as it stood before the row with this number."""
        count = bisect_left(self._rows, number, key=lambda row: row.number)
        return self if count == len(self) else self._first(count)

    def at(self, version: int) -> "Catalog":
        return self.before((version + 1) << 32)

    def regrades_after(self, version: int) -> bool:
        """Whether a record came later that can change the grade of any case, such as a resolver or a rename."""
        return self._regraded_in > version

    def undone_by(self, version: int) -> set[int]:
        """Return the numbers of the rows that had been taken back by this version."""
        return {number for number, seq in self._undone.items() if seq <= version}

    def policy_number(self, policy: Policy) -> int | None:
        return self._policy_numbers.get(_spelling(policy))

    @property
    def changed_in(self) -> int:
        """Return the version that last added to the catalog."""
        return self._rows[-1].seq if self._rows else 0

    @property
    def active_calibration(self) -> int | None:
        rows = self.rows("calibration_in_force")
        return int(str(rows[-1].id)) if rows else None

    @cached_property
    def _first(self) -> Callable[[int], "Catalog"]:
        return lru_cache(maxsize=64)(lambda count: Catalog().plus(self._rows[:count]))

    def _take(self, row: Row) -> None:
        self._rows.append(row)
        self._by_kind[row.kind].append(row)
        grading = self.grading() if row.kind in _MAY_REGRADE else None
        match row.kind:
            case "schema":
                self.schemas[str(row.id)] = _schema(str(row.id), row.body or "")
            case "bridge":
                self.bridges.append(Bridge.model_validate_json(row.body or ""))
            case "policy":
                self.policies.append(policy := _policy(row.body or "", row.status))
                self._policy_numbers.setdefault(_spelling(policy), len(self.policies) - 1)
            case "undone":
                self._undone |= dict.fromkeys(json.loads(row.body or ""), row.seq)
            case "workload":
                self.workload = Workload.model_validate_json(row.body or "")
            case "prices":
                self.prices = json.loads(row.body or "")
            case "rename":
                self.renames.append(Rename.model_validate_json(row.body or ""))
            case "policy_in_force":
                self.activate_policy(int(str(row.id)))
            case "recognised":
                self.recognised = Recognised.model_validate_json(row.body or "")
            case "distrust":
                self.last_distrust = Distrust.model_validate_json(row.body or "")
        if row.kind in ("bridge", "rename") or (grading and grading != self.grading()):
            self._regraded_in = row.seq


@lru_cache(maxsize=1024)
def _schema(schema_id: str, body: str) -> Schema:
    return Schema(schema_id, json.loads(body))


@lru_cache(maxsize=4096)
def _policy(body: str, status: str | None) -> Policy:
    settings = json.loads(body)
    return Policy(**settings if status == _AS_STATED else stated_settings(settings))


def _spelling(policy: Policy) -> str:
    return to_json(policy.stated)


def entry(kind: str, name: str | int, record: Record | None = None) -> Row:
    """Return a row of the catalog."""
    return Row(kind, CATALOG, str(name), body=record.model_dump_json() if record else None)


def schema_row(schema: Schema) -> Row:
    return entry("schema", schema.id)._replace(body=to_json(schema.document))


def bridge_row(number: int, bridge: Bridge) -> Row:
    return entry("bridge", number, bridge)


def policy_row(number: int, policy: Policy) -> Row:
    return entry("policy", number)._replace(status=_AS_STATED, body=_spelling(policy))


def active_policy_row(number: int) -> Row:
    return entry("policy_in_force", number)
