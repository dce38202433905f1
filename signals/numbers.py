"""Reads numbers and sums of money as models write them. What has no single reading is left unread."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

_LONGEST = 500
_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = re.compile(
    rf"(?P<sign>(?<![\w)])-[^\w\s]?)?(?<![A-Za-z\d])(?:(?:(?P<whole>\d+) )?(?P<over>\d+) ?/ ?(?P<under>\d+)"
    rf"|(?P<digits>{_DIGITS})(?:(?:e| ?[×x*] ?10\^)(?P<power>[+-]?\d{{1,3}}))?)"
    r"(?: ?(?P<scale>thousand|million|billion|trillion)\b|(?P<k>k)\b)?",
    re.IGNORECASE,
)
_SCALES = {"k": 3, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_TEX = (
    (r"(?<=\d)(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"\{,\}|,\\!|\\,(?=\d{3})", ","),
    (r"\\times", "×"),
    (r"\^\{([+-]?\d+)\}", r"^\1"),
    (r"\^\{?\\circ\}?|(?<=[a-z])(?:\^[23]|[²³])", ""),
    (r"\\(?:boxed|text|textbf|mathrm|mathbf)\b|\\(?![A-Za-z])|[{}]", ""),
)
_ANNOUNCED = re.compile(r"(?s).*(?:\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}|####(.*))")
_NOT_JUST_A_NUMBER = re.compile(
    r"\\[A-Za-z]|[\d<>≤≥±√π^]|"
    r"\b(?:not|negative|minus|hundreds?|dozens?|sqrt|pi|(?:less|more|fewer) than|at (?:least|most))\b",
    re.I,
)
_IS_OPEN = re.compile(r"[!<>]=|\d (?:or|and) \w ?=|\d!(?! |$)|^\s*\d+!\s*$|\d(?:[BMTixyz]|bn|mn)\b")
"""An inequality, several solutions, a factorial, a variable, or a letter that may be a scale."""
_AMOUNT = re.compile(r"(?P<before>[^\d]*?)(?P<digits>\d[\d.,' ]*\d|\d)(?P<after>[^\d]*)")
_SIGNS = {"USD": "$ US$", "EUR": "€", "GBP": "£", "JPY": "¥", "CNY": "¥ 元", "INR": "₹", "KRW": "₩"}
_SIGNS |= dict.fromkeys(("AUD", "CAD", "MXN", "NZD", "SGD"), "$")


def written_number(text: str) -> str | None:
    """The one number in a text, spelt plainly: `$1,250.00`, `1250 km` and `\\boxed{1250}` give `1250`.

    A boxed number, or one after `####` or a last `=`, is the answer. A percent sign is a unit.
    """
    if announced := _ANNOUNCED.match(text[-_LONGEST:]):
        text = announced[1] or announced[2] or ""
    if _IS_OPEN.search(text[-_LONGEST:]) or len(text := text.rpartition("=")[2]) > _LONGEST:
        return None
    for pattern, plain in _TEX:
        text = re.sub(pattern, plain, text)
    text = re.sub("[¼-¾⅐-⅞]", lambda glyph: f" {glyph[0]}", text)
    if re.search("[⁰¹²³⁴-⁹]", text):
        return None
    text = (
        unicodedata.normalize("NFKC", text)
        .replace("−", "-")
        .replace("–", "-")
        .replace("\u2044", "/")
    )
    found = list(_NUMBER.finditer(text))
    is_alone = len(found) == 1 and not _NOT_JUST_A_NUMBER.search(_NUMBER.sub(" ", text))
    return _spelt(found[0]) if is_alone else None


def amount(text: str, currency: str | None, decimals: int) -> Decimal:
    """`$1,234.50`, `1.234,50 €` or `(12.00)`. Raises `ValueError` with the cause."""
    if not (found := _AMOUNT.fullmatch(unicodedata.normalize("NFKC", text).replace("−", "-"))):
        raise ValueError("is not a sum of money such as $1,234.50")
    around = found["before"] + found["after"]
    sign = re.sub(r"[\s()+-]", "", around)
    is_a_sign = re.fullmatch(r"[A-Z]{0,3}[^\w.,%]?|元", sign)
    if not is_a_sign or (
        currency and sign not in ("", currency, *_SIGNS.get(currency, "").split())
    ):
        raise ValueError(f"has {sign!r} where {currency or 'a currency sign or code'} should be")
    size = _size(re.sub("[' ]", "", found["digits"]), decimals)
    return -size if "-" in around or "(" in around else size


def _size(digits: str, decimals: int) -> Decimal:
    """The last mark is the decimal one, unless three digits follow where the currency has fewer."""
    readings = {
        Decimal(digits.replace(group, "").replace(point, "."))
        for group, point in (",.", ".,")
        if re.fullmatch(
            rf"(?:[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}}|\d+)"
            rf"(?:[{point}](?:\d{{1,{max(decimals, 1)}}}|\d{{{decimals}}}0{{2,}}))?",
            digits,
        )
    }
    if len(readings) != 1:
        raise ValueError(f"has no single reading with {decimals} decimals")
    return readings.pop()


def _spelt(found: re.Match[str]) -> str | None:
    if found["digits"]:
        size = Decimal(f"{found['digits'].replace(',', '')}e{found['power'] or 0}")
    elif int(found["under"]):
        ratio = int(found["whole"] or 0) + Fraction(int(found["over"]), int(found["under"]))
        size = Decimal(f"{Decimal(ratio.numerator) / ratio.denominator:.12g}")
    else:
        return None
    if scale := found["scale"] or found["k"]:
        size = size.scaleb(_SCALES[scale.lower()])
    digits = f"{size:f}"
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return f"-{digits}" if found["sign"] and size else digits
