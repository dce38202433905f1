"""Chooses the labels on which estimates rest, and says what they leave out."""

import json
from collections.abc import Iterator

import polars as pl

from trackrecord.calibration.fit.quantities import choices
from trackrecord.calibration.fit.training import held_out_chances
from trackrecord.calibration.metrics import scorecard, selection
from trackrecord.calibration.quantities.columns import CAN_BE_RIGHT
from trackrecord.calibration.sampling import audits, estimates
from trackrecord.errors import Invalid, NotFound, several, shown
from trackrecord.learning.scoring import population
from trackrecord.signals.values.labels import label
from trackrecord.store.grades import grades
from trackrecord.store.history.selection import Selection
from trackrecord.store.samples import UNIT, progress
from trackrecord.store.store import Store

WIDTH = 0.05
_ENOUGH_ASKED = 30
"""From so many, the labels that were asked for are used even where more came by themselves."""
_ASK = "label a sample from `labels ask`"
_CORRECTED = "the labels are people's grades, and the verdicts of right_if only predict them"
_UNCORRECTED = (
    "no person has graded an answer, so these are the shares that right_if passes, and no accuracies; "
    "grade a sample from `labels ask`"
)
_BY_CHANCES = (
    "where a plan was followed, each answer counts by the chance that its source was asked"
)
_IS_LABELLED = pl.col("grade").is_not_null()


def estimate(store: Store, chosen: Selection, width: float = WIDTH) -> pl.DataFrame:
    """Estimate accuracies and shares over the `chosen` cases, with predictions that learn from every domain."""
    if not 0 < width < 1:
        raise Invalid(f"width {width} is not between 0 and 1; for 5 points write 0.05", "width")
    chosen = chosen.but(version=(version := store.pin(chosen.version)))
    everything, from_position = population(store, Selection(version=version))
    rows = grades(
        store,
        chosen.but(sources=None, from_position=from_position),
        [*scorecard.COLUMNS, *UNIT],
        routed=True,
    )
    if rows.is_empty() and (chosen.domains or chosen.schema_id):
        raise NotFound(
            f"no case with signals is of {shown(', '.join(chosen.domains or [chosen.schema_id or '']))}",
            "domain",
        )
    if len(gradable := rows.filter(CAN_BE_RIGHT)):
        rows = gradable
    rows, verdicts = _by_people(rows)
    units, notes, is_selected = _sample(reached := _as_far_as_the_queue_is_worked(rows))
    if ahead := rows.n_unique(UNIT) - reached.n_unique(UNIT):
        notes.append(
            f"the latest {ahead:,} cases are left out, as their audits and escalations still wait"
        )
    if verdicts is not None:
        notes.append(_CORRECTED)
    elif any(scorecard.by_scores(rows)):
        notes.append(_UNCORRECTED)
    notes += scorecard.drawn(rows)
    notes += [_BY_CHANCES] * rows["ask_chance"].ne_missing(1).any()
    if count := rows["unmatched"].sum():
        notes.append(
            f"the intervals allow for any grade of {count:,} sentences that lack their truth's words"
        )
    sources: list[pl.DataFrame] = []
    quantities: list[estimates.Quantity] = []
    for schema_id, votes in everything.items():
        own = votes.drop("sample_weight").join(units, UNIT, nulls_equal=True, maintain_order="left")
        if own.is_empty():
            continue
        facts = store.catalog(version).schema(schema_id).required
        if verdicts is not None:
            own = _as_checked(own, verdicts, is_drawn=bool(rows["asked"].any()) or is_selected)
        needs_predictions = own["grade"].has_nulls() and not is_selected
        chances = held_out_chances(votes if needs_predictions else votes.clear(), facts)
        asked = own.join(
            rows.select(*UNIT, "source", "ask_chance"), [*UNIT, "source"], nulls_equal=True
        )
        sources.append(estimates.accuracies(asked.drop_nulls("ask_chance"), chances))
        if verdicts is None and len(labels := choices(own).filter(pl.col("question").is_null())):
            quantities += _answers(store, version, schema_id, labels, chances)
    for own in pl.concat(sources).partition_by("source") if sources else ():
        if chosen.sources is None or own["source"][0] in chosen.sources:
            quantities.append(("source", own["source"][0], own))
    found = estimates.table(quantities, width)
    if is_selected:
        found = found.with_columns(
            pl.when(False).then(name) for name in ("estimate", "plain", "worth", "more_labels")
        )
    notes += ["only the latest cases are read, as the store is large"] * bool(from_position)
    return found.with_columns(
        note=pl.lit("; ".join([*notes, *_missing(store, version)]) or None, pl.String)
    )


def _as_far_as_the_queue_is_worked(rows: pl.DataFrame) -> pl.DataFrame:
    """Leave out the decisions after the last audit or escalation that was answered. They were not skipped."""
    chance = pl.col("label_probability")
    requests = rows.filter(chance.is_not_null(), pl.col("sample_weight") > 0)
    kinds = requests.group_by(chance < 1).agg(
        answered=pl.col("position").filter(_IS_LABELLED).max(), last=pl.max("position")
    )
    until = kinds.filter(pl.col("answered") < pl.col("last"))["answered"].min()
    return rows if until is None else rows.filter(chance.is_null() | (pl.col("position") <= until))


