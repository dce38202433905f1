"""Findings that automated decisions broke their error bound."""

from functools import lru_cache

from trackrecord.record import Record
from trackrecord.store.log.catalog import Catalog, entry
from trackrecord.store.log.rows import Row
from trackrecord.store.log.staging import Staging
from trackrecord.store.records.calibrations import summaries


class Breach(Record):
    policy: int
    schema_id: str
    domains: tuple[str | None, ...]
    """Those of the decisions that were watched together."""
    max_error: float
    label: str | None = None
    """The class, for a bound on one class. `max_error` is then the share of it that may be missed."""
    labels: int
    errors: int
    """The errors among `labels`, which counts the run of decisions that showed the breach."""
    from_position: int
    """The position of the earliest case in that run."""
    version: int
    """The store version that was watched."""
    p_value: float
    unanswered: int = 0
    """If any, the bound was not seen broken, but lapsed because so many audits got no answer."""

    def in_words(self) -> str:
        if self.unanswered:
            lapsed = (
                f"the bound has lapsed, as {self.unanswered:,} of the last audits got no answer"
            )
            return f"{lapsed}; it is certified again once they, or newer cases, are labelled"
        share, run = f"{self.max_error * 100:g}%", f"{self.errors:,} of a run of {self.labels:,}"
        if self.label is None:
            broken = f"the {share} error bound was broken, as {run} labelled automated decisions were wrong"
        else:
            broken = f"the bound of missing {share} of {self.label!r} was broken, as {run} such cases were missed"
        return f"{broken}; it is certified again once enough of the cases since then are labelled"


def add_breach(txn: Staging, breach: Breach) -> None:
    """Stage a breach, unless another process has recorded it since the store was watched."""
    since = breaches(txn.catalog)[len(breaches(txn.catalog.at(breach.version))) :]
    if not any(
        (other.policy, other.schema_id) == (breach.policy, breach.schema_id)
        and {*other.domains} & {*breach.domains}
        for other in since
    ):
        txn.add(breach_entry(breach))


def breach_entry(breach: Breach) -> Row:
    return entry("breach", breach.policy, breach)


def last_breach(catalog: Catalog, schema_id: str, domain: str | None) -> Breach | None:
    """Return the last breach that concerns such cases: one in their domain, or under the policy that they share."""
    scope = catalog.scope_for(schema_id, domain)
    is_pooled = not catalog.policy(schema_id, domain).per_domain
    for breach in reversed(breaches(catalog)):
        scopes = (catalog.scope_for(breach.schema_id, other) for other in breach.domains)
        if breach.schema_id == schema_id and (
            domain in breach.domains or (is_pooled and scope in scopes)
        ):
            return breach
    return None


def active_breach(catalog: Catalog, schema_id: str, domain: str | None) -> Breach | None:
    """Return the last breach for such cases, if the active calibration was fitted without knowing of it."""
    breach = last_breach(catalog, schema_id, domain)
    return breach if breach and is_active(catalog, breach) else None


def standing(catalog: Catalog) -> list[Breach]:
    return [breach for breach in breaches(catalog) if is_active(catalog, breach)]


def is_active(catalog: Catalog, breach: Breach) -> bool:
    active = catalog.active_calibration
    return active is not None and breach not in breaches(catalog.at(fitted_on(catalog, active)))


def answered_at(catalog: Catalog, breach: Breach) -> int:
    """Return the version on which the first calibration that knew of the breach was fitted."""
    versions = (own.version for own in summaries(catalog) if own.lifts_stops)
    return min(version for version in versions if breach in breaches(catalog.at(version)))


@lru_cache(maxsize=16)
def breaches(catalog: Catalog) -> list[Breach]:
    return catalog.records("breach", Breach)


@lru_cache(maxsize=16)
def fitted_on(catalog: Catalog, number: int) -> int:
    """Return the version on which this calibration was fitted, or the last before it that lifted stops."""
    return max((own.version for own in summaries(catalog)[:number] if own.lifts_stops), default=0)
