"""Asking sources in waves: the plan that live consensus follows, and its replay on history."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat

import polars as pl
from pydantic import Field, PositiveInt

from trackrecord.calibration.fit.prediction import predict
from trackrecord.calibration.fit.training import asked_order
from trackrecord.calibration.model import SchemaFit
from trackrecord.calibration.stages import IS_PRECEDENT
from trackrecord.record import Probability, Record, in_sample
from trackrecord.signals.fingerprints import in_samples

_EXPLORE = "explore"


class Waves(Record):
    """Ask `sizes[0]` sources, then `sizes[1]` more while unsure, and so on.

    A share of cases, `explore`, asks every source, so that each keeps earning a record.
    """

    sizes: tuple[PositiveInt, ...] = Field((2, 1, 2), min_length=1)
    sure_at: Probability = 0.6
    explore: Probability = 0.02
    exhaust: bool = False
    """Repeat the last size until no source is left, instead of stopping."""
    cheapest_first: bool = False
    """Ask by rising cost, and only among equals the most accurate first."""
    memory_first: bool = True
    """Where precedents are on, ask no source if the precedent alone is accepted and sure."""
    memory_sure_at: Probability = 0.9
    """How sure that is, where no error bound says."""

    def explores(self, case_id: str) -> bool:
        return in_sample(_EXPLORE, case_id, self.explore)

    def split(self, case_id: str, sources: Sequence[str]) -> Iterator[Sequence[str]]:
        if self.explores(case_id):
            yield sources
            return
        ends = self._ends(len(sources))
        yield from (sources[start:end] for start, end in zip([0, *ends], ends, strict=False))

    def replay(
        self, fit: SchemaFit, votes: pl.DataFrame, costs: Mapping[str, float] | None = None
    ) -> pl.DataFrame:
        """`predict`, as if each case had been asked in waves; with its `calls` and their `cost`."""
        recalled = votes.filter(IS_PRECEDENT).with_columns(turn=pl.lit(-1, pl.Int64))
        votes = asked_order(votes.filter(~IS_PRECEDENT), fit.curves)
        everyone = in_samples(_EXPLORE, self.explore)
        ends = self._ends(votes["source"].n_unique())
        price = pl.col("source").replace_strict(costs or {}, default=1.0, return_dtype=pl.Float64)
        if self.cheapest_first:
            turn = pl.struct(price.alias("price"), "turn").rank("dense").over("unit")
            votes = votes.with_columns(turn=turn.cast(pl.Int64) - 1)
        done, votes = [], pl.concat([votes, recalled]).sort("unit", "source")
        for end in [0, *ends] if self.memory_first and len(recalled) else ends:
            asked = votes.filter((pl.col("turn") < end) | everyone)
            paid = (
                asked.unique(["unit", "source"])
                .group_by("unit")
                .agg(cost=price.filter(~IS_PRECEDENT).sum())
            )
            least = self.sure_at if end else self.memory_sure_at
            units = predict(fit, asked).join(paid, on="unit")
            done.append(units.filter((pl.col("probability") >= least) | (end == ends[-1])))
            if (votes := votes.join(done[-1], on="unit", how="anti")).is_empty():
                break
        return pl.concat(done).sort("unit")

    def _ends(self, sources: int) -> list[int]:
        ends = [0]
        for size in chain(self.sizes, repeat(self.sizes[-1], sources if self.exhaust else 0)):
            if ends[-1] < sources:
                ends.append(min(ends[-1] + size, sources))
        return ends[1:]
