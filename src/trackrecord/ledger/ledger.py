"""`Ledger`: the way in. It coordinates, and the modules beside it do the work."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

import polars as pl

from trackrecord.arguments import checked
from trackrecord.calibration.metrics.contrast import Contrast
from trackrecord.calibration.model import Calibration
from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.policy import Policy
from trackrecord.errors import Invalid, shown
from trackrecord.filters import CaseFilters, Filters
from trackrecord.io import exporting
from trackrecord.io.importing.importer import Imported, import_tables
from trackrecord.io.options import ReadOptions
from trackrecord.io.reading import Table, read_observations
from trackrecord.learning.calibrations import Calibrations
from trackrecord.learning.loop.alerts import Messenger
from trackrecord.learning.loop.status import Status
from trackrecord.learning.loop.upkeep import Refitter
from trackrecord.learning.scoring import MOST_SIGNALS
from trackrecord.learning.tracking import Tracker
from trackrecord.ledger import reads
from trackrecord.ledger.access import Access
from trackrecord.ledger.background import Background
from trackrecord.ledger.case import Case
from trackrecord.ledger.cases import Cases
from trackrecord.ledger.deciding import bulk
from trackrecord.ledger.deciding.actions import Action, Handler
from trackrecord.ledger.deciding.cluster import spread
from trackrecord.ledger.deciding.precedents import Precedents, PrecedentSource
from trackrecord.ledger.deciding.verifying import Verification, verify
from trackrecord.ledger.deciding.watch import Watch
from trackrecord.ledger.graph.graph import Graph
from trackrecord.ledger.labels import Labels
from trackrecord.ledger.tokens import Tokens
from trackrecord.ledger.writes import definitions, evidence
from trackrecord.ledger.writes.measuring import Measured, measure
from trackrecord.memory.briefings.briefing import Strategy
from trackrecord.memory.briefings.loop import Loop
from trackrecord.memory.embedders import DEFAULT, Embedder
from trackrecord.memory.migration.embeddings import Embeddings
from trackrecord.memory.precedents.index import PrecedentIndex
from trackrecord.memory.search.recaller import Recaller
from trackrecord.outcomes.measurers import Measurer
from trackrecord.progress import Progress, silent
from trackrecord.reports.backtest import Backtest, backtest
from trackrecord.reports.estimates import WIDTH
from trackrecord.reports.reports import Reports
from trackrecord.signals.comparison import Bridge
from trackrecord.signals.evidence import Evidence, EvidenceStore, Extent
from trackrecord.signals.schemas.json_schema import check_document
from trackrecord.signals.values.resolvers import Resolver
from trackrecord.store.clock import Clock
from trackrecord.store.erasure import erasing
from trackrecord.store.records.rejections import rejections
from trackrecord.store.records.tokens import Identity
from trackrecord.store.scores import check_spelling
from trackrecord.store.store import Address, Store
from trackrecord.store.upkeep import backup, repair


@checked()
class Ledger:
    """A store of signals, decisions and outcomes. Any number of threads and processes may share it.

    Args:
        store: A folder or an `s3://` address.
        create: Whether to make the store if there is none.
        resolvers: Your own rules of agreement, by the names that schemas use.
        evidence_stores: Your own stores of evidence, by the names that pointers use.
        embedder: The embedding model for recall, until the store has chosen one. With None, recall
            is by full text.
        refit_every: Refit in the background after this many outcomes.
        mlflow: Whether to log runs to MLflow.
        progress: Is called as long jobs advance.
        storage_options: The endpoint, region and keys of an S3 store.
        clock: Returns the present time, with a time zone, for replays, backfills and tests.
        webhook: An address to which each new alert is posted as JSON.
    """

    def __init__(
        self,
        store: str | Path,
        *,
        create: bool = True,
        resolvers: Mapping[str, Resolver] | None = None,
        evidence_stores: Mapping[str, EvidenceStore] | None = None,
        embedder: Embedder | str | None = DEFAULT,
        refit_every: int | None = None,
        mlflow: bool = True,
        progress: Progress | None = None,
        storage_options: Mapping[str, str] | None = None,
        clock: Clock | None = None,
        webhook: str | None = None,
    ) -> None:
        self._store = opened = Store(
            Address(store, storage_options, resolvers or {}), create, clock=clock
        )
        self._write, self._progress = opened.writer.write, progress or silent
        self._tracker = Tracker(opened, self._progress, mlflow)
        recaller = Recaller(opened, embedder, partial(spread, opened), self._progress)
        self._precedent_index = PrecedentIndex(opened, recaller)
        self._precedent_source = PrecedentSource(opened, self._precedent_index, self._progress)
        self._reads = reads.Reads(opened, recaller, self._precedent_index)
        self.calibrations = Calibrations(
            opened, self._tracker, self._progress, self._precedent_source.answer_for_a_fit
        )
        self.embeddings = Embeddings(opened, recaller, self._tracker.run, Background)
        self.precedents = Precedents(opened, self.embeddings.update)
        refitter = Refitter(opened, self.calibrations, self.precedents.turn_on_unasked)
        self._watch = Watch(
            opened, refitter.refit_if_due, Messenger(opened, webhook), waits=clock is not None
        )
        self.cases = Cases(opened, evidence_stores or {}, self._precedent_source, self._watch)
        self._actions = self.cases.actions
        self.graph = Graph(opened, self.cases.evidence_stores, self._actions)
        self.labels = Labels(opened, partial(self.import_tables, skip_invalid=True, dry_run=True))
        self.tokens = Tokens(opened.writer)
        if refit_every is not None:
            refit = Background("refit", partial(self.calibrations.refit, refit_every))
            opened.writer.listeners.append(refit.wake)

    def __repr__(self) -> str:
        return f"Ledger({self._store.address.place!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Move the newest records to LanceDB, for other tools to read. The ledger can still be used.

        No record depends on it: each is on disk once its call returns. A process that exits normally
        closes the stores that it wrote to.
        """
        self._store.log.close()

    @property
    def version(self) -> int:
        """The number of commits so far. Pass it as `version=` to pin a read."""
        return self._store.log.head().version

    def case(
        self,
        id: str,
        text: str | None = None,
        *,
        domain: str | None = None,
        subject: str | Sequence[str] | None = None,
        schema: str | None = None,
    ) -> Case:
        """Open a case, or reopen one by its id alone. Details can be filled in, never changed.

        Args:
            id: The caller's own name for the input.
            text: The input as text, by which similar cases are found.
            domain: The group in which it is scored, and for which a policy may be set.
            subject: What it is about. Each of several subjects gets its own decision.
            schema: The id of a registered schema. Without one, answers are single values.
        """
        details = self.cases.open(id, text, domain=domain, subject=subject, schema=schema)
        return Case(self.cases, details.id)

    def batch(self) -> AbstractContextManager[None]:
        """Make the writes in a `with` block one commit. History shows them once it ends."""
        return self._store.writer.batch()

    def import_tables(
        self, *tables: Table, skip_invalid: bool = False, dry_run: bool = False, **options: Any
    ) -> Imported:
        """Import files or frames in one commit, and return the counts of what was new.

        Args:
            tables: Paths or frames, joined on `case_id`.
            skip_invalid: Import the valid rows, where one bad row would refuse them all.
            dry_run: Read and check the tables, and store nothing.
            options: How to read them, as in docs/reference/files.md.
        """
        return import_tables(
            self._store.writer,
            self._store.comparer,
            self._progress,
            tables,
            ReadOptions.of(**options),
            skip_invalid,
            dry_run,
        )

    def add_schema(self, schema_id: str, schema: definitions.SchemaSource) -> None:
        """Register a JSON Schema, from a mapping, a file or a pydantic model. It never changes."""
        self._write(
            partial(definitions.add_schema, schema=definitions.read_schema(schema_id, schema))
        )

    @property
    def schemas(self) -> dict[str, dict[str, Any]]:
        """Each registered JSON Schema, by id."""
        return {name: deepcopy(s.document) for name, s in self._store.catalog().schemas.items()}

    def add_resolver(
        self, schemas: tuple[str, str], keys: tuple[str, str], compare: str | Mapping[str, Any]
    ) -> None:
        """Let a fact of one schema be compared with a fact of another, by a rule as in `x-compare`."""
        rule = {"rule": compare} if isinstance(compare, str) else compare
        self._write(
            partial(
                definitions.add_bridge, bridge=Bridge.of(schemas=schemas, keys=keys, compare=rule)
            )
        )

    def add_evidence(
        self,
        content: str | bytes,
        *,
        id: str | None = None,
        case_id: str | None = None,
        readers: Sequence[str] | None = None,
        expires_at: datetime | None = None,
        extent: Extent | Mapping[str, float] | None = None,
    ) -> Evidence:
        """Store a text or bytes that signals can cite.

        Args:
            content: The evidence itself.
            id: The caller's own id for it.
            case_id: A case with which it is erased, even if no signal cites it.
            readers: The sources that may cite it. By default, all.
            expires_at: When it stops holding.
            extent: Its size, against which pointers into it are checked.
        """
        terms = {"id": id, "readers": readers, "expires_at": expires_at, "extent": extent}
        return evidence.add(self._store.writer, content, case_id, **terms)

    def revoke_evidence(self, id: str) -> None:
        """Withdraw a piece of evidence, so that the signals which cite it are stale."""
        self._write(lambda txn: evidence.revoke(txn, id))

    def set_policy(self, policy: Policy | str | Path) -> list[int]:
        """Put a policy, or those of a YAML or JSON file, in force. Return their numbers."""
        if not isinstance(policy, Policy | str | Path):
            raise Invalid(f"policy {shown(policy)} is neither a Policy nor a file", "policy")
        policies = [policy] if isinstance(policy, Policy) else definitions.read_policies(policy)
        check_spelling(self._store, policies)
        for constraints in filter(None, (each.constraints for each in policies)):
            check_document(constraints, "constraints")
        return self._write(lambda txn: [definitions.set_policy(txn, each) for each in policies])

    def set_bound(self, max_error: float | None) -> None:
        """Accept only what is certified under this error rate, from now on and in every process.

        A policy that has a stricter bound of its own keeps it. `None` lifts every error bound.
        """
        self._write(
            partial(definitions.set_bound, max_error=Policy.of(max_error=max_error).max_error)
        )

    @property
    def policies(self) -> dict[int, Policy]:
        """The policies in force, by number."""
        catalog = self._store.catalog()
        return {number: catalog.policies[number] for number in catalog.active_policies.values()}

    def add_action(
        self,
        name: str,
        run: Handler,
        *,
        on_change: Handler | None = None,
        when: Callable[[Decision], bool] | None = None,
    ) -> None:
        """Run a side effect once for each accepted decision, and now for any that a crash left.

        Args:
            name: The name under which the store remembers what has run.
            run: Is called for each accepted decision.
            on_change: Is called instead where a later accepted decision has another answer.
            when: Chooses the decisions to act on. By default, all that are accepted.
        """
        self._actions.add(Action(name, run, on_change, when))

    def run_actions(self) -> int:
        """Run what is due: after a handler failed, or for decisions made by other processes."""
        return self._actions.catch_up()

    def calibrate(self, *, half_life: timedelta | None = None) -> Calibration:
        """Fit a calibration to the outcomes so far, and put it in force.

        Args:
            half_life: The age at which an outcome counts half. By default all count alike.

        Raises:
            Invalid: There is nothing to learn from yet.
        """
        return self.calibrations.fit(half_life)

    def decide(
        self, *, max_error: float | None = None, ray_address: str | None = None
    ) -> pl.DataFrame:
        """Decide every pending case, and return a row for each, with answers as text.

        A case that was accepted stays so, unless a new signal came. It is listed until its outcome
        comes, so act only on the rows that are `is_new`.

        Args:
            max_error: Set the store's error bound first, as `set_bound` does.
            ray_address: A Ray cluster to spread the work over.
        """
        if max_error is not None:
            self.set_bound(max_error)
        self._watch.run()
        self._precedent_source.answer_pending()
        decided = bulk.decide_pending(self._store, self.cases.decider, self._progress, ray_address)
        self._actions.catch_up()
        self._watch.tell()
        return decided

    def status(self) -> Status:
        """Say what is automated, at what estimated error, on how fresh evidence, and what to do."""
        return self._reads.status()

    def measure(
        self,
        measurer: Measurer,
        observations: Table,
        *,
        domain: str | None = None,
        schema: str | None = None,
        **options: Any,
    ) -> Measured:
        """Turn observations into outcomes.

        Args:
            measurer: The rule that makes an outcome of them.
            observations: A path or a frame.
            domain: Measure only the cases of this domain.
            schema: Measure only the cases of this schema.
            options: How to read the observations, as in docs/reference/files.md.
        """
        seen = read_observations(observations, ReadOptions.of(**options))
        scope, stores = reads.selection(domain=domain, schema=schema), self.cases.evidence_stores
        return measure(self._store, stores, self._progress, measurer, seen, scope)

    def scorecard(
        self,
        *,
        bins: int = 15,
        by_version: bool = False,
        by_class: bool = False,
        by_field: bool = False,
        score: str | None = None,
        **filters: Unpack[Filters],
    ) -> pl.DataFrame:
        """Return each source's accuracy, and the scores of its raw confidence.

        Args:
            bins: The number of bins in the calibration error.
            by_version: Give each version of a source its own row.
            by_class: Give each class's precision and recall instead, and its row of the confusion matrix.
            by_field: Give each field's accuracy instead.
            score: Give each source's mean of this score instead, and how well it agrees with people's grades.
            filters: Which records count. See `Filters`.
        """
        return self._reads.scorecard(
            reads.selection(**filters), bins, by_version, by_class, by_field, score
        )

    def estimate(self, *, width: float = WIDTH, **filters: Unpack[Filters]) -> pl.DataFrame:
        """Estimate each source's accuracy and each answer's true share, from labels on some cases.

        Args:
            width: The width of 95% interval that you want. The column `more_labels` is about how
                many more labels it takes.
            filters: Which records count. See `Filters`.
        """
        return self._reads.estimate(reads.selection(**filters), width)

    def compare(
        self,
        a: str,
        b: str,
        *,
        score: str | None = None,
        lower_is_better: bool | None = None,
        **filters: Unpack[Filters],
    ) -> Contrast:
        """Compare two sources, or versions written `SOURCE@VERSION`.

        They are paired on the cases that both answered. If they share few, each is scored on all its own.

        Args:
            a: The first. The difference is its lead over the second.
            b: The second.
            score: Compare their means of this score, and not their accuracies.
            lower_is_better: Whether less of the score is better. By default, as the policies say.
            filters: Which records count. See `Filters`.
        """
        return self._reads.compare(reads.selection(**filters), a, b, score, lower_is_better)

    def backtest(
        self,
        *,
        half_life: timedelta | None = None,
        costs: Mapping[str, float] | None = None,
        **filters: Unpack[Filters],
    ) -> Backtest:
        """Replay history with only the outcomes known at each time. No record is stored.

        Args:
            half_life: The age at which an outcome counts half. By default all count alike.
            costs: What a call to each source costs, by which plans to ask fewer are priced.
            filters: Which records count. See `Filters`.
        """
        result = backtest(
            self._store,
            self._precedent_index,
            self._progress,
            reads.selection(**filters),
            half_life,
            costs,
            MOST_SIGNALS,
        )
        methods = result.methods if len(result.methods) else result.quantities
        self._tracker.backtest(
            methods, result.costs, {"store_version": result.version, "half_life": half_life}
        )
        return result

    def reports(self, **filters: Unpack[Filters]) -> Reports:
        """Return the figures that the dashboard shows, as frames, for the records that `Filters` allow."""
        return Reports(
            self._store, self._precedent_index, self._progress, reads.selection(**filters)
        )

    def history(
        self,
        source: str | None = None,
        *,
        like: Any = None,
        limit: int | None = None,
        offset: int = 0,
        oldest_first: bool = False,
        score: str | None = None,
        **filters: Unpack[CaseFilters],
    ) -> pl.DataFrame:
        """Return a row for each proposal, with its decision and outcome, the newest first.

        Args:
            source: Only this source's proposals.
            like: A text or a vector. The rows are then those of the most similar cases.
            limit: The most rows. By default all, or 10 with `like`.
            offset: How many rows to skip.
            oldest_first: Reverse the order.
            score: Add a column `score` with this one. The column `scores` has them all, as JSON.
            filters: Which records count. See `CaseFilters`.
        """
        page = reads.Page.of(limit=limit, offset=offset, oldest_first=oldest_first)
        return self._reads.history(reads.selection(source=source, **filters), like, page, score)

    def query(
        self, text: str, *, limit: int | None = None, version: int | None = None
    ) -> pl.DataFrame:
        """Return the rows of history that a query such as `decisions WHERE ... ORDER BY ...` selects."""
        return self._reads.query(text, reads.Page.of(limit=limit), reads.selection(version=version))

    def rejections(self, *, version: int | None = None) -> pl.DataFrame:
        """Every signal and edge that was refused, with the reason."""
        return rejections(self._store.log, self._store.pin(version))

    def export(self, kind: exporting.Kind, out: str | Path, *, version: int | None = None) -> int:
        """Write records as Parquet, JSON Lines or CSV, by the ending of `out`. Gives their number."""
        return exporting.export(self._store, kind, Path(out), version)

    def loop(
        self, source: str, strategy: Strategy | str = "nearest", *, score: str | None = None
    ) -> Loop:
        """Return a source's learning loop: its lessons, its briefings and what its confidence is worth.

        Args:
            source: Whose loop it is.
            strategy: Which past cases its briefings show.
            score: Brief it on this score. By default on its grades or, with none, on its commonest score.
        """
        return self._reads.loop(source, strategy, score)

    def as_source(self, source: str) -> Access:
        """A handle that can do only what that source may over HTTP or MCP."""
        return Access(
            Identity.of(name=source, role="source"),
            self.cases,
            self._reads,
            self.graph,
            self.labels,
        )

    def as_token(self, secret: str) -> Access | None:
        """A handle that can do only what a token may. None if it is unknown or revoked."""
        identity = self.tokens.identify(secret)
        return (
            Access(identity, self.cases, self._reads, self.graph, self.labels) if identity else None
        )

    def verify(self) -> Verification:
        """Check the hash chain, replay every decision, and hold history against the log."""
        return verify(self._store, self._progress)

    def erase(
        self,
        case_ids: str | list[str] | tuple[str, ...] = (),
        *,
        subjects: str | list[str] | tuple[str, ...] = (),
        older_than: timedelta | None = None,
        reason: str | None = None,
    ) -> erasing.Erasure:
        """Remove the content of cases from every file. It cannot be undone.

        Args:
            case_ids: The cases with these ids.
            subjects: The cases about these subjects.
            older_than: The cases of at least this age.
            reason: Why, for the record that the erasure leaves.
        """
        cases, named = (
            [names] if isinstance(names, str) else list(names) for names in (case_ids, subjects)
        )
        if older_than is not None and older_than < timedelta(0):
            raise Invalid(f"older_than {older_than} is negative", "older_than")
        return erasing.erase(self._store, cases, named, older_than, reason)

    def backup(self, to: str | Path) -> Verification:
        """Copy the store as it is now, while others write, and verify the copy. The copy is a store."""
        return backup.copy(self._store, to, partial(verify, progress=self._progress))

    @staticmethod
    def repair(store: str | Path, **setup: Any) -> list[str]:
        """Recover a store after a crash, even one that does not open, and rebuild what is derived."""
        return repair.repair(
            Address(store, setup.get("storage_options"), setup.get("resolvers") or {})
        )
