"""Reads numbers as models write them. What has no single reading is left unread."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

from trackrecord.signals.values.labels import PERCENT, in_digits, with_unit, without_unit
from trackrecord.signals.values.units import unit_between

_LONGEST = 500
_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = re.compile(
    rf"(?P<sign>(?<![\w)])-[^\w\s]?)?(?<![A-Za-z\d])(?:(?:(?P<whole>\d+) )?(?P<over>\d+) ?/ ?(?P<under>\d+)"
    rf"|(?P<digits>{_DIGITS})(?:(?:e| ?[×x*] ?10\^)(?P<power>[+-]?\d{{1,3}}))?)"
    r"(?: ?(?P<scale>(?:thousand|million|billion|trillion|lakh|crore|mn|bn)s?\b|[千万萬亿億])|(?P<k>k)\b)?",
    re.IGNORECASE,
)
_SCALES = {"k": 3, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALES |= {"lakh": 5, "crore": 7, "mn": 6, "bn": 9, "千": 3, "万": 4, "萬": 4, "亿": 8, "億": 8}
_TEX = (
    (r"(?<=\d)(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"\{,\}|,\\!|\\,(?=\d{3})", ","),
    (r"\\times", "×"),
    (r"\^\{([+-]?\d+)\}", r"^\1"),
    (r"\^\{?\\circ\}?", "°"),
    (r"\b([A-Za-z]+)(?:\^2|²)", r"square \1"),
    (r"\b([A-Za-z]+)(?:\^3|³)", r"cubic \1"),
    (r"\\(?:boxed|text|textbf|mathrm|mathbf)\b|\\(?![A-Za-z])|[{}]", ""),
)
_ANNOUNCED = re.compile(r"(?s).*(?:\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}|####(.*))")
_NOT_JUST_A_NUMBER = re.compile(
    r"\\[A-Za-z]|[\d<>≤≥±√π^]|"
    r"\b(?:not|negative|minus|hundreds?|dozens?|sqrt|pi|(?:less|more|fewer) than|at (?:least|most))\b",
    re.I,
)
_IS_OPEN = re.compile(r"[!<>]=|\d (?:or|and) \w ?=|\d!(?! |$)|^\s*\d+!\s*$|\d[BMTixyz]\b")
"""An inequality, several solutions, a factorial, a variable, or a letter that may be a scale."""
_MAY_BE_A_SCALE = re.compile(r" ?(?:[mbt]|mm|mil|mio|mln|bil|bln|grand)\b", re.IGNORECASE)
"""What may stand for a scale after a sum of money, as in `$5m`."""
_PARTS = re.compile(r" ?(?:%|per ?cent\b|(?P<thousand>‰|per ?mille?\b))", re.IGNORECASE)


def written_number(text: str) -> str | None:
    """Return the one number in a text, spelt plainly: `1,250.00` and `\\boxed{1250}` give `1250`.

    A boxed number, or one after `####` or a last `=`, is the answer. A unit or a currency is
    kept, as in `1250 [km]` and `60 [%]`. But `0.6%` gives `0.006`, since a bare 0.6 may mean 60%.
    """
    if without_unit(text)[1]:
        return text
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
    if not is_alone or (size := _size_of(number := found[0])) is None:
        return None
    after = text[number.end() :]
    if _MAY_BE_A_SCALE.match(after) and unit_between(
        text[: number.start()] + (number["sign"] or ""), ""
    ):
        return None
    if part := _PARTS.match(after):
        if not part["thousand"] and abs(size) > 1:
            return with_unit(in_digits(size), PERCENT)
        return in_digits(size.scaleb(-3 if part["thousand"] else -2))
    return with_unit(
        in_digits(size), unit_between(text[: number.start()] + (number["sign"] or ""), after)
    )


def _size_of(found: re.Match[str]) -> Decimal | None:
    if found["digits"]:
        size = Decimal(f"{found['digits'].replace(',', '')}e{found['power'] or 0}")
    elif int(found["under"]):
        ratio = int(found["whole"] or 0) + Fraction(int(found["over"]), int(found["under"]))
        size = Decimal(f"{Decimal(ratio.numerator) / ratio.denominator:.12g}")
    else:
        return None
    if scale := found["scale"] or found["k"]:
        size = size.scaleb(_SCALES[scale.lower().removesuffix("s")])
    return size.copy_negate() if found["sign"] else size
