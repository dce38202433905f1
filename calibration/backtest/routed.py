"""Replays a router on history, where every source's answer is already known."""

from collections.abc import Mapping

import polars as pl

from trackrecord.calibration.fit.prediction import predict
from trackrecord.calibration.fit.training import asked_order
from trackrecord.calibration.model import SchemaFit
from trackrecord.calibration.routing import Asking, Router
from trackrecord.calibration.stages import IS_PRECEDENT
from trackrecord.signals.signal import PRECEDENT


class Routed:
    """Decides past votes on just the sources that a router would have asked."""

    def __init__(
        self, fit: SchemaFit, votes: pl.DataFrame, costs: Mapping[str, float] | None = None
    ) -> None:
        self._fit, self._votes = fit, votes.sort("unit", "source")
        prices = {source: float(cost) for source, cost in (costs or {}).items()}
        self._costs = dict.fromkeys(votes["source"].unique(), 1.0) | prices | {PRECEDENT: 0.0}
        in_turn = asked_order(votes.filter(~IS_PRECEDENT), fit.curves).sort("unit", "turn")
        units = in_turn.group_by("unit", "case_id").agg(
            pl.col("source").unique(maintain_order=True)
        )
        self._unasked = {
            unit: Asking(case_id, ranked, self._costs.__getitem__)
            for unit, case_id, ranked in units.iter_rows()
        }

    def by(self, router: Router) -> pl.DataFrame:
        """Return the rows of `predict` for the sources that `router` asks, with each unit's `calls` and `cost`."""
        going, heard = dict(self._unasked), self._votes.filter(IS_PRECEDENT)
        rounds = [self._predicted(heard)] if len(heard) else []
        for recalled in rounds:
            for unit, probability in recalled.select("unit", "probability").iter_rows():
                if unit in going and router.asks_memory_first(going[unit].case_id):
                    going[unit] = going[unit]._replace(probability=probability)
        while waves := {
            unit: wave for unit, asking in going.items() if (wave := router.next_sources(asking))
        }:
            named = pl.DataFrame(
                {
                    "unit": [unit for unit, wave in waves.items() for _ in wave],
                    "source": [source for wave in waves.values() for source in wave],
                },
                self._votes.select("unit", "source").schema,
            )
            heard = pl.concat(
                [heard.join(named, "unit", "semi"), self._votes.join(named, named.columns, "semi")]
            )
            rounds.append(self._predicted(heard.sort("unit", "source", maintain_order=True)))
            found = rounds[-1].select("unit", "probability").iter_rows()
            going = {unit: going[unit].after(waves[unit], chance) for unit, chance in found}
        return pl.concat(rounds).unique("unit", keep="last").sort("unit")

    def _predicted(self, heard: pl.DataFrame) -> pl.DataFrame:
        price = pl.col("source").replace_strict(self._costs, return_dtype=pl.Float64)
        paid = heard.unique(["unit", "source"]).group_by("unit").agg(cost=price.sum())
        return predict(self._fit, heard).join(paid, on="unit")
