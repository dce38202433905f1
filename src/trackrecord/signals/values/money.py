"""Reads sums of money. Neither a currency nor a decimal mark is ever guessed."""

import re
import unicodedata
from decimal import Decimal

_AMOUNT = re.compile(r"(?P<before>[^\d]*?)(?P<digits>\d[\d.,' ]*\d|\d)(?P<after>[^\d]*)")
_SIGNS = {"USD": "$ US$", "EUR": "€", "GBP": "£", "JPY": "¥", "CNY": "¥ 元", "INR": "₹", "KRW": "₩"}
_SIGNS |= dict.fromkeys(("AUD", "CAD", "MXN", "NZD", "SGD"), "$")
MINOR_UNITS = dict.fromkeys(("BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"), 3) | {"BTC": 8}
"""The decimals of the currencies that have more than two."""
_WRITTEN_WITH_A_POINT = _SIGNS.keys() - {"EUR"}


def amount(text: str, currency: str | None, decimals: int) -> Decimal:
    """Parse a sum such as `$1,234.50`, `1.234,50 €` or `(12.00)`, or raise `ValueError` with the cause."""
    plain = unicodedata.normalize("NFKC", text).replace("−", "-")
    if re.search("[⁰¹²³⁴-⁹]", text) or not (found := _AMOUNT.fullmatch(plain)):
        raise ValueError("is not a sum of money such as $1,234.50")
    around = found["before"] + found["after"]
    sign = re.sub(r"[\s()+-]", "", around)
    if sign and not currency:
        remedy = 'declare it in the schema, as "x-canonical": {"form": "money", "currency": "USD"}'
        raise ValueError(f"has {sign!r}, which may be a currency or a unit; {remedy}")
    if sign not in ("", currency, *_SIGNS.get(currency or "", "").split()):
        raise ValueError(f"has {sign!r} where the currency {currency} should be")
    size = _size(re.sub("[' ]", "", found["digits"]), currency, decimals)
    return -size if "-" in around or "(" in around else size


def _size(digits: str, currency: str | None, decimals: int) -> Decimal:
    """Parse a sum's digits. The mark in `1.234` or `1,234` is ambiguous, unless the currency has one custom."""
    readings = {
        point: Decimal(digits.replace(group, "").replace(point, "."))
        for group, point in (",.", ".,")
        if re.fullmatch(
            rf"(?:[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}}|\d+)(?:[{point}]\d+)?",
            digits,
        )
    }
    if len(set(readings.values())) == 1:
        return readings.popitem()[1]
    if readings and not decimals:
        return max(readings.values())
    if readings and currency in _WRITTEN_WITH_A_POINT:
        return readings["."]
    raise ValueError("has no single reading; write it as 1234.50, or as a number")
