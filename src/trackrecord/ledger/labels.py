"""The label queue."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import polars as pl
from pydantic import Field, NonNegativeInt

from trackrecord.arguments import checked
from trackrecord.errors import Conflict, Invalid, NotFound, shown
from trackrecord.filters import Names
from trackrecord.io.columns.names import ASKED_AS
from trackrecord.io.exporting import check_destination
from trackrecord.io.importing.importer import Imported
from trackrecord.io.label_files import SHOWN, asked_as, write_labels
from trackrecord.learning.label_requests import draw
from trackrecord.ledger.reads import selection
from trackrecord.record import Record
from trackrecord.store.history.selection import Selection
from trackrecord.store.records.cases import stored_cases
from trackrecord.store.samples import UNIT, progress, units_at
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
        return self._listed(pl.col("draw") == (number or 0), out, show_answers)

    def pending(self, *, out: str | Path | None = None, show_answers: bool = False) -> pl.DataFrame:
        """The cases that were asked for and have no label yet, as `ask` gave them."""
        self._check_unused(out)
        return self._listed(pl.col("labelled_in").is_null(), out, show_answers)

    def status(self, *, version: int | None = None) -> pl.DataFrame:
        """Count, for each draw, the labels that were `asked` for, and those `labelled`, `skipped` or `waiting`."""
        return progress(self._store, self._store.pin(version))

    def _listed(self, wanted: pl.Expr, out: str | Path | None, show_answers: bool) -> pl.DataFrame:
        view = self._store.writer.view()
        units = units_at(self._store, view.version).drop_nulls("draw").filter(wanted)
        texts = stored_cases(view, units["case_id"]).select("case_id", "text")
        cases = units.join(texts, "case_id", "left").sort("draw", "turn")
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
        cases = cases.select(asked_as(), "case_id", *shown_too, "chance")
        if out is not None:
            write_labels(cases, Path(out))
        return cases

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
            return f"holds {found.outcomes:,} labels that the store lacks"
        is_ours = ASKED_AS in found.tables[0].columns and set(found.tables[0].ignored) <= SHOWN
        return None if is_ours and not found.rejected else "holds something that the store lacks"
