"""Canonical forms, declared per field under `x-canonical` and applied at the gate.

Each form raises `ValueError` where a value has no single reading.
"""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import Field, TypeAdapter, ValidationError, field_validator

from trackrecord.record import Record
from trackrecord.signals.signal import EPOCH
from trackrecord.signals.values.money import MINOR_UNITS, amount
from trackrecord.signals.values.numbers import written_number
from trackrecord.signals.values.units import registry

_DIGITS = r"[+-]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)?(?:\.\d+)?"
_NUMBER = re.compile(rf"({_DIGITS})(?:(?:[eE]|\s*[×x*]\s*10\^)([+-]?\d{{1,3}}))?")
_SUPERSCRIPT = re.compile("[⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_POWER = re.compile("(?<=[0-9])(?=[⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹])")
# One small power per factor: Pint evaluates what it parses.
_FACTOR = r"[^\W\d]*[°%]?[^\W\d]*(?:(?:\^|\*\*)-?\d)?"
_UNIT = re.compile(rf"{_FACTOR}(?:[ */·]{_FACTOR}){{0,6}}")
_ANGLE = r"([+-]?[\d.]+)\s*°?\s*(?:([\d.]+)\s*['′]\s*)?(?:([\d.]+)\s*[\"″]\s*)?"
_POSITION = re.compile(rf"{_ANGLE}([NS])?\s*[,\s]\s*{_ANGLE}([EW])?", re.IGNORECASE)
_LONGEST_MEASURE = 80
_DATETIME = TypeAdapter(datetime)
_PLAINLY_UNIX = re.compile(r"(?!(?:19|20)\d\d[01]\d[0-3]\d[0-2]\d$)[1-3]\d{9}(?:\d{3})?(?:\.\d+)?")
"""From 2001 to 2096, in seconds or milliseconds, unless it also reads as a date with its hour."""
_DATES = "%Y-%m-%d", "%Y/%m/%d", "%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y"


class TimeForm(Record):
    """Converts ISO 8601 or Unix time to UTC. A time without an offset needs `timezone`.

    A plain date is its midnight, there or in UTC. With `dates`, every value becomes a plain date.
    """

    form: Literal["time"]
    timezone: ZoneInfo | None = None
    dates: bool = False
    unix: Literal["seconds", "milliseconds"] | None = None
    """What a bare number counts. Unset, only Unix times of this century are read, by their length."""

    def apply(self, value: Any) -> str:
        day = None if self.unix and _is_a_count(value) else _date(value)
        moment = datetime.combine(day, time(), self.timezone or UTC) if day else self._moment(value)
        if self.dates:
            return moment.astimezone(self.timezone or moment.tzinfo).date().isoformat()
        return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")

    def _moment(self, value: Any) -> datetime:
        if _is_a_count(value):
            return self._from_unix(str(value).strip())
        try:
            moment = _DATETIME.validate_python(value)
        except ValidationError:
            raise ValueError(
                "is not a time; write it as 2026-01-31 or 2026-01-31T09:30:00Z"
            ) from None
        if moment.tzinfo is None and self.timezone is None:
            raise ValueError("has no UTC offset; add one, or declare a timezone in the schema")
        return moment if moment.tzinfo else moment.replace(tzinfo=self.timezone)

    def _from_unix(self, count: str) -> datetime:
        if not (self.unix or _PLAINLY_UNIX.fullmatch(count)):
            raise ValueError(
                "is not a time whose unit and epoch can be told; write it as 2026-01-31T09:30:00Z, "
                'or declare "unix": "seconds" or "milliseconds" in the schema'
            )
        unit = self.unix or ("seconds" if float(count) < 1e10 else "milliseconds")
        return EPOCH + timedelta(**{unit: float(count)})


class ColourForm(Record):
    """Converts any CSS colour to lower-case sRGB hex."""

    form: Literal["colour"]

    def apply(self, value: Any) -> str:
        from coloraide import Color

        try:
            return Color(str(value).strip()).convert("srgb").to_string(hex=True)
        except ValueError:
            raise ValueError("is not a CSS colour such as blue, #0000cc or rgb(0 0 204)") from None


class NumberForm(Record):
    """Converts `30,000` or `6.02 × 10²³` to a number. `strip` lists signs or words to drop at its ends."""

    form: Literal["number"]
    strip: tuple[str, ...] = ()
    decimals: int | None = None

    def apply(self, value: Any) -> float:
        if isinstance(value, str):
            for affix in self.strip:
                value = value.strip().removeprefix(affix).removesuffix(affix)
        number, rest = _leading_number(value)
        if rest:
            raise ValueError(f"has {rest!r} after the number; declare it under strip to allow it")
        return number if self.decimals is None else round(number, self.decimals)


class MoneyForm(Record):
    """Converts `$1,234.50` or `1.234,50 €` to a number. A sum with a sign or code must be in `currency`."""

    form: Literal["money"]
    currency: str | None = Field(None, pattern="^[A-Z]{3}$")
    decimals: int = Field(
        default_factory=lambda given: MINOR_UNITS.get(given.get("currency", ""), 2), ge=0, le=8
    )

    def apply(self, value: Any) -> float:
        if type(value) in (int, float):
            return round(float(value), self.decimals)
        return round(float(amount(_measure(value), self.currency, self.decimals)), self.decimals)


class QuantityForm(Record):
    """Converts `5 km` or `{"value": 5, "unit": "km"}` to a number of `unit`. A bare number is in `unit`."""

    form: Literal["quantity"]
    unit: str

    @field_validator("unit")
    @classmethod
    def _known(cls, unit: str) -> str:
        _convert(1, unit, unit)
        return unit

    def apply(self, value: Any) -> float:
        if isinstance(value, dict) and value.keys() == {"value", "unit"}:
            value = f"{value['value']} {value['unit']}"
        number, unit = _leading_number(value)
        return float(f"{_convert(number, unit or self.unit, self.unit):.12g}")


class CoordinatesForm(Record):
    """Reads a WGS84 position, latitude first, in decimal degrees or in degrees, minutes and seconds."""

    form: Literal["coordinates"]

    def apply(self, value: Any) -> dict[str, float]:
        if isinstance(value, dict) and value.keys() == {"lat", "lon"}:
            value = [value["lat"], value["lon"]]
        if isinstance(value, list):
            value = ", ".join(f"{part:.9f}" if type(part) is float else str(part) for part in value)
        found = _POSITION.fullmatch(_measure(value))
        if not found:
            raise ValueError("is not a position such as 48.858, 2.294 or 48°51'29\"N 2°17'40\"E")
        lat, lon = _degrees(*found.groups()[:4]), _degrees(*found.groups()[4:])
        if abs(lat) > 90 or abs(lon) > 180:
            raise ValueError("is off the globe; latitude comes first")
        return {"lat": lat, "lon": lon}


class TextForm(Record):
    """Converts text to one Unicode form, folded case and single spaces, then maps aliases to their name."""

    form: Literal["text"]
    unicode: Literal["NFC", "NFKC"] = "NFKC"
    case: Literal["fold", "keep"] = "fold"
    aliases: dict[str, str] = {}

    def apply(self, value: Any) -> str:
        if not isinstance(value, str):
            raise ValueError("is not text")
        text = self._tidy(value)
        names = (name for alias, name in self.aliases.items() if self._tidy(alias) == text)
        return self._tidy(next(names, text))

    def _tidy(self, text: str) -> str:
        text = _POWER.sub("^", text) if self.unicode == "NFKC" else text  # Or 10² would be 102.
        text = " ".join(unicodedata.normalize(self.unicode, text).split())
        return text.casefold() if self.case == "fold" else text


Form = Annotated[
    TimeForm | ColourForm | NumberForm | MoneyForm | QuantityForm | CoordinatesForm | TextForm,
    Field(discriminator="form"),
]

Answers = Literal["number", "text", "free-text", "quantity"]
"""What plain answers can be taken for: labels that are numbers or in any letter case, sentences, or quantities."""
_FOLDED = TextForm(form="text")


def read_as(answers: Answers | None, value: Any) -> Any:
    """Read a plain answer as a number or as text, as `answers` says. One that cannot be read so stays as it is."""
    if answers not in ("number", "text") or not isinstance(value, str | float):
        return value
    if answers == "text":
        return _FOLDED.apply(value) if isinstance(value, str) else value
    return written_number(str(value)) or value


def _is_a_count(value: Any) -> bool:
    return type(value) in (int, float) or bool(re.fullmatch(r"\s*[+-]?[\d.]+\s*", str(value)))


def _date(value: Any) -> date | None:
    """Parse a date that is spelt so that its day cannot be taken for its month, or return None."""
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|[,.]", "", str(value).strip()[:_LONGEST_MEASURE])
    for spelling in ["%Y%m%d"] if re.fullmatch(r"(19|20)\d{6}", text) else _DATES:
        with suppress(ValueError):
            return datetime.strptime(text, spelling).date()  # noqa: DTZ007
    return None


def _measure(value: Any) -> str:
    text = str(value).strip()
    if len(text) > _LONGEST_MEASURE:
        raise ValueError(f"is longer than {_LONGEST_MEASURE} characters")
    return text


def _leading_number(value: Any) -> tuple[float, str]:
    """Return the number that a value starts with, and the text after it."""
    if type(value) in (int, float):
        return value, ""
    text = _SUPERSCRIPT.sub(lambda power: f"^{power[0]}", _measure(value))
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    found = _NUMBER.match(text)
    if not found or not any(character.isdigit() for character in found[1]):
        raise ValueError("is not a number")
    number = Decimal(f"{found[1].replace(',', '')}e{found[2] or 0}")
    is_whole = "." not in found[1] and not found[2]
    return int(number) if is_whole else float(number), text[found.end() :].strip()


def _convert(number: float, unit: str, target: str) -> float:
    if not _UNIT.fullmatch(unit):
        raise ValueError(f"has {unit!r} where a unit should be")
    try:
        return float(registry().Quantity(number, unit).to(target).magnitude)
    except Exception as error:  # Pint's parser raises errors of many unrelated types.
        raise ValueError(f"cannot be converted to {target}: {error}") from None


def _degrees(degrees: str, minutes: str | None, seconds: str | None, side: str | None) -> float:
    size = abs(float(degrees)) + float(minutes or 0) / 60 + float(seconds or 0) / 3600
    is_negative = degrees.startswith("-") or (side or "").upper() in ("S", "W")
    return round(-size if is_negative else size, 7)
