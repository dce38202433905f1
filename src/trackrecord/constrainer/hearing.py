"""Which of a case's answers count."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.signals.draws import version_with_draws
from trackrecord.signals.signal import Signal
from trackrecord.signals.values.amounts import amount_in


class Hearing(NamedTuple):
    voices: list[tuple[Signal, int]]
    """Each source's last answer, with the number of draws that it stands for."""
    excluded: Mapping[str, str]
    """By source, why it is left out."""

    @property
    def heard(self) -> list[Signal]:
        return [signal for signal, _ in self.voices if signal.source not in self.excluded]

    @property
    def panel(self) -> list[Signal]:
        """Those that are heard, with their draws in their versions."""
        return [_as_member(*voice) for voice in self.voices if voice[0].source not in self.excluded]

    def only(self, sources: Collection[str], why: str) -> "Hearing":
        others = {own.source: why for own in self.heard if own.source not in sources}
        return Hearing(self.voices, {**self.excluded, **others})


def hear(inputs: DecisionInputs) -> Hearing:
    voices = inputs.voices
    return Hearing(voices, {s.source: why for s, _ in voices if (why := _exclusion(s, inputs))})


def _as_member(signal: Signal, draws: int) -> Signal:
    if draws == 1:
        return signal
    return signal.model_copy(
        update={"source_version": version_with_draws(signal.source_version, draws)}
    )


def _exclusion(signal: Signal, inputs: DecisionInputs) -> str | None:
    floor = inputs.policy.floors.get(signal.source, 0)
    if signal.source in inputs.stale:
        return inputs.stale[signal.source]
    if inputs.fit and signal.source in inputs.fit.shadow:
        return "it runs in the shadow, until its present version has earned a record"
    if signal.confidence is not None and signal.confidence < floor:
        return f"its confidence {signal.confidence:g} is under its floor of {floor:g}"
    if inputs.task.is_quantity and amount_in(signal.facts.get("answer")) is None:
        return "its answer is no number"
    claims = inputs.comparison.claims(signal.facts, signal.schema_id)
    if claims.keys().isdisjoint(inputs.comparison.schema.required):
        if signal.schema_id == inputs.comparison.schema.id:
            return "it gives none of the required facts"
        return f"no resolver compares {signal.schema_id} with {inputs.comparison.schema.id}"
    return None
