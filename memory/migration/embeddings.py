"""Migrates from one embedding model to another, with no pause in writes."""

import logging
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

import polars as pl
from numpy.typing import ArrayLike

from trackrecord.arguments import checked
from trackrecord.errors import Conflict, Invalid, NotFound, several, shown
from trackrecord.memory import embedders
from trackrecord.memory.embedders import Embedder
from trackrecord.memory.embedders.model_files import Unavailable
from trackrecord.memory.migration import agreement
from trackrecord.memory.migration.agreement import AgreementReport
from trackrecord.memory.search.recaller import INLINE, Recaller
from trackrecord.signals.embedding_model import EmbeddingModel
from trackrecord.store.history.selection import Selection
from trackrecord.store.records.embeddings import Migration, add_vector, change_migration, vector_row
from trackrecord.store.records.precedents import truths
from trackrecord.store.store import Store
from trackrecord.store.writing.transaction import Transaction

logger = logging.getLogger("trackrecord")

WAITING_PERIOD = timedelta(days=7)
_SHOWN = 10
_FEW_MISSING = 0.05
"""So small a share of cases with no vector, such as those that came just now, leaves a report whole."""
_ROLES = "active", "candidate", "previous"


Track = Callable[[str, Mapping[str, Any], Callable[[Path], Mapping[str, Any]]], None]
"""Logs a run: its name, its parameters, and what fills its folder and gives its metrics."""


class Worker(Protocol):
    def wake(self) -> None:
        """Have its job run soon, on another thread."""


