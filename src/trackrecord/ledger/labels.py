"""The label queue."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated

import polars as pl
from pydantic import Field, NonNegativeInt

from trackrecord.arguments import checked
from trackrecord.calibration.stages import IS_PRECEDENT
from trackrecord.errors import Conflict, Invalid, NotFound, several, shown
from trackrecord.filters import Names
from trackrecord.io.columns.names import ASKED_AS
from trackrecord.io.exporting import check_destination
from trackrecord.io.importing.importer import Imported
from trackrecord.io.label_files import SHOWN, asked_as, write_labels
from trackrecord.learning.label_requests import draw
from trackrecord.ledger.reads import selection
from trackrecord.record import Record
from trackrecord.signals.renames import Rename
from trackrecord.store.history.selection import Selection
from trackrecord.store.records.cases import stored_cases
from trackrecord.store.records.changes import add_rename
from trackrecord.store.samples import UNIT, drawn_units, label_queue, progress
from trackrecord.store.store import Store

MOST_ASKED = 100_000


class _Request(Record):
    n: Annotated[int, Field(ge=1, le=MOST_ASKED)]
    seed: NonNegativeInt | None


@checked()
class Labels:
    """The label queue, `ledger.labels`. The outcomes of the cases that it asks for arrive in any usual way."""

    def __init__(self, store: Store, try_import: Callable[[Path], Imported]) -> None:
        self._store, self._try_import = store, try_import

    def ask(
        self,
        n: int,
        *,
        domain: Names = None,
        schema: str | None = None,
        out: str | Path | None = None,
        show_answers: bool = False,
        seed: int | None = None,
    ) -> pl.DataFrame:
        """Draw `n` more cases at random, unsure ones more often, or all that are left if fewer.

        Label them in the order given. `out` is a file to fill in and import.
        """
        request, chosen = _Request.of(n=n, seed=seed), selection(domain=domain, schema=schema)
        if self._store.writer.in_batch:
            raise Invalid("labels are drawn from what is committed, so ask after the batch")
        if (domain or schema) and self._store.history.page(chosen, ["case_id"], 1).is_empty():
            raise NotFound(f"no case with signals is of {shown(domain or schema)}", "domain")
        self._check_unused(out)
        number = draw(self._store, chosen, request.n, request.seed)
        return self._listed(
            drawn_units(self._store, self._store.pin(), pl.col("draw") == (number or 0)),
            out,
            show_answers,
        )

    def pending(self, *, out: str | Path | None = None, show_answers: bool = False) -> pl.DataFrame:
        """Return the one queue of cases that wait for a person, in the order to label them.

        `why` says whether each is an `audit`, an `escalation` under a bound, or was `asked` for.

        Args:
            out: A file to fill in and import.
            show_answers: Add the sources' answers, which sway labellers.
        """
        self._check_unused(out)
        return self._listed(label_queue(self._store, self._store.pin()), out, show_answers)

    def rename(self, names: Mapping[str, str], *, since: datetime | None = None) -> None:
        """Read plain labels under other names, in the cases opened from some time on. No record is changed.

        It applies to answers, truths and decisions alike, and precedents give the new names.

        Args:
            names: The new name for each old one. To merge labels, give them the same new name.
            since: When the change took effect. By default, now.
        """
        rename = Rename.of(names=names, since=since or self._store.now())
        self._store.writer.write(partial(add_rename, rename=rename))

    def status(self, *, version: int | None = None) -> pl.DataFrame:
        """Count, for each draw, the labels that were `asked` for, and those `labelled`, `skipped` or `waiting`."""
        return progress(self._store, self._store.pin(version))

    def _listed(
        self, units: pl.DataFrame, out: str | Path | None, show_answers: bool
    ) -> pl.DataFrame:
        view = self._store.writer.view()
        texts = stored_cases(view, units["case_id"]).select("case_id", "text")
        cases = units.join(texts, "case_id", "left", maintain_order="left")
        if show_answers:
            cases = cases.join(
                self._answers(cases, view.version),
                UNIT,
                "left",
                nulls_equal=True,
                maintain_order="left",
            )
        shown_too = [
            *["subject"] * bool(cases["subject"].count()),
            "domain",
            "text",
            *["answers"] * show_answers,
        ]
        cases = cases.select(asked_as(), "case_id", *shown_too, "chance", "why")
        if out is not None:
            write_labels(cases, Path(out), self._sentences(cases, view.version))
        return cases

    def _sentences(self, cases: pl.DataFrame, version: int) -> pl.DataFrame:
        """Return the answers that are free text. A truth cannot mark one wrong, so each needs a grade."""
        own = Selection(
            case_ids=cases["case_id"].to_list() or [""], version=version, rows="counted"
        )
        rows = self._store.history.frame(own, [*UNIT, "source", "answer", "question"])
        return rows.drop_nulls("question").drop("question").filter(~IS_PRECEDENT).sort("source")

    def _answers(self, cases: pl.DataFrame, version: int) -> pl.DataFrame:
        own = Selection(case_ids=cases["case_id"].to_list() or [""], version=version)
        rows = self._store.history.frame(own, [*UNIT, "source", "answer"]).sort("source")
        return rows.group_by(UNIT).agg(
            answers=pl.format("{}: {}", "source", "answer").str.join("; ")
        )

    def _check_unused(self, out: str | Path | None) -> None:
        """Refuse a file that holds work which the store lacks, so that nobody's labels are written over."""
        if out is None:
            return
        check_destination(path := Path(out))
        if path.is_file() and path.stat().st_size and (held := self._work_in(path)):
            raise Conflict(f"{path} {held}; import it first, or name another file", "out")
        try:
            path.touch()
        except OSError as error:
            raise Invalid(f"cannot write {path}: {error}", "out") from None

    def _work_in(self, path: Path) -> str | None:
        try:
            found = self._try_import(path)
        except Invalid:
            return "exists, and cannot be read as it is"
        if found.outcomes:
            return f"holds {several(found.outcomes, 'label')} that the store lacks"
        is_ours = ASKED_AS in found.tables[0].columns and set(found.tables[0].ignored) <= SHOWN
        return None if is_ours and not found.rejected else "holds something that the store lacks"
