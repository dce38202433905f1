"""Which rows of history to read."""

from collections.abc import Callable
from functools import reduce
from operator import and_

from lancedb.expr import Expr, col
from pydantic import NonNegativeInt

from trackrecord.record import Record, Time

_LASTING = "sources", "others_than", "case_ids", "case_span", "except_case", "since", "until"
"""The filters on what no later record changes."""
_ROWS = {
    "current": ~col("superseded"),
    "shown": ~col("superseded") | col("counted"),
    "training": col("trains"),
    "counted": col("counted"),
    "counted_by_version": col("counted_by_version"),
}


class Selection(Record):
    """Which rows of history to read. What is left unset selects everything."""

    sources: tuple[str, ...] | None = None
    others_than: str | None = None
    correct: bool | None = None
    domains: tuple[str, ...] | None = None
    schema_id: str | None = None
    case_ids: tuple[str, ...] | None = None
    case_span: tuple[str, str] | None = None
    since: Time | None = None
    until: Time | None = None
    version: NonNegativeInt | None = None
    decided: bool | None = None
    action: str | None = None
    pending: bool | None = None
    """Selects the cases with no outcome at all."""
    unsettled: bool | None = None
    """Selects the cases that no outcome settles, which one field's truth or one source's grade does not."""
    under_audit: bool | None = None
    """Decided with a recorded probability of a label."""
    planned: bool | None = None
    """Whether the case followed a plan, so that who answered depends on the answers."""
    costed: bool | None = None
    scored: bool | None = None
    resolved_after: int | None = None
    """A store version. 0 selects every resolved case."""
    resolved_by: int | None = None
    known_by: Time | None = None
    """Leaves out outcomes dated later."""
    from_position: int | None = None
    before_position: int | None = None
    except_case: str | None = None
    touched_after: int | None = None
    visible_to: str | None = None
    """A source, which may see others' signals only once their case is resolved."""
    rows: str = "current"
    """`current`: each source's last word. `training`: its last before the outcome. `counted` and
    `counted_by_version`: the one that it, or each version of it, is scored on. `shown`: both `current`
    and `counted`, so that a second try hides no error. Or `all`."""

    def but(self, **changes: object) -> "Selection":
        return self.model_copy(update=changes)

    def lasting(self) -> "Selection":
        """Return a selection of all the rows that this one could select at some version."""
        return Selection(rows="all").but(**{name: getattr(self, name) for name in _LASTING})

    def where(self) -> Expr:
        tests: dict[str, Callable[..., Expr | None]] = {
            "sources": lambda names: col("source").isin(list(names)),
            "others_than": lambda name: col("source") != name,
            "correct": lambda grade: col("correct") == grade,
            "domains": lambda names: col("domain").isin(list(names)),
            "schema_id": lambda name: col("schema_id") == name,
            "case_ids": lambda ids: col("case_id").isin(list(ids)),
            "case_span": lambda ends: (col("case_id") >= ends[0]) & (col("case_id") <= ends[1]),
            "since": lambda moment: col("at") >= moment,
            "until": lambda moment: col("at") < moment,
            "decided": lambda flag: (col("action") != "") if flag else None,
            "action": lambda name: col("action") == name,
            "pending": lambda flag: (col("resolved_in") == 0) if flag else None,
            "unsettled": lambda flag: ~col("settled") if flag else None,
            "under_audit": lambda flag: (col("label_probability") > 0.0) if flag else None,
            "planned": lambda flag: col("planned") == flag,
            "costed": lambda flag: (col("case_cost") >= 0.0) if flag else None,
            "scored": lambda flag: (col("scored_in") > 0) if flag else None,
            "resolved_after": lambda version: col("resolved_in") > version,
            "from_position": lambda position: col("position") >= position,
            "before_position": lambda position: col("position") < position,
            "resolved_by": lambda version: col("resolved_in") <= version,
            "known_by": lambda moment: col("resolved_at_or_epoch") <= moment,
            "except_case": lambda case_id: col("case_id") != case_id,
            "touched_after": lambda version: col("touched_in") > version,
            "visible_to": lambda name: (col("source") == name) | (col("resolved_in") > 0),
            "rows": _ROWS.get,
        }
        chosen = (test(v) for name, test in tests.items() if (v := getattr(self, name)) is not None)
        clauses = [clause for clause in chosen if clause is not None]
        return reduce(and_, clauses) if clauses else col("touched_in") > 0
