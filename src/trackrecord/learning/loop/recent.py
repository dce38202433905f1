"""The latest cases of a store, which are all that the loop looks at."""

from collections.abc import Iterator
from functools import cached_property

import polars as pl

from trackrecord.calibration.stages import IS_PRECEDENT
from trackrecord.learning.scoring import latest_cases
from trackrecord.store.grades import read_grades
from trackrecord.store.history.selection import Selection
from trackrecord.store.samples import UNIT
from trackrecord.store.store import Store

_MOST_SIGNALS = 100_000
_PANEL_CASES = 200
_COLUMNS = (
    *(*UNIT, "source", "source_version", "confidence", "agreement", "version", "draws"),
    *("outcome", "outcome_facts", "settled", "audit", "resolved_in", "reviewer"),
    *("question", "tolerance", "unmatched", "judged", "checked", "agreed", "planned"),
    *("fields_accepted", "fields_graded", "fields_wrong"),
    *(
        "unaided_action",
        "unaided_facts",
        "unaided_probability",
        "unaided_correct",
        "unaided_at",
        "unaided_in",
        "first_decided_at",
    ),
)
IS_AUDIT = pl.col("audit").fill_null(False) & (pl.col("unaided_action") != "escalate")
IS_AUTOMATED = (pl.col("unaided_action") == "accept") | (pl.col("fields_accepted") > 0).fill_null(
    False
)
IS_LABELLED = pl.col("outcome").is_not_null()


class Recent:
    """The signals and the units of the latest cases at one version, in the order stored."""

    def __init__(self, store: Store, version: int | None = None) -> None:
        self.store, self.version = store, store.pin(version)
        self.catalog, self.now = store.catalog(self.version), store.now()
        latest = latest_cases(store, Selection(version=self.version, rows="counted"), _MOST_SIGNALS)
        self.signals = read_grades(store, [latest], _COLUMNS, routed=True).sort(
            "position", "subject", "source"
        )
        self.units = self.signals.unique(["position", "subject"], keep="first", maintain_order=True)

    def under_bounds(self) -> Iterator[tuple[str, pl.DataFrame]]:
        """Yield each schema that has a bound, with the units that one governs."""
        for (schema_id,), own in self.units.group_by("schema_id", maintain_order=True):
            domains = [
                d for d in own["domain"].unique() if self.catalog.policy(schema_id, d).is_bounded
            ]
            if domains:
                yield schema_id, own.filter(_is_of(domains))

    def watched(self) -> dict[str, pl.DataFrame]:
        """Return, by schema, the units to watch for changes: those under a bound, or all if they follow plans."""
        planned = self.units.filter(pl.col("planned").any().over("schema_id")).group_by(
            "schema_id", maintain_order=True
        )
        return {key[0]: own for key, own in planned} | dict(self.under_bounds())

    def by_policy(self) -> Iterator[tuple[tuple[str, str | None], pl.DataFrame]]:
        """Yield the units under each bounded policy, with their schema and the domain that the policy is for."""
        for schema_id, units in self.under_bounds():
            domains: dict[str | None, list[str | None]] = {}
            for domain in units["domain"].unique().sort():
                domains.setdefault(self.catalog.scope_for(schema_id, domain)[1], []).append(domain)
            for named, governed in domains.items():
                yield (schema_id, named), units.filter(_is_of(governed))

    @cached_property
    def newcomers(self) -> pl.DataFrame:
        """The `source` of each version that answers now and did not at first, and the `version` that brought it."""
        signals = self.signals.filter(~IS_PRECEDENT, ~pl.col("planned")).with_columns(
            turn=pl.col("position").rank("dense").over("schema_id")
        )
        members = signals.group_by("schema_id", "source", "source_version").agg(
            pl.min("version"), first=pl.min("turn"), last=pl.max("turn"), cases=pl.n_unique("turn")
        )
        end = pl.max("last").over("schema_id")
        is_new = (pl.col("first") > _PANEL_CASES / 2) & (pl.col("last") + _PANEL_CASES > end)
        return members.filter(is_new).select("source", "version")


def _is_of(domains: list[str | None]) -> pl.Expr:
    return pl.col("domain").is_in(pl.Series(domains, dtype=pl.String).implode(), nulls_equal=True)
