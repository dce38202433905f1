"""One source's learning loop. Loops share the store's outcomes and nothing else."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import polars as pl

from trackrecord.arguments import checked
from trackrecord.calibration.curves import Curves
from trackrecord.calibration.fit.curve_fitting import fit_curves
from trackrecord.calibration.fit.curve_set import calibrated
from trackrecord.calibration.fit.worth import NEIGHBOURS, worth
from trackrecord.calibration.metrics.series import oldest_first
from trackrecord.errors import Invalid, NotFound, shown
from trackrecord.memory.briefings import lessons, scores
from trackrecord.memory.briefings.briefing import (
    EXAMPLE_COLUMNS,
    STRATEGIES,
    Briefing,
    Example,
    Past,
    Strategy,
    nearest,
)
from trackrecord.memory.briefings.lessons import Lessons
from trackrecord.memory.precedents.index import PrecedentIndex
from trackrecord.memory.search.recaller import Like, Recaller
from trackrecord.record import Name, Probability, Record
from trackrecord.store.casefile import CaseFile
from trackrecord.store.grades import WaitingCases, without_grades_of
from trackrecord.store.history.selection import Selection
from trackrecord.store.records.lessons import save_lessons, stored_lessons
from trackrecord.store.records.undoing import cases_undone_since
from trackrecord.store.scores import score_names
from trackrecord.store.store import Store

_RECLUSTER_GROWTH = 1.25
_MOST_EXAMPLES = 50
_COLUMNS = tuple(dict.fromkeys((*EXAMPLE_COLUMNS, *lessons.COLUMNS, "source_version")))


class _Asker(Record):
    source: Name
    confidence: Probability | None = None


@checked()
class Loop:
    """One source's learning loop, which keeps its lessons and briefs it. Get one from `Ledger.loop`."""

    def __init__(
        self,
        store: Store,
        recaller: Recaller,
        precedent_index: PrecedentIndex,
        waiting: WaitingCases,
        source: str,
        strategy: Strategy | str,
        score: str | None = None,
    ) -> None:
        if isinstance(strategy, str) and strategy not in STRATEGIES:
            raise Invalid(
                f"strategy {shown(strategy)} is not one of {', '.join(STRATEGIES)}", "strategy"
            )
        self._store, self._recaller, self._precedent_index = store, recaller, precedent_index
        self._waiting, self._score = waiting, score
        self.source = _Asker.of(source=source).source
        self._strategy = STRATEGIES[strategy] if isinstance(strategy, str) else strategy

    @property
    def lessons(self) -> Lessons:
        """The source's lessons as of the last `step`."""
        return stored_lessons(self._store.log, self.source, Lessons) or Lessons(source=self.source)

    def step(self) -> Lessons:
        """Learn from what was graded or corrected since the last step, and store the result."""
        known, head = self.lessons, self._store.log.head()
        learnt = self._learn(known, head.version).model_copy(update={"cursor": head.version})
        if learnt.model_copy(update={"cursor": known.cursor}) == known or not (
            learnt.overall or known.overall
        ):
            return known
        self._store.writer.write(lambda txn: save_lessons(txn, self.source, learnt, head.version))
        return learnt

    def briefing(self, case_id: str, examples: int = 4) -> Briefing:
        """Return what this source should know before it answers a case. It writes nothing."""
        return self._briefing(case_id, examples, lambda: self.lessons)

    def preview(self, case_id: str) -> Briefing:
        """The briefing as it would be after a `step`, which is what the source is served."""
        return self._briefing(case_id, 4, lambda: self._learn(self.lessons, self._store.pin()))

    def similar(self, case_id: str, limit: int = 10) -> pl.DataFrame:
        """This source's graded answers on the earlier cases most like this one."""
        return self._similar(self._file(case_id), limit, sources=[self.source])

    def worth(self, case_id: str, confidence: float | None = None) -> float | None:
        """Return the probability that this source is right on a case if it claims `confidence`.

        It comes from the source's curve and the cases most like this one, and is None while nothing
        has been graded.
        """
        confidence = _Asker.of(source=self.source, confidence=confidence).confidence
        file = self._file(case_id)
        if (curves := self._curves(file)) is None:
            return None
        chance = curves.of_source(self.source, None, file.details.domain).at(confidence)
        similar = self._similar(file, NEIGHBOURS).drop_nulls("correct")
        return worth(chance, self.source, similar.with_columns(calibrated(curves, similar)))

    def _briefing(self, case_id: str, examples: int, learnt: Callable[[], Lessons]) -> Briefing:
        if not 0 <= examples <= _MOST_EXAMPLES:
            raise Invalid(f"examples {examples} is not from 0 to {_MOST_EXAMPLES}", "examples")
        file, version = self._file(case_id), self._store.log.head().version
        if score := self._score or self._usual_score(file):
            return self._on_a_score(file, version, score, examples)
        past = Past(
            self.source,
            file.details.domain,
            partial(self._similar, file),
            partial(self._solved, file),
        )
        near = lessons.learn(
            self.source, past.similar(NEIGHBOURS, sources=[self.source]), with_clusters=False
        )
        # Stored lessons may have counted this case's outcome, or later ones.
        known = self._lessons_before(file) if file.outcomes else learnt()
        places = (
            known.tally("domain", file.details.domain),
            known.tally("cluster", known.cluster_of(file.details.text)),
        )
        misleading = (
            tally for tally in known.tallies if tally.kind == "confidence" and tally.leaning
        )
        return Briefing(
            source=self.source,
            case_id=case_id,
            version=version,
            similar=near.overall,
            record=tuple(filter(None, (known.overall, *places, *misleading))),
            confusions=tuple(confusion for confusion in known.confusions[:3] if confusion.n > 1),
            examples=self._examples(file, self._strategy(past, examples), examples)
            if examples
            else (),
            as_examples=self._strategy is nearest,
        )

    def _usual_score(self, file: CaseFile) -> str | None:
        """Return a quantity's error, or else the source's commonest score if no earlier answer of its has a grade."""
        if self._store.catalog().task(file.schema_id, file.details.domain).is_quantity:
            return "absolute_error"
        own = Selection(sources=(self.source,), except_case=file.id, rows="all")
        if any(
            len(self._store.history.page(own.but(correct=grade), ["row"], 1))
            for grade in (True, False)
        ):
            return None
        return next(iter(score_names(self._store, own)), None)

    def _on_a_score(self, file: CaseFile, version: int, score: str, count: int) -> Briefing:
        def recall(selection: Selection, cases: int) -> pl.DataFrame:
            return self._recalled(file, selection, scores.COLUMNS, cases)

        scored = scores.ScoredPast(self._store, self.source, score, _before(file), recall)
        if self._strategy is nearest:
            chosen = scored.similar(count, sources=[self.source])
        else:
            chosen = self._strategy(Past(self.source, file.details.domain, scored.similar), count)
        return Briefing(
            source=self.source,
            case_id=file.id,
            version=version,
            similar=None,
            record=(),
            confusions=(),
            examples=scored.examples(chosen, count),
            scores=scored.record(NEIGHBOURS, file.details.domain),
        )

    def _file(self, case_id: str) -> CaseFile:
        if not (file := self._store.writer.view().case(case_id)).exists:
            raise NotFound(
                f"there is no case {shown(case_id)}; open it by giving its text", "case_id"
            )
        return file

    def _learn(self, known: Lessons, version: int) -> Lessons:
        """Bring lessons up to `version`. They count the scorecard's grades, so a case that matures changes them too."""
        history, waiting = self._store.history, self._waiting.at(version)
        own = Selection(sources=(self.source,), resolved_after=0, rows="counted")
        if known.waiting is None:
            known = Lessons(source=self.source, waiting=0)
        changed = history.frame(own.but(touched_after=known.cursor), ["case_id"])["case_id"]
        changed = changed.append(cases_undone_since(self._store.writer.view(), known.cursor))
        if changed.is_empty() and len(waiting) == known.waiting:
            return known
        waited = self._waiting.at(known.cursor) if known.waiting else waiting.clear()
        cases = sorted({*changed, *{*waiting} ^ {*waited}})
        if (known.overall.n if known.overall else 0) + len(
            cases
        ) > known.clustered_at * _RECLUSTER_GROWTH:
            rows = history.frame(own, ["row", "case_id", "touched_in", *lessons.COLUMNS]).sort(
                "row"
            )
            later = rows.filter(pl.col("touched_in") > version)["case_id"].unique().to_list()
            settled = rows.filter(pl.col("touched_in") <= version).select(
                "case_id", *lessons.COLUMNS
            )
            rows = pl.concat([settled, self._rows_at(version, later)])
            learnt = lessons.learn(self.source, without_grades_of(rows, waiting))
        else:
            learnt = known.updated(
                without_grades_of(self._rows_at(version, cases), waiting),
                without_grades_of(self._rows_at(known.cursor, cases), waited),
            )
        return learnt.model_copy(update={"waiting": len(waiting)})

    def _rows_at(self, version: int, cases: list[str]) -> pl.DataFrame:
        rows = pl.concat(self._store.history.from_the_log(version, cases))
        return rows.filter(source=self.source, counted=True).select("case_id", *lessons.COLUMNS)

    def _lessons_before(self, file: CaseFile) -> Lessons:
        rows = self._store.history.frame(
            _before(file).but(sources=(self.source,)), ["case_id", *lessons.COLUMNS]
        )
        return lessons.learn(self.source, self._counted(rows), with_clusters=False)

    def _counted(self, rows: pl.DataFrame) -> pl.DataFrame:
        return without_grades_of(rows, self._waiting.at(self._store.pin())).drop_nulls("graded")

    def _similar(self, file: CaseFile, cases: int, **filters: Any) -> pl.DataFrame:
        return self._counted(self._recalled(file, _before(file).but(**filters), _COLUMNS, cases))

    def _recalled(
        self, file: CaseFile, selection: Selection, columns: Sequence[str], cases: int
    ) -> pl.DataFrame:
        rows = self._recaller.recall(
            Like(file.id, file.details.text), selection, columns, max(cases, 1)
        )
        if rows.is_empty() and not file.details.text:  # Nothing to be similar by: take the latest.
            rows = self._store.history.page(selection, columns, cases)
        return rows

    def _solved(self, file: CaseFile, count: int) -> pl.DataFrame:
        cases = self._precedent_index.nearest_to(file, count)
        own = Selection(sources=(self.source,), case_ids=cases["case_id"].to_list(), rows="counted")
        said = self._store.history.frame(own, ["case_id", "answer", "confidence", "correct"])
        return cases.join(said.unique("case_id"), "case_id", "left", maintain_order="left")

    def _examples(self, file: CaseFile, chosen: pl.DataFrame, count: int) -> tuple[Example, ...]:
        """Turn a strategy's rows into examples, which show only this source's own answer whatever the rows hold."""
        if "text" in chosen.columns:  # Copies of one text would crowd the others out.
            chosen = chosen.filter(pl.coalesce("text", "case_id").is_first_distinct())
        ids = chosen["case_id"].unique(maintain_order=True).head(count).to_list()
        rows = self._store.history.frame(_before(file).but(case_ids=ids), EXAMPLE_COLUMNS)
        own = pl.col("source") == self.source
        cases = rows.group_by("case_id").agg(
            pl.first("text", "truth"), pl.col("answer", "confidence", "correct").filter(own).first()
        )
        if (
            self._strategy is nearest
        ):  # Its cases need not be in history, as no source may have answered.
            cases = chosen
        found = {row["case_id"]: Example(**row) for row in cases.to_dicts()}
        return tuple(found[case_id] for case_id in ids if case_id in found)

    def _curves(self, file: CaseFile) -> Curves | None:
        calibration = self._store.fits.active(self._store.catalog())
        if calibration and not file.outcomes and file.schema_id in calibration.schemas:
            return calibration.schemas[file.schema_id].curves
        columns = [
            "row",
            "case_id",
            "at",
            "source",
            "source_version",
            "domain",
            "confidence",
            "graded",
        ]
        rows = self._store.history.frame(_before(file).but(rows="training"), columns)
        rows = oldest_first(self._counted(rows)).with_columns(weight=1.0)
        return fit_curves(rows) if len(rows) else None


def _before(file: CaseFile) -> Selection:
    """The resolved cases that could be known when this one was answered."""
    past = Selection(
        resolved_after=0, except_case=file.id, schema_id=file.schema_id, rows="counted"
    )
    if not (file.outcomes or file.scores):
        return past
    version, position = file.stored_at()
    return past.but(before_position=position, resolved_by=version, known_by=file.opened_at)
