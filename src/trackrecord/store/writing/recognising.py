"""What kind of plain answers a store holds, where no policy says. The store finds that out itself."""

import logging
from collections import Counter

import polars as pl

from trackrecord.calibration.quantities.columns import amounts
from trackrecord.constrainer.rulebook import Recognised
from trackrecord.record import Facts
from trackrecord.signals.signal import PLAIN
from trackrecord.signals.values.amounts import amount_in
from trackrecord.signals.values.canonical import Answers
from trackrecord.signals.values.sentences import is_sentence
from trackrecord.store.log.catalog import entry
from trackrecord.store.log.rows import RECALLED, number
from trackrecord.store.log.staging import Staging
from trackrecord.store.writing.transaction import Transaction
from trackrecord.tasks.recognising import ANNOUNCEMENTS, kind_of

logger = logging.getLogger("trackrecord")

_YOUNG = 2000
"""In rows of the log."""
_CASES_PER_DOMAIN, _MOST_DOMAINS = 200, 25
_ENOUGH_LABELS, _FEW_DOMAINS = 20, 3


def recognise(txn: Staging, offered: pl.DataFrame | None = None) -> list[str]:
    """Record the kind of the latest answers if it has changed, and return what to announce.

    `offered` are answers that are about to be stored, with their `domain`, as `kind_of` takes them.
    """
    if (before := txn.catalog.recognised).is_settled:
        return []
    answers = _latest_answers(txn)
    if offered is not None:
        open_ones = [
            own for own in offered["domain"].unique() if _is_left_to_the_store(txn, own or None)
        ]
        offered = offered.filter(
            pl.col("domain").is_in(pl.Series(open_ones, dtype=pl.String).implode())
        )
        answers = pl.concat([answers.join(offered, "case_id", "anti"), offered], how="diagonal")
    if answers.is_empty() or (found := _recognised(answers, before)) == before:
        return []
    _record(txn, found)
    domains = answers["domain"].unique().sort()
    changed: dict[str | None, list[str]] = {}
    for domain in domains:
        if found.in_domain(domain) != before.in_domain(domain):
            changed.setdefault(found.in_domain(domain), []).append(domain or "no domain")
    return [
        ("" if len(own) == len(domains) else f"in {', '.join(own[:5])}, ") + ANNOUNCEMENTS[kind]
        for kind, own in changed.items()
    ]


def settle(txn: Staging, answers: Answers | None) -> None:
    """Take plain answers for this kind from now on, whatever they look like."""
    _record(txn, Recognised(answers=answers, is_settled=True))


def recognise_beside(txn: Transaction, case_id: str, truth: Facts) -> None:
    """Recognise a young store's answers before a truth marks them wrong as labels. Fits do it for older ones."""
    file = txn.case(case_id)
    if file.schema_id != PLAIN or txn.catalog.recognised.is_settled:
        return
    others = (signal.answer for signal in file.signals if signal.facts != truth)
    may_be_a_quantity = not txn.catalog.task(PLAIN, file.details.domain).is_quantity and amount_in(
        truth["answer"]
    ) not in (None, *range(10))
    if any(
        (isinstance(own, str) and is_sentence(own))
        or (may_be_a_quantity and amount_in(own) is not None)
        for own in others
    ) and (txn.log.size() + txn.size < _YOUNG):
        announce(txn)


def announce(txn: Staging) -> None:
    for note in recognise(txn):
        logger.warning(note)


def _record(txn: Staging, found: Recognised) -> None:
    if found != txn.catalog.recognised:
        txn.add(entry("recognised", len(txn.catalog.rows("recognised")) + 1, found))


def _recognised(answers: pl.DataFrame, before: Recognised) -> Recognised:
    """Take the commonest kind among the domains for the usual one. A few cases do not show that a domain has labels."""
    has_numbers = answers.select(amounts(pl.col("answer")).count()).item() > 0
    kinds = {
        domain: kind
        for (domain,), own in sorted(answers.partition_by("domain", as_dict=True).items())
        if (kind := kind_of(own, before.in_domain(domain)))
        or own["case_id"].n_unique() >= _ENOUGH_LABELS
        or (has_numbers and not own.select(amounts(pl.col("answer")).count()).item())
    }
    is_mixed = len(set(kinds.values())) > 1
    usual = (
        Counter(kinds.values()).most_common(1)[0][0]
        if is_mixed
        else kind_of(answers, before.in_domain(answers["domain"][0]))
    )
    if usual == "quantity" and answers["domain"].n_unique() <= _FEW_DOMAINS:
        # The next domain may have numbered classes, which must not be blended.
        usual, kinds = None, kinds or dict.fromkeys(answers["domain"].unique().sort(), usual)
    unseen = {name: own for name, own in before.domains.items() if name not in answers["domain"]}
    return Recognised(
        answers=usual, domains={name: own for name, own in (unseen | kinds).items() if own != usual}
    )


def _is_left_to_the_store(txn: Staging, domain: str | None) -> bool:
    """Whether no policy says what such cases' plain answers are, or treats them as classes."""
    catalog = txn.catalog
    policies = (
        policy
        for policy in catalog.stated_policies()
        if policy.schema_id in (None, PLAIN) and policy.domain in (None, domain)
    )
    return not any("answers" in own.stated or own.classes for own in policies)


def _latest_answers(txn: Staging) -> pl.DataFrame:
    """Return the `case_id`, `domain`, `answer` and `truth` of some plain answers, and whether each `is_forecast`."""
    cases = txn.frame(["case"], ["seq", "pos", "key", "domain", "schema_id"])
    cases = cases.sort(number()).unique("key", keep="last", maintain_order=True)
    cases = cases.filter(pl.col("schema_id").fill_null(PLAIN) == PLAIN)
    busiest = (
        cases["domain"].fill_null("").alias("name").value_counts().sort("count", "name")["name"]
    )
    domains = [
        own for own in busiest.tail(_MOST_DOMAINS) if _is_left_to_the_store(txn, own or None)
    ]
    cases = cases.select("key", pl.col("domain").fill_null("")).filter(
        pl.col("domain").is_in(pl.Series(domains, dtype=pl.String).implode())
    )
    cases = cases.group_by("domain").tail(_CASES_PER_DOMAIN)
    columns = ["seq", "pos", "kind", "key", "quantiles", "status", "facts"]
    rows = txn.frame(["signal", "outcome"], columns, key=cases["key"]).sort(number())
    rows = rows.with_columns(said=pl.col("facts").str.json_path_match("$.answer")).drop_nulls(
        "said"
    )
    truths = rows.filter(status="truth").unique("key", keep="last").select("key", truth="said")
    return (
        rows.filter(pl.col("status").ne_missing(RECALLED), kind="signal")
        .join(cases, "key")
        .join(truths, "key", "left")
        .select(
            "domain",
            "truth",
            case_id="key",
            answer="said",
            is_forecast=pl.col("quantiles").is_not_null(),
        )
    )