@checked()
class Embeddings:
    """A store's embedding models, and the migration from one to another. Get it as `ledger.embeddings`."""

    def __init__(
        self,
        store: Store,
        recaller: Recaller,
        track: Track,
        background: Callable[[str, Callable[[], None]], Worker],
    ) -> None:
        self._store, self._vectors = store, store.vectors
        self._recaller, self._track = recaller, track
        self._follower = background("embedding", self._update_quietly)

    def status(self) -> pl.DataFrame:
        """Each model's role, and how many of the cases it has embedded."""
        rows = []
        for role, model in self._models().items():
            done = self._vectors.of(model).frame(["case_id"])
            behind = self._vectors.backlog(model)
            current = len(done.join(behind, on="case_id", how="anti"))
            rows.append(
                (role, model.name, model.revision, model.dimensions, current, current + len(behind))
            )
        schema = dict.fromkeys(("role", "model", "revision"), pl.String)
        return pl.DataFrame(
            rows,
            schema | dict.fromkeys(("dimensions", "embedded", "cases"), pl.Int64),
            orient="row",
        )

    @property
    def migration(self) -> Migration:
        """The models in use. It changes with every step of a migration, and with nothing else."""
        return self._vectors.migration

    def update(self, *, ray_address: str | None = None) -> int:
        """Embed what is missing, with every model in use. It resumes where it was stopped."""
        if not self._models():
            first = self._recaller.active()
            self._change(lambda state: {"active": state.active or first})
        return sum(
            self._catch_up(role, model, ray_address) for role, model in self._models().items()
        )

    def follow(self) -> None:
        """From now on, embed on a background thread after each write of this process."""
        if self._follower.wake not in self._store.writer.listeners:
            self._store.writer.listeners.append(self._follower.wake)
        self._follower.wake()

    def start(
        self,
        model: Embedder | str,
        *,
        as_first: bool = False,
        ray_address: str | None = None,
        **settings: Any,
    ) -> None:
        """Begin dual writes, and return once both models' vectors are complete.

        `settings` may give `document_prefix`, `query_prefix`, `max_tokens` and `revision`. A store
        with no active model migrates from this process's embedder. If there is none, or with
        `as_first`, the model becomes the active one at once.
        """
        if not (isinstance(model, str) or hasattr(model, "embed")):
            raise Invalid(f"model {shown(model)} is neither a name nor an embedder", "model")
        new = self._recaller.keep(
            embedders.load(model, **settings) if isinstance(model, str) else model
        )
        try:
            current = new if as_first else self._recaller.active()
        except Unavailable:
            current = new

        def begin(state: Migration) -> dict[str, Any]:
            active = state.active or current
            if new == active:
                return {"active": active}
            spare = [m for m in (*state.abandoned, state.candidate) if m and m != new]
            previous = None if state.previous == new else state.previous
            return {
                "active": active,
                "candidate": new,
                "previous": previous,
                "abandoned": tuple(spare),
            }

        self._change(begin)
        self.update(ray_address=ray_address)
        self.follow()

    def add_vectors(self, model: str, vectors: Mapping[str, ArrayLike]) -> None:
        """Store vectors made elsewhere, by case id, for a model named `vectors:NAME/DIMENSIONS`."""
        if not model.startswith("vectors:"):
            raise Invalid(f"write {shown(model)} as vectors:NAME/DIMENSIONS", "model")
        identity = embedders.load(model).model
        rows = {c: vector_row(c, identity, identity.checked(v, 1)) for c, v in vectors.items()}

        def plan(txn: Transaction) -> None:
            for case_id, row in rows.items():
                if not (file := txn.case(case_id)).exists:
                    raise NotFound(f"there is no case {shown(case_id)}", "case_id")
                file.check_open()
                add_vector(txn, row)

        self._store.writer.write(plan, list(vectors))

    def report(
        self, *, threshold: float = agreement.GATE, out: str | Path | None = None
    ) -> AgreementReport:
        """Compare the candidate with the active model, or after a switch the active with the last.

        `out` saves it as a page that needs no network.
        """
        from trackrecord.charts.pages import agreement_page

        state = self._vectors.migration
        old, new = (
            (state.active, state.candidate) if state.candidate else (state.previous, state.active)
        )
        if not (old and new):
            raise Invalid("no migration is under way; begin one with `embeddings start MODEL`")
        behind = max(len(self._vectors.backlog(model)) for model in (old, new))
        few = _FEW_MISSING * len(self._vectors.of(new).frame(["case_id"]))
        report = self._compare(old, new, threshold).lacking(behind * (behind > few))
        report = report if state.candidate else report.after_the_switch()
        if out:
            examples = [
                i for m in report.moved for i in (m.case_id, m.nearest_before, m.nearest_after)
            ]
            if flips := report.precedents:
                examples += [*flips.mended[:_SHOWN], *flips.spoilt[:_SHOWN]]
            texts = dict(self._store.texts.frame(["case_id", "text"], examples).iter_rows())
            Path(out).write_text(agreement_page(report.model_dump(), texts), "utf-8")

        def fill(folder: Path) -> dict[str, float]:
            # Without the cases' texts, which erasure could not reach in MLflow.
            (folder / "report.html").write_text(agreement_page(report.model_dump(), {}), "utf-8")
            (folder / "report.json").write_text(report.model_dump_json(indent=2), "utf-8")
            return report.model_dump(include={"agreement", "neighbour_overlap", "passed", "cases"})

        parameters = report.model_dump(include={"current", "candidate", "threshold"})
        self._track(
            "embedding agreement",
            parameters | {"store_version": self._store.log.head().version},
            fill,
        )
        return report

    def switch(self, *, threshold: float = agreement.GATE, override: str | None = None) -> None:
        """Move all readers to the candidate, in one commit. `override` says why, below the gate."""
        before = self._vectors.migration
        if not (before.active and before.candidate):
            raise Invalid("there is no candidate; begin with `embeddings start MODEL`")
        if override is not None and not override.strip():
            raise Invalid("an override needs its reason", "override")
        if (behind := len(self._vectors.backlog(before.candidate))) > INLINE:
            raise Conflict(
                f"the backfill has {several(behind, 'case')} to go; run `embeddings update`"
            )
        self._recaller.catch_up(before.candidate)
        score = self._gate(before.active, before.candidate, threshold, override)

        def switch(state: Migration) -> dict[str, Any]:
            if state != before:
                raise Conflict("the migration changed meanwhile; look at `embeddings status`")
            abandoned = (*state.abandoned, *filter(None, [state.previous]))
            moved = {"active": state.candidate, "candidate": None, "previous": state.active}
            return moved | {"abandoned": abandoned, "agreement": score, "override": override}

        self._change(switch)

    def rollback(self) -> None:
        """Undo a switch, keeping the newer model as the candidate. Before one, drop the candidate."""

        def undo(state: Migration) -> dict[str, Any]:
            if state.candidate:
                return {"candidate": None, "abandoned": (*state.abandoned, state.candidate)}
            if not state.previous:
                raise Invalid("there is no migration to roll back")
            return {"active": state.previous, "candidate": state.active, "previous": None}

        self._change(undo)

    def prune(self, *, after: timedelta = WAITING_PERIOD) -> list[str]:
        """Drop the vectors of models no longer in use, which ends the chance to roll back."""
        dropped: list[EmbeddingModel] = []

        def forget(state: Migration, txn: Transaction) -> dict[str, Any]:
            dropped[:] = filter(None, (state.previous, *state.abandoned))
            if dropped and state.changed_at and txn.now < (due := state.changed_at + after):
                raise Conflict(
                    f"old vectors are kept for a rollback until {due:%Y-%m-%d %H:%M} UTC; pass --after to shorten that"
                )
            return {"previous": None, "abandoned": ()}

        self._store.writer.write(
            lambda txn: change_migration(txn, lambda state: forget(state, txn))
        )
        for model in dropped:
            self._vectors.drop(model)
        return [model.name for model in dropped]

    def _models(self) -> dict[str, EmbeddingModel]:
        state = self._vectors.migration
        return {role: model for role in _ROLES if (model := getattr(state, role))}

    def _catch_up(self, role: str, model: EmbeddingModel, ray_address: str | None) -> int:
        try:
            return self._recaller.catch_up(model, ray_address)
        except Unavailable as error:
            if role != "previous":
                raise
            logger.warning("the previous model is not being kept up to date: %s", error)
            return 0

    def _update_quietly(self) -> None:
        try:
            self.update()
        except Unavailable as error:
            self._recaller.say(f"cases are not being embedded: {error}")

    def _change(self, change: Callable[[Migration], dict[str, Any]]) -> None:
        self._store.writer.write(lambda txn: change_migration(txn, change))

    def _gate(
        self, old: EmbeddingModel, new: EmbeddingModel, threshold: float, override: str | None
    ) -> float | None:
        remedy = "to switch all the same, give a reason with --override"
        try:
            report = self._compare(old, new, threshold)
        except Invalid as error:
            if override:
                return None
            raise Conflict(f"{error}; {remedy}") from None
        if not (report.passed or override):
            raise Conflict(
                f"agreement is {report.agreement:.3f}, under {threshold:g}. "
                f"{report.finding} Read `embeddings report`; {remedy}"
            )
        return report.agreement

    def _compare(
        self, old: EmbeddingModel, new: EmbeddingModel, threshold: float
    ) -> AgreementReport:
        if not 0 <= threshold <= 1:
            raise Invalid(f"threshold {threshold} is not from 0 to 1", "threshold")
        cases = self._store.texts.frame(["case_id", "digest", "domain", "position"])
        cases = cases.sort("position", descending=True)
        if not (
            old.is_precomputed and new.is_precomputed
        ):  # Copies of one text agree under any model.
            cases = cases.unique("digest", keep="first", maintain_order=True)
        cases = cases.head(agreement.SAMPLE)
        ids = cases["case_id"].to_list()
        for name, model in (("old", old), ("new", new)):
            vectors = self._vectors.of(model).frame(["case_id", "vector"], ids)
            cases = cases.join(
                vectors.rename({"vector": name}), on="case_id", maintain_order="left"
            )
        history = self._store.history.frame(Selection(case_ids=ids), ["case_id", "truth", "graded"])
        outcomes = history.group_by("case_id").agg(
            pl.col("truth").min(), error=1 - pl.mean("graded")
        )
        cases = cases.join(outcomes, on="case_id", how="left", maintain_order="left")
        solved = truths(self._store.writer.view(), ids).filter(
            pl.col("text").is_not_null() | new.is_precomputed
        )
        cases = cases.join(
            solved.select("case_id", "schema_id", "facts"), "case_id", "left", maintain_order="left"
        )
        return agreement.compare(
            cases, cases["old"].to_numpy(), cases["new"].to_numpy(), (old.name, new.name), threshold
        )
