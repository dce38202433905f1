"""One open store and the plug-ins that it was opened with. Every area of `Ledger` works on it."""

import base64
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import polars as pl

from trackrecord.calibration.calibration import Calibration
from trackrecord.errors import NotFound
from trackrecord.outcomes.grading import Comparisons
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.evidence import EvidenceStore
from trackrecord.signals.resolvers import Resolver
from trackrecord.store.catalog import Catalog
from trackrecord.store.database import Database
from trackrecord.store.history import History
from trackrecord.store.log import Log
from trackrecord.store.rows import Row
from trackrecord.store.texts import Texts
from trackrecord.store.writer import Writer

Progress = Callable[[str, int, int], object]
"""Told what is being done, how many steps are done, and how many there are."""


@dataclass(frozen=True)
class Setup:
    """What another process needs to open the same store in the same way."""

    store: str | Path
    resolvers: Mapping[str, Resolver] = field(default_factory=dict)
    evidence_stores: Mapping[str, EvidenceStore] = field(default_factory=dict)
    storage_options: Mapping[str, str] | None = None


class Workspace:
    def __init__(
        self,
        setup: Setup,
        create: bool = False,
        progress: Progress | None = None,
        unfinished: bool = False,
    ) -> None:
        self.setup = setup
        self.progress: Progress = progress or (lambda doing, done, total: None)
        self.database = Database(setup.store, setup.storage_options)
        self.log = Log(self.database, create, unfinished)
        self.writer = Writer(self.log)
        self.history = History(self.log, self.comparisons)
        self.texts = Texts(self.log)
        self.comparison = lru_cache(maxsize=64)(self._comparison)
        self.calibration = lru_cache(maxsize=16)(self._calibration)
        self.held_out = lru_cache(maxsize=2)(self._held_out)

    def catalog(self, version: int | None = None) -> Catalog:
        catalog = self.log.head().catalog
        return catalog if version is None else catalog.at(self.log.pin(version))

    def comparisons(self, version: int | None = None) -> Comparisons:
        catalog = self.catalog(version)
        return lambda schema_id: self.comparison(catalog, schema_id)

    def active_calibration(self, catalog: Catalog) -> Calibration | None:
        number = catalog.active_calibration
        return None if number is None else self.calibration(number)

    def _comparison(self, catalog: Catalog, schema_id: str) -> Comparison:
        return Comparison(catalog.schema(schema_id), catalog.bridges, self.setup.resolvers)

    def _calibration(self, number: int) -> Calibration:
        return Calibration.model_validate_json(self._body("calibration_fit", number))

    def _held_out(self, number: int) -> pl.DataFrame:
        """Each case's probability and grade, from a fit that did not see the case."""
        return pl.read_parquet(base64.b64decode(self._body("calibration_scores", number)))

    def _body(self, kind: str, number: int) -> str:
        rows = self.log.lookup(self.log.head().version, "key", [f"{kind}/{number}"])
        if not (bodies := [row.body for row in rows if row.kind == kind and row.body]):
            raise NotFound(f"there is no calibration {number}", "calibration")
        return bodies[0]


def calibration_rows(calibration: Calibration, held_out: pl.DataFrame) -> list[Row]:
    held_out.write_parquet(packed := io.BytesIO())
    bodies = {
        "calibration_fit": calibration.model_dump_json(),
        "calibration_scores": base64.b64encode(packed.getvalue()).decode(),
    }
    number = calibration.number
    return [Row(kind, f"{kind}/{number}", str(number), body=body) for kind, body in bodies.items()]
