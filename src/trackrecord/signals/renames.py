"""Labels that go by another name from some time on."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from pydantic import Field

from trackrecord.record import Name, Record, Time, to_json
from trackrecord.signals.signal import PLAIN, Signal
from trackrecord.signals.values.labels import label


class Rename(Record):
    """In the plain answers of cases opened `since`, each of these labels is read as its new name."""

    names: dict[Name, Name] = Field(min_length=1, max_length=10_000)
    since: Time

    def of_answer(self, answer: Any) -> Any:
        return self.names.get(label(answer), answer)

    def of_json(self, facts: str) -> str:
        return to_json({"answer": self.of_answer(json.loads(facts)["answer"])})

    def of_probabilities(self, probabilities: Mapping[str, float]) -> dict[str, float]:
        merged: dict[str, float] = {}
        for name, probability in probabilities.items():
            merged[self.of_answer(name)] = merged.get(self.of_answer(name), 0) + probability
        return merged


def renamed(
    signals: Sequence[Signal], renames: Iterable[Rename], now: datetime
) -> Sequence[Signal]:
    """Return one case's signals with their labels as they are called by the time of its first."""

    def under(rename: Rename, signal: Signal) -> Signal:
        listed = signal.probabilities and rename.of_probabilities(signal.probabilities)
        facts = {"answer": rename.of_answer(signal.answer)}
        return signal.model_copy(update={"facts": facts, "probabilities": listed})

    for rename in renames:
        if min((signal.at or now for signal in signals), default=now) >= rename.since:
            signals = [under(rename, own) if own.schema_id == PLAIN else own for own in signals]
    return signals
