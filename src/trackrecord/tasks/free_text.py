"""Answers that are sentences. They agree by degree, and several of them can be right."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from trackrecord.signals.comparison import Comparison
from trackrecord.signals.signal import Signal
from trackrecord.signals.values import sentences
from trackrecord.signals.values.labels import label
from trackrecord.tasks.labels import Labels

_MOST_DRAWS = 32
"""Only the first so many draws are compared."""


@dataclass(frozen=True)
class FreeText(Labels):
    """Picks one of the answers given, by how far the other sources' answers bear it out."""

    question: str = ""

    is_free_text = True

    def about(self, text: str | None) -> "FreeText":
        return replace(self, question=sentences.as_question(text))

    def pool(self, draws: Sequence[str], comparison: Comparison) -> tuple[int, float]:
        texts = [label(json.loads(draw).get("answer")) for draw in draws[:_MOST_DRAWS]]
        return sentences.most_typical(texts, self.question)

    def overlaps(self, signals: Sequence[Signal], comparison: Comparison) -> sentences.Overlaps:
        claims = {s.source: comparison.claims(s.facts, s.schema_id)["answer"] for s in signals}
        texts = {source: label(claim.value) for source, claim in claims.items()}
        return sentences.overlaps(texts, self.question)
