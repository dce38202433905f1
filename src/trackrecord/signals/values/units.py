"""Units of measure and currencies, as they stand beside a number in a text."""

import re
import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

_CURRENCIES = {
    "$": "usd dollar dollars buck bucks",
    "€": "eur euro euros",
    "£": "gbp",
    "¥": "jpy yen",
    "₹": "inr rupee rupees",
    "¢": "cent cents",
    "pence": "pence penny pennies",
}
_BY_NAME = {name: sign for sign, names in _CURRENCIES.items() for name in names.split()}
_BEFORE = re.compile(
    r"(?:(?<![A-Za-z])(?P<code>[A-Z]{3}) ?|(?:US)?(?P<sign>[A-Z]{0,2}[^\w\s]) ?)-?$"
)
_WORD = r"(?:(?:square|sq|cubic) )?°? ?[^\W\d_]+"
_AFTER = re.compile(rf"[ -]?(?P<first>[^\w\s°]|{_WORD}|°)(?:(?: per | ?/ ?)(?P<second>{_WORD}))?")
_ORDINARY_WORDS = frozenset(("a", "are", "as", "at", "has", "in", "st", "th", "us"))
"""Pint has a unit of each of these names."""


@cache
def registry() -> Any:
    import pint

    return pint.UnitRegistry()


def unit_between(before: str, after: str) -> str | None:
    """Return the unit of the number between two texts, or None. What is merely counted, such as eggs, is no unit."""
    if (found := _BEFORE.search(before)) and (
        currency := _currency(found["code"] or found["sign"])
    ):
        return currency
    if after.startswith(("'", '"')) and after[0] in before:  # It closes a quotation.
        return None
    if not (found := _AFTER.match(after)) or not (
        first := _currency(found["first"]) or _measure(found["first"])
    ):
        return None
    second = found["second"] and _measure(found["second"])
    return f"{first}/{second}" if second else first


def _currency(word: str) -> str | None:
    if unicodedata.category(word[-1]) == "Sc":
        return word
    is_a_code = word in ("AUD", "BRL", "CAD", "CHF", "CNY", "HKD", "MXN", "NZD", "SEK", "SGD")
    return word if is_a_code else _BY_NAME.get(word.lower())


@lru_cache(maxsize=4096)
def _measure(word: str) -> str | None:
    """Return a unit's symbol, such as `km` for `kilometres`. Letter case counts where it can, as in `mW` and `MW`."""
    if word.lower() in ("am", "pm", "'", '"') or (word.isalpha() and not word.isascii()):
        return word.lower()
    if word in _ORDINARY_WORDS or not (word.startswith("°") or word[-1].isalpha()):
        return None
    for spelling in word, word.lower():
        with suppress(Exception):  # Pint's parser raises errors of many unrelated types.
            return f"{registry().parse_units(spelling.replace('° ', '°')):~C}" or None
    return None
