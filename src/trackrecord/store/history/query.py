"""The text form of a history query: `decisions WHERE ... ORDER BY ... LIMIT n OFFSET m`.

The text is parsed, never executed. Only the nodes below are translated, into Polars expressions
over the columns of history, so a query cannot write, or reach a file or another table.
Polars' own `sql_expr` would not do: a subquery in it can read any file.
"""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any

import polars as pl
import sqlglot
from sqlglot import exp

from trackrecord.errors import Invalid, shown
from trackrecord.store.history.columns import PUBLIC, SCHEMA
from trackrecord.store.history.scores import value_of
from trackrecord.store.storage.database import to_frame

MAX_QUERY = 10_000
_SCORE = "scores."
"""Before its name, it makes a column of a score."""
_TYPES = to_frame(SCHEMA.empty_table()).schema
_COLUMNS = {name.replace("_", ""): name for name in PUBLIC} | {
    "proposingmodel": "source",
    "objectivesuccess": "correct",
    "schema": "schema_id",
}
_COMPARISONS: dict[type, Callable[[Any, Any], pl.Expr]] = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}
_FORM = "decisions [WHERE ...] [ORDER BY ...] [LIMIT n] [OFFSET n]"


@dataclass(frozen=True)
class Query:
    where: pl.Expr
    order: list[tuple[str, bool]]
    limit: int | None
    offset: int

    @property
    def columns(self) -> list[str]:
        """The columns of history that it reads."""
        return sorted({"scores" if name.startswith(_SCORE) else name for name in self._named})

    @property
    def scores(self) -> list[str]:
        return sorted(name.removeprefix(_SCORE) for name in self._named if name.startswith(_SCORE))

    @property
    def _named(self) -> set[str]:
        return {*self.where.meta.root_names(), *(name for name, _ in self.order)}

    def choose(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Filter, sort and slice the rows. Pending rows sort last in either direction, and ties go newest first."""
        names, descending = zip(*self.order, ("row", True), strict=True)
        rows = rows.with_columns(value_of(name).alias(_SCORE + name) for name in self.scores)
        rows = rows.filter(self.where).sort(names, descending=descending, nulls_last=True)
        return rows.slice(self.offset, self.limit)


def parse(text: str, limit: int | None = None) -> Query:
    """Parse a query, or raise `Invalid`. `limit` caps the rows, as does any LIMIT in the text."""
    if len(text) > MAX_QUERY:
        raise Invalid(
            f"the query has {len(text):,} characters; the limit is {MAX_QUERY:,}", "query"
        )
    if not re.match(r"\s*decisions\b", text, re.IGNORECASE):
        raise Invalid(f"a query reads {_FORM}, not {shown(text)}", "query")
    try:
        return _query(sqlglot.parse(f"SELECT * FROM {text}"), limit)
    except sqlglot.errors.SqlglotError as error:
        near = next((f" near {shown(e['highlight'])}" for e in getattr(error, "errors", ())), "")
        raise Invalid(f"cannot read the query{near}; its form is {_FORM}", "query") from None
    except RecursionError:
        raise Invalid("the query is nested too deeply", "query") from None


def _query(statements: list[Any], limit: int | None) -> Query:
    tree = statements[0]
    parts = {name: part for name, part in tree.args.items() if part}
    extra = parts.keys() - {"expressions", "from_", "where", "order", "limit", "offset"}
    if any(statements[1:]) or extra or parts["from_"].this.sql().lower() != "decisions":
        raise Invalid(f"a query is one statement of the form {_FORM}", "query")
    order = parts["order"].expressions if "order" in parts else []
    limits = [n for n in (_count(parts.get("limit")), limit) if n is not None]
    return Query(
        where=_condition(parts["where"].this) if "where" in parts else pl.lit(True),
        order=[(_column(key.this), bool(key.args.get("desc"))) for key in order],
        limit=min(limits, default=None),
        offset=_count(parts.get("offset")) or 0,
    )


def _condition(node: Any) -> pl.Expr:
    test = _test(node)
    return ~test if node.args.get("negate") else test


def _test(node: Any) -> pl.Expr:
    match node:
        case exp.Paren():
            return _condition(node.this)
        case exp.And():
            return pl.all_horizontal(map(_condition, node.flatten()))
        case exp.Or():
            return pl.any_horizontal(map(_condition, node.flatten()))
        case exp.Not():
            return ~_condition(node.this)
        case exp.Column() if _type(_column(node)) == pl.Boolean:
            return pl.col(_column(node))
        case exp.Is() if isinstance(node.expression, exp.Null):
            return pl.col(_column(node.this)).is_null()
        case exp.Is():
            return pl.col(name := _column(node.this)).eq_missing(_value(node.expression, name))
        case exp.In() if node.expressions:
            name = _column(node.this)
            return pl.any_horizontal(pl.col(name) == _value(v, name) for v in node.expressions)
        case exp.Between():
            name = _column(node.this)
            low, high = (_value(node.args[end], name) for end in ("low", "high"))
            return pl.col(name).is_between(low, high)
        case exp.Like() | exp.ILike():
            return _like(node)
        case _ if type(node) in _COMPARISONS:
            return _comparison(node)
    raise Invalid(f"{shown(node.sql())} is not a comparison that a query supports", "query")


def _comparison(node: Any) -> pl.Expr:
    sides = node.this, node.expression
    name = _column(next((side for side in sides if isinstance(side, exp.Column)), node.this))
    return _COMPARISONS[type(node)](*(_value(side, name) for side in sides))


def _like(node: Any) -> pl.Expr:
    name, pattern = _column(node.this), node.expression
    if _type(name) != pl.String or not pattern.is_string:
        raise Invalid("LIKE takes a text column and a pattern in single quotes", "query")
    regex = pl.escape_regex(pattern.this).replace("%", ".*").replace("_", ".")
    return pl.col(name).str.contains(f"(?s{'i' * isinstance(node, exp.ILike)})^{regex}$")


def _column(node: Any) -> str:
    if isinstance(node, exp.Column) and node.table.lower() in ("score", "scores") and not node.db:
        return _SCORE + node.name
    if not isinstance(node, exp.Column) or node.table:
        raise Invalid(f"{shown(node.sql())} stands where a column should", "query")
    key = node.name.replace("_", "").lower()
    if key not in _COLUMNS:
        close = get_close_matches(key, _COLUMNS, 1)
        hint = (
            f"did you mean {_COLUMNS[close[0]]}?"
            if close
            else "text goes in single quotes, and a score is scores.NAME"
        )
        columns = ", ".join(PUBLIC)
        raise Invalid(f"no column {shown(node.name)}; {hint} (columns: {columns})", "query")
    return _COLUMNS[key]


def _type(column: str) -> pl.DataType:
    return _TYPES.get(column, pl.Float64())


def _value(node: Any, column: str) -> pl.Expr:
    """Translate a literal or another column, which must have the type of `column`."""
    kind = _type(column)
    if isinstance(node, exp.Column) and _type(_column(node)) == kind:
        return pl.col(_column(node))
    if kind == pl.Boolean and isinstance(node, exp.Boolean):
        return pl.lit(node.this)
    if kind == pl.String and node.is_string:
        return pl.lit(node.this)
    if kind.is_numeric() and node.is_number:
        return pl.lit(float(node.sql()))
    if kind == pl.Duration and node.is_number and abs(float(node.sql())) < 1e12:
        return pl.duration(microseconds=round(float(node.sql()) * 1e6))
    if kind == pl.Datetime and node.is_string:
        return pl.lit(_moment(node.this))
    wanted = {pl.Boolean: "true or false", pl.String: "text in single quotes"}.get(
        kind.base_type(), "a time in single quotes" if kind == pl.Datetime else "a number"
    )
    hint = "; for a missing value write IS NULL" if isinstance(node, exp.Null) else ""
    raise Invalid(f"{column} is compared with {wanted}, not {shown(node.sql())}{hint}", "query")


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Invalid(f"{shown(text)} is not a time such as '2026-01-31 09:30'", "query") from None


def _count(clause: Any) -> int | None:
    if clause is None:
        return None
    number = clause.expression
    if not (isinstance(number, exp.Literal) and number.is_int and int(number.this) < 2**31):
        raise Invalid(f"{shown(clause.sql())} needs a whole number", "query")
    return int(number.this)
