"""Answers that are numbers, such as prices or demand. They are blended, and not chosen among."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.record import Facts
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.values.amounts import amount_in, is_not_finite
from trackrecord.signals.values.resolvers import Tolerance
from trackrecord.tasks.labels import Labels

NO_NUMBER = "is no finite number, which a quantity must be"
_NUMERAL = r"\W*\d[\W\d]*"


@dataclass(frozen=True)
class Quantities(Labels):
    """A number, perhaps with quantiles. It is right if it lies within the `tolerance` of the truth."""

    tolerance: Tolerance = Tolerance()  # noqa: RUF009
    takes_text: bool = False
    """Whether a text that is no number is kept all the same, as no policy says that these are quantities."""

    is_quantity = True

    @property
    def has_classes(self) -> bool:
        return False

    @property
    def quantities(self) -> Mapping[str, Tolerance]:
        return {"answer": self.tolerance}

    def read(self, offered: Any, role: str = "answer") -> Facts:
        facts = super().read(offered, role)
        value = facts["answer"]
        is_misspelt = is_not_finite(value) or (
            role != "answer" and re.fullmatch(_NUMERAL, str(value))
        )
        if amount_in(value) is None and (not self.takes_text or is_misspelt):
            raise Invalid(f"{role} {shown(value)} {NO_NUMBER}", role)
        return facts

    def from_text(self, text: str) -> Any:
        return text if (number := amount_in(text)) is None else number

    def reply_schema(self, choices: Sequence[str] | None) -> dict[str, Any]:
        return {"type": "number"}

    def pool(self, draws: Sequence[str], comparison: Comparison) -> tuple[int, float]:
        """The middle draw speaks for them all. Its agreement is the share of draws that equal it."""
        numbers = [amount_in(json.loads(draw).get("answer")) for draw in draws]
        ranked = sorted((own, place) for place, own in enumerate(numbers) if own is not None)
        middle, place = ranked[(len(ranked) - 1) // 2] if ranked else (None, 0)
        return place, numbers.count(middle) / len(draws)