def _by_people(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """If people have graded some answers, take back the grades that came from scores, and return those verdicts."""
    if not (rows["judged"].count() and rows["checked"].count()):
        return rows, None
    is_checked = pl.col("checked").is_not_null()
    rows = rows.with_columns(
        *(pl.when(is_checked).then(name) for name in ("grade", "graded")), unmatched=False
    )
    return rows, rows.select(*UNIT, "source", "judged", "checked")


def _as_checked(votes: pl.DataFrame, verdicts: pl.DataFrame, is_drawn: bool) -> pl.DataFrame:
    """Make people's grades the labels. Outside a draw, an answer that they did not grade was not skipped."""
    votes = votes.join(verdicts, [*UNIT, "source"], nulls_equal=True, maintain_order="left")
    counts = pl.col("checked").is_not_null() | is_drawn
    return votes.with_columns(pl.col("sample_weight") * counts, grade="checked", unmatched=False)


def _sample(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str], bool]:
    """The units to average over with their `sample_weight`, notes, and whether the labels are selected."""
    units = rows.group_by(UNIT).agg(
        pl.first("sample_weight", "asked", "surplus", "matured"), labelled=_IS_LABELLED.any()
    )
    asked = len(units.filter("asked", "labelled", pl.col("sample_weight") > 0))
    known = scorecard.TRAITS | {"what the score made of them": pl.col("judged")}
    traits = scorecard.selected(rows, ["source"], known)["selected_by"]
    if asked and (asked >= _ENOUGH_ASKED or len(traits) or 2 * asked > units["labelled"].sum()):
        is_unreached = pl.col("sample_weight").is_null()
        is_a_census = pl.col("labelled").filter(is_unreached).mean() >= audits.NEARLY_ALL
        units = units.with_columns(pl.col("sample_weight").fill_null(pl.when(is_a_census).then(1)))
        return (
            units.drop_nulls("sample_weight").select(*UNIT, "sample_weight"),
            _left_out(units),
            False,
        )
    notes, units = list(scorecard.waiting(rows)), units.filter("matured")
    counts = pl.col("labelled") & ~pl.col("surplus")
    if len(traits):
        cause = selection.in_words(traits.mode().sort()[0])
        notes.append(f"{cause}, so the intervals allow for any result on the rest; {_ASK}")
    elif not units["labelled"].any() and rows["off_by"].count():
        notes.append(
            "a quantity has an accuracy only within a tolerance; `scorecard` gives its errors"
        )
    elif not units["labelled"].any():
        notes.append(f"no case has a label, so nothing can be estimated; {_ASK}")
    elif not units["labelled"].all():
        notes.append(
            f"the labels were not asked for, and are taken to be a random sample; to be sure, {_ASK}"
        )
    weight = pl.lit(1.0) if len(traits) else counts.cast(pl.Float64)
    return units.select(*UNIT, sample_weight=weight), notes, bool(len(traits))


def _left_out(units: pl.DataFrame) -> list[str]:
    unreached, unasked = (
        units["sample_weight"].null_count(),
        len(units.filter("labelled", sample_weight=0)),
    )
    notes = {
        f"{several(unreached, 'case')} had no chance of a label, and so no part in this; ask "
        "again to include all": unreached,
        f"{several(unasked, 'label')} that came unasked after the last draw can only improve the predictions": unasked,
    }
    return [note for note, count in notes.items() if count]


def _missing(store: Store, version: int) -> Iterator[str]:
    asked, skipped, waiting = (
        progress(store, version).select(pl.sum("asked", "skipped", "waiting")).row(0)
    )
    if skipped or waiting:
        yield f"{skipped + waiting:,} of the {asked:,} labels that were asked for have not come"
    if skipped:
        allowed = f"the intervals allow for any result on the {skipped:,} of them that were skipped"
        yield f"{allowed}, until those are labelled; `labels pending` lists them"


def _answers(
    store: Store, version: int, schema_id: str, votes: pl.DataFrame, chances: pl.DataFrame
) -> Iterator[estimates.Quantity]:
    """Yield a quantity for each common answer. Labels that are all grades and thumbs name no truth, so give none."""
    resolved = Selection(version=version, schema_id=schema_id, resolved_after=0)
    truths = store.history.frame(resolved, [*UNIT, "outcome", "outcome_facts"])
    if (truths := truths.filter(outcome="truth").unique(UNIT)).is_empty() and len(
        votes.filter("resolved")
    ):
        return
    is_plain = store.catalog(version).task(schema_id, None).is_plain
    decoded = {facts: json.loads(facts) for facts in truths["outcome_facts"].unique()}
    for own in votes.partition_by("fact"):
        fact = own["fact"][0]
        labels = {text: label(facts[fact]) for text, facts in decoded.items() if fact in facts}
        truth = pl.col("outcome_facts").replace_strict(labels, default=None, return_dtype=pl.String)
        own = own.join(truths.select(*UNIT, truth=truth), UNIT, "left", nulls_equal=True)
        for name, cases in estimates.shares(own, chances.filter(fact=fact)):
            yield "answer", name if is_plain else f"{schema_id} {fact}={name}", cases
