"""One open store, and its parts. A function that needs one or two of them takes those alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

from trackrecord.outcomes.grading import Comparisons
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.values.resolvers import Resolver
from trackrecord.store.clock import Clock, now_by
from trackrecord.store.history.table import History
from trackrecord.store.log.catalog import Catalog, Comparer
from trackrecord.store.log.log import Log
from trackrecord.store.records.calibrations import Fits
from trackrecord.store.search.texts import Texts
from trackrecord.store.search.vectors import VectorTables
from trackrecord.store.storage.database import Database
from trackrecord.store.writing.writer import Writer
from trackrecord.tasks.choosing import task_for


@dataclass(frozen=True)
class Address:
    """What another process needs to open the same store. History is graded by the resolvers."""

    place: str | Path
    storage_options: Mapping[str, str] | None = None
    resolvers: Mapping[str, Resolver] = field(default_factory=dict)

    def database(self) -> Database:
        return Database(self.place, self.storage_options)


class Store:
    def __init__(
        self,
        address: Address,
        create: bool = False,
        unfinished: bool = False,
        clock: Clock | None = None,
    ) -> None:
        database = address.database()
        self.address = replace(address, place=database.address)
        self.folder = database.folder if database.is_local else None
        self.lock, self.locks = database.lock, database.locks
        self.log = Log(database, create, unfinished)
        self.now = partial(now_by, clock)
        self.writer = Writer(self.log, self.now)
        self.history = History(self.log, self._comparisons)
        self.texts = Texts(self.log)
        self.vectors = VectorTables(self.log, self.texts)
        self.fits = Fits(self.log)
        self.comparer: Comparer = lru_cache(maxsize=64)(self._comparison)

    def pin(self, version: int | None = None) -> int:
        """Return the version to read at: the one asked for, which must exist, or else the newest."""
        return self.log.pin(version)

    def catalog(self, version: int | None = None) -> Catalog:
        catalog = self.log.head().catalog
        return catalog if version is None else catalog.at(self.pin(version))

    def _comparisons(self, version: int | None) -> Comparisons:
        catalog = self.catalog(version)
        return lambda schema_id: self.comparer(catalog, schema_id)

    def _comparison(self, catalog: Catalog, schema_id: str) -> Comparison:
        return task_for(catalog.schema(schema_id)).comparison(
            catalog.bridges, self.address.resolvers
        )
